"""The statements that create, fill, convert and index a loaded table."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress

import pyarrow as pa
from psycopg.copy import QueuedLibpqWriter

from pgdbscan.common.errors import InputError
from pgdbscan.io.loading.copy_formats import BINARY, CSV, CopyFormat
from pgdbscan.io.loading.geometries import GeometryKind
from pgdbscan.postgres.plan import LoadPlan
from pgdbscan.postgres.session import Session
from pgdbscan.postgres.statements import Connection, execute, open_cursor, quote_identifier


def unify_kinds(kinds: Collection[GeometryKind], srid: int) -> GeometryKind:
    """Return the kind that holds all of `kinds`. A multipart type holds its single-part type."""
    names = {kind.type_name for kind in kinds}
    names -= {name for name in names if f"Multi{name}" in names}
    has_z, has_m = any(kind.has_z for kind in kinds), any(kind.has_m for kind in kinds)
    return GeometryKind(names.pop() if len(names) == 1 else "Geometry", has_z, has_m, srid)


def format_geometry_type(plan: LoadPlan, kind: GeometryKind | None) -> str:
    return f"{plan.postgis_schema}.geometry" + (f"({kind.modifier}, {kind.srid})" if kind else "")


def create_table(
    session: Session, plan: LoadPlan, sql_types: Mapping[str, str], geometry_type: str,
    generate_batches: Callable[[], Iterable[list[pa.Array]]],
) -> None:  # fmt: skip
    """Create and fill the table, through binary COPY if Arrow can parse every value, otherwise through CSV."""
    connection, table = session.connection, plan.target_table
    definitions = "".join(f"{quote_identifier(name)} {sql_type}, " for name, sql_type in sql_types.items())

    def copy_rows(copy_format: CopyFormat) -> None:
        # FREEZE fails if the transaction has an open cursor, which only the caller's can have.
        statement = f"COPY {table} FROM STDIN ({copy_format.options}, FREEZE {session.owns_transaction})"
        with connection.transaction(), open_cursor(connection) as cursor:
            execute(connection, f"CREATE TABLE {table} ({definitions}geom {geometry_type})")
            with cursor.copy(statement.encode(connection.info.encoding), writer=QueuedLibpqWriter(cursor)) as copy:
                for block in copy_format.encode(list(sql_types.values()), generate_batches()):
                    copy.write(block)

    if connection.info.encoding == "utf-8":  # Binary text is in the client's encoding.
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return copy_rows(BINARY)
    try:
        return copy_rows(CSV)
    except UnicodeEncodeError as error:
        problem = f"the connection's encoding, {error.encoding}, lacks {error.object[error.start]!r}"
        raise InputError(problem, "Load into a UTF8 database.") from None


def convert_geometries(connection: Connection, plan: LoadPlan, kind: GeometryKind, *, shifts_longitudes: bool) -> None:
    """Rewrite the column geom as `kind`, with NULL for an empty geometry."""
    postgis = plan.postgis_schema
    value = f"{postgis}.st_setsrid(geom, {kind.srid})"
    if kind.type_name.startswith("Multi"):
        value = f"{postgis}.st_multi({value})"
    if kind.has_z or kind.has_m:
        value = f"{postgis}.st_force{'3dm' if not kind.has_z else '4d' if kind.has_m else '3dz'}({value})"
    if shifts_longitudes:
        value = f"{postgis}.st_shiftlongitude({value})"
    execute(
        connection,
        f"ALTER TABLE {plan.target_table} ALTER geom TYPE {format_geometry_type(plan, kind)} "
        f"USING CASE WHEN NOT {postgis}.st_isempty(geom) THEN {value} END",
    )
