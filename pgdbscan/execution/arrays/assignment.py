"""Assigning new rows to the clusters of an earlier run, by the rules of `assign`."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgdbscan.algorithms.dbscan.bounds import compute_geocentric
from pgdbscan.algorithms.dbscan.local_predicate import build_local_predicate
from pgdbscan.algorithms.dbscan.solver import Solver
from pgdbscan.algorithms.numbering import Labels
from pgdbscan.common.arrays import Flags, Floats, Indexes, Integers
from pgdbscan.common.errors import InputError
from pgdbscan.execution.arrays.plan import ArrayPlan
from pgdbscan.execution.arrays.rows import Rows, UsableRows, select_usable_rows
from pgdbscan.execution.arrays.runner import build_neighborhood, require_points
from pgdbscan.kernels.components import NONE
from pgdbscan.kernels.records import CORE, SKIPPED
from pgdbscan.kernels.threads import ThreadPool

_TIE_FACTOR = 1 + 1e-12  # covers the rounding of a distance in the k-d tree


def assign_to_core_neighbors(new_rows: Rows, rows: Rows, labels: Labels, plan: ArrayPlan, job_count: int) -> Indexes:
    """Return for each new row the cluster of its core neighbor with the smallest index, or -1."""
    is_core = labels.kind == CORE
    usable, new_count = _combine_rows(new_rows, rows, is_core, plan)
    points = replace(usable.points, is_known_core=np.arange(len(usable.points.coordinates)) >= new_count)
    neighborhood = build_neighborhood(plan, usable)
    with ThreadPool(job_count) as threads:
        predicate = build_local_predicate(points, usable.geometries, neighborhood, threads)
        solver = Solver(points, neighborhood, predicate, threads)
        solver.assign_borders(~solver.state.is_core)
        component = solver.build_components().component  # Nothing was merged, so each core row is a component.
    id_by_component = np.full(len(component) + 1, NONE, np.int32)  # Index -1 maps NONE to itself.
    id_by_component[component[new_count:]] = labels.cluster_id[is_core]
    return _add_skipped_rows(id_by_component[component[:new_count]], usable.is_usable[: len(new_rows)])


def assign_to_nearest_rows(
    new_rows: Rows, rows: Rows, labels: Labels, max_eps: Floats, plan: ArrayPlan, job_count: int
) -> Indexes:
    """Return for each new row the cluster of the nearest row in its group, if within that cluster's `max_eps`."""
    require_points(new_rows, plan.algorithm)
    is_candidate = labels.kind != SKIPPED
    usable, new_count = _combine_rows(new_rows, rows, is_candidate, plan)
    xyz, cluster_ids = usable.points.coordinates, np.full(new_count, NONE, np.int32)
    if new_count and labels.cluster_count:
        if plan.semi_axes:
            with ThreadPool(job_count) as threads:
                xyz = compute_geocentric(xyz, *plan.semi_axes, threads)
        # The group is one more axis, on which different groups are beyond every max_eps.
        xyz = np.hstack([xyz, usable.points.attributes * (2 * max_eps.max() + 1)])
        indexes, nearest, distances = _find_nearest(xyz[:new_count], xyz[new_count:], max_eps.max(), job_count)
        nearest_ids = labels.cluster_id[is_candidate][nearest]
        cluster_ids[indexes] = np.where(distances <= max_eps[nearest_ids], nearest_ids, NONE)
    return _add_skipped_rows(cluster_ids, usable.is_usable[: len(new_rows)])


def _find_nearest(
    queries: Floats, candidates: Floats, max_distance: float, job_count: int
) -> tuple[Integers, Integers, Floats]:
    """Return the queries with a candidate within about `max_distance`, the first nearest one, and its distance."""
    from scipy.spatial import KDTree  # scikit-learn depends on SciPy

    locations, first_indexes = np.unique(candidates, axis=0, return_index=True)
    tree = KDTree(locations)
    radii = tree.query(queries, workers=job_count)[0]
    indexes = np.flatnonzero(radii <= max_distance * _TIE_FACTOR)
    ties = tree.query_ball_point(queries[indexes], radii[indexes] * _TIE_FACTOR, workers=job_count)
    query_indexes = np.repeat(indexes, [len(tie) for tie in ties])
    candidate_indexes = first_indexes[[index for tie in ties for index in tie]]
    distances = np.sqrt(np.square(queries[query_indexes] - candidates[candidate_indexes]).sum(axis=1))
    order = np.lexsort((candidate_indexes, distances, query_indexes))
    best = order[np.unique(query_indexes[order], return_index=True)[1]]
    return query_indexes[best], candidate_indexes[best], distances[best]


def _combine_rows(new_rows: Rows, rows: Rows, is_candidate: Flags, plan: ArrayPlan) -> tuple[UsableRows, int]:
    """Return the new rows followed by the candidates, and the number of usable new rows.

    Group numbers and time ticks are comparable only within one conversion.
    """
    locations, columns = [new_rows.locations, rows.locations[is_candidate]], None
    if new_rows.has_non_points != rows.has_non_points:
        locations = [_convert_to_geometries(array) for array in locations]
    if rows.columns is not None:
        import pandas as pd

        for name in rows.columns:
            _check_same_type(name, new_rows.columns[name], rows.columns[name])
        columns = pd.concat([new_rows.columns, rows.columns[is_candidate]], ignore_index=True)
    usable = select_usable_rows(Rows(np.concatenate(locations), columns), plan)
    return usable, int(np.count_nonzero(usable.is_usable[: len(new_rows)]))


def _check_same_type(name: str, new_values: Any, values: Any) -> None:
    new_type, fitted_type = (_describe_type(series.dropna().head(1000)) for series in (new_values, values))
    if new_type != fitted_type and "empty" not in (new_type, fitted_type):
        raise InputError(
            f"column {name!r} holds {new_type} values, but was fitted with {fitted_type} values",
            "Convert it to the fitted type.",
        )


def _describe_type(values: Any) -> str:
    import pandas as pd

    if pd.api.types.is_number(first_value := next(iter(values), None)):
        return "numeric"
    type_name = str(pd.api.types.infer_dtype(values.astype(object)))
    return f"time-zone-aware {type_name}" if getattr(first_value, "tzinfo", None) else type_name


def _convert_to_geometries(locations: NDArray[Any]) -> NDArray[Any]:
    import shapely

    return locations if locations.ndim == 1 else np.asarray(shapely.points(locations))


def _add_skipped_rows(cluster_ids: Indexes, is_usable: Flags) -> Indexes:
    all_ids = np.full(len(is_usable), NONE, np.int32)
    all_ids[is_usable] = cluster_ids
    return all_ids
