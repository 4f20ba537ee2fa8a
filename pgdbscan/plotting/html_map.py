"""The map as a self-contained HTML file. `map.js` fills its layers and its table from the selected panel."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from bokeh import models
from bokeh.core.properties import field
from bokeh.document import Document
from bokeh.embed import file_html
from bokeh.events import DocumentReady
from bokeh.plotting import figure
from bokeh.resources import INLINE

from pgdbscan.common.arrays import Floats
from pgdbscan.common.paths import write_files
from pgdbscan.plotting.basemap import MAX_ZOOM
from pgdbscan.plotting.colors import NOISE_COLOR_INDEX, PALETTE
from pgdbscan.plotting.outlines import compute_outline
from pgdbscan.plotting.panels import Panel
from pgdbscan.plotting.scale import choose_units, measure_scale
from pgdbscan.plotting.scene import MapOptions, Scene
from pgdbscan.plotting.view import View

_WIDTH, _HEIGHT = 980, 620
_PIXELS_PER_POINT = 3
_MAX_FLOAT64_ROW_COUNT = 500_000
_MIN_RANKED_COUNT, _MAX_RANKED_COUNT = 3, 100  # per panel
_TOTAL_RANKED_COUNT = 600  # over all panels, by default
_MAX_ZOOM_FACTOR = 5000  # of the table's zoom, for a cluster at one location


def draw_html_map(scene: Scene, options: MapOptions, tooltips: dict[int, str], path: Path) -> None:
    """Write the interactive map to `path`. `tooltips` maps cluster ids to their hover text."""
    source, view = scene.map_data.source, scene.view.expand_to_ratio(_WIDTH / _HEIGHT)
    plot = _create_figure(view)
    if server := options.tile_server:
        plot.add_tile(models.WMTSTileSource(url=server.url, max_zoom=MAX_ZOOM))
    outlines = models.ColumnDataSource({"xs": [], "ys": [], "color": []}, name="outlines")
    layers = {"outlines": outlines, "lines": _add_lines(plot, scene), **_add_points(plot, scene, tooltips)}
    plot.multi_line("xs", "ys", color="color", line_width=1.5, source=outlines)
    settings = {
        "panels": [_describe_panel(scene, panel, options.label_count) for panel in scene.panels],
        "units": choose_units(source, view),
        "scaleGrid": _sample_scales(scene, view),
        "labelCount": options.label_count,
        "cellPixels": _PIXELS_PER_POINT,
    }
    script = models.CustomJS(
        args={**layers, "plot": plot, "settings": json.dumps(settings)}, code=_read_asset("map.js")
    )
    document = Document()
    document.add_root(plot)
    document.js_on_event(DocumentReady, script)
    variables = {
        "notes": scene.notes,
        "group_title": source.group_title,
        "group_names": [
            source.group_names[panel.group_index] for panel in scene.panels if panel.group_index is not None
        ],
        "is_faceted": scene.is_faceted,
    }
    page = file_html(
        document, INLINE, scene.title, template=_read_asset("map.html.jinja"), template_variables=variables
    )
    write_files({path: page.encode()})


def _read_asset(name: str) -> str:
    return files("pgdbscan.plotting").joinpath(name).read_text("utf-8")


def _add_lines(plot: figure, scene: Scene) -> list[models.ColumnDataSource]:
    """Add one line renderer per color, and return their data sources."""
    map_data, sources = scene.map_data, []
    line_colors = scene.colors[map_data.cluster_indexes[map_data.line_rows]]
    for color in (NOISE_COLOR_INDEX, *range(NOISE_COLOR_INDEX)):
        if (is_selected := line_colors == color).any():
            x, y = _pack_coordinates(map_data.line_xy[is_selected], scene.view)
            groups = map_data.group_indexes[map_data.line_rows[is_selected]]
            sources.append(models.ColumnDataSource({"x": x, "y": y, "group": groups}))
            plot.line("x", "y", source=sources[-1], color=PALETTE[color], line_cap="round", line_width=1.5)
    return sources


def _add_points(plot: figure, scene: Scene, tooltips: dict[int, str]) -> dict[str, models.ColumnDataSource]:
    """Add the renderers of the rows and of the compact clusters, and return the data sources for `map.js`."""
    map_data = scene.map_data
    order = np.argsort(map_data.cluster_indexes >= 0, kind="stable")
    x, y = _pack_coordinates(map_data.xy[order], scene.view)
    all_points = models.ColumnDataSource({"x": x, "y": y, "cluster": map_data.cluster_indexes[order]})
    if map_data.source.group_names:
        all_points.data["group"] = map_data.group_indexes[order]
    visible_points = models.ColumnDataSource({"x": [], "y": [], "cluster": []}, name="shown")
    symbols = models.ColumnDataSource({"x": [], "y": [], "cluster": [], "size": []}, name="symbols")
    palette = [PALETTE[color] for color in np.roll(scene.colors, 1)]
    color_mapper = models.LinearColorMapper(palette=palette, low=-1.5, high=len(palette) - 1.5)
    color = field("cluster", color_mapper)
    renderer = plot.scatter(source=visible_points, size=4 if len(x) > 2000 else 7, line_color=None, fill_color=color)
    plot.scatter(source=symbols, size="size", line_color="#222222", fill_color=color, fill_alpha=0.85)
    texts = [tooltips.get(cluster_id, f"cluster_id: {cluster_id}") for cluster_id in map_data.cluster_ids.tolist()]
    plot.add_tools(_create_hover_tool(renderer, texts))
    return {"allPoints": all_points, "visiblePoints": visible_points, "symbols": symbols}


def _describe_panel(scene: Scene, panel: Panel, label_count: int | None) -> dict[str, Any]:
    """Return the panel's largest clusters as JSON values, each with its outline and the view that frames it."""
    shared_count = _TOTAL_RANKED_COUNT // (1 if panel.group_index is None else len(scene.panels))
    ranked_count = min(max(shared_count, _MIN_RANKED_COUNT, label_count or 0), _MAX_RANKED_COUNT)
    clusters = []
    for rank, index in enumerate(panel.clusters[:ranked_count].tolist()):
        rings = compute_outline(scene.map_data, scene.view, panel, rank, scene.view.size.max() / _MAX_ZOOM_FACTOR)
        vertices, low, high = np.vstack(rings), panel.low[rank], panel.high[rank]
        margin = np.ptp(vertices, axis=0) / 2
        zoomed_view = scene.view._replace(low=vertices.min(axis=0) - margin, high=vertices.max(axis=0) + margin)
        zoomed_view = zoomed_view.expand_to_ratio(_WIDTH / _HEIGHT)
        clusters.append({
            "index": index, "id": int(scene.map_data.cluster_ids[index]), "size": int(panel.sizes[rank]),
            "color": PALETTE[scene.colors[index]], "center": ((low + high) / 2).tolist(),
            "extent": float(scene.view._replace(low=low, high=high).size.max()),
            "rings": [ring.T.tolist() for ring in rings], "view": [*zoomed_view.low, *zoomed_view.high],
        })  # fmt: skip
    return {"group": panel.group_index, "clusters": clusters}


def _sample_scales(scene: Scene, view: View) -> dict[str, Any]:
    """Return the ground length of an x unit on a grid over `view`, or 0 where it is undefined."""
    x, y = np.meshgrid(np.linspace(view.low[0], view.high[0], 17), np.linspace(view.low[1], view.high[1], 401))
    scales = np.nan_to_num(measure_scale(scene.map_data.source, view, np.column_stack([x.ravel(), y.ravel()])))
    return {"low": view.low.tolist(), "high": view.high.tolist(), "scales": scales.reshape(x.shape).tolist()}


def _create_figure(view: View) -> figure:
    # The frame has a fixed size, and every zoom acts on both axes, so the aspect is preserved.
    wheel = models.WheelZoomTool(zoom_on_axis=False)
    plot = figure(
        name="map",
        x_range=models.Range1d(start=view.low[0], end=view.high[0]),
        y_range=models.Range1d(start=view.low[1], end=view.high[1]),
        frame_width=_WIDTH,
        frame_height=_HEIGHT,
        tools=["pan", wheel, models.BoxZoomTool(match_aspect=True), "reset", "save"],
        active_scroll=wheel,
    )
    plot.toolbar.logo = None
    plot.grid.visible = False
    plot.axis.visible = False
    return plot


def _pack_coordinates(xy: Floats, view: View) -> Floats:
    """Return a (2, n) array of x and y. Large inputs use float32 if its error is below a pixel at 100x zoom."""
    rounding_error = np.abs([view.low, view.high]).max() * np.finfo(np.float32).eps / 2
    is_float32 = len(xy) > _MAX_FLOAT64_ROW_COUNT and rounding_error < view.size.max() / _WIDTH / 100
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(xy.T, np.float32 if is_float32 else np.float64)


def _create_hover_tool(point_renderer: Any, texts: list[str]) -> models.HoverTool:
    """Create the tooltip tool. Bokeh renders a formatter's result as text, never as HTML."""
    formatter = models.CustomJSHover(
        args={"tooltips": models.ColumnDataSource({"text": texts})},
        code='return value < 0 ? "noise" : tooltips.data.text[value]',
    )
    return models.HoverTool(
        renderers=[point_renderer],
        tooltips='<div class="figures" style="white-space: pre">@cluster{custom}</div>',
        formatters={"@cluster": formatter},
        limit=1,
    )
