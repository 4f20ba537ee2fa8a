"""From rows to the k-d tree of their distinct locations, with each location's core distance."""

import math
from typing import NamedTuple

import numpy as np

from pgdbscan.algorithms.dbscan.bounds import compute_geocentric
from pgdbscan.algorithms.dbscan.neighborhood import WEIGHT_SCALE, PointSet
from pgdbscan.algorithms.hierarchy.context import RunContext
from pgdbscan.common.arrays import Floats, Indexes, Integers
from pgdbscan.common.errors import InputError
from pgdbscan.common.progress import Progress
from pgdbscan.kernels import core_distances
from pgdbscan.kernels.components import NONE
from pgdbscan.kernels.locations import LocationTree, compute_node_ranges, link_duplicates, merge_duplicates
from pgdbscan.kernels.threads import ThreadPool
from pgdbscan.kernels.tree import LEAF, SplitRule, Tree, split_rows

_MAX_LEAF_ROWS = 24
_MIN_SUBTREE_ROWS = 20_000
MAX_MAGNITUDE = 1e150  # The square of a larger distance may overflow.
_MAX_WEIGHT = 1e100  # The stability of a heavier row may overflow.
_MAX_WEIGHT_ERROR = 1e-3  # relative, or absolute for a weight below 1


class Locations(NamedTuple):
    tree: LocationTree
    row_location: Indexes  # for each row
    squared_core: Floats  # for each location; infinite if its group's weight is below minpoints
    neighbor_count: int  # an estimate of the number of locations within a core distance

    def allocate_stack(self) -> Indexes:
        """Return the stack for one thread's searches. They touch only as many entries as the tree has levels."""
        return np.empty(len(self.tree.start), np.int32)

    def link_duplicates(self) -> tuple[Indexes, Indexes]:
        """Return the first row of each location, and for each row the next one at its location, or NONE."""
        first_row, next_duplicate = np.full(len(self.squared_core), NONE, np.int32), np.empty_like(self.row_location)
        link_duplicates(self.row_location, first_row, next_duplicate)
        return first_row, next_duplicate

    def compute_node_ranges(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the minimum and the maximum in each node, given one value for each location."""
        minimums, maximums = np.empty((2, len(self.tree.start)))
        compute_node_ranges(self.tree, values, minimums, maximums)
        return minimums, maximums


def build_locations(points: PointSet, minpoints: int, context: RunContext) -> Locations:
    context.report_progress(Progress("indexing"))
    weights, scaled_minpoints = points.compute_fixed_point_weights(minpoints)
    tree, row_location = _build_location_tree(_embed_points(points, context), points.attributes, weights, context)
    location_count, total_weight = len(tree.xyz), int(tree.node_weight[:1].sum())
    neighbor_count = min(location_count * scaled_minpoints // max(total_weight, 1), location_count) + 1
    locations = Locations(tree, row_location, np.empty(location_count), neighbor_count)

    def compute_slice(start: int, stop: int) -> None:
        candidates = core_distances.Candidates(np.empty(location_count), np.empty(location_count, np.int64))
        core_distances.compute_core_distances(
            start, stop, tree, scaled_minpoints, candidates, locations.allocate_stack(), locations.squared_core
        )

    context.run_in_batches("searching", location_count, neighbor_count, compute_slice)
    return locations


def compute_row_sizes(points: PointSet) -> tuple[Integers, float]:
    """Return each row's weight as an integer, and the scale, which is reduced if their sum would overflow."""
    if points.weights is None:
        return np.ones(len(points.coordinates), np.int64), 1
    if (max_weight := points.weights.max(initial=0)) > _MAX_WEIGHT:
        raise InputError(f"a weight must be at most {_MAX_WEIGHT:g}, got {max_weight:g}", "Use a larger unit.")
    scale = min(WEIGHT_SCALE, 10 ** math.floor(18.5 - math.log10(np.ceil(points.weights).sum() + 1)))
    sizes = np.rint(points.weights * scale)
    if (np.abs(sizes / scale - points.weights) > _MAX_WEIGHT_ERROR * np.maximum(points.weights, 1)).any():
        raise InputError(
            f"the weights sum to {points.weights.sum():g}, so sizes would be rounded to multiples of {1 / scale:g}",
            f"Cap the largest weights, which reach {max_weight:g}, or exclude rows whose weight marks a missing value.",
        )
    return sizes.astype(np.int64), scale


def scale_size(size: int, scale: float) -> int:
    """Convert a size parameter to the scale of `compute_row_sizes`."""
    return math.ceil(size * scale)


def _embed_points(points: PointSet, context: RunContext) -> Floats:
    """Return a new array of Cartesian coordinates."""
    xyz = np.array(points.coordinates, order="C")
    if (magnitude := max(-xyz.min(initial=0), xyz.max(initial=0))) > MAX_MAGNITUDE:
        raise InputError(
            f"a coordinate must be within ±{MAX_MAGNITUDE:g}, got a magnitude of {magnitude:g}",
            "If that value marks a missing position, exclude its row.",
        )
    if context.semi_axes is None:
        return xyz
    longitude = xyz[:, 0]  # Rounding would separate the different spellings of one location.
    longitude[longitude == -180], longitude[np.abs(xyz[:, 1]) == 90] = 180, 0
    return compute_geocentric(xyz, *context.semi_axes, context.threads)


def _build_location_tree(
    xyz: Floats, groups: Integers, weights: Integers, context: RunContext
) -> tuple[LocationTree, Indexes]:
    """Return the tree, which reuses `xyz`, and the location of each row."""
    row_count = len(xyz)
    rule = SplitRule(groups, np.full(groups.shape[1], np.inf), _MAX_LEAF_ROWS, True)
    rows = _split_rows_in_parallel(xyz, rule, context.threads)
    node_count = len(rows.start)
    start, stop, parent = np.empty((3, node_count), np.int32)
    tree = LocationTree(
        xyz, np.empty(row_count, np.int64), np.empty(row_count, np.int32), start, stop, rows.second_child, parent,
        np.empty(node_count, np.int64), rows.box,
    )  # fmt: skip
    sorted_locations, row_location = np.empty(row_count, np.int32), np.empty(row_count, np.int32)
    count = merge_duplicates(rows, weights, tree, sorted_locations)
    row_location[rows.rows] = sorted_locations
    return tree._replace(xyz=xyz[:count], weight=tree.weight[:count], leaf=tree.leaf[:count]), row_location


def _split_rows_in_parallel(xyz: Floats, rule: SplitRule, threads: ThreadPool) -> Tree:
    """Build the top of the tree, then replace each of its leaves with a subtree that one thread builds."""
    rows = np.arange(len(xyz), dtype=np.int32)
    if len(rows) <= _MIN_SUBTREE_ROWS:
        return split_rows(xyz, rows, rule)
    max_subtree_rows = max(len(rows) // (2 * threads.thread_count), _MIN_SUBTREE_ROWS)
    top_rule = rule._replace(max_leaf_rows=max_subtree_rows, separates_groups=False)
    top = split_rows(xyz, rows, top_rule)

    def build_subtree(node: int) -> Tree:
        if top.second_child[node] != LEAF:
            return Tree(top.rows, *(array[node : node + 1] for array in top[1:]))  # type: ignore[arg-type]
        selection = slice(top.start[node], top.stop[node])
        return split_rows(xyz[selection], top.rows[selection], rule)

    subtrees = threads.map(build_subtree, range(len(top.start)))
    offsets = np.cumsum([0] + [len(subtree.start) for subtree in subtrees])
    for node, subtree in enumerate(subtrees):
        if top.second_child[node] != LEAF:
            subtree.second_child[0] = offsets[top.second_child[node]]
        else:
            subtree.second_child[subtree.second_child != LEAF] += offsets[node]
            subtree.start[:] += top.start[node]
            subtree.stop[:] += top.start[node]
    return Tree(top.rows, *map(np.concatenate, list(zip(*subtrees, strict=True))[1:]))
