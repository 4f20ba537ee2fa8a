"""The map of a comparison: one symbol for each change, and a line from the old center. Lengths are in points."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from pgdbscan.common.arrays import Floats
from pgdbscan.common.errors import InputError
from pgdbscan.common.formatting import format_count
from pgdbscan.plotting.annotations import TEXT_COLOR, Label, draw_labels, draw_scale_bar
from pgdbscan.plotting.image import add_legend, create_page
from pgdbscan.plotting.map_data import MapSource, build_map_data
from pgdbscan.plotting.scale import compute_scale_bar
from pgdbscan.plotting.scene import MapOptions, Scene, build_scene

Change = Mapping[str, Any]  # a row of the comparison, with shapely points as centers

# The colors are from Okabe and Ito's palette for color-blind readers.
_STYLE_BY_CHANGE = {
    "persisted": ("#56b4e9", "o"),
    "born": ("#d55e00", "^"),
    "retired": ("#009e73", "v"),
    "split": ("#f0e442", "D"),
    "merged": ("#cc79a7", "s"),
}
_MAX_DIAMETER = 40
_MIN_SHIFT = 2  # A shorter line would only blot its symbol.
_DEFAULT_LABEL_COUNT = 10
_MAX_OBSTACLE_COUNT = 200  # the largest symbols, which no label may cover


def draw_comparison(source: MapSource, changes: Sequence[Change], options: MapOptions) -> tuple[Figure, int, int]:
    """Return the figure, the number of rows in the drawn clusters, and how many of those are outside the view."""
    changes = sorted(changes, key=_get_drawn_size, reverse=True)
    scene = _build_scene(source, changes, options)
    view, (xy, other_xy) = scene.view, np.split(scene.map_data.xy, 2)
    is_in_view, sizes = view.contains(xy), np.array(list(map(_get_drawn_size, changes)))
    notes = [scene.notes[0], _format_caption(len(changes), int(np.sum(~is_in_view))), *scene.notes[2:]]
    figure, [axes], panel_size = create_page(scene._replace(notes=notes), options)
    scale = panel_size / (view.high - view.low)

    min_diameter = np.clip(75 / np.sqrt(len(changes)), 3, 7)
    diameters = (min(_MAX_DIAMETER, 6 * min_diameter) * np.sqrt(sizes / sizes.max())).clip(min_diameter)
    entries = _draw_symbols(axes, changes, xy, diameters)
    is_shifted = np.hypot(*((xy - other_xy) * scale).T) >= _MIN_SHIFT
    add_legend(figure, [*entries, _draw_shifts(axes, other_xy[is_shifted], xy[is_shifted])])

    anchors, indexes = (xy - view.low) * scale, np.flatnonzero(is_in_view)
    obstacles = [
        Bbox([anchors[index] - diameters[index] / 2, anchors[index] + diameters[index] / 2])
        for index in indexes[:_MAX_OBSTACLE_COUNT]
    ]
    if scale_bar := compute_scale_bar(source, view):
        obstacles.append(draw_scale_bar(axes, scale_bar, panel_size))
    labels = [
        Label(_format_sizes(changes[index]), anchors[index], _STYLE_BY_CHANGE[changes[index]["change"]][0])
        for index in indexes[: _DEFAULT_LABEL_COUNT if options.label_count is None else options.label_count]
    ]
    draw_labels(axes, labels, anchors[indexes], panel_size, obstacles)
    return figure, int(sizes.sum()), int(sizes[~is_in_view].sum())


def _draw_symbols(axes: Axes, changes: Sequence[Change], xy: Floats, diameters: Floats) -> list[tuple[Line2D, str]]:
    """Return the legend's entry for each kind of change."""
    entries = []
    for kind, (color, marker) in _STYLE_BY_CHANGE.items():
        indexes = [index for index, change in enumerate(changes) if change["change"] == kind]
        (x, y), areas = xy[indexes].T, diameters[indexes] ** 2
        axes.scatter(x, y, areas, color, marker=marker, edgecolors=TEXT_COLOR, lw=0.5, alpha=0.85, zorder=4, gid=kind)
        handle = Line2D([], [], linestyle="", marker=marker, markersize=8, color=color, mec=TEXT_COLOR, mew=0.5)
        entries.append((handle, f"{kind} ({len(indexes):,})"))
    return entries


def _format_caption(change_count: int, outside_count: int) -> str:
    outside = f", {outside_count:,} outside the view" if outside_count else ""
    return f"{format_count(change_count, 'change')}{outside}. Symbols are sized by rows, and labels give old → new rows"


def _get_drawn_side(change: Change) -> str:
    """A merged cluster is drawn where it was, because the cluster that absorbed it has its own symbol."""
    return "old" if change["change"] in ("retired", "merged") else "new"


def _get_drawn_size(change: Change) -> int:
    return int(change[f"{_get_drawn_side(change)}_size"])


def _build_scene(source: MapSource, changes: Sequence[Change], options: MapOptions) -> Scene:
    """Frame and project the drawn center of each change, followed by its other center, or the same if it has one."""
    if options.is_html or options.where or options.facet:
        raise InputError(
            "the map of a comparison supports neither HTML, where nor facet",
            "Write a .png or .svg file, and select an area with bbox.",
        )
    if not changes:
        raise InputError(f"{source.name} has no cluster to draw", "Compare runs of which at least one has a cluster.")
    drawn_centers, other_centers = [], []
    for change in changes:
        old_center, new_center = change["old_center"], change["new_center"]
        centers = (old_center, new_center) if _get_drawn_side(change) == "old" else (new_center, old_center)
        drawn_centers.append(centers[0])
        other_centers.append(centers[1] or centers[0])
    xy = shapely.get_coordinates([*drawn_centers, *other_centers])
    if np.isfinite(xy).sum() < 4 * len(changes):
        raise InputError(f"a cluster of {source.name} has no finite center", "Run the comparison again.")
    zeros = np.zeros(len(xy), np.int32)
    return build_scene(build_map_data(source, xy, None, zeros, zeros), options)


def _draw_shifts(axes: Axes, start_xy: Floats, end_xy: Floats) -> tuple[Line2D, str]:
    """Draw a line to each symbol from a dot at its other center, and return the legend's entry."""
    segments = list(np.stack([start_xy, end_xy], axis=1))
    axes.add_artist(LineCollection(segments, colors=TEXT_COLOR, linewidths=1, zorder=5, gid="shifts"))
    axes.plot(*start_xy.T, ".", color=TEXT_COLOR, markersize=3.5, zorder=5)
    return Line2D([], [], color=TEXT_COLOR, linewidth=1, marker="."), "shift"


def _format_sizes(change: Change) -> str:
    return f"{change['old_size'] or 0:,} → {change['new_size'] or 0:,}"
