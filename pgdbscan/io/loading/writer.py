"""The second pass over a source: it copies the spooled rows into a table with a primary key."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import psycopg
import pyarrow as pa

from pgdbscan.common.arrays import Flags, Integers
from pgdbscan.common.progress import Progress, ProgressCallback
from pgdbscan.io.arrays import match_texts
from pgdbscan.io.diagnostics import FileDiagnostics, format_excerpt
from pgdbscan.io.loading.columns import TableColumn
from pgdbscan.io.loading.scan import ScannedSource
from pgdbscan.io.loading.table import create_table
from pgdbscan.io.names import generate_unique_name
from pgdbscan.io.readers.source import Batch
from pgdbscan.postgres.plan import LoadPlan
from pgdbscan.postgres.session import Session
from pgdbscan.postgres.statements import execute, quote_identifier

_KEY_NAMES = ("id", "fid", "gid")


class WrittenTable(NamedTuple):
    key: str
    sql_types: dict[str, str]  # of each column but geom
    position_problem: str | None  # describes the rows whose position cannot be read


class TableWriter:
    def __init__(
        self, session: Session, plan: LoadPlan, source: ScannedSource, diagnostics: FileDiagnostics,
        progress: ProgressCallback,
    ) -> None:  # fmt: skip
        self.session, self.plan, self.source = session, plan, source
        self.diagnostics, self.progress = diagnostics, progress
        self.unreadable_row_numbers: list[int] = []
        self.unreadable_example = ""

    def write_table(self, columns: Sequence[TableColumn], geometry_type: str) -> WrittenTable:
        """The key is the source's id column if the server finds it unique, otherwise the row number."""
        sql_types = {column.name: column.conversion.sql_type for column in columns}
        for key in (name for name in _KEY_NAMES if sql_types.get(name) in ("integer", "bigint", "text", "uuid")):
            with suppress(psycopg.IntegrityError):
                return self._write_with_key(columns, geometry_type, key, sql_types)
        key = generate_unique_name("row_id" if "id" in sql_types else "id", sql_types)
        if "id" in sql_types:
            self.diagnostics.warn(f"Column id cannot identify every row, so the key is {key}, the row's number.")
        return self._write_with_key(columns, geometry_type, key, {key: "bigint"} | sql_types)

    def _write_with_key(
        self, columns: Sequence[TableColumn], geometry_type: str, key: str, sql_types: dict[str, str]
    ) -> WrittenTable:
        connection = self.session.connection
        generate_batches = partial(self._convert_batches, columns, adds_row_number=len(sql_types) > len(columns))
        with connection.transaction():
            create_table(self.session, self.plan, sql_types, geometry_type, generate_batches)
            self.progress(Progress("index"))
            execute(connection, f"ALTER TABLE {self.plan.target_table} ADD PRIMARY KEY ({quote_identifier(key)})")
        if not self.unreadable_row_numbers:
            return WrittenTable(key, sql_types, None)
        subject = " and ".join(self.source.position.names) or "the geometry"
        rows = self.diagnostics.format_row_numbers(self.unreadable_row_numbers)
        return WrittenTable(key, sql_types, f"cannot read {subject} in {rows}{self.unreadable_example}")

    def _convert_batches(self, columns: Sequence[TableColumn], *, adds_row_number: bool) -> Iterator[list[pa.Array]]:
        row_count, self.unreadable_row_numbers = 0, []
        for batch in self.source.spool:
            arrays = [column.conversion.convert(batch.columns[column.source_index]) for column in columns]
            if adds_row_number:
                arrays.insert(0, pa.array(np.arange(len(batch.row_numbers)) + row_count + 1))
            geometries = self.source.position.build_geometries(batch.columns, batch.row_numbers)
            if geometries.null_count:
                self._record_unreadable_rows(batch, np.flatnonzero(geometries.is_null()))
            yield [*arrays, geometries]
            row_count += len(batch.row_numbers)
            self.progress(Progress("write", row_count, self.source.spool.row_count))

    def _record_unreadable_rows(self, batch: Batch, null_indexes: Integers) -> None:
        columns = [batch.columns[index].take(null_indexes) for index in self.source.position.indexes]
        has_value = np.any([np.asarray(values.is_valid()) & ~_is_empty_text(values) for values in columns], axis=0)
        if has_value.any() and not self.unreadable_row_numbers:
            texts = [values[has_value.argmax()].as_py() for values in columns if pa.types.is_string(values.type)]
            self.unreadable_example = ", such as " * bool(texts) + ", ".join(map(format_excerpt, texts))
        self.unreadable_row_numbers += batch.row_numbers[null_indexes[has_value]].tolist()


def _is_empty_text(values: pa.Array) -> Flags:
    return match_texts(values, "(?i)^$| EMPTY$") if pa.types.is_string(values.type) else np.zeros(len(values), bool)
