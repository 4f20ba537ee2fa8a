"""The xi method of OPTICS: a cluster runs from a steep down area of the reachability plot to a steep up area.

It follows section 4.3 of Ankerst et al. (1999), with the predecessor correction of Schubert and Gertz (2018) and
scikit-learn's corrections to definitions 9 and 11.
"""

from typing import NamedTuple

import numpy as np

from pgdbscan.common.arrays import Floats, Indexes, Integers
from pgdbscan.kernels.compile import inlined, kernel


class Plot(NamedTuple):
    """The rows by position in the ordering."""

    reachability: Floats  # float64 (n + 1,): the last is infinite
    predecessor: Indexes  # int32 (n,): a position, or NONE
    size_before: Integers  # int64 (n + 1,): the total weight of the earlier positions


class DownAreas(NamedTuple):
    """A stack of the steep down areas that may still start a cluster. Each array has the shape (n,)."""

    first: Indexes
    last: Indexes
    max_since: Floats  # the largest reachability between the area and the current position


@inlined
def _classify_slope(reachability: Floats, position: int, factor: float) -> int:
    """Return 2 for steep up, 1 for up, 0 for level, -1 for down and -2 for steep down."""
    ratio = reachability[position] / reachability[position + 1]  # NaN for two zeros or two infinities
    return -2 if ratio >= 1 / factor else 2 if ratio <= factor else int(ratio < 1) - int(ratio > 1)


@inlined
def _find_area_end(reachability: Floats, first: int, slope: int, factor: float, minpoints: int) -> int:
    """Return the last steep position before the direction reverses, or over `minpoints` in a row are not steep."""
    last = first
    for position in range(first + 1, len(reachability) - 1):
        next_slope = _classify_slope(reachability, position, factor)
        if next_slope == slope:
            last = position
        elif next_slope * slope < 0 or position - last > minpoints:
            break
    return last


@inlined
def _trim_cluster(plot: Plot, down: tuple[int, int], up: tuple[int, int], factor: float) -> tuple[int, int]:
    """Return the first and last position of the cluster between two areas. It is valid if it still reaches both."""
    reachability, first, last = plot.reachability, down[0], up[1]
    start_level, end_level = reachability[first], reachability[last + 1]
    if start_level * factor >= end_level:
        while first < down[1] and reachability[first + 1] > end_level:
            first += 1
    elif end_level * factor >= start_level:
        while last > up[0] and reachability[last - 1] > start_level:
            last -= 1
    while last >= up[0] and reachability[first] <= reachability[last] and plot.predecessor[last] < first:
        last -= 1
    return first, last


@kernel
def label_innermost_clusters(
    plot: Plot, xi: float, minpoints: int, min_size: int, areas: DownAreas, cluster: Indexes
) -> None:
    """Number the clusters that contain no other in `cluster`, int32 (n,), which must be all NONE."""
    reachability, factor = plot.reachability, 1 - xi
    position = area_count = cluster_count = 0
    max_between = 0.0
    while position < len(cluster):
        max_between, slope = max(max_between, reachability[position]), _classify_slope(reachability, position, factor)
        if abs(slope) < 2:
            position += 1
            continue
        kept_count = 0
        for area in range(area_count if max_between < np.inf else 0):
            areas.first[kept_count], areas.last[kept_count] = areas.first[area], areas.last[area]
            areas.max_since[kept_count] = max(areas.max_since[area], max_between)
            kept_count += max_between <= reachability[areas.first[area]] * factor
        area_count, end = kept_count, _find_area_end(reachability, position, slope, factor, minpoints)
        if slope < 0:
            areas.first[area_count], areas.last[area_count], areas.max_since[area_count] = position, end, 0.0
            area_count += 1
        for area in range(area_count - 1 if slope > 0 else -1, -1, -1):
            if reachability[end + 1] * factor < areas.max_since[area]:
                continue
            first, last = _trim_cluster(plot, (areas.first[area] + 0, areas.last[area] + 0), (position, end), factor)
            if last >= position and plot.size_before[last + 1] - plot.size_before[first] >= min_size:
                for member in range(first, last + 1):
                    cluster[member] = cluster_count
                cluster_count, area_count = cluster_count + 1, 0  # Any other cluster from these areas would contain it.
                break
        position, max_between = end + 1, 0.0
