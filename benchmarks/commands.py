"""Each function through the command line and SQL, against the same call in a warm Python process."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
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

_LABEL_TABLE, _OUTPUT_TABLE = f"{SCHEMA}.command_labels", f"{SCHEMA}.command_output"


def compare_interfaces(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    source, eps, minpoints = workload.table, workload.eps, workload.minpoints
    with psycopg.connect(context.dsn, autocommit=True) as connection, tempfile.TemporaryDirectory() as directory:
        tables.load_table(connection, workload, context.data_directory)
        pgdbscan.install(connection)
        row_count = pgdbscan.cluster(context.dsn, source, eps, minpoints, into=_LABEL_TABLE, overwrite=True).rows
        connection.execute(f"ANALYZE {_LABEL_TABLE}")

        def measure(run: Callable[[], Any]) -> tuple[Measurement, Any]:
            times: list[float] = []
            while not times or (len(times) <= context.repeat_count and min(times) < REPEAT_THRESHOLD_SECONDS):
                connection.execute(f"DROP TABLE IF EXISTS {_OUTPUT_TABLE}")
                seconds, run_result = time_call(run)
                times.append(seconds)
            return Measurement(min(times), None, Clustering(np.empty(row_count, np.int32), None)), run_result

        import_measurement, _ = measure(partial(_run_python, "-c", "import numpy, psycopg"))
        help_measurement, stdout = measure(partial(_run_python, "-m", "pgdbscan", "--help"))
        yield ReportRow("--help, against two imports", help_measurement, import_measurement, "cluster" in stdout)

        into_output, overwrite, last_rows_filter = (
            {"into": _OUTPUT_TABLE},
            {"overwrite": True},
            f"id > {row_count * 99 // 100}",
        )
        # (function name, arguments, options, equivalent SQL call or None)
        for name, arguments, options, sql_call in [
            ("cluster", [source], {"eps": eps, "minpoints": minpoints, **into_output},
             f"cluster_into('{source}', '{_OUTPUT_TABLE}', {eps}, {minpoints})"),
            ("refresh", [_LABEL_TABLE], {}, None),
            ("suggest", [source], {"minpoints": minpoints}, None),
            ("summarize", [_LABEL_TABLE], into_output, f"summarize('{_LABEL_TABLE}', '{_OUTPUT_TABLE}')"),
            ("assign", [_LABEL_TABLE, source], {"where": last_rows_filter, **into_output},
             f"assign('{_LABEL_TABLE}', '{source}', '{_OUTPUT_TABLE}', filter => '{last_rows_filter}')"),
            *(("plot", [_LABEL_TABLE, f"{directory}/map.{suffix}"], overwrite, None) for suffix in ("png", "html")),
        ]:  # fmt: skip
            title = " ".join([name, *(part.rpartition(".")[2] for part in arguments if directory in part)])
            baseline, result = measure(partial(getattr(pgdbscan, name), context.dsn, *arguments, **options))
            expected_checksum = _compute_output_checksum(connection)
            flags = [f"--{flag}" + f"={value}" * (value is not True) for flag, value in options.items()]
            command = ["-m", "pgdbscan", name, *arguments, *flags, "--json", "--dsn", context.dsn]
            subject, stdout = measure(partial(_run_python, *command))
            is_match = _serialize_without_timing(json.loads(stdout)) == _serialize_without_timing(result.as_dict())
            yield ReportRow(
                f"{title}, command",
                subject,
                baseline,
                is_match and _compute_output_checksum(connection) == expected_checksum,
            )
            if sql_call:
                subject, _ = measure(partial(connection.execute, f"SELECT pgdbscan.{sql_call}"))
                yield ReportRow(
                    f"{title}, SQL", subject, baseline, _compute_output_checksum(connection) == expected_checksum
                )
        connection.execute(f"DROP TABLE IF EXISTS {_LABEL_TABLE}, {_OUTPUT_TABLE}")


def _run_python(*arguments: str) -> str:
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True, text=True).stdout


def _serialize_without_timing(result: dict[str, Any]) -> str:
    return json.dumps(result | {"seconds": None}, default=str)


def _compute_output_checksum(connection: psycopg.Connection) -> object:
    if connection.execute("SELECT to_regclass(%s)", [_OUTPUT_TABLE]).fetchone() == (None,):
        return None
    return connection.execute(f"SELECT sum(hashtext(written::text)) FROM {_OUTPUT_TABLE} AS written").fetchone()
