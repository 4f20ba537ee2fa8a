"""The rows of an export, as a stream of Arrow batches from the server."""

import binascii
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from pgdbscan.common.progress import Progress, ProgressCallback
from pgdbscan.io.arrays import get_text_buffer
from pgdbscan.postgres.plan import FileRows
from pgdbscan.postgres.statements import Connection, open_cursor

# Less than a socket's buffer, so the server produces the next batch while the writer handles this one.
_BATCH_BYTES = 2**17
_PARSE_OPTIONS = pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)


class Column(NamedTuple):
    """A column of the file. `sql` gives the text form of `type`, or hexadecimal digits if that is binary."""

    name: str
    sql: str
    type: pa.DataType


def build_schema(columns: Sequence[Column]) -> pa.Schema:
    return pa.schema([(column.name, column.type) for column in columns])


def render_sql(rows: FileRows, template: str, value_sql: str | None = None) -> str:
    """Qualify the lowercase function names in `template`, and replace $a with `value_sql` or the geometry."""
    template = re.sub(r"\b(?!st_)[a-z_0-9]+\(|(?<=::)(text|float8)\b", r"pg_catalog.\g<0>", template)
    pieces = (
        re.sub(r"\bst_\w+\(|(?<=::)geometry\b", lambda name: f"{rows.postgis_schema}.{name[0]}", piece)
        for piece in template.split("$a")
    )
    return (value_sql or rows.geometry_sql).join(pieces)


@dataclass
class RowStream:
    """Reads `rows` in key order, and counts them and their clusters. `cleanup` cancels an unfinished read."""

    connection: Connection
    rows: FileRows
    expected_row_count: int
    report_progress: ProgressCallback
    cleanup: ExitStack
    row_count: int = 0
    _cluster_ids: list[NDArray[Any]] = field(default_factory=list)

    def read_batches(self, columns: Sequence[Column]) -> Iterator[pa.RecordBatch]:
        batches = self._generate_batches(columns)
        self.cleanup.callback(batches.close)
        return batches

    def count_clusters(self) -> int:
        cluster_ids = np.concatenate([np.empty(0, np.int32), *self._cluster_ids])
        cluster_ids.sort()
        return int(np.count_nonzero(cluster_ids[1:] != cluster_ids[:-1])) + bool(len(cluster_ids))

    def _generate_batches(self, columns: Sequence[Column]) -> Generator[pa.RecordBatch]:
        names = [column.name for column in columns]
        convert_options = pyarrow.csv.ConvertOptions(
            column_types={name: pa.string() if type == pa.binary() else type for name, _, type in columns},
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        # A SQL_ASCII database cannot convert its text, so the client's encoding is the only declaration.
        info = self.connection.info
        is_converted = info.parameter_status("server_encoding") != "SQL_ASCII"
        for block in self._read_blocks(columns, ", ENCODING 'UTF8'" * is_converted):
            # The parser removes a leading byte order mark, which must not be that of the first value.
            text = b"\xef\xbb\xbf" + (block if is_converted else block.decode(info.encoding).encode())
            read_options = pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1)
            table = pyarrow.csv.read_csv(pa.BufferReader(text), read_options, _PARSE_OPTIONS, convert_options)
            for batch in table.to_batches():
                arrays = zip(columns, batch.columns, strict=True)
                yield pa.record_batch(
                    [_decode_hex(array) if column.type == pa.binary() else array for column, array in arrays], names
                )
            if "cluster_id" in names:
                self._cluster_ids.append(pc.unique(table["cluster_id"]).drop_null().cast(pa.int32()).to_numpy())
            self.row_count += table.num_rows
            self.report_progress(Progress("writing", self.row_count, self.expected_row_count))

    def _read_blocks(self, columns: Sequence[Column], copy_options: str) -> Iterator[bytearray]:
        """Yield blocks of whole CSV rows."""
        # Without aliases, ORDER BY would sort by the key's text form.
        select_list = ", ".join(f"{column.sql} AS pgdbscan_{index}" for index, column in enumerate(columns))
        query = f"SELECT {select_list} FROM {self.rows.rows_sql} ORDER BY {self.rows.order_sql}"
        statement = f"COPY ({query}) TO STDOUT (FORMAT csv{copy_options})".encode(self.connection.info.encoding)
        block = bytearray()
        with open_cursor(self.connection) as cursor, cursor.copy(statement) as copy:
            for row in _read_copy_rows(self.connection, copy):
                block += row
                if len(block) >= _BATCH_BYTES:
                    yield block
                    block = bytearray()
        if block:
            yield block


def _read_copy_rows(connection: Connection, copy: psycopg.Copy) -> Iterator[psycopg.abc.Buffer]:
    """Iterate over `copy`, but take the rows that libpq has already received directly, which halves the time."""
    get_copy_data = connection.pgconn.get_copy_data
    for first_row in copy:
        yield first_row
        size, row = get_copy_data(1)
        while size > 0:
            yield row
            size, row = get_copy_data(1)
        if size < 0:  # The COPY has ended, and psycopg cannot read its result any more.
            for result in list(iter(connection.pgconn.get_result, None)):
                if result.status != psycopg.pq.ExecStatus.COMMAND_OK:
                    raise psycopg.errors.error_from_result(result, connection.info.encoding)
            return


def _decode_hex(texts: pa.Array) -> pa.Array:
    validity, offsets, _ = texts.buffers()
    data = binascii.unhexlify(get_text_buffer(texts))
    buffers = [validity, pa.py_buffer(np.frombuffer(offsets, np.int32, len(texts) + 1) // 2), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(texts), buffers)
