"""The clustering state: core flags, a union-find over core rows, and the assigned core of each border row."""

from typing import Any, NamedTuple

from numba import types
from numba.extending import intrinsic

from pgdbscan.common.arrays import Flags, Indexes, Integers
from pgdbscan.kernels.compile import inlined, kernel
from pgdbscan.kernels.space import Space, get_weight

NONE = -1


class UnionFindState(NamedTuple):
    is_core: Flags  # bool (n,)
    parent: Indexes  # int32 (n,): the union-find; parent[row] <= row
    assigned_core_index: Indexes  # int32 (n,): the core neighbor with the smallest key so far, or NONE


def _type_compare_and_swap(_: Any, array: Any, index: Any, expected: Any, new: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        exchange = builder.cmpxchg(builder.gep(data, [args[1]]), args[2], args[3], "seq_cst", "seq_cst")
        return builder.extract_value(exchange, 1)

    return types.boolean(array, types.intp, types.int32, types.int32), generate_code


_compare_and_swap: Any = intrinsic(_type_compare_and_swap)


@inlined
def find_root(parent: Indexes, row: int) -> int:
    """Return the root of `row`, compressing its path. Races are harmless: any ancestor is a valid parent."""
    root = row + 0  # promotes int32 to int64, so that root has one type
    while parent[root] != root:
        ancestor = parent[root]
        if parent[ancestor] != ancestor:
            parent[root] = parent[ancestor]
        root = ancestor
    return root


@inlined
def union(parent: Indexes, a: int, b: int) -> None:
    """Merge the components of rows `a` and `b`. Thread-safe."""
    while True:
        root_a, root_b = find_root(parent, a), find_root(parent, b)
        low, high = min(root_a, root_b), max(root_a, root_b)
        if low == high or _compare_and_swap(parent, high, high, low):
            return


@inlined
def is_preferred_core(space: Space, state: UnionFindState, row: int, core_row: int) -> bool:
    """Return whether `core_row` precedes, in key order, the core that is assigned to `row`, if any."""
    return bool(
        state.assigned_core_index[row] == NONE or space.rank[core_row] < space.rank[state.assigned_core_index[row]]
    )


@kernel
def apply_neighbor_pairs(space: Space, state: UnionFindState, rows: Indexes, neighbors: Indexes) -> None:
    """Merge components and assign border rows for the neighbor pairs (rows[i], neighbors[i]).

    Both arrays are int32 (pairs,), and the core flags of their rows must be final.
    """
    for pair in range(len(rows)):
        a, b = rows[pair], neighbors[pair]
        if state.is_core[a] and state.is_core[b]:
            union(state.parent, a, b)
        elif state.is_core[a] and is_preferred_core(space, state, b, a):
            state.assigned_core_index[b] = a
        elif state.is_core[b] and is_preferred_core(space, state, a, b):
            state.assigned_core_index[a] = b


@kernel
def union_pairs(parent: Indexes, rows: Indexes, other_rows: Indexes) -> None:
    """Merge the components of rows[i] and other_rows[i], both int32 (pairs,), in the union-find `parent`."""
    for pair in range(len(rows)):
        union(parent, rows[pair], other_rows[pair])


@kernel
def add_weights(space: Space, seed_indexes: Indexes, neighbors: Indexes, totals: Integers) -> None:
    """Add the weight of neighbors[i] to totals[seed_indexes[i]], saturating at minpoints.

    `seed_indexes` and `neighbors` are int32 (pairs,), and `totals` is int64 (seeds,).
    """
    for pair in range(len(seed_indexes)):
        totals[seed_indexes[pair]] = min(
            totals[seed_indexes[pair]] + get_weight(space, neighbors[pair]), space.minpoints
        )


@kernel
def find_roots(parent: Indexes, rows: Indexes, roots: Indexes) -> None:
    """Write the root of rows[i] in the union-find `parent` to roots[i]. Both are int32 (m,)."""
    for index in range(len(rows)):
        roots[index] = find_root(parent, rows[index])


@kernel
def write_components_by_rank(
    start: int, stop: int, rank: Indexes, state: UnionFindState, is_core: Flags, component: Indexes
) -> None:
    """Write each row's core flag and component at index rank[row]. A border row takes its assigned core's component.

    `rank` is an int32 (n,) permutation. `is_core`, bool (n,), must be all false, and `component`, int32 (n,), all NONE.
    """
    for row in range(start, stop):
        if state.is_core[row]:
            is_core[rank[row]] = True
            component[rank[row]] = find_root(state.parent, row)
        elif state.assigned_core_index[row] != NONE:
            component[rank[row]] = find_root(state.parent, state.assigned_core_index[row])


@kernel
def number_components(is_core: Flags, component: Indexes, cluster_ids: Indexes) -> int:
    """Number the components in the order of their first core row, and return their count.

    `is_core` is bool (n,), and `component` is int32 (n,), below n or NONE. The output `cluster_ids`, int32 with at
    least n entries, is indexed by component and must be all NONE.
    """
    cluster_count = 0
    for row in range(len(component)):
        if is_core[row] and component[row] != NONE and cluster_ids[component[row]] == NONE:
            cluster_ids[component[row]] = cluster_count
            cluster_count += 1
    return cluster_count
