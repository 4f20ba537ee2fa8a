"""The exact minimum spanning tree under mutual reachability, by Boruvka's algorithm on the k-d tree."""

from collections.abc import Callable

import numpy as np

from pgdbscan.algorithms.hierarchy.context import RunContext
from pgdbscan.algorithms.hierarchy.locations import Locations
from pgdbscan.common.progress import Progress
from pgdbscan.kernels import boruvka
from pgdbscan.kernels.boruvka import Edges, Forest
from pgdbscan.kernels.components import NONE


def build_spanning_tree(
    locations: Locations, context: RunContext, visit_round: Callable[[Forest], None] | None = None
) -> Edges:
    """Return a spanning tree for each group with finite core distances. The weights are squared and unsorted.

    Which of several tied edges it has depends on thread timing, but the components at each level do not.
    `visit_round` is called in every round, once the lightest edge of each component is known.
    """
    tree, core, threads = locations.tree, locations.squared_core, context.threads
    location_count, edge_count = len(core), 0
    edges = Edges(np.empty((location_count, 2), np.int32), np.empty(location_count))
    forest = Forest(
        core, min_core=locations.compute_node_ranges(core)[0], component=np.arange(location_count, dtype=np.int32),
        node_component=np.empty(len(tree.start), np.int32), nearest=np.full(location_count, NONE, np.int32),
        lower_bound=core.copy(), upper_bound=np.full(location_count, np.inf),
    )  # fmt: skip

    def search_slice(start: int, stop: int) -> None:
        boruvka.find_lightest_edges(start, stop, tree, forest, locations.allocate_stack())

    while (component_count := location_count - edge_count) > 1:
        context.report_progress(Progress("connecting", edge_count, location_count))
        boruvka.label_nodes(tree, forest)
        threads.run(location_count, search_slice)
        chosen, numbers = np.full(component_count, NONE, np.int32), np.arange(component_count, dtype=np.int32)
        boruvka.choose_edges(forest, chosen)
        if visit_round:
            visit_round(forest)
        unused_edges = Edges(edges.ends[edge_count:], edges.weight[edge_count:])
        if not (added_count := boruvka.merge_components(forest, chosen, numbers, unused_edges)):
            break
        edge_count += added_count
        forest = forest._replace(upper_bound=np.full(component_count - added_count, np.inf))
        threads.run(location_count, boruvka.renumber_components, forest, numbers)
        threads.run(location_count, boruvka.revalidate_edges, forest)
    return Edges(edges.ends[:edge_count], edges.weight[:edge_count])
