"""A temporary copy of the source: one snapshot that can be read repeatedly, and indexed."""

from dataclasses import replace

from pgdbscan.common.errors import InputError
from pgdbscan.postgres.plan import RunPlan, ScanSpec
from pgdbscan.postgres.reading.query import build_rows_query
from pgdbscan.postgres.statements import Connection, execute

_CAN_CREATE_COPY = """
    SELECT NOT current_setting('transaction_read_only')::boolean
        AND has_database_privilege(current_database(), 'TEMPORARY')
        AND current_setting('pgdbscan.two_phase', true) IS DISTINCT FROM 'on'
"""


def can_create_copy(connection: Connection) -> bool:
    return bool(execute(connection, _CAN_CREATE_COPY)[0][0])


def copy_source(connection: Connection, plan: RunPlan, scan: ScanSpec, *, is_for_snapshot: bool = False) -> ScanSpec:
    """Copy the rows of `scan`, and return the scan of the copy. The step _drop_temporary_tables drops it."""
    if not can_create_copy(connection):
        raise InputError(
            f"this run reads {plan.source.name} more than once, so it needs a temporary copy, which this "
            "role, a read-only transaction or a two-phase transaction may not create",
            _build_copy_hint(plan, scan, is_for_snapshot),
        )
    # A tile's copy may be taken from the copy of the run, so it has another name.
    table = plan.source.copy_table.replace("_rows_", "_tile_" if scan.tile_filter_sql else "_rows_")
    execute(connection, f"CREATE TEMPORARY TABLE {table} ON COMMIT DROP AS {build_rows_query(plan, scan)}")
    return replace(build_copy_scan(connection, plan, scan, table), is_ranked=not scan.sorts_keys_in_client)


def build_copy_scan(connection: Connection, plan: RunPlan, scan: ScanSpec, table: str) -> ScanSpec:
    """Return the scan of `table`, which holds the rows of `scan`."""
    [(relation_oid,)] = execute(connection, "SELECT $1::text::regclass::oid::bigint", table)
    operand_sql = plan.metric.operand.render("row_geometry")
    return ScanSpec(
        select_sql=f"{table}.*", from_sql=table, where_sql="true", row_geometry_sql="row_geometry",
        operand_sql=operand_sql, indexed_sql=operand_sql, relation_oid=relation_oid, is_table=True,
        has_children=False, block_count=0, expected_row_count=None, expects_points=scan.expects_points,
        sorts_keys_in_client=scan.sorts_keys_in_client, has_known_cores=scan.has_known_cores,
        has_weight=scan.has_weight or scan.duplicates == "collapse", is_copy=True,
    )  # fmt: skip


def index_copy(connection: Connection, scan: ScanSpec) -> ScanSpec:
    execute(connection, f"CREATE INDEX ON {scan.from_sql} USING gist (({scan.indexed_sql}))")
    return replace(scan, is_indexed=True)


def _build_copy_hint(plan: RunPlan, scan: ScanSpec, is_for_snapshot: bool) -> str:
    if is_for_snapshot:
        return "To read one snapshot, pass a connection string, or use a REPEATABLE READ transaction."
    if not scan.is_table:
        return (
            "Cluster the underlying table with a filter, after: CREATE INDEX ON <table> USING gist (<column>); "
            "or connect where temporary tables are allowed."
        )
    return (
        f"Create a usable index: CREATE INDEX ON {plan.source.name} USING gist (({scan.indexed_sql})); "
        "under row-level security no index is usable, so allow temporary tables."
    )
