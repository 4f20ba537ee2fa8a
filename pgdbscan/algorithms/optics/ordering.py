"""The cluster ordering: the textbook loop, on the only edges that can decide its next row."""

import numpy as np

from pgdbscan.algorithms.hierarchy.context import RunContext
from pgdbscan.algorithms.hierarchy.locations import Locations
from pgdbscan.algorithms.hierarchy.memory import NEIGHBOR_BYTES, ROW_BYTES, check_memory
from pgdbscan.algorithms.hierarchy.spanning_tree import build_spanning_tree
from pgdbscan.common.arrays import Floats
from pgdbscan.common.progress import Progress
from pgdbscan.kernels.boruvka import Forest, list_bridges
from pgdbscan.kernels.components import NONE
from pgdbscan.kernels.ordering import Adjacency, Frontier, Ordering, list_core_neighbors, order_rows

_BATCH_ROW_COUNT = 2**18
_GRAPH_HINT = "Lower minpoints or max_eps, which limit the neighbors of each row"


def compute_ordering(locations: Locations, core_distances: Floats, max_eps: float, context: RunContext) -> Ordering:
    """Order all rows. `core_distances` has one entry for each location, and is infinite above `max_eps`."""
    graph = _find_bridges(locations, context), _find_core_neighbors(locations, max_eps, context)
    row_location, row_count, location_count = locations.row_location, len(locations.row_location), len(core_distances)
    predecessor, heap_index = np.full((2, location_count), NONE, np.int32)
    next_row, next_duplicate = locations.link_duplicates()
    if location_count == row_count:  # This spares a cache miss for each row.
        next_duplicate = next_duplicate[:0]
    reachability, heap, counters = np.full(location_count, np.inf), np.empty_like(next_row), np.zeros(2, np.int64)
    frontier = Frontier(next_row, reachability, predecessor, heap_index, heap, counters)
    ordering = Ordering(np.empty(row_count, np.int32), np.empty(row_count), np.empty(row_count, np.int32))
    arguments = locations.tree.xyz, core_distances.copy(), max_eps, graph, row_location, next_duplicate, frontier
    for start in range(0, row_count, _BATCH_ROW_COUNT):
        context.report_progress(Progress("ordering", start, row_count))
        order_rows(start, min(start + _BATCH_ROW_COUNT, row_count), *arguments, ordering)
    return ordering


def _find_bridges(locations: Locations, context: RunContext) -> Adjacency:
    """Return the edges that are longer than both core distances and belong to some minimum spanning tree."""
    rounds = [np.empty((0, 2), np.int32)]

    def collect_bridges(forest: Forest) -> None:
        bridges = np.empty((len(forest.upper_bound), 2), np.int32)
        while (count := list_bridges(locations.tree, forest, locations.allocate_stack(), bridges)) > len(bridges):
            bridges = np.empty((count, 2), np.int32)
        rounds.append(bridges[:count].copy())

    build_spanning_tree(locations, context, collect_bridges)
    pairs = np.concatenate(rounds)
    sources, targets = pairs.ravel(), pairs[:, ::-1].ravel()
    offsets = np.cumsum(np.bincount(sources + 1, minlength=len(locations.squared_core) + 1))
    return Adjacency(offsets, targets[np.argsort(sources)])


def _find_core_neighbors(locations: Locations, max_eps: float, context: RunContext) -> Adjacency:
    """Return the pairs within the core distance of either end, and within `max_eps`."""
    core, row_count = locations.squared_core, len(locations.row_location)
    radius = np.where(core < np.inf, np.minimum(core, max_eps * max_eps), 0)
    max_radius = locations.compute_node_ranges(radius)[1]
    adjacency = Adjacency(np.zeros(len(core) + 1, np.int64), np.empty(0, np.int32))

    def list_slice(start: int, stop: int) -> None:
        list_core_neighbors(start, stop, locations.tree, radius, max_radius, locations.allocate_stack(), adjacency)

    edge_count, available_bytes = 0, context.memory_budget_bytes - ROW_BYTES * row_count
    for batch in context.iterate_batches("counting", len(core), locations.neighbor_count, list_slice):
        edge_count += int(adjacency.offsets[batch.start + 1 : batch.stop + 1].sum())
        if NEIGHBOR_BYTES * edge_count > available_bytes:  # Counting the rest can take quadratic time.
            required_bytes = ROW_BYTES * row_count + NEIGHBOR_BYTES * edge_count * len(core) / batch.stop
            check_memory("optics", row_count, required_bytes, context.memory_budget_bytes, _GRAPH_HINT)
    offsets = np.cumsum(adjacency.offsets)
    adjacency = Adjacency(offsets, np.empty(offsets[-1], np.int32))
    context.run_in_batches("linking", len(core), locations.neighbor_count, list_slice)
    return adjacency
