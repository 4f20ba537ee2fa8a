"""The three steps of DBSCAN as one tree search.

The search applies each pair that the bounds prove, and lists the undecided pairs that could change the result.
When a row's list is full, its search is suspended until the distance predicate has evaluated those pairs.
"""

from typing import NamedTuple

from pgdbscan.common.arrays import Flags, Indexes, Integers
from pgdbscan.kernels.capsules import compute_squared_slab_gap
from pgdbscan.kernels.compile import inlined, kernel
from pgdbscan.kernels.components import NONE, UnionFindState, find_root, is_preferred_core, union
from pgdbscan.kernels.space import (
    INSIDE,
    OUTSIDE,
    UNDECIDED,
    GeometryBounds,
    Space,
    compare_geometries,
    compare_points,
    get_weight,
)
from pgdbscan.kernels.tree import LEAF, Tree

CORE_STEP, MERGE_STEP, BORDER_STEP = 0, 1, 2


class SearchTargets(NamedTuple):
    """The rows that a step searches for, and their aggregates for each tree node."""

    is_target: Flags  # bool (n,)
    weight: Integers  # int64 (nodes,): the total weight of the targets, saturating at minpoints
    min_key_row: Indexes  # int32 (nodes,): the target with the smallest key, or NONE
    is_connected: Flags  # bool (nodes,): whether the targets are known to be in one component


class QueryBatch(NamedTuple):
    """The q query rows of a search, and the progress of each."""

    rows: Indexes  # int32 (q,)
    resume_position: Indexes  # int32 (q,): the next position in Tree.rows; its length when finished
    neighbor_weight: Integers  # int64 (q,): the total weight of the neighbors found
    undecided_rows: Indexes  # int32 (q, capacity): rows that may be neighbors; initially all NONE
    undecided_weight: Integers  # int64 (q, capacity): the weight that each would add


@kernel
def aggregate_targets(tree: Tree, space: Space, parent: Indexes, targets: SearchTargets) -> None:
    """Compute the node aggregates of `targets` bottom-up, from `targets.is_target` and the union-find `parent`."""
    for node in range(len(tree.start) - 1, -1, -1):
        weight, min_key_row, is_connected = 0, NONE, True
        is_leaf = tree.second_child[node] == LEAF
        for part in range(tree.stop[node] - tree.start[node] if is_leaf else 2):
            if is_leaf:
                row = tree.rows[tree.start[node] + part]
                row, part_weight = (row if targets.is_target[row] else NONE), get_weight(space, row)
            else:
                child = tree.second_child[node] if part else node + 1
                row, part_weight = targets.min_key_row[child], targets.weight[child]
                is_connected &= targets.is_connected[child]
            if row != NONE:
                weight = min(weight + part_weight, space.minpoints)
                if is_connected and min_key_row != NONE:
                    is_connected = find_root(parent, min_key_row) == find_root(parent, row)
                if min_key_row == NONE or space.rank[row] < space.rank[min_key_row]:
                    min_key_row = row
        targets.weight[node], targets.min_key_row[node], targets.is_connected[node] = weight, min_key_row, is_connected


Extent = tuple[float, float, float]  # along one axis: a row's vertex, and the low and high end of its box


@inlined
def _get_extent(space: Space, bounds: GeometryBounds, row: int, axis: int) -> Extent:
    coordinate = space.xyz[row, axis]
    if len(bounds.low):
        return coordinate, bounds.low[space.rank[row], axis], bounds.high[space.rank[row], axis]
    return coordinate, coordinate, coordinate


@inlined
def _compute_squared_range(tree: Tree, node: int, axis: int, extent: Extent) -> tuple[float, float]:
    """Return the squared minimum (box to box) and maximum (vertex to box) distance to `node` along `axis`."""
    (coordinate, low, high), node_low, node_high = extent, tree.box[node, 0, axis], tree.box[node, 1, axis]
    return max(node_low - high, low - node_high, 0.0) ** 2, max(coordinate - node_low, node_high - coordinate) ** 2


@inlined
def _compare_node(tree: Tree, space: Space, row: int, extents: tuple[Extent, ...], node: int) -> int:
    """Return OUTSIDE or INSIDE if that holds for all rows of `node`, otherwise UNDECIDED."""
    x, y = _compute_squared_range(tree, node, 0, extents[0]), _compute_squared_range(tree, node, 1, extents[1])
    z = _compute_squared_range(tree, node, 2, extents[2]) if space.xyz.shape[1] == 3 else (0.0, 0.0)
    nearest, farthest = x[0] + y[0] + z[0], x[1] + y[1] + z[1]
    if nearest > space.squared_outer:
        return OUTSIDE
    is_inside = farthest <= space.squared_inner
    for axis in range(len(space.tolerance)):
        below = space.attributes[row, axis] - tree.attribute_box[node, 0, axis]
        above = tree.attribute_box[node, 1, axis] - space.attributes[row, axis]
        if min(below, above) < -space.tolerance[axis]:
            return OUTSIDE
        is_inside &= max(below, above) <= space.tolerance[axis]
    return INSIDE if is_inside else UNDECIDED


@inlined
def _is_beyond_slab(tree: Tree, space: Space, bounds: GeometryBounds, row: int, node: int) -> bool:
    slabs = tree.slabs
    if not len(slabs) or slabs[node, 3] == slabs[node, 4]:
        return False
    slab = (slabs[node, 0], slabs[node, 1], slabs[node, 2]), slabs[node, 3], slabs[node, 4]
    return compute_squared_slab_gap(bounds.capsules, space.rank[row], slab) > space.squared_outer


@inlined
def _is_relevant(step: int, space: Space, state: UnionFindState, row: int, other: int, weight: int) -> bool:
    """Return whether the result of `step` could change if `other` were a neighbor of `row`."""
    if step == CORE_STEP:
        return weight > 0
    if step == MERGE_STEP:
        return find_root(state.parent, row) != find_root(state.parent, other)
    return is_preferred_core(space, state, row, other)


@inlined
def _apply_neighbor(step: int, state: UnionFindState, batch: QueryBatch, query: int, other: int, weight: int) -> None:
    if step == CORE_STEP:
        batch.neighbor_weight[query] += weight
    elif step == MERGE_STEP:
        union(state.parent, batch.rows[query], other)
    else:
        state.assigned_core_index[batch.rows[query]] = other


@inlined
def _search_row(
    step: int, tree: Tree, space: Space, bounds: GeometryBounds, state: UnionFindState, targets: SearchTargets,
    batch: QueryBatch, query: int,
) -> int:  # fmt: skip
    """Search the tree for one query row, and return the position to resume from."""
    row, resume_position, node, undecided_count = batch.rows[query], batch.resume_position[query], 0, 0
    x, y = _get_extent(space, bounds, row, 0), _get_extent(space, bounds, row, 1)
    extents = x, y, _get_extent(space, bounds, row, space.xyz.shape[1] - 1)
    while node < len(tree.start):
        min_key_row, start, stop = targets.min_key_row[node], tree.start[node], tree.stop[node]
        comparison = OUTSIDE
        if stop > resume_position and min_key_row != NONE:
            comparison = _compare_node(tree, space, row, extents, node)
        if comparison == UNDECIDED and _is_beyond_slab(tree, space, bounds, row, node):
            comparison = OUTSIDE
        is_uniform = step != MERGE_STEP or targets.is_connected[node]
        if comparison != OUTSIDE and is_uniform:
            is_relevant = _is_relevant(step, space, state, row, min_key_row, targets.weight[node])
            comparison = comparison if is_relevant else OUTSIDE
        is_whole_node = (comparison == INSIDE and is_uniform and start >= resume_position) or tree.is_coincident[node]
        if comparison != OUTSIDE and not is_whole_node and tree.second_child[node] != LEAF:
            node += 1
            continue
        if comparison != OUTSIDE:
            for position in range(max(start, resume_position), start + 1 if is_whole_node else stop):
                other = min_key_row if is_whole_node else tree.rows[position]
                weight = targets.weight[node] if is_whole_node else get_weight(space, other)
                if not targets.is_target[other] or not _is_relevant(step, space, state, row, other, weight):
                    continue
                if is_whole_node:
                    pair_comparison = comparison
                elif len(bounds.low):
                    pair_comparison = compare_geometries(space, bounds, row, other)
                else:
                    pair_comparison = compare_points(space, row, other)
                if pair_comparison == INSIDE:
                    _apply_neighbor(step, state, batch, query, other, weight)
                    if batch.neighbor_weight[query] >= space.minpoints:
                        return len(tree.rows)
                # In the merge step both rows are queries, so only one of them lists the pair.
                elif pair_comparison == UNDECIDED and (is_whole_node or step != MERGE_STEP or other < row):
                    if undecided_count == batch.undecided_rows.shape[1]:
                        return position
                    batch.undecided_rows[query, undecided_count] = other
                    batch.undecided_weight[query, undecided_count] = weight
                    undecided_count += 1
        node = tree.next_node[node]
    return len(tree.rows)


@kernel
def search_tree(
    start: int, stop: int, step: int, tree: Tree, space: Space, bounds: GeometryBounds, state: UnionFindState,
    targets: SearchTargets, batch: QueryBatch,
) -> None:  # fmt: skip
    """Continue queries `start` to `stop` of `batch`. The aggregates of `targets` must be current."""
    for query in range(start, stop):
        batch.resume_position[query] = _search_row(step, tree, space, bounds, state, targets, batch, query)


@kernel
def prune_undecided_pairs(step: int, space: Space, state: UnionFindState, batch: QueryBatch, end_position: int) -> None:
    """Set the entries of `batch.undecided_rows` that can no longer change the result to NONE."""
    for query in range(len(batch.rows)):
        row, max_weight = batch.rows[query], batch.neighbor_weight[query]
        for slot in range(batch.undecided_rows.shape[1]):
            if batch.undecided_rows[query, slot] != NONE:
                max_weight = min(max_weight + batch.undecided_weight[query, slot], space.minpoints)
        is_below_minpoints = max_weight < space.minpoints and batch.resume_position[query] == end_position
        is_decided = step == CORE_STEP and (is_below_minpoints or batch.neighbor_weight[query] >= space.minpoints)
        for slot in range(batch.undecided_rows.shape[1]):
            other = batch.undecided_rows[query, slot]
            if other != NONE and (is_decided or not _is_relevant(step, space, state, row, other, 1)):
                batch.undecided_rows[query, slot] = NONE


@kernel
def apply_confirmed_pairs(
    step: int, space: Space, state: UnionFindState, batch: QueryBatch, queries: Integers, other_rows: Indexes,
    weights: Integers,
) -> None:  # fmt: skip
    """Apply the undecided pairs that the distance predicate confirmed.

    `queries` (int64, indexes into `batch`), `other_rows` (int32) and `weights` (int64) have the shape (pairs,).
    """
    for index in range(len(queries)):
        query, other, weight = queries[index], other_rows[index], weights[index]
        row = batch.rows[query]
        if batch.neighbor_weight[query] < space.minpoints and _is_relevant(step, space, state, row, other, weight):
            _apply_neighbor(step, state, batch, query, other, weight)
