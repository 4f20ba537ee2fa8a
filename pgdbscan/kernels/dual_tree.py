"""The merge step for dense cells of points, as a traversal of pairs of tree nodes.

A search from each row would prove again for every row of a dense cell that the same rows are just beyond eps.
A pair of nodes proves that once. Below the leaves, a single point is the node `len(tree.start) + position`.
"""

from typing import NamedTuple

import numpy as np

from pgdbscan.common.arrays import Flags, Floats, Indexes, Integers
from pgdbscan.kernels.compile import inlined, kernel
from pgdbscan.kernels.components import find_root, union
from pgdbscan.kernels.space import ROUNDING, Space
from pgdbscan.kernels.tree import LEAF, Tree, build_split_rule, split_rows

_MAX_SCAN_RATIO = 16  # a node with more rows than this for each row of the other is projected as its box

Vector = tuple[float, float, float]


class Traversal(NamedTuple):
    xyz: Floats  # float64 (m, d): the points in the order of Tree.rows
    is_connected: Flags  # bool (nodes + m,): whether a node's rows are known to be in one component
    undecided_stop: Indexes  # int32 (m,): the largest stop of the undecided nodes that start at each position
    stack: Integers  # int64 (capacity, 2): the pairs of nodes to visit


class Node(NamedTuple):
    start: int
    stop: int
    low: Vector
    high: Vector
    width: float  # the largest extent of the box; -1 if all rows are duplicates


def merge_proven_pairs(space: Space, parent: Indexes, rows: Indexes) -> Indexes:
    """Merge the `rows` that the bounds prove to be neighbors, and return those that are in an undecided pair.

    Duplicates must already be merged in the union-find `parent`.
    """
    xyz, rule = space.xyz.take(rows, axis=0), build_split_rule(space)
    tree = split_rows(xyz, rows.copy(), rule)
    stack = np.empty((len(tree.start) + rule.max_leaf_rows**2, 2), np.int64)
    traversal = Traversal(xyz, np.ones(len(tree.start) + len(rows), np.bool_), np.zeros(len(rows), np.int32), stack)
    _merge_nodes(tree, space, parent, traversal)
    return tree.rows[np.maximum.accumulate(traversal.undecided_stop) > np.arange(len(rows), dtype=np.int32)]


@inlined
def _get_vector(xyz: Floats, index: int) -> Vector:
    return xyz[index, 0], xyz[index, 1], xyz[index, 2] if xyz.shape[1] == 3 else 0.0


@inlined
def _get_node(tree: Tree, xyz: Floats, node: int) -> Node:
    position = node - len(tree.start)
    if position >= 0:
        point = _get_vector(xyz, position)
        return Node(position, position + 1, point, point, -1.0)
    low, high = _get_vector(tree.box[node], 0), _get_vector(tree.box[node], 1)
    width = -1.0 if tree.is_coincident[node] else max(high[0] - low[0], high[1] - low[1], high[2] - low[2])
    return Node(np.int64(tree.start[node]), np.int64(tree.stop[node]), low, high, width)  # type: ignore[arg-type]


@inlined
def _get_attribute_limit(tree: Tree, space: Space, node: int, end: int, axis: int) -> int:
    """Return the minimum (`end` = 0) or the maximum (`end` = 1) of an attribute in `node`."""
    position = node - len(tree.start)
    return int(space.attributes[tree.rows[position], axis] if position >= 0 else tree.attribute_box[node, end, axis])


@inlined
def _is_beyond_tolerance(tree: Tree, space: Space, a: int, b: int) -> bool:
    is_beyond = False
    for axis in range(len(space.tolerance)):
        for upper, lower in ((a, b), (b, a)):
            gap = _get_attribute_limit(tree, space, upper, 0, axis) - _get_attribute_limit(tree, space, lower, 1, axis)
            is_beyond |= gap > space.tolerance[axis]
    return is_beyond


@inlined
def _compute_squared_gap(a: Node, b: Node) -> float:
    total = 0.0
    for axis in range(3):
        total += max(a.low[axis] - b.high[axis], b.low[axis] - a.high[axis], 0.0) ** 2
    return total


@inlined
def _project(point: Vector, origin: Vector, direction: Vector) -> float:
    x, y, z = point[0] - origin[0], point[1] - origin[1], point[2] - origin[2]
    return x * direction[0] + y * direction[1] + z * direction[2]


@inlined
def _compute_max_projection(xyz: Floats, node: Node, other: Node, origin: Vector, direction: Vector) -> float:
    """Return an upper bound of `node` along `direction`, in time proportional to the row count of `other`."""
    if node.stop - node.start > _MAX_SCAN_RATIO * (other.stop - other.start):
        x, y = node.high[0] if direction[0] > 0 else node.low[0], node.high[1] if direction[1] > 0 else node.low[1]
        return _project((x, y, node.high[2] if direction[2] > 0 else node.low[2]), origin, direction)
    maximum = -np.inf
    for position in range(node.start, node.stop):
        maximum = max(maximum, _project(_get_vector(xyz, position), origin, direction))
    return maximum


@inlined
def _is_separated(xyz: Floats, a: Node, b: Node, radius: float) -> bool:
    """Return whether `a` and `b` are over `radius` apart along the line between their centers.

    For slanted or curved rows, a box is loose in proportion to its width, and this bound to the square of it.
    """
    x = (b.low[0] - a.low[0] + (b.high[0] - a.high[0])) / 2
    y = (b.low[1] - a.low[1] + (b.high[1] - a.high[1])) / 2
    z = (b.low[2] - a.low[2] + (b.high[2] - a.high[2])) / 2
    length = np.sqrt(x * x + y * y + z * z)
    if not max(radius, a.width, b.width) < length < np.inf:
        return False
    x, y, z = x / length, y / length, z / length
    gap = -_compute_max_projection(xyz, a, b, a.low, (x, y, z)) - _compute_max_projection(
        xyz, b, a, a.low, (-x, -y, -z)
    )
    return bool(gap > radius + ROUNDING * length)


@inlined
def _push_pair(stack: Integers, depth: int, a: int, b: int) -> int:
    stack[depth, 0], stack[depth, 1] = a, b
    return depth + 1


@inlined
def _visit_pairs(tree: Tree, space: Space, parent: Indexes, traversal: Traversal, depth: int) -> None:
    """Visit the first `depth` pairs of the stack, and split the wider node of each until the bounds decide it."""
    xyz, is_connected, undecided_stop, stack = traversal
    while depth:
        depth -= 1
        node, other = stack[depth, 0], stack[depth, 1]
        a, b = _get_node(tree, xyz, node), _get_node(tree, xyz, other)
        if a.width < b.width:
            node, other, a, b = other, node, b, a
        squared_gap, row, other_row = _compute_squared_gap(a, b), tree.rows[a.start], tree.rows[b.start]
        if squared_gap > space.squared_outer or _is_beyond_tolerance(tree, space, node, other):
            continue
        if is_connected[node] and is_connected[other] and find_root(parent, row) == find_root(parent, other_row):
            continue
        if squared_gap > space.squared_inner:
            undecided_stop[a.start] = max(undecided_stop[a.start], a.stop)
            undecided_stop[b.start] = max(undecided_stop[b.start], b.stop)
        elif a.width < 0:
            union(parent, row, other_row)
        elif _is_separated(xyz, a, b, np.sqrt(space.squared_outer)):
            continue
        elif tree.second_child[node] == LEAF:
            for position in range(a.start, a.stop):
                depth = _push_pair(stack, depth, len(tree.start) + position, other)
        else:
            depth = _push_pair(stack, depth, tree.second_child[node], other)
            depth = _push_pair(stack, depth, node + 1, other)


@kernel
def _merge_nodes(tree: Tree, space: Space, parent: Indexes, traversal: Traversal) -> None:
    """Visit the pairs of children of each node, bottom-up. `traversal.is_connected` is initially all true."""
    node_count, is_connected = len(tree.start), traversal.is_connected
    for node in range(node_count - 1, -1, -1):
        if tree.is_coincident[node]:
            continue
        start, stop, second_child, depth = tree.start[node], tree.stop[node], tree.second_child[node], 0
        if second_child == LEAF:
            for position in range(start, stop):
                for other in range(start, position):
                    depth = _push_pair(traversal.stack, depth, node_count + position, node_count + other)
        else:
            depth = _push_pair(traversal.stack, depth, node + 1, second_child)
            is_connected[node] = is_connected[node + 1] and is_connected[second_child]
            start, stop = tree.start[second_child] - 1, tree.start[second_child] + 1  # one row of each child
        _visit_pairs(tree, space, parent, traversal, depth)
        for position in range(start + 1, stop):
            is_connected[node] &= find_root(parent, tree.rows[start]) == find_root(parent, tree.rows[position])
