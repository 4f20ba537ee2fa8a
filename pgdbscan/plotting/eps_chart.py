"""What the condensed tree and the reachability plot share: a logarithmic distance axis, colors and cluster ids."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from pgdbscan.common.arrays import Floats, Indexes
from pgdbscan.common.formatting import format_value
from pgdbscan.plotting.colors import NOISE_COLOR_INDEX, PALETTE

COLUMN_COUNT = 1500  # about the width of the axes in pixels

_SIZE_INCHES = 11, 6
_AXIS_MARGIN = 1.5  # the factor by which the distance axis extends beyond the data
_MAX_LOWEST_GAP = 4  # the largest ratio between the two smallest distances that the axis shows
_MAX_ID_COUNT = 20
_DIGIT_WIDTH = 0.008  # as a fraction of the width of the axes


def compute_distance_range(distances: Floats) -> tuple[float, float]:
    """Return the limits of a logarithmic axis for the positive, finite `distances`."""
    distances = distances[(distances > 0) & np.isfinite(distances)]
    if not len(distances):
        return 1 / _AXIS_MARGIN, _AXIS_MARGIN
    low, high = distances.min(), distances.max()
    # The smallest distance may be the floor for duplicates, which is arbitrarily far below the others.
    low = max(low, distances.min(where=distances > low, initial=high) / _MAX_LOWEST_GAP)
    return float(low / _AXIS_MARGIN), float(high * _AXIS_MARGIN)


def create_chart(
    title: str, caption: str, distance_name: str, unit: str | None, distance_range: tuple[float, float]
) -> tuple[Figure, Axes]:
    figure = Figure(_SIZE_INCHES, layout="constrained")
    figure.suptitle(title)
    axes = figure.add_subplot(yscale="log", ylim=distance_range)
    axes.set_title(caption, fontsize="small", color="#555555", wrap=True)
    axes.set_ylabel(f"{distance_name} ({unit or 'coordinate units'})", parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10], integer=True))
    if distance_range[1] < 1000 * distance_range[0]:
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: format_value(float(value))))
        axis.set_minor_formatter(NullFormatter())
    return figure, axes


def assign_colors(cluster_numbers: Indexes, cluster_count: int) -> Floats:
    """Return an RGB color for each cluster number, and a last one for noise.

    `cluster_numbers` lists the drawn clusters from left to right, so that adjacent ones get different colors.
    """
    drawn_numbers, first_indexes = np.unique(cluster_numbers[cluster_numbers >= 0], return_index=True)
    color_indexes = np.full(cluster_count + 1, NOISE_COLOR_INDEX)
    color_indexes[drawn_numbers[first_indexes.argsort()]] = np.arange(len(drawn_numbers)) % NOISE_COLOR_INDEX
    return np.asarray(to_rgba_array(list(PALETTE))[color_indexes, :3], np.float64)


def lighten_colors(colors: Floats) -> Floats:
    return 0.5 + 0.5 * colors


def annotate_largest_clusters(axes: Axes, sizes: Floats, x: Floats, y: Floats, kept_ids: Indexes | None) -> None:
    """Write the ids of the largest clusters at (`x`, `y`), except where they would overlap.

    The arrays are indexed by cluster number.
    """
    low, high = axes.get_xlim()
    occupied_ranges: list[tuple[float, float]] = []
    for number in np.argsort(-sizes, kind="stable")[:_MAX_ID_COUNT]:
        text = str(number if kept_ids is None else kept_ids[number])
        half_width = (len(text) + 1) * _DIGIT_WIDTH * (high - low) / 2
        if all(x[number] + half_width < left or x[number] - half_width > right for left, right in occupied_ranges):
            occupied_ranges.append((x[number] - half_width, x[number] + half_width))
            box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "linewidth": 0, "alpha": 0.85}
            axes.text(x[number], y[number], text, ha="center", va="center", fontsize="small", bbox=box, in_layout=False)
