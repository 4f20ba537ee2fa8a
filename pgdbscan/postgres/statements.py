"""Statement execution that is independent of the connection's cursor factory and row factory."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self, TypeVar

import numpy as np
import psycopg
from numpy.typing import NDArray
from psycopg import postgres, pq, sql
from psycopg.adapt import Dumper, PyFormat
from psycopg.rows import RowFactory, TupleRow, dict_row, tuple_row

from pgdbscan.postgres.binary_format import TID, encode_array

Connection = psycopg.Connection[Any]
_Row = TypeVar("_Row")

_OUTPUT_STYLES = {"DateStyle": "ISO", "IntervalStyle": "postgres"}  # psycopg cannot parse the others
_TYPE_NAMES = {np.dtype("f8"): "float8", np.dtype("u4"): "oid", TID: "tid"}
_CHANGE_SETTINGS = """
    SELECT name, current_setting(name, true), set_config(name, value, true)
    FROM unnest($1::text[], $2::text[]) AS requested (name, value)
"""


class _ArrayDumper(Dumper):
    """Passes a one-dimensional numpy array as a parameter."""

    format = pq.Format.BINARY

    def get_key(self, obj: NDArray[Any], format: PyFormat) -> Any:
        return self.cls, obj.dtype

    def upgrade(self, obj: NDArray[Any], format: PyFormat) -> Self:
        dumper = type(self)(self.cls)
        dumper.oid = postgres.types[_TYPE_NAMES[obj.dtype]].array_oid
        return dumper

    def dump(self, obj: NDArray[Any]) -> bytes:
        return encode_array(obj, postgres.types[_TYPE_NAMES[obj.dtype]].oid)


def quote_identifier(name: str) -> str:
    return sql.Identifier(name).as_string()


def open_cursor(connection: Connection) -> psycopg.RawCursor[TupleRow]:
    """Open a cursor with $1 placeholders, so that a percent sign in a name or filter needs no escaping."""
    cursor = psycopg.RawCursor(connection, row_factory=tuple_row)
    cursor.adapters.register_dumper(np.ndarray, _ArrayDumper)
    return cursor


def execute(connection: Connection, statement: str, *parameters: object) -> list[TupleRow]:
    """Execute one statement and return its rows. It is not prepared, since a pooler may switch backends."""
    with open_cursor(connection) as cursor:
        cursor.execute(statement.encode(connection.info.encoding), parameters or None, prepare=False, binary=True)
        return cursor.fetchall() if cursor.description else []


def fetch_dicts(connection: Connection, query: str) -> list[dict[str, Any]]:
    return fetch_rows(connection, query, dict_row)


def fetch_rows(connection: Connection, query: str, row_factory: RowFactory[_Row]) -> list[_Row]:
    """Fetch columns of any type in text format. A type that psycopg does not know is returned as a string."""

    def fetch_all(statement: str) -> list[_Row]:
        with psycopg.RawCursor(connection, row_factory=row_factory) as cursor:
            return cursor.execute(statement.encode(connection.info.encoding), prepare=False).fetchall()

    get_setting = connection.info.parameter_status
    if all((get_setting(name) or "").split(",")[0] == style for name, style in _OUTPUT_STYLES.items()):
        return fetch_all(query)
    # Evaluate the query, which may contain the caller's SQL, under the caller's styles. Only FETCH overrides them.
    execute_script(
        connection,
        f"""DECLARE pgdbscan_result SCROLL CURSOR FOR
            WITH pgdbscan_result AS MATERIALIZED ({query}) SELECT * FROM pgdbscan_result;
        MOVE ALL IN pgdbscan_result; MOVE ABSOLUTE 0 IN pgdbscan_result""",
    )
    with override_settings(connection, _OUTPUT_STYLES):
        rows = fetch_all("FETCH ALL FROM pgdbscan_result")
    execute(connection, "CLOSE pgdbscan_result")
    return rows


def execute_script(connection: Connection, script: str) -> list[TupleRow]:
    """Execute several statements in one round trip, and return the rows of the last."""
    with open_cursor(connection) as cursor:
        cursor.execute(script.encode(connection.info.encoding), prepare=False)
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.description else []


def change_settings(connection: Connection, settings: Mapping[str, str]) -> dict[str, str]:
    """Change settings until the transaction ends, and return their old values."""
    rows = execute(connection, _CHANGE_SETTINGS, list(settings), list(settings.values()))
    return {name: previous for name, previous, _ in rows}


@contextmanager
def override_settings(connection: Connection, settings: Mapping[str, str]) -> Iterator[None]:
    previous = settings and change_settings(connection, settings)
    yield
    if previous:
        change_settings(connection, previous)  # After an error, the rollback restores them.
