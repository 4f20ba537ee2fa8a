"""Running an algorithm on the rows of an array or a frame, and warning about the result."""

import inspect
import warnings

from pgdbscan.algorithms.dbscan.grid import run_grid_engine
from pgdbscan.algorithms.dbscan.local_predicate import build_local_predicate
from pgdbscan.algorithms.dbscan.neighborhood import Neighborhood
from pgdbscan.algorithms.hierarchy.context import RunContext
from pgdbscan.algorithms.hierarchy.memory import ROW_BYTES, check_memory
from pgdbscan.algorithms.hierarchy.outputs import HdbscanOutput, OpticsOutput
from pgdbscan.algorithms.numbering import Labels, number_clusters
from pgdbscan.common.errors import ClusteringWarning, InputError
from pgdbscan.common.resources import Resources
from pgdbscan.execution.arrays.plan import ArrayPlan
from pgdbscan.execution.arrays.rows import Rows, UsableRows, select_usable_rows
from pgdbscan.execution.diagnostics import list_array_warnings
from pgdbscan.execution.hierarchy_algorithms import run_algorithm
from pgdbscan.kernels.threads import ThreadPool


def build_neighborhood(plan: ArrayPlan, usable: UsableRows) -> Neighborhood:
    return Neighborhood(plan.options["eps"], plan.options["minpoints"], plan.semi_axes, usable.tolerance)


def run_dbscan(rows: Rows, plan: ArrayPlan, job_count: int) -> tuple[Labels, list[str]]:
    """Return the labels and the warnings."""
    usable = select_usable_rows(rows, plan)
    neighborhood = build_neighborhood(plan, usable)
    with ThreadPool(job_count) as threads:
        predicate = build_local_predicate(usable.points, usable.geometries, neighborhood, threads)
        components = run_grid_engine(usable.points, neighborhood, predicate, threads)
    border, min_cluster_size = plan.options.get("border", True), plan.options.get("min_cluster_size", 1)
    labels = number_clusters(components, usable.is_usable, border=border, min_cluster_size=min_cluster_size)
    return labels, _list_warnings(labels, usable, plan)


def run_hierarchy(rows: Rows, plan: ArrayPlan, resources: Resources) -> tuple[HdbscanOutput | OpticsOutput, list[str]]:
    """Return the output of HDBSCAN or OPTICS, and the warnings."""
    settings, budget_bytes = plan.build_settings(), resources.memory_budget_bytes
    require_points(rows, plan.algorithm)
    check_memory(plan.algorithm, len(rows), len(rows) * ROW_BYTES, budget_bytes)
    usable = select_usable_rows(rows, plan)
    with ThreadPool(resources.job_count) as threads:
        context = RunContext(threads, resources.report_progress, budget_bytes, plan.semi_axes)
        output = run_algorithm(usable.points, usable.is_usable, settings, context)
    return output, _list_warnings(output.labels, usable, plan)


def require_points(rows: Rows, feature: str) -> None:
    if rows.has_non_points:
        raise InputError(
            f"{feature} needs points, and X holds other geometries",
            "Take a point on each with representative_point(), or use DBSCAN in two dimensions.",
        )


def emit_warnings(messages: list[str]) -> None:
    """Issue each message as a ClusteringWarning, attributed to the first caller outside pgdbscan and scikit-learn."""
    frame, stack_level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("pgdbscan.", "sklearn.")):
        frame, stack_level = frame.f_back, stack_level + 1
    for message in messages:
        warnings.warn(message, ClusteringWarning, stacklevel=stack_level)


def _list_warnings(labels: Labels, usable: UsableRows, plan: ArrayPlan) -> list[str]:
    return list_array_warnings(labels, usable.points, plan.algorithm, plan.options, has_crs=plan.system.kind != "none")
