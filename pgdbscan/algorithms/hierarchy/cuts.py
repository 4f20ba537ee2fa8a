"""DBSCAN for several values of eps, from one spanning tree."""

from collections.abc import Iterator, Sequence

import numpy as np

from pgdbscan.algorithms.dbscan.bounds import compute_point_radii
from pgdbscan.algorithms.dbscan.neighborhood import Components, PointSet
from pgdbscan.algorithms.hierarchy.context import RunContext
from pgdbscan.algorithms.hierarchy.locations import Locations, build_locations
from pgdbscan.algorithms.hierarchy.spanning_tree import build_spanning_tree
from pgdbscan.common.arrays import Floats
from pgdbscan.kernels.borders import Cuts, assign_borders
from pgdbscan.kernels.components import NONE, find_roots, union_pairs


def cut_spanning_tree(
    points: PointSet, minpoints: int, eps_values: Sequence[float], context: RunContext
) -> Iterator[Components | None]:
    """Yield DBSCAN's components for each of the ascending `eps_values`.

    Yield None for a value that is so close to a relevant distance that only the distance predicate can decide.
    """
    locations = build_locations(points, minpoints, context)
    edges, core = build_spanning_tree(locations, context), locations.squared_core
    radii = np.array([compute_point_radii(eps, context.semi_axes, points.coordinates.shape[1]) for eps in eps_values])
    inner_levels, outer_levels = (radii * np.abs(radii)).T.copy()
    cuts = _find_borders(locations, inner_levels, outer_levels, context)
    indexes = np.arange(len(core), dtype=np.int32)
    parent, roots, applied_level = indexes.copy(), np.empty_like(indexes), -np.inf
    for inner, outer, is_undecided, assigned_core_row in zip(*cuts, strict=True):
        if is_undecided or any(((inner < levels) & (levels <= outer)).any() for levels in (core, edges.weight)):
            yield None
            continue
        union_pairs(parent, *edges.ends.compress((applied_level < edges.weight) & (edges.weight <= inner), 0).T.copy())
        find_roots(parent, indexes, roots)
        is_core, borders, applied_level = core <= inner, np.flatnonzero(assigned_core_row != NONE), inner
        component = np.where(is_core, roots, NONE)
        component[borders] = roots[locations.row_location[assigned_core_row[borders]]]
        yield Components(is_core.take(locations.row_location), component.take(locations.row_location))


def _find_borders(locations: Locations, inner: Floats, outer: Floats, context: RunContext) -> Cuts:
    core, min_core = locations.squared_core, locations.compute_node_ranges(locations.squared_core)[0]
    cuts = Cuts(inner, outer, np.zeros(len(inner), np.bool_), np.full((len(inner), len(core)), NONE, np.int32))
    first_row = locations.link_duplicates()[0]

    def assign_slice(start: int, stop: int) -> None:
        assign_borders(start, stop, locations.tree, core, min_core, first_row, locations.allocate_stack(), cuts)

    context.run_in_batches("assigning", len(core), locations.neighbor_count, assign_slice)
    return cuts
