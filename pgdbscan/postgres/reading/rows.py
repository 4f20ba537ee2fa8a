"""Reading the source into a few arrays, in key order."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np

from pgdbscan.algorithms.dbscan.neighborhood import MAX_ROW_COUNT, NO_GEOMETRY_BOUNDS, PointSet
from pgdbscan.common.arrays import Flags, Integers
from pgdbscan.common.memory import MemoryLimitError
from pgdbscan.common.progress import Progress
from pgdbscan.common.resources import Resources
from pgdbscan.kernels.keys import sort_records
from pgdbscan.kernels.records import Records, number_records
from pgdbscan.kernels.space import GeometryBounds
from pgdbscan.postgres.plan import RunPlan, ScanSpec
from pgdbscan.postgres.reading.chunks import Chunk, decode_chunk
from pgdbscan.postgres.reading.memory_estimates import estimate_row_bytes
from pgdbscan.postgres.reading.query import BLOCKS_PER_CHUNK, build_chunk_query, reads_block_ranges
from pgdbscan.postgres.snapshots import ReaderPool
from pgdbscan.postgres.statements import Connection, open_cursor
from pgdbscan.postgres.steps import call_step

_BLOCKS_PER_STATEMENT = 4 * BLOCKS_PER_CHUNK


@dataclass(frozen=True)
class SourceRows:
    """The columns that an output needs, for every row in key order."""

    ranks: Integers  # the key if it is one integer, otherwise its rank
    keys: Records  # any other key
    groups: Records
    is_usable: Flags  # false for a skipped row

    def select(self, mask: Flags) -> "SourceRows":
        keys, groups = (Records(data, spans[mask] if len(spans) else spans) for data, spans in (self.keys, self.groups))
        return SourceRows(self.ranks[mask], keys, groups, self.is_usable[mask])


class ScanResult(NamedTuple):
    rows: SourceRows
    points: PointSet  # the usable rows
    extra_columns: Chunk  # row_id, table_id and first_duplicate of the usable rows, if they were read
    checksum: int


class InvalidRowError(Exception):
    """A row breaks a validation rule. `identify_invalid_row` has the server find which."""


@contextmanager
def identify_invalid_row(connection: Connection, plan: RunPlan) -> Iterator[None]:
    """Replace an InvalidRowError with the server's error, which names the row and the rule."""
    try:
        yield
    except InvalidRowError:
        call_step(connection, "_raise_invalid_row", plan.state)


def read_rows(
    connections: list[Connection], plan: RunPlan, scan: ScanSpec, resources: Resources, *, with_addresses: bool = False
) -> ScanResult:
    """Read all rows of `scan`. Raise MemoryLimitError as soon as they exceed the memory budget."""
    chunks, row_count, record_bytes, checksum, expected_count = [], 0, 0, 0, scan.expected_row_count
    resources.report_progress(Progress("reading", 0, expected_count))
    with closing(ReaderPool(connections)) as pool, closing(_stream_chunks(pool, plan, scan, with_addresses)) as stream:
        for chunk, chunk_checksum in stream:
            chunks.append(chunk)
            row_count, checksum = row_count + len(chunk["rank"]), checksum + chunk_checksum
            record_bytes += sum(array.nbytes for name, array in chunk.items() if name.endswith(("_data", "_spans")))
            row_bytes = estimate_row_bytes(plan, scan, record_bytes / row_count, uses_index=with_addresses)
            check_memory_budget(row_count, row_bytes, resources)
            resources.report_progress(Progress("reading", row_count, expected_count and max(expected_count, row_count)))
    return _assemble_chunks(chunks, plan, scan, checksum)


def read_row_chunks(connection: Connection, plan: RunPlan, scan: ScanSpec) -> Iterator[ScanResult]:
    """Read the rows of `scan` one chunk at a time, in bounded memory."""
    with (
        connection.transaction(),
        closing(ReaderPool([connection])) as pool,
        closing(_stream_chunks(pool, plan, scan, with_addresses=False)) as stream,
    ):
        yield from (_assemble_chunks([chunk], plan, scan, checksum) for chunk, checksum in stream)


def check_memory_budget(row_count: int, row_bytes: float, resources: Resources) -> None:
    if row_count > MAX_ROW_COUNT or row_count * row_bytes > resources.memory_budget_bytes:
        raise MemoryLimitError(row_count, row_bytes)


def _stream_chunks(
    pool: ReaderPool, plan: RunPlan, scan: ScanSpec, with_addresses: bool
) -> Generator[tuple[Chunk, int], None, None]:
    """Yield each chunk with its checksum."""
    names, statement = build_chunk_query(plan, scan, with_addresses=with_addresses)

    def read_blocks(connection: Connection, blocks: tuple[int, int | None] | None) -> Iterator[tuple[Chunk, int]]:
        query = statement.encode(connection.info.encoding)
        with open_cursor(connection) as cursor, closing(cast(Any, cursor.stream(query, blocks, binary=True))) as rows:
            for values in (dict(zip(names, row, strict=True)) for row in rows if row[0]):
                if values["is_invalid"]:
                    raise InvalidRowError
                chunk = decode_chunk(
                    values, plan.source.name, has_z=plan.metric.has_z, expects_points=scan.expects_points
                )
                yield chunk, int(values["checksum"])

    if not reads_block_ranges(plan, scan) or len(pool.connections) == 1:
        # One statement reads one snapshot at every isolation level.
        yield from read_blocks(pool.connections[0], (0, None) if reads_block_ranges(plan, scan) else None)
        return
    *starts, last_start = range(0, scan.block_count + 1, _BLOCKS_PER_STATEMENT)
    ranges = [*((start, start + _BLOCKS_PER_STATEMENT - 1) for start in starts), (last_start, None)]
    yield from chain.from_iterable(pool.map(lambda connection, blocks: list(read_blocks(connection, blocks)), ranges))


def _assemble_chunks(chunks: list[Chunk], plan: RunPlan, scan: ScanSpec, checksum: int) -> ScanResult:
    columns = _sort_by_key(_concatenate_chunks(chunks), plan, scan)
    keys, groups = _pop_records(columns, "key"), _pop_records(columns, "group")
    rows = SourceRows(columns.pop("rank"), keys, groups, columns.pop("is_usable"))
    if plan.source.group_columns and "group_number" not in columns:
        columns["group_number"] = np.empty(len(rows.ranks), np.int64)
        number_records(groups, np.full(2 << len(rows.ranks).bit_length(), -1, np.int32), columns["group_number"])
    if not rows.is_usable.all():
        columns = {name: array.compress(rows.is_usable, axis=0) for name, array in columns.items()}
    attributes = [columns[name] for name in ("group_number", "time_value") if name in columns]
    bounds = GeometryBounds(*map(columns.pop, GeometryBounds._fields)) if "low" in columns else NO_GEOMETRY_BOUNDS
    weights, is_known_core = columns.get("weight"), columns.get("known_core")
    points = PointSet.from_columns(columns["coordinates"], attributes, weights, bounds, is_known_core)
    extra_names = {"row_id", "table_id", "first_duplicate"} & columns.keys()
    return ScanResult(rows, points, {name: columns[name] for name in extra_names}, checksum)


def _concatenate_chunks(chunks: list[Chunk]) -> Chunk:
    if not chunks:
        return {"rank": np.empty(0, np.int64), "is_usable": np.empty(0, np.bool_), "coordinates": np.empty((0, 2))}
    chunks.sort(key=lambda chunk: int(chunk["rank"][0]))  # Often no further sort is needed.
    for role in ("key", "group"):
        offset = 0
        for chunk in chunks if f"{role}_data" in chunks[0] else ():
            chunk[f"{role}_spans"] += offset
            offset += len(chunk[f"{role}_data"])
    # The parts of each column are released as soon as it is complete.
    return {
        name: np.concatenate([chunk.pop(name) for chunk in chunks], dtype=array.dtype)
        for name, array in list(chunks[0].items())
    }


def _sort_by_key(columns: Chunk, plan: RunPlan, scan: ScanSpec) -> Chunk:
    """Sort all columns by key. Raise InvalidRowError if a key is not unique."""
    if _is_strictly_ascending(columns["rank"]):
        return columns
    if plan.source.is_integer_key or not scan.sorts_keys_in_client:
        order = np.argsort(columns["rank"])
    else:
        is_signed = np.array([column.category in "ND" for column in plan.source.key_columns])
        if (record_order := sort_records(Records(columns["key_data"], columns["key_spans"]), is_signed)) is None:
            raise InvalidRowError
        order = record_order
        columns["rank"][order] = np.arange(len(order))
    for name, array in columns.items():
        if not name.endswith("_data"):
            columns[name] = array.take(order, axis=0)
    if not _is_strictly_ascending(columns["rank"]):
        raise InvalidRowError
    return columns


def _is_strictly_ascending(values: Integers) -> bool:
    return bool((values[1:] > values[:-1]).all())


def _pop_records(columns: Chunk, role: str) -> Records:
    data = columns.pop(f"{role}_data", np.empty(0, np.uint8))
    return Records(data, columns.pop(f"{role}_spans", np.empty((0, 2), np.int64)))
