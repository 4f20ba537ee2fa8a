"""HDBSCAN's condensed tree, built bottom-up from the sorted spanning tree. m is the number of locations."""

from typing import NamedTuple

import numpy as np

from pgdbscan.common.arrays import Flags, Floats, Indexes, Integers
from pgdbscan.kernels.compile import inlined, kernel
from pgdbscan.kernels.components import NONE, find_root


class Fragments(NamedTuple):
    """A union-find over locations. A component stops growing when it enters a node."""

    parent: Indexes  # int32 (m,)
    size: Integers  # int64 (m,): valid for a root
    node: Indexes  # int32 (m,): the node that a root has entered, or NONE
    level: Floats  # float64 (m,): the level at which it entered; initially the core distance


class Nodes(NamedTuple):
    """Candidate clusters, with a capacity of 2 * m. Edges of equal weight must act together, so a node that
    merges at the level of its creation never existed, and becomes an alias of the other."""

    alias: Indexes  # int32: a union-find whose roots are the real nodes
    top: Indexes  # int32: a union-find whose roots are the nodes without a parent
    parent: Indexes  # int32: NONE for a root; it may have become an alias
    is_leaf: Flags
    min_level: Floats
    level: Floats  # the level that `stability` and `size` have reached
    stability: Floats
    size: Integers
    size_below: Integers  # just below `level`
    initial_size: Integers  # at `min_level`
    size_scale: float  # the size of a weight of 1


@inlined
def _create_node(nodes: Nodes, node: int, level: float, size: int, is_leaf: bool) -> None:
    nodes.alias[node], nodes.top[node], nodes.parent[node], nodes.is_leaf[node] = node, node, NONE, is_leaf
    nodes.min_level[node], nodes.level[node], nodes.stability[node] = level, level, 0.0
    nodes.size[node] = nodes.size_below[node] = nodes.initial_size[node] = size


@inlined
def _grow_node(nodes: Nodes, node: int, level: float, added_size: int) -> None:
    """Stability gains one term for each distinct level, so it does not depend on the order of tied edges."""
    if level > nodes.level[node]:
        nodes.stability[node] += nodes.size[node] / nodes.size_scale * (1 / nodes.level[node] - 1 / level)
        nodes.level[node], nodes.size_below[node] = level, nodes.size[node]
    nodes.size[node] += added_size
    if level == nodes.min_level[node]:
        nodes.initial_size[node] = nodes.size[node]


@inlined
def _attach_node(nodes: Nodes, node: int, target: int, level: float) -> None:
    _grow_node(nodes, node, level, 0)
    _grow_node(nodes, target, level, nodes.size[node])
    nodes.top[node] = target
    if nodes.min_level[node] == level:
        nodes.alias[node] = target
    else:
        nodes.parent[node] = target


@inlined
def _merge_nodes(nodes: Nodes, node_count: int, a: int, b: int, level: float) -> int:
    """Merge the parentless nodes `a` and `b` at `level`, and return the new node count."""
    is_a_new, is_b_new = nodes.min_level[a] == level, nodes.min_level[b] == level
    if not (is_a_new or is_b_new):
        _create_node(nodes, node_count, level, 0, False)
        _attach_node(nodes, a, node_count, level)
        b, a, node_count = node_count, b, node_count + 1
    elif (is_b_new and nodes.is_leaf[b]) or (not is_b_new and not nodes.is_leaf[a]):
        a, b = b, a  # A new leaf is absorbed by any node, and a new parent absorbs any node.
    _attach_node(nodes, a, b, level)
    return node_count


@kernel
def condense_tree(ends: Indexes, levels: Floats, min_size: int, fragments: Fragments, nodes: Nodes) -> int:
    """Apply the edges, int32 (edges, 2), in the ascending order of their `levels`, and return the node count.

    Afterwards every location has its fragment's node and level, and neither they nor parents are aliases.
    """
    node_count = 0
    for location in range(len(fragments.parent)):
        if fragments.size[location] >= min_size and fragments.level[location] < np.inf:
            _create_node(nodes, node_count, fragments.level[location], fragments.size[location], True)
            fragments.node[location], node_count = node_count, node_count + 1
    for edge in range(len(levels)):
        a, b, level = (
            find_root(fragments.parent, ends[edge, 0]),
            find_root(fragments.parent, ends[edge, 1]),
            levels[edge],
        )
        if fragments.node[a] == NONE and fragments.node[b] == NONE:
            a, b = min(a, b), max(a, b)
            fragments.parent[b], fragments.size[a] = a, fragments.size[a] + fragments.size[b]
            if fragments.size[a] >= min_size:
                _create_node(nodes, node_count, level, fragments.size[a], True)
                fragments.node[a], fragments.level[a], node_count = node_count, level, node_count + 1
        elif fragments.node[a] == NONE or fragments.node[b] == NONE:
            a, b = (a, b) if fragments.node[a] == NONE else (b, a)
            node = find_root(nodes.top, fragments.node[b])
            fragments.node[a], fragments.level[a] = node, level
            _grow_node(nodes, node, level, fragments.size[a])
        else:
            a, b = find_root(nodes.top, fragments.node[a]), find_root(nodes.top, fragments.node[b])
            node_count = _merge_nodes(nodes, node_count, a, b, level)
    for node in range(node_count):
        if nodes.parent[node] != NONE:
            nodes.parent[node] = find_root(nodes.alias, nodes.parent[node])
    for location in range(len(fragments.parent)):  # A root precedes its fragment.
        root = fragments.parent[location]
        node, fragments.level[location] = fragments.node[root] + 0, fragments.level[root]
        if root == location and node != NONE:
            node = find_root(nodes.alias, node)
            if fragments.level[root] == nodes.level[node] and nodes.parent[node] != NONE:
                node = nodes.parent[node]  # It entered at the level where the node merged.
        fragments.node[location] = node
    return node_count


@kernel
def select_by_excess_of_mass(
    parent: Indexes, stability: Floats, is_allowed: Flags, stability_below: Floats, is_selected: Flags
) -> None:
    """Flag each allowed node that is at least as stable as the best selection below it.

    All arrays have the shape (nodes,), with children before parents. `stability_below` must be all zero.
    """
    for node in range(len(parent)):
        is_selected[node] = is_allowed[node] and stability[node] >= stability_below[node]
        if parent[node] != NONE:
            stability_below[parent[node]] += stability[node] if is_selected[node] else stability_below[node]


@kernel
def find_selected_ancestors(parent: Indexes, is_selected: Flags, ancestor: Indexes) -> None:
    """Write the highest selected node above or at each node to `ancestor`, or NONE. Children precede parents."""
    for node in range(len(parent) - 1, -1, -1):
        ancestor[node] = NONE if parent[node] == NONE else ancestor[parent[node]]
        if ancestor[node] == NONE and is_selected[node]:
            ancestor[node] = node


@kernel
def propagate_minimums(parent: Indexes, values: Floats) -> None:
    """Lower each of `values`, float64 (nodes,), to the minimum among its descendants. Children precede parents."""
    for node in range(len(parent)):
        if parent[node] != NONE:
            values[parent[node]] = min(values[parent[node]], values[node])
