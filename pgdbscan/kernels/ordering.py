"""The OPTICS loop over a sparse graph of locations. m is the number of locations.

The next row is reached by the lightest edge that leaves the processed rows. That edge either lies within the core
distance of one of its ends, or is a bridge: a lightest edge under mutual reachability, which Boruvka's rounds list.
"""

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
    widen,
)


class Adjacency(NamedTuple):
    offsets: Integers  # int64 (m + 1,): the range of each location in `neighbors`
    neighbors: Indexes  # int32 (edges,)


class Frontier(NamedTuple):
    """The state of the unprocessed rows. The duplicates at one location share it, and are taken in key order."""

    next_row: Indexes  # int32 (m,): the location's first unprocessed row, or NONE
    reachability: Floats  # float64 (m,)
    predecessor: Indexes  # int32 (m,): the position in the ordering of the row that set `reachability`, or NONE
    heap_index: Indexes  # int32 (m,): NONE if the location is not in the heap
    heap: Indexes  # int32 (m,): locations, as a binary heap on (reachability, next_row)
    counters: Integers  # int64 (2,): the size of the heap, and a row below which all are processed


class Ordering(NamedTuple):
    """The output, by position in the ordering. Each array has the shape (n,)."""

    row: Indexes
    reachability: Floats
    predecessor: Indexes  # a position, or NONE


@inlined
def _compute_lower_bound(tree: LocationTree, query: tuple[Floats, float], node: int, point: Point) -> float:
    max_radius, radius = query
    return compute_box_distance(tree.box, node, point) - widen(max(radius, max_radius[node]))


_find_next_leaf = build_leaf_finder(_compute_lower_bound)


@kernel
def list_core_neighbors(
    start: int, stop: int, tree: LocationTree, radius: Floats, max_radius: Floats, stack: Indexes, adjacency: Adjacency
) -> None:
    """List the pairs within the squared `radius`, float64 (m,), of either end. `max_radius` is its maximum by node.

    If `adjacency.neighbors` is empty, this writes only the count of each location, to offsets[location + 1].
    """
    offsets, neighbors = adjacency
    for location in range(start, stop):
        point, query = get_point(tree.xyz, location), (max_radius, radius[location])
        edge, end = (offsets[location], offsets[location + 1]) if len(neighbors) else (0, 0)
        leaf, cursor = start_search(tree, location)
        while leaf != NONE:
            for other in get_locations(tree, leaf):
                is_neighbor = compute_point_distance(tree.xyz, other, point) < widen(max(query[1], radius[other]))
                if edge < end:
                    neighbors[unsigned(edge)] = other  # The next one overwrites it, unless it is a neighbor.
                edge += is_neighbor
            leaf, cursor = _find_next_leaf(tree, query, point, 0.0, stack, cursor)
        if not len(neighbors):
            offsets[location + 1] = edge


@inlined
def _precedes(frontier: Frontier, a: int, b: int) -> bool:
    reachability_a, reachability_b = frontier.reachability[unsigned(a)], frontier.reachability[unsigned(b)]
    is_tied_before = (reachability_a == reachability_b) & (
        frontier.next_row[unsigned(a)] < frontier.next_row[unsigned(b)]
    )
    return bool((reachability_a < reachability_b) | is_tied_before)


@inlined
def _sift_up(frontier: Frontier, location: int, index: int) -> None:
    heap = frontier.heap
    while index and _precedes(frontier, location, heap[(index - 1) >> 1]):
        heap[index] = heap[(index - 1) >> 1]
        frontier.heap_index[heap[index]], index = index, (index - 1) >> 1
    heap[index], frontier.heap_index[location] = location, index


@inlined
def _push(frontier: Frontier, location: int) -> None:
    """Insert `location`, or move it up after its reachability has decreased."""
    index = frontier.heap_index[location] + 0
    if index == NONE:
        index = frontier.counters[0]
        frontier.counters[0] += 1
    _sift_up(frontier, location, index)


@inlined
def _pop(frontier: Frontier) -> int:
    frontier.counters[0] -= 1
    heap, size, index = frontier.heap, frontier.counters[0], 0
    first, last = heap[0] + 0, heap[size]
    while 2 * index + 1 < size:
        child = 2 * index + 1
        child += (child + 1 < size) & _precedes(frontier, heap[child + 1], heap[child])
        heap[index] = heap[child]
        frontier.heap_index[heap[index]], index = index, child
    _sift_up(frontier, last, index)
    frontier.heap_index[first] = NONE
    return int(first)


@kernel
def order_rows(
    start: int, stop: int, xyz: Floats, core: Floats, max_eps: float, graph: tuple[Adjacency, Adjacency],
    row_location: Indexes, next_duplicate: Indexes, frontier: Frontier, ordering: Ordering,
) -> None:  # fmt: skip
    """Fill positions `start` to `stop` of `ordering`. Successive calls must cover the positions in order.

    `core`, float64 (m,), has the core distances, not squared. It is overwritten with infinity as rows are expanded.
    """
    for position in range(start, stop):
        if frontier.counters[0]:
            location = _pop(frontier)
        else:
            while frontier.next_row[row_location[frontier.counters[1]]] != frontier.counters[1]:
                frontier.counters[1] += 1
            location = row_location[frontier.counters[1]]
        ordering.row[position] = row = frontier.next_row[location]
        ordering.reachability[position] = frontier.reachability[location]
        ordering.predecessor[position] = frontier.predecessor[location]
        frontier.next_row[location] = next_duplicate[row] if len(next_duplicate) else NONE
        if frontier.next_row[location] == NONE:
            frontier.reachability[location] = -np.inf  # No edge can lower it.
        elif frontier.reachability[location] < np.inf:
            _push(frontier, location)
        point, core_distance, core[location] = get_point(xyz, location), core[location], np.inf
        for offsets, neighbors in graph:
            for edge in range(offsets[location], offsets[location + 1] if core_distance < np.inf else 0):
                other = unsigned(neighbors[edge])
                if core_distance < frontier.reachability[other]:
                    reachability = max(np.sqrt(compute_point_distance(xyz, other, point)), core_distance)
                    if reachability < frontier.reachability[other] and reachability <= max_eps:
                        frontier.reachability[other], frontier.predecessor[other] = reachability, position
                        _push(frontier, neighbors[edge])
