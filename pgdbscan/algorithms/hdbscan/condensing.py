"""From the spanning tree to the condensed tree."""

from typing import Any, NamedTuple

import numpy as np

from pgdbscan.algorithms.dbscan.neighborhood import PointSet
from pgdbscan.algorithms.hierarchy.locations import Locations, compute_row_sizes, scale_size
from pgdbscan.algorithms.hierarchy.settings import HdbscanSettings
from pgdbscan.common.arrays import Floats, Indexes, Integers
from pgdbscan.kernels.boruvka import Edges
from pgdbscan.kernels.components import NONE
from pgdbscan.kernels.condense import Fragments, Nodes, condense_tree
from pgdbscan.kernels.threads import ThreadPool

_SORT_SAMPLE_STEP = 256
_MAX_SORT_THREADS = 8  # Each scans all levels.
_NODE_DTYPES = (np.int32,) * 3 + (np.bool_,) + (np.float64,) * 3 + (np.int64,) * 3


class Hierarchy(NamedTuple):
    """The nodes, children before parents, in an order that does not depend on the order of the rows."""

    parent: Indexes
    min_eps: Floats
    max_eps: Floats  # for a root, the level at which its last row joins
    size: Floats
    selected_size: Floats  # for a root, the size at min_eps
    stability: Floats
    row_node: Indexes
    row_eps: Floats


def build_hierarchy(
    points: PointSet, locations: Locations, edges: Edges, settings: HdbscanSettings, threads: ThreadPool
) -> Hierarchy:
    location_count = len(locations.squared_core)
    core_distances, levels = _compute_levels(points, locations, edges, settings.resolution)
    sizes, scale = _compute_location_sizes(points, locations)
    fragments = Fragments(
        np.arange(location_count, dtype=np.int32), sizes, np.full(location_count, NONE, np.int32), core_distances
    )
    arrays: list[Any] = [np.empty(2 * location_count, dtype) for dtype in _NODE_DTYPES]  # mostly untouched
    nodes, min_size = Nodes._make([*arrays, float(scale)]), scale_size(settings.min_cluster_size, scale)
    node_count = condense_tree(*_sort_edges(edges.ends, levels, threads), min_size, fragments, nodes)

    nodes = Nodes._make([*(array[:node_count] for array in arrays), scale])
    is_root = nodes.parent == NONE
    stability = nodes.stability + is_root * nodes.size / scale / nodes.level  # A root extends to infinite eps.
    real_nodes = np.flatnonzero(nodes.alias == np.arange(node_count))
    kept = real_nodes[np.lexsort([values[real_nodes] for values in (stability, nodes.level, is_root)])]
    numbers = np.full(node_count + 1, NONE, np.int32)  # Index -1 maps NONE to itself.
    numbers[kept] = np.arange(len(kept))
    return Hierarchy(
        parent=numbers[nodes.parent[kept]],
        min_eps=nodes.min_level[kept],
        max_eps=nodes.level[kept],
        size=np.where(is_root, nodes.size, nodes.size_below)[kept] / scale,
        selected_size=np.where(is_root, nodes.initial_size, nodes.size_below)[kept] / scale,
        stability=stability[kept],
        row_node=numbers.take(fragments.node).take(locations.row_location),
        row_eps=fragments.level.take(locations.row_location),
    )


def _sort_edges(ends: Indexes, levels: Floats, threads: ThreadPool) -> tuple[Indexes, Floats]:
    """Sort by level. Each thread sorts one range of levels."""
    sample = np.sort(levels[::_SORT_SAMPLE_STEP])
    bounds = [0, *sample[:: len(sample) // min(threads.thread_count, _MAX_SORT_THREADS) + 1][1:], np.inf]
    sorted_ends, sorted_levels = np.empty_like(ends), np.empty_like(levels)

    def sort_range(low: float, high: float) -> None:
        is_lower = levels < low
        order, start = np.flatnonzero((levels < high) & ~is_lower), np.count_nonzero(is_lower)
        order, target = order.take(np.argsort(levels.take(order))), slice(start, start + len(order))
        sorted_ends[target], sorted_levels[target] = ends.take(order, axis=0), levels.take(order)

    threads.map(sort_range, bounds, bounds[1:])
    return sorted_ends, sorted_levels


def _compute_location_sizes(points: PointSet, locations: Locations) -> tuple[Integers, float]:
    if points.weights is None:
        return locations.tree.weight.copy(), 1
    row_sizes, scale = compute_row_sizes(points)
    sizes = np.zeros(len(locations.squared_core), np.int64)
    np.add.at(sizes, locations.row_location, row_sizes)
    return sizes, scale


def _compute_levels(
    points: PointSet, locations: Locations, edges: Edges, resolution: float | None
) -> tuple[Floats, Floats]:
    """Return the core distances and the edge weights, neither below the resolution."""
    core_distances, levels = np.sqrt(locations.squared_core), np.sqrt(edges.weight)
    if resolution is not None:
        return np.maximum(core_distances, resolution), np.maximum(levels, resolution)
    if core_distances.all():
        return core_distances, levels
    location_group = np.zeros(len(core_distances), np.int64)
    if points.attributes.size:
        location_group[locations.row_location] = points.attributes[:, 0]
    edge_group, floors = location_group[edges.ends[:, 0]], np.full(location_group.max() + 1, np.inf)
    for groups, values in ((location_group, core_distances), (edge_group, levels)):
        np.minimum.at(floors, groups, np.where(values > 0, values / 2, np.inf))
    floors[floors == np.inf] = 1
    return np.maximum(core_distances, floors[location_group]), np.maximum(levels, floors[edge_group])
