"""Writing labels: a binary COPY to the stage table, then the plan step that builds the output from it."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgdbscan.algorithms.hierarchy.outputs import ClusterStatistics
from pgdbscan.common.arrays import Indexes
from pgdbscan.common.progress import Progress, ProgressCallback
from pgdbscan.common.resources import Resources
from pgdbscan.kernels.records import MAX_LABEL_BYTES, MAX_VALUE_BYTES, encode_labels
from pgdbscan.postgres.binary_format import decode_array
from pgdbscan.postgres.clustering_output import ClusteringOutput, LabelChunk, LabelCounts
from pgdbscan.postgres.locks import retry_on_lock_timeout
from pgdbscan.postgres.plan import OutputPlan, RunPlan, SourcePlan
from pgdbscan.postgres.session import Session
from pgdbscan.postgres.statements import Connection, execute, open_cursor, override_settings
from pgdbscan.postgres.steps import call_step, serialize_json

_COPY_HEADER, _COPY_TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_BATCH_ROW_COUNT = 4096
_BATCH_CLUSTER_COUNT = 100_000
_DTYPE_BY_SQL_TYPE = {"integer": np.int32, "double precision": np.float64}


class KeptIds(NamedTuple):
    """What a run with keep_ids did to the ids of the output."""

    ids: Indexes | None = None  # by the run's own cluster number
    born: list[int] | None = None
    merged: list[dict[str, int]] | None = None
    split: list[dict[str, int]] | None = None
    retired: list[int] | None = None


def write_labels(
    session: Session, plan: RunPlan, output: ClusteringOutput, counts: LabelCounts, resources: Resources
) -> KeptIds:
    """Write the output of `plan` and its run metadata. A dry run only matches the ids, and must be rolled back."""
    target = plan.output
    assert target is not None
    _copy_to_stage(session, plan, target, output, resources.report_progress)
    resources.report_progress(Progress("finishing"))
    if target.keeps_ids_by_location:
        with override_settings(session.connection, {"work_mem": "256MB"}):
            plan = plan.run_step(session.connection, "_pair_by_location")
    totals = {
        "rows": output.row_count, "clusters": output.cluster_count, "noise": counts.noise_count,
        "skipped": counts.skipped_count, "source_rows": output.row_count, "checksum": str(output.checksum),
    }  # fmt: skip
    step = "_complete_stage" if resources.is_dry_run else "_finish_run"
    finish_run = partial(plan.run_step, session.connection, step, serialize_json(totals))
    finished = retry_on_lock_timeout(session.connection, finish_run) if target.column else finish_run()
    if resources.is_dry_run:
        call_step(session.connection, "_drop_temporary_tables", finished.state)
    elif output.hierarchy:
        _write_statistics(session.connection, finished, output.hierarchy.statistics)
    table = finished.output and finished.output.id_changes_table
    return _read_kept_ids(session.connection, table) if table else KeptIds()


def _copy_to_stage(
    session: Session,
    plan: RunPlan,
    target: OutputPlan,
    output: ClusteringOutput,
    report_progress: ProgressCallback,
) -> None:
    connection, written_count = session.connection, 0
    # FREEZE spares the first reader a rewrite of every page. The server refuses it if a cursor is open.
    has_cursors = execute(connection, "SELECT 1 FROM pg_catalog.pg_cursors WHERE is_holdable")
    options = f"FORMAT binary, FREEZE {session.owns_transaction and not has_cursors}"
    statement = f"COPY {target.stage_table} ({target.stage_columns_sql}) FROM STDIN ({options})"
    values = [
        np.asarray(output.column_values[column.name], _DTYPE_BY_SQL_TYPE[column.type]) for column in plan.value_columns
    ]
    with open_cursor(connection) as cursor, cursor.copy(statement.encode(connection.info.encoding)) as copy:
        copy.write(_COPY_HEADER)
        for chunk in output.chunks:
            for row_count, batch in _encode_batches(plan.source, chunk, [array[written_count:] for array in values]):
                copy.write(batch)
                written_count += row_count
                report_progress(Progress("writing", written_count, output.row_count))
        copy.write(_COPY_TRAILER)


def _encode_batches(
    source: SourcePlan, chunk: LabelChunk, values: list[NDArray[Any]]
) -> Iterator[tuple[int, memoryview]]:
    """Yield the row count and the bytes of each batch, in the binary format of COPY. `values` follow the kind."""
    rows, labels = chunk
    field_count = sum(column.is_written for column in source.key_columns + source.group_columns) + 2 + len(values)
    value_widths = np.array([array.itemsize for array in values], np.int64)
    key_width = int(source.key_columns[0].type_name.removeprefix("int")) if source.is_integer_key else 0
    for start in range(0, len(rows.ranks), _BATCH_ROW_COUNT):
        stop = min(start + _BATCH_ROW_COUNT, len(rows.ranks))
        record_bytes = sum(np.diff(records.spans[start:stop]).sum() for records in (rows.keys, rows.groups))
        value_bits = np.array([array[start:stop].view(f"i{array.itemsize}") for array in values], np.int64)
        buffer = np.empty((MAX_LABEL_BYTES + MAX_VALUE_BYTES * len(values)) * (stop - start) + record_bytes, np.uint8)
        length = encode_labels(
            start, stop, field_count, rows.ranks, key_width, rows.keys, rows.groups,
            labels.cluster_id, labels.kind, value_bits.reshape(len(values), stop - start), value_widths, buffer,
        )  # fmt: skip
        yield stop - start, buffer[:length].data


def _write_statistics(connection: Connection, finished_plan: RunPlan, statistics: ClusterStatistics) -> None:
    statement = call_step(connection, "_build_statistics_insert", finished_plan.state)
    for start in range(0, len(statistics.min_eps), _BATCH_CLUSTER_COUNT):
        batches = (None if array is None else array[start : start + _BATCH_CLUSTER_COUNT] for array in statistics)
        execute(connection, statement, start, *batches)


def _read_kept_ids(connection: Connection, table: str) -> KeptIds:
    """Read and drop the temporary table in which the server lists the changes to the ids."""
    columns = "kept", "born", "retired", "merged_id", "merged_into", "split_id", "split_from"
    [row] = execute(connection, f"SELECT {', '.join(f'array_send({name})' for name in columns)} FROM {table}")
    execute(connection, f"DROP TABLE {table}")
    ids, *arrays = (decode_array(data, np.int32) for data in row)
    born, retired, merged_id, merged_into, split_id, split_from = (array.tolist() for array in arrays)
    merged = [{"id": old, "into": new} for old, new in zip(merged_id, merged_into, strict=True)]
    split = [{"id": new, "from": old} for new, old in zip(split_id, split_from, strict=True)]
    return KeptIds(ids, born, merged, split, retired)
