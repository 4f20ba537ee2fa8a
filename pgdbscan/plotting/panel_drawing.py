"""One panel of a static map: rows, outlines, symbols for compact clusters, and annotations. Lengths are in points."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from pgdbscan.common.arrays import Flags, Floats, Integers
from pgdbscan.plotting.annotations import TEXT_COLOR, Label, draw_labels, draw_scale_bar
from pgdbscan.plotting.chart import DOTS_PER_INCH
from pgdbscan.plotting.colors import NOISE_COLOR_INDEX, PALETTE
from pgdbscan.plotting.outlines import compute_outline
from pgdbscan.plotting.panels import Panel
from pgdbscan.plotting.scale import ScaleBar, compute_scale_bar
from pgdbscan.plotting.scene import Scene

_MAX_VECTOR_COUNT = 30_000  # A larger SVG is slow to open, so its points and lines are rasterized.
_MAX_COMPACT_EXTENT = 8  # A cluster up to this size gets a symbol, and a larger one an outline.
_MIN_OUTLINE_RADIUS = 3.5
_MAX_OUTLINE_COUNT, _MAX_SYMBOL_COUNT = 150, 1000  # per panel
_MAX_SYMBOL_DIAMETER = 16


class PanelStyle(NamedTuple):
    """What all panels of a map share, so that they can be compared."""

    size: Floats
    dot_diameter: float
    min_symbol_diameter: float
    max_symbol_row_count: int  # the row count that gets the largest symbol
    label_count: int
    scale_bar: ScaleBar | None
    is_rasterized: bool


def choose_style(scene: Scene, size: Floats, label_count: int | None) -> PanelStyle:
    map_data, row_count = scene.map_data, max(len(panel.rows) for panel in scene.panels)
    diameter = float(np.clip(size.max() / 3 / np.sqrt(row_count + 1), 1.1, 2 if len(map_data.line_xy) else 6))
    compact_sizes = [panel.sizes[_find_compact(scene, panel, size)] for panel in scene.panels]
    min_symbol_diameter = max(np.clip(55 / np.sqrt(max(map(len, compact_sizes)) + 1), 3, 7), diameter + 1)
    largest_size = np.concatenate(compact_sizes).max(initial=1)
    max_row_count = max(largest_size, max(panel.sizes.max(initial=1) for panel in scene.panels) // 2)
    if label_count is None:
        label_count = 10 if len(scene.panels) == 1 else 3
    is_rasterized = len(map_data.xy) + len(map_data.line_xy) > _MAX_VECTOR_COUNT
    scale_bar = compute_scale_bar(map_data.source, scene.view)
    return PanelStyle(size, diameter, min_symbol_diameter, max_row_count, label_count, scale_bar, is_rasterized)


def draw_panel(axes: Axes, scene: Scene, panel: Panel, style: PanelStyle) -> None:
    view = scene.view
    rows = _select_visible_rows(scene, panel, style)
    _draw_rows(axes, scene, panel, rows, style)
    is_compact = _find_compact(scene, panel, style.size)
    colors = np.array(PALETTE)[scene.colors[panel.clusters]]
    for rank in np.flatnonzero(~is_compact)[:_MAX_OUTLINE_COUNT].tolist():
        rings = compute_outline(scene.map_data, view, panel, rank, _MIN_OUTLINE_RADIUS * view.size[0] / style.size[0])
        path = Path.make_compound_path(*(Path(ring, closed=True) for ring in rings))
        color = str(colors[rank])
        axes.add_artist(PathPatch(path, facecolor=(color, 0.35), edgecolor=color, lw=1, zorder=4.5, gid="outline"))
    if len(ranks := np.flatnonzero(is_compact)[:_MAX_SYMBOL_COUNT][::-1]):  # The largest is on top.
        diameters = _MAX_SYMBOL_DIAMETER * np.sqrt(panel.sizes[ranks] / style.max_symbol_row_count)
        areas = diameters.clip(style.min_symbol_diameter) ** 2
        x, y = (panel.low[ranks] + panel.high[ranks]).T / 2
        axes.scatter(x, y, areas, colors[ranks], edgecolors=TEXT_COLOR, lw=0.5, alpha=0.9, zorder=4, gid="symbols")

    obstacles = [draw_scale_bar(axes, style.scale_bar, style.size)] if style.scale_bar else []
    scale = style.size / (view.high - view.low)
    labels = [
        Label(f"#{rank + 1} · {size:,}", (_find_anchor(scene, panel, rank) - view.low) * scale, str(colors[rank]))
        for rank, size in enumerate(panel.sizes[: style.label_count])
    ]
    member_xy = (scene.map_data.xy[rows[scene.map_data.cluster_indexes[rows] >= 0]] - view.low) * scale
    draw_labels(axes, labels, member_xy, style.size, obstacles)


def _find_compact(scene: Scene, panel: Panel, size: Floats) -> Flags:
    extents = (panel.high - panel.low) / (scene.view.high - scene.view.low) * size
    return np.asarray(extents.max(axis=1) <= _MAX_COMPACT_EXTENT)


def _find_anchor(scene: Scene, panel: Panel, rank: int) -> Floats:
    """Return the member nearest to the cluster's median, which can itself lie outside a concave cluster."""
    xy = scene.map_data.xy[panel.get_members(rank)]
    return np.asarray(xy[np.hypot(*(xy - np.median(xy, axis=0)).T).argmin()])


def _draw_rows(axes: Axes, scene: Scene, panel: Panel, rows: Integers, style: PanelStyle) -> None:
    map_data = scene.map_data
    point_colors = scene.colors[map_data.cluster_indexes[rows]]
    line_colors = scene.colors[panel.line_clusters]
    for color in (NOISE_COLOR_INDEX, *range(NOISE_COLOR_INDEX)):
        options: dict[str, Any] = {"color": PALETTE[color], "rasterized": style.is_rasterized}
        if len(lines := map_data.line_xy[panel.line_vertices[line_colors == color]]):
            axes.plot(*lines.T, linewidth=0.7, solid_capstyle="round", **options)
        if len(points := map_data.xy[rows[point_colors == color]]):
            axes.plot(*points.T, "o", markersize=style.dot_diameter, markeredgewidth=0, gid="rows", **options)


def _select_visible_rows(scene: Scene, panel: Panel, style: PanelStyle) -> Integers:
    """Return the index of one row per pixel, preferring a clustered row to noise."""
    size_pixels = int(style.size.max() / 72 * DOTS_PER_INCH)
    pixels = np.full((size_pixels + 1, size_pixels + 1), -1, np.int32)
    for rows in (panel.rows[scene.map_data.cluster_indexes[panel.rows] < 0], panel.members):
        pixels[tuple(scene.view.compute_grid_cells(scene.map_data.xy[rows], size_pixels).T)] = rows
    return pixels[pixels >= 0].astype(np.int64)
