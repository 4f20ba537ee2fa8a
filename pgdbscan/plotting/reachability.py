"""The reachability plot of OPTICS, with at most one bar for each column of pixels."""

from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from pgdbscan.algorithms.hierarchy.outputs import OpticsOutput
from pgdbscan.common.arrays import Floats, Indexes, Integers
from pgdbscan.common.formatting import format_count
from pgdbscan.plotting.eps_chart import (
    COLUMN_COUNT,
    annotate_largest_clusters,
    assign_colors,
    compute_distance_range,
    create_chart,
    lighten_colors,
)

_MIN_BAR_HEIGHT = 0.015  # as a fraction of the axis, so that a reachability of 0 shows its cluster
_ID_HEIGHT = 0.05


def draw_reachability(output: OpticsOutput, kept_ids: Indexes | None, unit: str | None) -> Figure:
    """Draw the reachability of the rows in cluster order. `kept_ids` maps cluster numbers to the ids that are shown."""
    reachability, cluster_numbers = output.reachability[output.ordering], output.labels.cluster_id[output.ordering]
    row_count, cluster_count = len(reachability), output.labels.cluster_count
    bar_edges = np.linspace(0, row_count, min(row_count, COLUMN_COUNT) + 1).round().astype(np.int64)
    median_rows, max_rows = _select_bar_rows(reachability, bar_edges)
    low, high = compute_distance_range(reachability[np.concatenate([median_rows, max_rows])])
    caption = (
        f"{format_count(cluster_count, 'cluster')} in {format_count(row_count, 'row')}; noise is gray,"
        " a triangle marks an undefined reachability, and the largest clusters show their ids"
    )
    if row_count > COLUMN_COUNT:
        caption += f"\nEach bar is the median of up to {np.diff(bar_edges).max():,} rows, and their maximum is lighter"
    figure, axes = create_chart("OPTICS reachability", caption, "reachability", unit, (low, high))
    axes.set(xlim=(0, max(row_count, 1)), xlabel="position in the ordering")

    colors = assign_colors(cluster_numbers[median_rows], cluster_count)[cluster_numbers[median_rows]]
    heights = reachability.clip(low ** (1 - _MIN_BAR_HEIGHT) * high**_MIN_BAR_HEIGHT, high)
    if row_count > COLUMN_COUNT:
        _draw_bars(axes, bar_edges, heights[max_rows], lighten_colors(colors))
    _draw_bars(axes, bar_edges, heights[median_rows], colors)
    undefined_x = ((bar_edges[:-1] + bar_edges[1:]) / 2)[np.isinf(reachability[max_rows])]
    axes.scatter(undefined_x, np.full(len(undefined_x), high), 16, "black", marker="^", clip_on=False, zorder=3)

    sizes = np.bincount(cluster_numbers + 1, minlength=cluster_count + 1)[1:].astype(np.float64)
    centers = np.bincount(cluster_numbers + 1, np.arange(row_count) + 0.5, cluster_count + 1)[1:] / sizes
    id_heights = np.full(cluster_count, low ** (1 - _ID_HEIGHT) * high**_ID_HEIGHT)
    annotate_largest_clusters(axes, sizes, centers, id_heights, kept_ids)
    return figure


def _select_bar_rows(reachability: Floats, bar_edges: Integers) -> tuple[Indexes, Indexes]:
    """Return for each bar the positions of its rows with the median and with the largest reachability."""
    median_rows, max_rows = np.empty((2, len(bar_edges) - 1), np.int32)
    for bar, (start, stop) in enumerate(pairwise(bar_edges)):
        ranks = [(stop - start - 1) // 2, stop - start - 1]
        median_rows[bar], max_rows[bar] = start + reachability[start:stop].argpartition(ranks)[ranks]
    return median_rows, max_rows


def _draw_bars(axes: Axes, edges: Integers, heights: Floats, colors: Floats) -> None:
    left, right, bottom = edges[:-1], edges[1:], np.full(len(heights), axes.get_ylim()[0])
    corners = np.array([(left, bottom), (left, heights), (right, heights), (right, bottom)]).transpose(2, 0, 1)
    # A viewer would antialias the edges of narrow vector bars, which shows as stripes.
    bars = PolyCollection(list(corners), facecolors=colors, linewidths=0, antialiaseds=False, rasterized=True)
    axes.add_collection(bars, autolim=False)
