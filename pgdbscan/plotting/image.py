"""The page of a static map: headings, a grid of panels, and the legend. Lengths are in points."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend_handler import HandlerTuple
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from pgdbscan.common.arrays import Floats, Integers
from pgdbscan.common.formatting import format_count
from pgdbscan.plotting.annotations import TEXT_COLOR, measure_text
from pgdbscan.plotting.basemap import fetch_basemap
from pgdbscan.plotting.chart import DOTS_PER_INCH
from pgdbscan.plotting.colors import NOISE_COLOR_INDEX, PALETTE
from pgdbscan.plotting.panel_drawing import choose_style, draw_panel
from pgdbscan.plotting.scene import MapOptions, Scene

_POINTS_PER_INCH = 72
_SINGLE_MAP_SIZE = np.array([860, 740])
_GRID_SIZE = np.array([1000, 820])
_MIN_PAGE_WIDTH = 560  # which the legend needs
_MARGIN, _GAP, _PANEL_HEADING_HEIGHT, _LEGEND_HEIGHT = 22, 10, 20, 34
_LINE_SPACING = 1.45
_MUTED_COLOR = "#5f6368"


def draw_image(scene: Scene, options: MapOptions) -> Figure:
    figure, panel_axes, panel_size = create_page(scene, options)
    style = choose_style(scene, panel_size, options.label_count)
    for axes, panel in zip(panel_axes, scene.panels, strict=True):
        draw_panel(axes, scene, panel, style)
        if panel.group_index is not None:
            counts = format_count(len(panel.clusters), "cluster")
            name = scene.map_data.source.group_names[panel.group_index]
            name = _truncate_text(name, panel_size[0] - measure_text(counts) - _GAP)
            axes.set_title(name, loc="left", size=11, weight="bold", color=TEXT_COLOR, pad=4, parse_math=False)
            axes.set_title(counts, loc="right", size=9, color=_MUTED_COLOR, pad=4)
    add_legend(figure, _list_legend_entries(figure))
    return figure


def create_page(scene: Scene, options: MapOptions) -> tuple[Figure, list[Axes], Floats]:
    """Return a figure with the headings, the framed axes of each panel with the base map, and the size of a panel."""
    grid_shape, panel_size = _choose_grid(len(scene.panels), scene.view.size)
    cell_size = panel_size + np.array([_GAP, _GAP + _PANEL_HEADING_HEIGHT * scene.is_faceted])
    grid_width, grid_height = grid_shape * cell_size - _GAP
    width = max(grid_width, _MIN_PAGE_WIDTH)
    headings = _wrap_headings(scene, width)
    heading_height = sum(_LINE_SPACING * font_size for _, font_size, _ in headings) + _GAP
    page_size = np.array([width + 2 * _MARGIN, _MARGIN + heading_height + grid_height + _LEGEND_HEIGHT])
    figure = Figure(tuple(page_size / _POINTS_PER_INCH), facecolor="white")

    top = page_size[1] - _MARGIN
    for text, font_size, weight in headings:
        color = TEXT_COLOR if weight == "bold" else _MUTED_COLOR
        x, y = (_MARGIN, top) / page_size
        figure.text(x, y, text, va="top", size=font_size, weight=weight, color=color, parse_math=False)
        top -= _LINE_SPACING * font_size

    server, width_pixels = options.tile_server, panel_size[0] / _POINTS_PER_INCH * DOTS_PER_INCH
    basemap = fetch_basemap(server, scene.view, width_pixels) if server else None
    view = scene.view
    for index in range(len(scene.panels)):
        row, column = divmod(index, grid_shape[0])
        corner = (_MARGIN + column * cell_size[0], top - (row + 1) * cell_size[1])
        axes = figure.add_axes((*corner / page_size, *panel_size / page_size))
        if basemap:
            axes.imshow(basemap.pixels, extent=basemap.extent, alpha=0.65, aspect="auto")
        axes.set(xlim=(view.low[0], view.high[0]), ylim=(view.low[1], view.high[1]), xticks=[], yticks=[])
        axes.spines[:].set(color="#d0d3d6", linewidth=0.8)
    return figure, figure.axes, panel_size


def _choose_grid(panel_count: int, view_size: Floats) -> tuple[Integers, Floats]:
    """Return the column and row counts that give the largest panels, and the size of a panel."""
    shapes = np.array([(count, math.ceil(panel_count / count)) for count in range(1, panel_count + 1)])
    scales = ((_GRID_SIZE if panel_count > 1 else _SINGLE_MAP_SIZE) / shapes / view_size).min(axis=1)
    return shapes[scales.argmax()], view_size * scales.max()


def _wrap_headings(scene: Scene, width: float) -> list[tuple[str, int, str]]:
    """Return the text, font size and weight of each line above the map."""
    lines = []
    for text, font_size, weight in [(scene.title, 17, "bold"), *((note, 10, "normal") for note in scene.notes)]:
        character_count = int(0.95 * len(text) * width / max(measure_text(text, font_size, weight), 1))
        lines += [(line, font_size, weight) for line in textwrap.wrap(text, max(character_count, 1))]
    return lines


def _truncate_text(name: str, width: float) -> str:
    character_count = int(len(name) * width / max(measure_text(name, 11, "bold"), 1))
    return name if character_count >= len(name) else f"{name[: max(character_count - 1, 1)]}…"


def _list_legend_entries(figure: Figure) -> list[tuple[Any, str]]:
    """Explain the symbols that the panels contain."""

    def create_marker(color: str, size: float, edge_color: str = "none") -> Line2D:
        return Line2D([], [], linestyle="", marker="o", markersize=size, color=color, markeredgecolor=edge_color)

    drawn_ids = {artist.get_gid() for axes in figure.axes for artist in axes.get_children()}
    entries = [
        (None, tuple(create_marker(color, 5) for color in PALETTE[:3]), "Clustered rows"),
        (None, create_marker(PALETTE[NOISE_COLOR_INDEX], 5), "Noise"),
        ("outline", Patch(facecolor=(PALETTE[0], 0.35), edgecolor=PALETTE[0]), "Cluster outline"),
        ("symbols", create_marker(PALETTE[1], 9, TEXT_COLOR), "Compact cluster, sized by rows"),
        ("cluster_label", Patch(facecolor="white", edgecolor=PALETTE[0]), "#rank · rows"),
    ]
    return [(handle, text) for gid, handle, text in entries if gid in drawn_ids]


def add_legend(figure: Figure, entries: Sequence[tuple[Any, str]]) -> None:
    """Draw each symbol and its text, in one row under the map."""
    handles, texts = zip(*entries, strict=True)
    position = (_MARGIN, _LEGEND_HEIGHT / 2) / (figure.get_size_inches() * _POINTS_PER_INCH)
    figure.legend(
        handles, texts, loc="center left", bbox_to_anchor=tuple(position), ncols=len(texts), frameon=False, fontsize=9,
        borderaxespad=0, borderpad=0, columnspacing=1.4, handletextpad=0.5, labelcolor=TEXT_COLOR,
        handler_map={tuple: HandlerTuple(ndivide=None)},
    )  # fmt: skip
