"""The rounds of Boruvka's algorithm under mutual reachability. m is the number of locations; distances are squared."""

from typing import NamedTuple

import numpy as np

from pgdbscan.common.arrays import Floats, Indexes
from pgdbscan.kernels.compile import inlined, kernel, unsigned
from pgdbscan.kernels.components import NONE, find_root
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
from pgdbscan.kernels.tree import LEAF


class Forest(NamedTuple):
    """The components of one round, numbered from 0, and what is known about the edges that leave them."""

    core: Floats  # float64 (m,)
    min_core: Floats  # float64 (nodes,)
    component: Indexes  # int32 (m,)
    node_component: Indexes  # int32 (nodes,): NONE if the node has several
    nearest: Indexes  # int32 (m,): the nearest location in another component, or NONE if unknown
    lower_bound: Floats  # float64 (m,): of the distance to another component; exact if `nearest` is known
    upper_bound: Floats  # float64 (components,): the weight of some edge that leaves the component


class Edges(NamedTuple):
    ends: Indexes  # int32 (edges, 2): locations
    weight: Floats  # float64 (edges,)


@inlined
def _compute_lower_bound(tree: LocationTree, query: tuple[Forest, int], node: int, point: Point) -> float:
    forest, component = query
    distance = max(compute_box_distance(tree.box, node, point), forest.min_core[node])
    return np.inf if forest.node_component[node] == component else distance


_find_next_leaf = build_leaf_finder(_compute_lower_bound)


@inlined
def _find_nearest(tree: LocationTree, forest: Forest, location: int, bound: float, stack: Indexes) -> None:
    """Find the nearest location in another component if it is below `bound`, and raise `lower_bound` in any case."""
    point, component, core = get_point(tree.xyz, location), forest.component[location], forest.core[location]
    nearest, min_weight = unsigned(0), np.inf
    leaf, cursor = start_search(tree, location)
    if forest.node_component[leaf] == component:
        leaf, cursor = _find_next_leaf(tree, (forest, component), point, bound, stack, cursor)
    while leaf != NONE:
        for other in get_locations(tree, leaf):
            weight = max(compute_point_distance(tree.xyz, other, point), forest.core[other])
            weight = np.inf if forest.component[other] == component else weight
            nearest, min_weight = other if weight < min_weight else nearest, min(weight, min_weight)
        if min_weight <= forest.lower_bound[location]:
            break
        leaf, cursor = _find_next_leaf(tree, (forest, component), point, min(bound, min_weight), stack, cursor)
    min_weight, pruned_bound = max(min_weight, core), max(cursor[2], forest.lower_bound[location])
    forest.lower_bound[location] = min(min_weight, pruned_bound)
    if min_weight <= pruned_bound and min_weight < np.inf:
        forest.nearest[location] = nearest


@kernel
def find_lightest_edges(start: int, stop: int, tree: LocationTree, forest: Forest, stack: Indexes) -> None:
    """Search from each of the locations `start` to `stop` that may have its component's lightest outgoing edge.

    Threads share `upper_bound` without a lock. A lost update only weakens a bound. `stack` is int32 (nodes,).
    """
    for location in range(unsigned(start), unsigned(stop)):
        component = unsigned(forest.component[location])
        if forest.lower_bound[location] < forest.upper_bound[component] and forest.nearest[location] == NONE:
            _find_nearest(tree, forest, location, forest.upper_bound[component], stack)
            if forest.nearest[location] != NONE and forest.lower_bound[location] < forest.upper_bound[component]:
                forest.upper_bound[component] = forest.lower_bound[location]


@kernel
def choose_edges(forest: Forest, chosen: Indexes) -> None:
    """Write the location with each component's lightest edge to `chosen`, and its weight to `upper_bound`.

    `chosen` is int32 (components,) and all NONE, which it stays for a component that is a whole group.
    """
    for location in range(len(forest.component)):
        component = unsigned(forest.component[location])
        if forest.lower_bound[location] <= forest.upper_bound[component] and forest.nearest[location] != NONE:
            chosen[component], forest.upper_bound[component] = location, forest.lower_bound[location]


@kernel
def merge_components(forest: Forest, chosen: Indexes, parent: Indexes, edges: Edges) -> int:
    """Write the chosen edges that close no cycle to `edges`, and return their count.

    `parent`, int32 (components,), must be the identity. It receives each component's number in the next round.
    """
    edge_count = component_count = 0
    for component in range(len(chosen)):
        location = chosen[component]
        if location != NONE:
            a, b = find_root(parent, component), find_root(parent, forest.component[forest.nearest[location]])
            parent[max(a, b)] = min(a, b)
            if a != b:
                edges.ends[edge_count, 0], edges.ends[edge_count, 1] = location, forest.nearest[location]
                edges.weight[edge_count] = forest.lower_bound[location]
                edge_count += 1
    for component in range(len(parent)):  # A parent precedes its child, so it already has its new number.
        is_root = parent[component] == component
        parent[component] = component_count if is_root else parent[parent[component]]
        component_count += is_root
    return edge_count


@kernel
def renumber_components(start: int, stop: int, forest: Forest, numbers: Indexes) -> None:
    """Replace the components of locations `start` to `stop` with their entries in `numbers`, int32 (components,)."""
    for location in range(unsigned(start), unsigned(stop)):
        forest.component[location] = numbers[unsigned(forest.component[location])]


@kernel
def revalidate_edges(start: int, stop: int, forest: Forest) -> None:
    """Forget the nearest locations that were merged, and lower `upper_bound` to the edges that remain."""
    for location in range(unsigned(start), unsigned(stop)):
        component, nearest = forest.component[location], forest.nearest[location]
        if nearest == NONE or forest.component[unsigned(nearest)] == component:
            forest.nearest[location] = NONE
        elif forest.lower_bound[location] < forest.upper_bound[unsigned(component)]:
            forest.upper_bound[unsigned(component)] = forest.lower_bound[location]


@kernel
def label_nodes(tree: LocationTree, forest: Forest) -> None:
    """Compute `node_component` bottom-up."""
    for node in range(len(tree.start) - 1, -1, -1):
        if tree.second_child[node] == LEAF:
            component, difference = forest.component[tree.start[node]], 0
            for location in get_locations(tree, node):
                difference |= forest.component[location] ^ component
        else:
            component = forest.node_component[node + 1]
            difference = forest.node_component[tree.second_child[node]] ^ component
        forest.node_component[node] = NONE if difference else component


@kernel
def list_bridges(tree: LocationTree, forest: Forest, stack: Indexes, bridges: Indexes) -> int:
    """List every edge that ties for the lightest of its component and is longer than both core distances.

    `upper_bound` must be exact. Return the count, which may exceed the capacity of `bridges`, int32 (capacity, 2).
    """
    count = 0
    for location in range(len(forest.component)):
        component, point = forest.component[location], get_point(tree.xyz, location)
        weight = forest.upper_bound[component]
        if not (forest.lower_bound[location] < widen(weight) and forest.core[location] < weight < np.inf):
            continue
        leaf, cursor = start_search(tree, location)
        while leaf != NONE:
            for other in get_locations(tree, leaf):
                distance = compute_point_distance(tree.xyz, other, point)
                if forest.core[other] < distance < widen(weight) and forest.component[other] != component:
                    if count < len(bridges):
                        bridges[count, 0], bridges[count, 1] = location, other
                    count += 1
            leaf, cursor = _find_next_leaf(tree, (forest, component), point, widen(weight), stack, cursor)
    return count
