"""Choosing whether a run reads the source, a snapshot of it on other connections, or a temporary copy."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from pgdbscan.common.errors import InputError
from pgdbscan.postgres.plan import RunPlan, ScanSpec
from pgdbscan.postgres.reading.copy import copy_source
from pgdbscan.postgres.reading.query import build_rows_query
from pgdbscan.postgres.reading.rows import InvalidRowError
from pgdbscan.postgres.session import Session
from pgdbscan.postgres.snapshots import (
    Snapshot,
    describe_snapshot,
    export_snapshot,
    open_snapshot_connections,
    open_snapshot_session,
)
from pgdbscan.postgres.statements import Connection, execute
from pgdbscan.postgres.steps import call_step


def select_scan(
    session: Session, plan: RunPlan, scan: ScanSpec, stack: ExitStack, *, connection_count: int,
    reads_repeatedly: bool, needs_copy: bool = False,
) -> tuple[ScanSpec, list[Connection]]:  # fmt: skip
    """Return a scan of the same rows as `scan`, and up to `connection_count` connections that can read it.

    Every statement on those connections sees one snapshot, unless the caller reads in a single statement.
    """
    if scan.is_copy and not (needs_copy and scan.tile_filter_sql):  # No other connection can see a copy.
        return scan, [session.connection]
    # Included columns are written from the copy, so that they are as old as the labels.
    if not (needs_copy := needs_copy or bool(plan.source.include_columns)):
        is_session_enough = session.keeps_snapshot or not reads_repeatedly
        count = 0 if is_session_enough and connection_count <= 1 else connection_count
        if connections := stack.enter_context(open_snapshot_connections(session, plan.source.lock_table, count)):
            return scan, connections
        if is_session_enough:
            return scan, [session.connection]
    return copy_source(session.connection, plan, scan, is_for_snapshot=not needs_copy), [session.connection]


def has_computed_rows(plan: RunPlan) -> bool:
    """Return whether each scan evaluates a view, a query, a filter or a derived column."""
    return not plan.scan.is_table or plan.scan.where_sql != "true" or plan.source.has_derived_columns


@contextmanager
def share_snapshot_with_workers(session: Session, plan: RunPlan, scan: ScanSpec) -> Iterator[Snapshot]:
    """Yield a snapshot for workers. Computed rows must have the same checksum afterwards."""
    call_step(session.connection, "_check_volatility", plan.state)
    if session.parameters is None:
        raise InputError(
            "workers open their own connections, so executor needs a direct connection string",
            "Pass one that names the server, not a pooler. For another role, add options='-c role=NAME'.",
        )
    if plan.source.include_columns:  # Their copy must be taken from the snapshot that the workers read.
        table = copy_source(session.connection, plan, replace(scan, where_sql="false")).from_sql
        statement = f"WITH copied AS (INSERT INTO {table} {build_rows_query(plan, scan)}) SELECT pg_export_snapshot()"
        session = replace(session, snapshot=execute(session.connection, statement)[0][0])
    snapshot = describe_snapshot(export_snapshot(session), plan.source.lock_table)
    initial_checksum = _compute_checksum(snapshot, plan)
    yield snapshot
    if _compute_checksum(snapshot, plan) != initial_checksum:
        raise InvalidRowError


def _compute_checksum(snapshot: Snapshot, plan: RunPlan) -> object:
    """Return the checksum of the source in a new transaction, or None if the snapshot determines it."""
    if not (has_computed_rows(plan) or plan.source.has_row_security):
        return None
    query = f"SELECT sum(row_hash) FROM ({build_rows_query(plan, plan.scan, with_ranks=False)}) AS source_rows"
    with open_snapshot_session(snapshot) as session:
        return execute(session.connection, query)
