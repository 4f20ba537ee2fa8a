"""A k-d tree with a bounding box per node, split at the midpoint of its widest axis."""

from typing import NamedTuple

import numpy as np

from pgdbscan.common.arrays import Flags, Floats, Indexes, Integers
from pgdbscan.kernels.capsules import compute_normal, compute_slab, compute_split_points, compute_squared_length
from pgdbscan.kernels.compile import inlined, kernel, unsigned
from pgdbscan.kernels.space import GeometryBounds, Space

_MAX_LEAF_ROWS = 12
_MAX_SLAB_RATIO = 4  # a node has a slab if its box is at most this many times as wide as its longest geometry
_MIN_LENGTH_IN_EPS = 8  # a shorter geometry is bounded well enough by its box
LEAF = 0


class Tree(NamedTuple):
    """Nodes are in depth-first order, so a node's first child follows it and a search needs no stack."""

    rows: Indexes  # int32 (m,): the rows, ordered so that each node holds a range of them
    start: Indexes  # int32 (nodes,): the start of the node's range in rows
    stop: Indexes  # int32 (nodes,)
    second_child: Indexes  # int32 (nodes,), or LEAF
    next_node: Indexes  # int32 (nodes,): the first node after this node's descendants
    is_coincident: Flags  # bool (nodes,): a leaf whose points are all identical, so one can represent all
    box: Floats  # float64 (nodes, 2, d): minimums and maximums
    attribute_box: Integers  # int64 (nodes, 2, k)
    slabs: Floats = np.empty((0, 5))  # float64 (nodes, 5): a normal and two offsets, or zeros; no rows for points


class SplitRule(NamedTuple):
    attributes: Integers  # int64 (n, k), indexed by row
    attribute_scale: Floats  # float64 (k,): the distance that equals a difference of 1; infinite for groups
    max_leaf_rows: int
    separates_groups: bool  # whether even a node within max_leaf_rows is split if it has several groups


def build_split_rule(space: Space) -> SplitRule:
    with np.errstate(divide="ignore"):
        return SplitRule(space.attributes, space.squared_outer**0.5 / space.tolerance, _MAX_LEAF_ROWS, False)


def build_tree(space: Space, bounds: GeometryBounds, coordinates: Floats, rows: Indexes) -> Tree:
    """Build a tree over `rows`. `coordinates` are the source coordinates by rank, which identify duplicates."""
    xyz, min_squared_length = space.xyz.take(rows, axis=0), _MIN_LENGTH_IN_EPS**2 * space.squared_outer
    if len(bounds.low):
        compute_split_points(bounds.capsules, space.rank[rows], min_squared_length, xyz)
    tree = split_rows(xyz, rows.copy(), build_split_rule(space))
    _compute_boxes_and_links(tree, space, bounds, coordinates)
    if len(bounds.low):
        tree = tree._replace(slabs=np.zeros((len(tree.start), 5)))
        longest_rank = np.empty(len(tree.start), np.int32)
        _compute_slabs(tree, space.rank[tree.rows], bounds.capsules, min_squared_length, longest_rank)
    return tree


def split_rows(xyz: Floats, rows: Indexes, rule: SplitRule) -> Tree:
    """Return the nodes over the points `xyz` of `rows`, without `next_node`. Both arrays are permuted in place."""
    capacity = 2 * len(rows)  # untouched pages use no physical memory
    start, stop, second_child, next_node, stack = np.empty((5, capacity), np.int32)
    box, attribute_box = (
        np.empty((capacity, 2, xyz.shape[1])),
        np.empty((capacity, 2, len(rule.attribute_scale)), np.int64),
    )
    tree = Tree(rows, start, stop, second_child, next_node, np.empty(capacity, np.bool_), box, attribute_box)
    node_count = _split_nodes(tree, rule, xyz, stack) if len(rows) else 0
    return Tree(rows, *(array[:node_count] for array in tree[1:]))  # type: ignore[arg-type]


@inlined
def _fit_node(tree: Tree, rule: SplitRule, xyz: Floats, node: int) -> None:
    start, stop, z = unsigned(tree.start[node]), unsigned(tree.stop[node]), xyz.shape[1] - 1
    low_x, low_y, low_z = high_x, high_y, high_z = xyz[start, 0], xyz[start, 1], xyz[start, z]
    for position in range(start, stop):
        low_x, high_x = min(low_x, xyz[position, 0]), max(high_x, xyz[position, 0])
        low_y, high_y = min(low_y, xyz[position, 1]), max(high_y, xyz[position, 1])
        if z == 2:
            low_z, high_z = min(low_z, xyz[position, 2]), max(high_z, xyz[position, 2])
    tree.box[node, 0, z], tree.box[node, 0, 1], tree.box[node, 0, 0] = low_z, low_y, low_x
    tree.box[node, 1, z], tree.box[node, 1, 1], tree.box[node, 1, 0] = high_z, high_y, high_x
    for axis in range(len(rule.attribute_scale)):
        minimum = maximum = rule.attributes[tree.rows[start], axis]
        for position in range(start, stop):
            attribute = rule.attributes[tree.rows[position], axis]
            minimum, maximum = min(minimum, attribute), max(maximum, attribute)
        tree.attribute_box[node, 0, axis], tree.attribute_box[node, 1, axis] = minimum, maximum


@inlined
def _find_widest_axis(tree: Tree, rule: SplitRule, node: int) -> tuple[int, float]:
    """Return the axis with the largest scaled extent, or -1 if all extents are zero, and that extent.

    Attribute axes are numbered after the spatial axes.
    """
    axis_count, widest, width = tree.box.shape[2], -1, 0.0
    for axis in range(axis_count):
        if tree.box[node, 1, axis] - tree.box[node, 0, axis] > width:
            widest, width = axis, tree.box[node, 1, axis] - tree.box[node, 0, axis]
    for axis in range(len(rule.attribute_scale)):
        span = tree.attribute_box[node, 1, axis] - tree.attribute_box[node, 0, axis]
        if span > 0 and (span * rule.attribute_scale[axis] > width or widest < 0):
            widest, width = axis_count + axis, span * rule.attribute_scale[axis]
    return widest, width


@inlined
def _partition_node(tree: Tree, rule: SplitRule, xyz: Floats, node: int, axis: int) -> int:
    """Partition `node` at the midpoint of its box, and return the split position. Duplicates stay together."""
    axis_count, middle, attribute = xyz.shape[1], unsigned(tree.start[node]), axis - xyz.shape[1]
    split_value, split_integer = 0.0, 0
    if axis < axis_count:
        low, high = tree.box[node, 0, axis], tree.box[node, 1, axis]
        split_value = low / 2 + high / 2 if low < low / 2 + high / 2 < high else low
    else:
        split_integer = (tree.attribute_box[node, 0, attribute] + tree.attribute_box[node, 1, attribute]) >> 1
    for position in range(middle, unsigned(tree.stop[node])):
        row = tree.rows[position]
        is_below = (
            xyz[position, axis] <= split_value
            if axis < axis_count
            else rule.attributes[row, attribute] <= split_integer
        )
        # An unconditional swap is faster than an unpredictable branch.
        tree.rows[position], tree.rows[middle] = tree.rows[middle], row
        xyz[position, 0], xyz[middle, 0] = xyz[middle, 0], xyz[position, 0]
        xyz[position, 1], xyz[middle, 1] = xyz[middle, 1], xyz[position, 1]
        if axis_count == 3:
            xyz[position, 2], xyz[middle, 2] = xyz[middle, 2], xyz[position, 2]
        middle += unsigned(is_below)
    return int(middle)


@kernel
def _split_nodes(tree: Tree, rule: SplitRule, xyz: Floats, stack: Indexes) -> int:
    """Build the nodes top-down, and return their count.

    `xyz`, float64 (m, d), is permuted along with `tree.rows`. `stack`, int32 (2 * m,), holds the nodes whose
    second child is not built yet.
    """
    tree.start[0], tree.stop[0] = 0, len(tree.rows)
    node = depth = 0
    while True:
        _fit_node(tree, rule, xyz, node)
        axis, width = _find_widest_axis(tree, rule, node)
        tree.second_child[node], tree.is_coincident[node] = LEAF, axis < 0
        is_large = tree.stop[node] - tree.start[node] > rule.max_leaf_rows
        if axis >= 0 and (is_large or (rule.separates_groups and width == np.inf)):
            tree.start[node + 1] = tree.start[node]
            tree.stop[node + 1] = _partition_node(tree, rule, xyz, node, axis)
            stack[depth] = node
            depth += 1
        elif depth == 0:
            return node + 1
        else:
            depth -= 1
            tree.second_child[stack[depth]] = node + 1
            tree.start[node + 1], tree.stop[node + 1] = tree.stop[node], tree.stop[stack[depth]]
        node += 1


@kernel
def _compute_boxes_and_links(tree: Tree, space: Space, bounds: GeometryBounds, coordinates: Floats) -> None:
    """Set `next_node`, extend the boxes to whole geometries, and verify `is_coincident`, bottom-up.

    `coordinates` is float64 (n, 2 or 3), indexed by rank.
    """
    axis_count = space.xyz.shape[1]
    for node in range(len(tree.start) - 1, -1, -1):
        second_child = tree.second_child[node]
        tree.next_node[node] = node + 1 if second_child == LEAF else tree.next_node[second_child]
        if second_child != LEAF:
            for axis in range(axis_count):
                tree.box[node, 0, axis] = min(tree.box[node + 1, 0, axis], tree.box[second_child, 0, axis])
                tree.box[node, 1, axis] = max(tree.box[node + 1, 1, axis], tree.box[second_child, 1, axis])
            continue
        first_rank = space.rank[tree.rows[tree.start[node]]]
        for position in range(tree.start[node], tree.stop[node]):
            rank = space.rank[tree.rows[position]]
            if len(bounds.low):
                tree.is_coincident[node] = False
                for axis in range(axis_count):
                    tree.box[node, 0, axis] = min(tree.box[node, 0, axis], bounds.low[rank, axis])
                    tree.box[node, 1, axis] = max(tree.box[node, 1, axis], bounds.high[rank, axis])
            elif tree.is_coincident[node]:
                for axis in range(coordinates.shape[1]):
                    tree.is_coincident[node] &= coordinates[rank, axis] == coordinates[first_rank, axis]


@kernel
def _compute_slabs(
    tree: Tree, ranks: Indexes, capsules: Floats, min_squared_length: float, longest_rank: Indexes
) -> None:
    """Enclose each node of long geometries in a slab parallel to its longest, bottom-up. `tree.slabs` must be zero.

    `ranks`, int32 (m,), are those of `tree.rows`. `longest_rank`, int32 (nodes,), is a buffer.
    """
    for node in range(len(tree.start) - 1, -1, -1):
        start, stop, second_child = tree.start[node], tree.stop[node], tree.second_child[node]
        longest, width = ranks[start], 0.0
        for part in range(stop - start if second_child == LEAF else 2):
            rank = ranks[start + part] if second_child == LEAF else longest_rank[second_child if part else node + 1]
            if compute_squared_length(capsules, rank) > compute_squared_length(capsules, longest):
                longest = rank
        longest_rank[node] = longest
        for axis in range(tree.box.shape[2]):
            width = max(width, tree.box[node, 1, axis] - tree.box[node, 0, axis])
        if max((width / _MAX_SLAB_RATIO) ** 2, min_squared_length) < compute_squared_length(capsules, longest):
            normal, low, high = compute_normal(capsules, longest), np.inf, -np.inf
            for position in range(start, stop):
                slab = compute_slab(capsules, ranks[position], normal)
                low, high = min(low, slab[1]), max(high, slab[2])
            tree.slabs[node, 0], tree.slabs[node, 1], tree.slabs[node, 2] = normal
            tree.slabs[node, 3], tree.slabs[node, 4] = low, high
