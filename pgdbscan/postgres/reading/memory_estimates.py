"""Estimates of the client memory that the rows of a source take."""

from pgdbscan.common.memory import check_free_memory
from pgdbscan.postgres.plan import RunPlan, ScanSpec
from pgdbscan.postgres.statements import Connection, execute

RECORD_COPY_COUNT = 3  # copies of the key and group records at the peak


def estimate_row_bytes(plan: RunPlan, scan: ScanSpec, record_bytes: float, *, uses_index: bool) -> float:
    """Return the peak bytes per row of a run on the worst known input, a lattice."""
    is_spheroid = plan.metric.semi_axes is not None
    row_bytes = 1850 if is_spheroid else 1000
    if plan.hierarchy:
        from pgdbscan.algorithms.hierarchy.memory import ROW_BYTES  # Lazily, so that plot does not load numba.

        row_bytes = ROW_BYTES
    elif scan.expects_points:
        attribute_count = bool(plan.source.group_columns) + plan.source.has_time
        has_weight = scan.has_weight or scan.duplicates == "collapse"
        is_3d = is_spheroid or plan.metric.has_z
        row_bytes = 160 + 50 * is_3d + 40 * attribute_count + 30 * has_weight + 50 * uses_index
    return row_bytes + RECORD_COPY_COUNT * record_bytes


def check_source_fits_memory(connection: Connection, plan: RunPlan, row_bytes: int, task: str, hint: str) -> int:
    """Refuse a `task` that holds every geometry and `row_bytes` more per row. Return the row count."""
    [(row_count, geometry_bytes)] = execute(
        connection,
        f"SELECT pg_catalog.count(*), pg_catalog.sum(pg_catalog.pg_column_size({plan.source.geometry_sql}))"
        f" FROM {plan.scan.from_sql} WHERE {plan.scan.where_sql}",
    )
    check_free_memory(row_count * row_bytes + 3 * (geometry_bytes or 0), f"{task} {row_count:,} rows", hint)
    return int(row_count)
