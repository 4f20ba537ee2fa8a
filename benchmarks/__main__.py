"""Time pgdbscan against baselines. Exits with 1 if an output differs."""

import argparse
import os
import platform
import sys
from pathlib import Path

import psycopg

import pgdbscan.local
from benchmarks.context import BenchmarkContext
from benchmarks.files import FILE_FORMATS
from benchmarks.hierarchy_implementations import HDBSCAN_PEERS, OPTICS_PEERS
from benchmarks.report import print_heading, print_report_row, print_skipped_row
from benchmarks.suites import SUITES
from benchmarks.timing import REPEAT_THRESHOLD_SECONDS
from benchmarks.workloads import SCHEMA, WORKLOADS, FileSource


def main() -> int:
    options = parse_arguments()
    context = BenchmarkContext(
        options.dsn or pgdbscan.local.start(),
        options.data,
        options.scale,
        options.repeats,
        options.peers,
        options.peer_timeout,
        options.formats,
    )
    print_environment(context)
    suite_matches = [run_suite(context, name, options.workloads) for name in options.suites]
    return 0 if all(suite_matches) else 1


def parse_arguments() -> argparse.Namespace:
    files = [workload.source.name for workload in WORKLOADS.values() if isinstance(workload.source, FileSource)]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add_argument = parser.add_argument
    add_argument("--dsn", help=f"default: the embedded server. Tables stay in the schema {SCHEMA}, for the next run")
    add_argument("--data", type=Path, metavar="DIR", help=f"a directory with any of: {', '.join(files)}")
    for flag, names in [("--suites", SUITES), ("--workloads", WORKLOADS), ("--peers", HDBSCAN_PEERS | OPTICS_PEERS)]:
        default_names = [name for name in names if name != "plpython"]  # it needs a server that has PL/Python
        add_argument(flag, nargs="+", choices=names, default=default_names, metavar="NAME", help="any of: %(choices)s")
    add_argument(
        "--peer-timeout",
        type=int,
        default=300,
        metavar="SECONDS",
        help="for one run of a peer of HDBSCAN or OPTICS (default: %(default)s)",
    )
    suffixes = [file_format.suffix for file_format in FILE_FORMATS]
    add_argument(
        "--formats",
        nargs="+",
        choices=suffixes,
        default=suffixes[:3],
        help="for the suites files and files_scaling (default: %(default)s)",
    )
    add_argument("--repeats", type=int, default=3, help="runs after the first (default: %(default)s)")
    add_argument("--scale", type=float, default=1, help="the fraction of each workload's rows to use, such as 0.01")
    options = parser.parse_args()
    if min(options.repeats, options.peer_timeout) < 1 or not 1e-6 <= options.scale <= 1:
        parser.error("--repeats and --peer-timeout must be at least 1, and --scale between 0.000001 and 1")
    return options


def print_environment(context: BenchmarkContext) -> None:
    with psycopg.connect(context.dsn) as connection:
        [(postgresql, postgis)] = connection.execute("""
            SELECT current_setting('server_version'), coalesce(installed_version, default_version)
            FROM pg_available_extensions WHERE name = 'postgis'
        """)
    print(f"PostgreSQL {postgresql}, PostGIS {postgis}; client: {os.cpu_count()} {platform.machine()} cores")
    print(f"Best of {context.repeat_count + 1} runs in one process.")
    print(f"A baseline, the index engine or PL/pgSQL runs once if it takes over {REPEAT_THRESHOLD_SECONDS} s.")
    print("MB is peak resident memory after the first run, which includes compiling kernels not yet cached.")


def run_suite(context: BenchmarkContext, name: str, selected_workloads: list[str]) -> bool:
    compare, workloads, is_speedup = SUITES[name]
    workloads_to_run = [context.get_workload(workload) for workload in workloads if workload in selected_workloads]
    if workloads_to_run:
        print_heading(name, compare.__doc__, is_speedup)
    is_all_matching = True
    for workload in workloads_to_run:
        if file := context.find_missing_file(workload):
            print_skipped_row(workload.name, f"not run: needs --data with {file}")
            continue
        for report_row in compare(context, workload):
            print_report_row(report_row, is_speedup)
            is_all_matching &= report_row.is_match is None or report_row.is_match
    return is_all_matching


if __name__ == "__main__":
    sys.exit(main())
