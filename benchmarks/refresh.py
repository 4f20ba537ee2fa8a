"""A refresh against full runs, what tracking costs a writer, and the PyPI package incdbscan."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module

import numpy as np
import psycopg

import pgdbscan
from benchmarks import tables
from benchmarks.agreement import is_same_except_border_rows
from benchmarks.context import BenchmarkContext
from benchmarks.implementations import Clustering
from benchmarks.report import ReportRow
from benchmarks.timing import Measurement, time_call
from benchmarks.workloads import SCHEMA, Workload

_SOURCE, _LABELS = f"{SCHEMA}.edited", f"{SCHEMA}.edited_labels"
_MOVE_ROWS = f"""UPDATE {_SOURCE} SET geom = ST_Translate(geom, 100 * random() - 50, 100 * random() - 50)
    WHERE id = ANY (%s)"""
_INCDBSCAN_ROW_FRACTION = 0.05


def compare_with_full_runs(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """Compare a refresh with full runs. The later keep_ids run must find no label to change."""
    with _copy_workload_table(context, workload) as (connection, row_count):

        def cluster(keep_ids: bool) -> pgdbscan.Result:
            options = {"into": _LABELS, "keep_ids": keep_ids}
            return pgdbscan.cluster(context.dsn, _SOURCE, workload.eps, workload.minpoints, **options)

        pgdbscan.cluster(context.dsn, _SOURCE, workload.eps, workload.minpoints, where="id < 1000")  # warms up
        initial_run = _to_measurement(cluster(keep_ids=False))
        untracked = _time_insert(connection, row_count // 10)
        pgdbscan.track(context.dsn, _LABELS)
        connection.execute(f"VACUUM ANALYZE {_SOURCE}, {_LABELS}")
        rng = np.random.default_rng(0)
        for moved_count, repeat_count in [
            (min(1000, row_count // 10), context.repeat_count + 1),
            (row_count // 600, 1),
        ]:
            refreshes = []
            for _ in range(repeat_count):
                connection.execute(_MOVE_ROWS, [rng.integers(1, row_count + 1, moved_count).tolist()])
                refreshes.append(pgdbscan.refresh(context.dsn, _LABELS))
            row_versions_query = f"SELECT sum(xmin::text::bigint), count(*) FROM {_LABELS}"
            before = connection.execute(row_versions_query).fetchone()
            full = _to_measurement(cluster(keep_ids=True))
            is_match = connection.execute(row_versions_query).fetchone() == before
            best = min(refreshes, key=lambda refresh: refresh.seconds)
            subject, mode = full._replace(seconds=best.seconds), "log" if best.incremental else "full"
            yield ReportRow(f"{moved_count:,} moved ({mode}), keep_ids", subject, full, is_match)
            yield ReportRow(f"{moved_count:,} moved ({mode}), new table", subject, initial_run, is_match)
        tracked = _time_insert(connection, row_count // 10)
        yield ReportRow(
            "insert a tenth, untracked", *(initial_run._replace(seconds=s) for s in (tracked, untracked)), True
        )


def compare_with_incdbscan(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """Compare on few rows, as incdbscan inserts one at a time. It works in memory, without database I/O."""
    workload = replace(workload, scale=workload.scale * _INCDBSCAN_ROW_FRACTION)
    with _copy_workload_table(context, workload) as (connection, row_count):
        pgdbscan.cluster(context.dsn, _SOURCE, workload.eps, workload.minpoints, into=_LABELS)
        pgdbscan.track(context.dsn, _LABELS)
        coordinates_query = f"SELECT ST_X(geom), ST_Y(geom) FROM {_SOURCE} ORDER BY id"
        before = np.array(connection.execute(coordinates_query).fetchall())
        moved_indexes = np.random.default_rng(0).choice(row_count, min(1000, row_count // 10), replace=False)
        connection.execute(_MOVE_ROWS, [(moved_indexes + 1).tolist()])
        after = np.array(connection.execute(coordinates_query).fetchall())
        seconds = pgdbscan.refresh(context.dsn, _LABELS).seconds
        labels_query = f"SELECT coalesce(cluster_id, -1), kind = 'core' FROM {_LABELS} ORDER BY id"
        labels, is_core = np.array(connection.execute(labels_query).fetchall()).T
    model = import_module("incdbscan").IncrementalDBSCAN(eps=workload.eps, min_pts=workload.minpoints)
    model.insert(before)
    baseline_seconds, _ = time_call(lambda: model.delete(before[moved_indexes]).insert(after[moved_indexes]))
    subject = Clustering(labels, is_core.astype(np.bool_))
    baseline = subject._replace(labels=model.get_cluster_labels(after).astype(np.int32))
    measured = Measurement(seconds, None, subject), Measurement(baseline_seconds, None, baseline)
    yield ReportRow(f"{len(moved_indexes):,} moved", *measured, is_same_except_border_rows(subject, baseline))


@contextmanager
def _copy_workload_table(context: BenchmarkContext, workload: Workload) -> Iterator[tuple[psycopg.Connection, int]]:
    with psycopg.connect(context.dsn, autocommit=True) as connection:
        tables.load_table(connection, workload, context.data_directory)
        row_count = connection.execute(f"CREATE TABLE {_SOURCE} AS TABLE {workload.table}").rowcount
        try:
            connection.execute(f"ALTER TABLE {_SOURCE} ADD PRIMARY KEY (id)")
            connection.execute(f"CREATE INDEX ON {_SOURCE} USING gist (geom)")
            connection.execute(f"VACUUM ANALYZE {_SOURCE}")
            yield connection, row_count
            pgdbscan.untrack(connection, _LABELS)
        finally:
            connection.execute(f"DROP TABLE IF EXISTS {_SOURCE}, {_LABELS}")


def _time_insert(connection: psycopg.Connection, row_count: int) -> float:
    """Time an insert into an empty source, where index cost is lowest and the trigger's share is highest."""
    with connection.transaction(force_rollback=True):
        connection.execute(f"CREATE TEMPORARY TABLE new_rows AS TABLE {_SOURCE} LIMIT {row_count}")
        connection.execute(f"TRUNCATE {_SOURCE}")
        return time_call(lambda: connection.execute(f"INSERT INTO {_SOURCE} TABLE new_rows"))[0]


def _to_measurement(result: pgdbscan.Result) -> Measurement:
    return Measurement(result.seconds, None, Clustering(result.labels, result.is_core))
