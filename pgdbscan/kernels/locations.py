"""The k-d tree of HDBSCAN and OPTICS: one entry for each distinct location, and a search that starts at a leaf.

In array shapes, m is the number of locations. All distances are squared.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pgdbscan.common.arrays import Floats, Indexes, Integers
from pgdbscan.kernels.compile import inlined, kernel, unsigned
from pgdbscan.kernels.components import NONE
from pgdbscan.kernels.tree import LEAF, Tree

_MAX_NODE_WEIGHT = 2**61  # above any scaled minpoints, and the sum of two does not overflow

Point = tuple[float, float, float]  # z is unused in two dimensions
# The state of a search: the ancestor whose sibling is next, the stack depth, and a lower bound for pruned nodes.
Cursor = tuple[int, int, float]


class LocationTree(NamedTuple):
    """Nodes are in depth-first order, and each holds a range of locations. No leaf has several groups."""

    xyz: Floats  # float64 (m, d)
    weight: Integers  # int64 (m,): the total weight of the location's rows, saturating
    leaf: Indexes  # int32 (m,)
    start: Indexes  # int32 (nodes,): for a leaf, its first location
    stop: Indexes  # int32 (nodes,)
    second_child: Indexes  # int32 (nodes,), or LEAF
    parent: Indexes  # int32 (nodes,): NONE for the root of a group, and above it
    node_weight: Integers  # int64 (nodes,), saturating
    box: Floats  # float64 (nodes, 2, d)


@kernel
def merge_duplicates(rows: Tree, weights: Integers, tree: LocationTree, row_location: Indexes) -> int:
    """Fill in `tree` from the tree over `rows`, whose points are in `tree.xyz`, and return the location count.

    `weights` is int64 (n,), or (0,) if every weight is 1. `row_location` is int32 (n,), in the order of `rows.rows`.
    """
    xyz, z, count = tree.xyz, unsigned(tree.xyz.shape[1] - 1), unsigned(0)
    for node in range(len(rows.start)):
        tree.start[node] = first = count
        for position in range(
            unsigned(rows.start[node]), unsigned(rows.stop[node] * (rows.second_child[node] == LEAF))
        ):
            point, location = get_point(xyz, position), first
            while location < count and not (
                xyz[location, 0] == point[0] and xyz[location, 1] == point[1] and xyz[location, z] == point[2]
            ):
                location += unsigned(1)
            if location == count:
                xyz[location, 0], xyz[location, 1], xyz[location, z] = point
                tree.weight[location], tree.leaf[location], count = 0, node, count + unsigned(1)
            weight = weights[rows.rows[position]] if len(weights) else 1
            tree.weight[location] = min(tree.weight[location] + weight, _MAX_NODE_WEIGHT)
            row_location[position] = location
        tree.stop[node] = count
    for node in range(len(rows.start) - 1, -1, -1):
        second_child, weight = tree.second_child[node], 0
        if second_child != LEAF:
            has_groups = rows.attribute_box.shape[2] and rows.attribute_box[node, 0, 0] < rows.attribute_box[node, 1, 0]
            tree.parent[node + 1] = tree.parent[second_child] = NONE if has_groups else node
            weight = min(tree.node_weight[node + 1] + tree.node_weight[second_child], _MAX_NODE_WEIGHT)
        for index in range(tree.start[node], tree.stop[node]):
            weight = min(weight + tree.weight[index], _MAX_NODE_WEIGHT)
        tree.node_weight[node], tree.parent[node] = weight, NONE
    return count


@kernel
def link_duplicates(row_location: Indexes, first_row: Indexes, next_duplicate: Indexes) -> None:
    """Chain the rows of each location in key order. `first_row` is int32 (m,) and all NONE; the others are (n,)."""
    for row in range(len(row_location) - 1, -1, -1):
        next_duplicate[row], first_row[row_location[row]] = first_row[row_location[row]], row


@inlined
def get_point(xyz: Floats, location: int) -> Point:
    return xyz[location, 0], xyz[location, 1], xyz[location, xyz.shape[1] - 1]


@inlined
def compute_point_distance(xyz: Floats, location: int, point: Point) -> float:
    distance: float = (xyz[location, 0] - point[0]) ** 2 + (xyz[location, 1] - point[1]) ** 2
    if xyz.shape[1] == 3:
        distance += (xyz[location, 2] - point[2]) ** 2
    return distance


@inlined
def compute_box_distance(box: Floats, node: int, point: Point) -> float:
    """Rounding is monotonic, so this never exceeds `compute_point_distance` for a location in the box."""
    distance: float = (min(max(point[0], box[node, 0, 0]), box[node, 1, 0]) - point[0]) ** 2
    distance += (min(max(point[1], box[node, 0, 1]), box[node, 1, 1]) - point[1]) ** 2
    if box.shape[2] == 3:
        distance += (min(max(point[2], box[node, 0, 2]), box[node, 1, 2]) - point[2]) ** 2
    return distance


@inlined
def widen(distance: float) -> float:
    """Return a strict upper bound for the squared distances whose square root equals that of `distance`."""
    return distance * (1 + 1e-15) + 5e-324


@inlined
def start_search(tree: LocationTree, location: int) -> tuple[int, Cursor]:
    """Return the first leaf of a search from `location`, which is its own, and the cursor."""
    leaf = tree.leaf[location] + 0  # promotes int32 to int64
    return leaf, (leaf, 0, np.inf)


@inlined
def get_locations(tree: LocationTree, leaf: int) -> range:
    return range(unsigned(tree.start[unsigned(leaf)]), unsigned(tree.stop[unsigned(leaf)]))


def build_leaf_finder(
    compute_lower_bound: Callable[[LocationTree, Any, int, Point], float],
) -> Callable[[LocationTree, Any, Point, float, Indexes, Cursor], tuple[int, Cursor]]:
    """Return the step of a search that prunes a node unless `compute_lower_bound(tree, query, node, point) < bound`."""

    @inlined
    def find_next_leaf(
        tree: LocationTree, query: Any, point: Point, bound: float, stack: Indexes, cursor: Cursor
    ) -> tuple[int, Cursor]:
        """Return the next leaf in the group, near ones first, or NONE. `stack` is int32 (nodes,)."""
        ancestor, depth, pruned_bound = cursor
        while True:
            if depth:
                depth -= 1
                node = stack[unsigned(depth)] + 0
            else:
                parent = tree.parent[unsigned(ancestor)] + 0
                if parent == NONE:
                    return NONE, (ancestor, depth, pruned_bound)
                node, ancestor = tree.second_child[unsigned(parent)] + parent + 1 - ancestor, parent  # the sibling
            lower_bound = compute_lower_bound(tree, query, unsigned(node), point)
            while lower_bound < bound:
                first, second = node + 1, tree.second_child[unsigned(node)] + 0
                if second == LEAF:
                    return node, (ancestor, depth, pruned_bound)
                first_bound = compute_lower_bound(tree, query, unsigned(first), point)
                second_bound = compute_lower_bound(tree, query, unsigned(second), point)
                node = first if first_bound <= second_bound else second
                lower_bound, far_bound = min(first_bound, second_bound), max(first_bound, second_bound)
                stack[unsigned(depth)] = first + second - node
                depth += far_bound < bound
                pruned_bound = min(pruned_bound, np.inf if far_bound < bound else far_bound)
            pruned_bound = min(pruned_bound, lower_bound)

    return find_next_leaf


@kernel
def compute_node_ranges(tree: LocationTree, values: Floats, minimums: Floats, maximums: Floats) -> None:
    """Write the range of `values`, float64 (m,), in each node to `minimums` and `maximums`, float64 (nodes,)."""
    for node in range(len(tree.start) - 1, -1, -1):
        second_child, low, high = tree.second_child[node], np.inf, -np.inf
        if second_child != LEAF:
            low, high = min(minimums[node + 1], minimums[second_child]), max(maximums[node + 1], maximums[second_child])
        for location in get_locations(tree, node):
            low, high = min(low, values[location]), max(high, values[location])
        minimums[node], maximums[node] = low, high
