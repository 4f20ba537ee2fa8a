"""Core distances: a weighted nearest-neighbor search from every location. All distances are squared."""

from typing import NamedTuple

import numpy as np

from pgdbscan.common.arrays import Floats, Indexes, Integers
from pgdbscan.kernels.compile import inlined, kernel, unsigned
from pgdbscan.kernels.components import NONE
from pgdbscan.kernels.locations import (
    LocationTree,
    Point,
    build_leaf_finder,
    compute_box_distance,
    compute_point_distance,
    get_locations,
    get_point,
    start_search,
)


class Candidates(NamedTuple):
    """One thread's buffers. Each has an entry for every location, of which a search touches about minpoints."""

    distance: Floats
    weight: Integers


@inlined
def _compute_lower_bound(tree: LocationTree, _: int, node: int, point: Point) -> float:
    distance = compute_box_distance(tree.box, node, point)
    return distance if tree.node_weight[node] else np.inf


_find_next_leaf = build_leaf_finder(_compute_lower_bound)


@inlined
def _select_nearest(candidates: Candidates, count: int, minpoints: int) -> int:
    """Move the nearest candidates whose weights reach `minpoints` to the front, the farthest of them last.

    Return their count, or 0 if the weight of all is too small. This is a quickselect with a branchless partition.
    """
    distance, weight = candidates
    low, high, one = unsigned(0), unsigned(count), unsigned(1)
    while low < high:
        last, pivot_index = high - one, (low + high) >> one
        pivot, pivot_weight = distance[pivot_index], weight[pivot_index]
        distance[pivot_index], weight[pivot_index] = distance[last], weight[last]
        middle, nearer_weight = low, 0
        for index in range(low, last):
            value, value_weight = distance[index], weight[index]
            distance[index], weight[index] = distance[middle], weight[middle]
            distance[middle], weight[middle] = value, value_weight
            middle += unsigned(value < pivot)
            nearer_weight = min(nearer_weight + value_weight * (value < pivot), minpoints)
        distance[last], weight[last] = distance[middle], weight[middle]
        distance[middle], weight[middle] = pivot, pivot_weight
        if nearer_weight >= minpoints:
            high = middle
        elif nearer_weight + pivot_weight >= minpoints:
            return np.int64(middle + one)  # type: ignore[return-value]
        else:
            low, minpoints = middle + one, minpoints - nearer_weight - pivot_weight
    return 0


@inlined
def _search_nearest(
    tree: LocationTree, location: int, minpoints: int, bound: float, max_count: int, candidates: Candidates,
    stack: Indexes,
) -> int:  # fmt: skip
    """Return `_select_nearest` for the locations below `bound`. Beyond `max_count` candidates, it lowers the bound."""
    point, count = get_point(tree.xyz, location), 0
    leaf, cursor = start_search(tree, location)
    while True:
        for other in get_locations(tree, leaf):
            distance = compute_point_distance(tree.xyz, other, point)
            candidates.distance[unsigned(count)], candidates.weight[unsigned(count)] = distance, tree.weight[other]
            count += distance < bound
        leaf, cursor = _find_next_leaf(tree, 0, point, bound, stack, cursor)
        if leaf == NONE or count > max_count:
            nearest_count = _select_nearest(candidates, count, minpoints)
            if leaf == NONE:
                return nearest_count
            if nearest_count:
                count, bound = nearest_count, candidates.distance[nearest_count - 1]
            max_count = 2 * count


@kernel
def compute_core_distances(
    start: int, stop: int, tree: LocationTree, minpoints: int, candidates: Candidates, stack: Indexes, core: Floats
) -> None:
    """Write the core distances of locations `start` to `stop` to `core`, float64 (m,). `stack` is int32 (nodes,).

    A search first tries a bound slightly above the recent results, which leaves few candidates to select from.
    """
    estimate, nearest_count = np.inf, 1
    for location in range(start, stop):
        node = tree.leaf[location]
        while tree.node_weight[node] < minpoints and tree.parent[node] != NONE:
            node = tree.parent[node]
        if tree.weight[location] >= minpoints or tree.node_weight[node] < minpoints:
            core[location] = 0.0 if tree.weight[location] >= minpoints else np.inf
            continue
        bound, max_count = estimate * (1 + 2.5 / np.sqrt(nearest_count)), 4 * nearest_count + 16
        while True:
            nearest_count = _search_nearest(tree, location, minpoints, bound, max_count, candidates, stack)
            if nearest_count:
                break
            bound = 4 * bound if 0 < bound < 4 * estimate else np.inf
        core[location] = candidates.distance[nearest_count - 1]
        estimate = min((estimate + core[location]) / 2, 2 * core[location])
