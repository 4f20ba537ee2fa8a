"""Writing the rows of a plan: profile them, choose the columns, and stream them to the format's writer."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from pgdbscan.common.errors import DatabaseError
from pgdbscan.common.formatting import format_count
from pgdbscan.common.progress import Progress, ProgressCallback
from pgdbscan.io.formats import Format, require_module
from pgdbscan.io.writers.columns import build_columns, list_type_conditions
from pgdbscan.io.writers.csv import build_axis_conditions, write_csv
from pgdbscan.io.writers.destination import Destination
from pgdbscan.io.writers.geometries import check_geometries
from pgdbscan.io.writers.profile import Profile, read_profile
from pgdbscan.io.writers.stream import Column, RowStream
from pgdbscan.postgres.plan import FilePlan
from pgdbscan.postgres.session import Session
from pgdbscan.postgres.statements import execute

Writer = Callable[[RowStream, list[Column], Profile, Destination], None]


class RowCounts(NamedTuple):
    row_count: int
    cluster_count: int
    unlabeled_row_count: int


def write_rows(
    session: Session, plan: FilePlan, destination: Destination, report_progress: ProgressCallback
) -> RowCounts:
    connection, rows, write_file = session.connection, plan.file_rows, _import_writer(destination.format)
    conditions = list_type_conditions(rows, destination.format)
    if destination.format == Format.CSV:
        conditions += build_axis_conditions(rows).values()
    report_progress(Progress("checking"))
    # The join with the labels takes half of the time, and may change neither the rows nor the conditions.
    reads_labels = any(column.sql in condition for column in rows.label_columns for condition in conditions)
    unlabeled_row_count = plan.verification.unlabeled_row_count
    from_sql = rows.source_sql if unlabeled_row_count == 0 and not reads_labels else rows.rows_sql
    profile = read_profile(connection, rows, from_sql, conditions)
    check_geometries(profile, destination.format)
    if profile.unusable_count:
        row_count = format_count(profile.unusable_count, "row")
        destination.diagnostics.warn(
            f"The geometry is written as NULL in {row_count}, where it is empty or not finite."
        )
    with ExitStack() as cleanup:
        stream = RowStream(connection, rows, profile.row_count, report_progress, cleanup)
        write_file(stream, build_columns(rows, profile, destination), profile, destination)
    if not session.keeps_snapshot and read_profile(connection, rows, from_sql, conditions) != profile:
        raise DatabaseError(
            f"{rows.name} changed while it was exported", "Run it again, or use a REPEATABLE READ transaction."
        )
    if unlabeled_row_count is None:
        [(source_row_count,)] = execute(connection, f"SELECT pg_catalog.count(*) FROM {rows.source_sql}")
        unlabeled_row_count = max(source_row_count - stream.row_count, 0)
    return RowCounts(stream.row_count, stream.count_clusters(), unlabeled_row_count)


def _import_writer(file_format: Format) -> Writer:
    """Import only the libraries that `file_format` needs."""
    if file_format == Format.CSV:
        return write_csv
    if file_format in (Format.GEOJSON, Format.GEOJSON_LINES):
        from pgdbscan.io.writers.geojson import write_geojson

        return write_geojson
    if file_format == Format.GEOPARQUET:
        from pgdbscan.io.writers.geoparquet import write_geoparquet

        return write_geoparquet
    require_module("pyogrio", file_format)
    from pgdbscan.io.writers.layer import write_layer

    return write_layer
