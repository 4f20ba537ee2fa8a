"""HDBSCAN and OPTICS against their peers, against each other, on tables, and at scale."""

from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np

from benchmarks.agreement import compute_adjusted_rand_index
from benchmarks.context import BenchmarkContext
from benchmarks.hierarchy_implementations import (
    HdbscanPoints,
    HdbscanTable,
    HdbscanTablePoints,
    OpticsPoints,
    OpticsTable,
    OpticsTablePoints,
    Peer,
)
from benchmarks.implementations import Cluster, Implementation
from benchmarks.report import ReportRow, print_skipped_row
from benchmarks.timing import Measurement, ProcessExitError
from benchmarks.workloads import Workload


def compare_with_peers(
    context: BenchmarkContext, workload: Workload, implementation: type[Implementation], peers: dict[str, type[Peer]]
) -> Iterator[ReportRow]:
    """Peers break ties by row order, so their labels are scored, and not required to be equal."""
    for peer_name, peer in peers.items():
        if peer_name not in context.peer_names:
            continue
        name = f"{workload.name}, {peer_name}"
        if not find_spec(peer.module_name.partition(".")[0]):
            print_skipped_row(name, f"not run: needs the package {peer_name}")
            continue
        subject = context.measure(implementation, workload)
        try:
            baseline = context.measure(peer, workload, context.peer_timeout_seconds)
        except TimeoutError:
            baseline = Measurement(context.peer_timeout_seconds, None, subject.clustering)
            yield ReportRow(name, subject, baseline, None, "timed out, so the speedup is a lower bound")
        except ProcessExitError as error:
            print_skipped_row(name, f"failed: {error}")
        else:
            rand_index = compute_adjusted_rand_index(subject.clustering.labels, baseline.clustering.labels)
            note = f"ARI {rand_index:.4f}; {_format_cluster_counts(subject, baseline)}"
            yield ReportRow(name, subject, baseline, None, note if peer.has_labels else "tree only")


def _format_cluster_counts(subject: Measurement, baseline: Measurement) -> str:
    return f"{subject.clustering.labels.max() + 1:,} and {baseline.clustering.labels.max() + 1:,} clusters"


def compare_optics_with_hdbscan(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    subject, baseline = context.measure(OpticsPoints, workload), context.measure(HdbscanPoints, workload)
    yield ReportRow(workload.name, subject, baseline, None, _format_cluster_counts(subject, baseline))


def compare_tables_with_arrays(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    dbscan = context.measure(Cluster, workload)
    for on_table, on_array in [(HdbscanTable, HdbscanTablePoints), (OpticsTable, OpticsTablePoints)]:
        subject, array = context.measure(on_table, workload), context.measure(on_array, workload)
        yield ReportRow(
            f"{workload.name}, {on_table.function_name}",
            subject,
            array._replace(seconds=array.seconds + dbscan.seconds),
            np.array_equal(subject.clustering.labels, array.clustering.labels),
            f"array {array.seconds:.3f} s + cluster {dbscan.seconds:.3f} s",
        )


def compare_with_one_million_rows(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    baseline_workload = context.get_workload("hotspot_1m" if workload.name == "hotspot_10m" else "sparse_1m")
    for algorithm, implementation in [("hdbscan", HdbscanPoints), ("optics", OpticsPoints)]:
        subject, baseline = (context.measure(implementation, each) for each in (workload, baseline_workload))
        assert subject.peak_bytes is not None
        row_bytes = subject.peak_bytes / len(subject.clustering.labels)
        yield ReportRow(f"{workload.name}, {algorithm}", subject, baseline, None, f"{row_bytes:,.0f} bytes per row")
