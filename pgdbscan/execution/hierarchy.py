"""Running HDBSCAN or OPTICS on a source. Both need all rows in memory, so there are no tiles."""

from contextlib import ExitStack

from pgdbscan.algorithms.hierarchy.context import RunContext
from pgdbscan.algorithms.hierarchy.memory import check_memory
from pgdbscan.common.memory import MemoryLimitError
from pgdbscan.common.parameters import refuse_dbscan_options
from pgdbscan.common.resources import Resources
from pgdbscan.execution.engines import read_points
from pgdbscan.execution.hierarchy_algorithms import list_column_values, run_algorithm
from pgdbscan.kernels.threads import ThreadPool
from pgdbscan.postgres.clustering_output import ClusteringOutput, LabelChunk
from pgdbscan.postgres.plan import HierarchyPlan, RunPlan
from pgdbscan.postgres.reading.memory_estimates import estimate_row_bytes
from pgdbscan.postgres.reading.rows import ScanResult
from pgdbscan.postgres.session import Session
from pgdbscan.postgres.snapshots import export_snapshot
from pgdbscan.postgres.statements import execute
from pgdbscan.postgres.steps import call_step


def cluster_hierarchically(
    session: Session, plan: RunPlan, hierarchy: HierarchyPlan, resources: Resources
) -> ClusteringOutput:
    """Read all rows and run the algorithm of `hierarchy`. Raises InvalidRowError."""
    is_given = {
        "engine": resources.engine != "auto",
        "executor": resources.executor is not None,
        "send_password": resources.send_password,
    }
    refuse_dbscan_options(hierarchy.algorithm, [name for name in is_given if is_given[name]])
    settings = hierarchy.build_settings()
    rows, points, _, checksum = _read_within_budget(export_snapshot(session), plan, hierarchy.algorithm, resources)
    with ThreadPool(resources.job_count) as threads:
        context = RunContext(threads, resources.report_progress, resources.memory_budget_bytes, plan.metric.axis_pair)
        output = run_algorithm(points, rows.is_usable, settings, context)
    return ClusteringOutput(
        [LabelChunk(rows, output.labels)], len(rows.ranks), output.labels.cluster_count, resources.engine,
        origin_row_count=len(points.find_zero_coordinate_indexes()), checksum=checksum,
        column_values=list_column_values(output) if plan.output and plan.value_columns else {}, hierarchy=output,
    )  # fmt: skip


def _read_within_budget(session: Session, plan: RunPlan, algorithm: str, resources: Resources) -> ScanResult:
    """Read the source, or raise an InputError with the memory that all its rows need."""
    connection, budget_bytes = session.connection, resources.memory_budget_bytes
    row_bytes = estimate_row_bytes(plan, plan.scan, 0, uses_index=False)
    row_count = call_step(connection, "_estimate_oversized_source", plan.state, str(int(budget_bytes // row_bytes)))
    check_memory(algorithm, row_count, row_count * row_bytes, budget_bytes)
    try:
        with connection.transaction(), ExitStack() as stack:  # The savepoint recovers from a canceled read.
            return read_points(session, plan, plan.scan, resources, stack)
    except MemoryLimitError as error:
        read_count, row_bytes = error.args
        count_query = f"SELECT pg_catalog.count(*) FROM {plan.scan.from_sql} WHERE {plan.scan.where_sql}"
        row_count = max(execute(connection, count_query)[0][0], read_count)
        check_memory(algorithm, row_count, row_count * row_bytes, budget_bytes)
        raise
