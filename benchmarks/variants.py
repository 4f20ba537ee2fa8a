"""The same points with other keys, in other kinds of source, and to other outputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import psycopg

import pgdbscan
from benchmarks import tables
from benchmarks.context import BenchmarkContext
from benchmarks.implementations import Clustering
from benchmarks.report import ReportRow
from benchmarks.timing import REPEAT_THRESHOLD_SECONDS, Measurement, time_call
from benchmarks.workloads import SCHEMA, Workload

_SOURCE, _LABELS = f"{SCHEMA}.varied", f"{SCHEMA}.varied_labels"
_PLAIN = "CREATE TABLE {0} AS TABLE {1}; ALTER TABLE {0} ADD PRIMARY KEY (id)"
_KEYED = "CREATE TABLE {{0}} AS SELECT {0}, geom FROM {{1}}; ALTER TABLE {{0}} ADD PRIMARY KEY ({1})"
_PARTITIONED = "CREATE TABLE {0} (LIKE {1}, PRIMARY KEY (id)) PARTITION BY HASH (id);" + "".join(
    f"CREATE TABLE {{0}}_{n} PARTITION OF {{0}} FOR VALUES WITH (MODULUS 4, REMAINDER {n});" for n in range(4)
)
# (statements that create the source, options, whether the output already exists)
_VARIANTS: dict[str, tuple[str, dict[str, Any], bool]] = {
    "plain": (_PLAIN, {}, False),
    "uuid key": (_KEYED.format("md5(id::text)::uuid AS id", "id"), {}, False),
    "text key": (_KEYED.format("'node/' || id AS id", "id"), {}, False),
    "composite key": (_KEYED.format("id % 1000 AS a, to_timestamp(id) AS b", "a, b"), {}, False),
    "wide rows": (_KEYED.format("id, repeat(md5(id::text), 16) AS note", "id"), {}, False),
    "view": ("CREATE VIEW {0} AS TABLE {1}", {}, False),
    "partitions": (_PARTITIONED + "INSERT INTO {0} TABLE {1}", {}, False),
    "rerun": (_PLAIN, {}, True),
    "rerun, keep_ids": (_PLAIN, {"keep_ids": True}, True),
    "column": (_PLAIN, {"into": None, "column": "found"}, False),
    "column, rerun": (_PLAIN, {"into": None, "column": "found"}, True),
}


def compare_variants(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    baselines: dict[str, tuple[Measurement, tuple[int, ...]]] = {}
    with psycopg.connect(context.dsn, autocommit=True) as connection:
        tables.load_table(connection, workload, context.data_directory)
        pgdbscan.cluster(context.dsn, workload.table, workload.eps, workload.minpoints)  # warms up
        for name, (setup, options, is_rerun) in _VARIANTS.items():
            for interface, run in [("Python", _cluster_in_python), ("SQL", _cluster_in_sql)]:
                run_options, times = {"into": _LABELS} | options, []
                while not times or (len(times) <= context.repeat_count and min(times) < REPEAT_THRESHOLD_SECONDS / 2):
                    with _create_source(connection, setup.format(_SOURCE, workload.table)):
                        if is_rerun:
                            _cluster_in_python(context, workload, run_options)
                        seconds, counts = run(context, workload, run_options)
                        times.append(seconds)
                measured = Measurement(min(times), None, Clustering(np.empty(counts[0], np.int32), None))
                baseline, expected = baselines.setdefault(interface, (measured, counts))
                yield ReportRow(f"{name}, {interface}", measured, baseline, counts == expected)


@contextmanager
def _create_source(connection: psycopg.Connection, setup: str) -> Iterator[None]:
    connection.execute(setup)
    try:
        if "VIEW" not in setup:
            connection.execute(f"VACUUM ANALYZE {_SOURCE}")
        yield
    finally:
        connection.execute(f"DROP {'VIEW' if 'VIEW' in setup else 'TABLE'} {_SOURCE}")
        connection.execute(f"DROP TABLE IF EXISTS {_LABELS}")


def _cluster_in_python(
    context: BenchmarkContext, workload: Workload, options: dict[str, Any]
) -> tuple[float, tuple[int, ...]]:
    result = pgdbscan.cluster(context.dsn, _SOURCE, workload.eps, workload.minpoints, **options)
    return result.seconds, (result.rows, result.clusters, result.noise)


def _cluster_in_sql(
    context: BenchmarkContext, workload: Workload, options: dict[str, Any]
) -> tuple[float, tuple[int, ...]]:
    named_arguments = "".join(f', "{name}" => %s' for name in options)
    call = f"SELECT rows, clusters, noise FROM pgdbscan.cluster_into(%s, eps => %s, minpoints => %s{named_arguments})"
    with psycopg.connect(context.dsn) as connection, connection.transaction(force_rollback=True):
        pgdbscan.install(connection)
        values = [_SOURCE, workload.eps, workload.minpoints, *options.values()]
        return time_call(lambda: connection.execute(call, values).fetchone())
