"""The benchmark suites. A suite is a function from one workload to report rows."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks.agreement import is_same_except_border_rows, is_same_partition, matches_neighbor_sample
from benchmarks.analysis import Assign, PlotHtml, PlotPng, Suggest, Summarize
from benchmarks.commands import compare_interfaces
from benchmarks.context import BenchmarkContext
from benchmarks.estimators import compare_estimator
from benchmarks.files import compare_file_sizes, compare_with_ogr2ogr
from benchmarks.growth import GROWTH_CASES, compare_with_tenth_of_rows
from benchmarks.hierarchy import (
    compare_optics_with_hdbscan,
    compare_tables_with_arrays,
    compare_with_one_million_rows,
    compare_with_peers,
)
from benchmarks.hierarchy_implementations import HDBSCAN_PEERS, OPTICS_PEERS, HdbscanPoints, OpticsPoints
from benchmarks.implementations import (
    BuiltIn,
    Cluster,
    ClusterPoints,
    ClusterTiled,
    ClusterWithIndexEngine,
    Implementation,
    ParallelDbscan,
    StoredFunction,
    StoredFunctionWithKernels,
)
from benchmarks.refresh import compare_with_full_runs, compare_with_incdbscan
from benchmarks.report import ReportRow
from benchmarks.timing import Measurement
from benchmarks.variants import compare_variants
from benchmarks.workloads import Workload

CompareFunction = Callable[[BenchmarkContext, Workload], Iterator[ReportRow]]


class Suite(NamedTuple):
    compare: CompareFunction
    workloads: tuple[str, ...]
    is_speedup: bool  # Otherwise the ratio is pgdbscan's time divided by the baseline's.


SUITES: dict[str, Suite] = {}


def register_suite(*workloads: str, is_speedup: bool) -> Callable[[CompareFunction], CompareFunction]:
    """Register a function run_<name>_suite as the suite <name>. Its docstring is the heading."""

    def register(compare: CompareFunction) -> CompareFunction:
        name = compare.__name__.removeprefix("run_").removesuffix("_suite")
        SUITES[name] = Suite(compare, workloads, is_speedup)
        return compare

    return register


@register_suite("sparse_1m", "hotspot_1m", "crime", "quakes", "cities", "buildings", "roads", is_speedup=True)
def run_builtin_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """Table to new table, against ST_ClusterDBSCAN, whose memory is its backend's."""
    yield _compare_with_builtin(context, Cluster, workload)


@register_suite("sparse_1m", "hotspot_1m", "crime", "quakes", "cities", "buildings", is_speedup=True)
def run_plpgsql_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """pgdbscan.cluster_into in PL/pgSQL, against ST_ClusterDBSCAN. Memory is the backend's."""
    yield _compare_with_builtin(context, StoredFunction, workload)


@register_suite("sparse_1m", "hotspot_1m", "crime", "quakes", "buildings", "roads", is_speedup=True)
def run_plpython_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """pgdbscan.cluster_into with PL/Python, warm, against ST_ClusterDBSCAN."""
    yield _compare_with_builtin(context, StoredFunctionWithKernels, workload)


def _compare_with_builtin(
    context: BenchmarkContext, implementation: type[Implementation], workload: Workload
) -> ReportRow:
    subject, baseline = context.measure(implementation, workload), context.measure(BuiltIn, workload)
    return ReportRow(
        workload.name, subject, baseline, is_same_partition(subject.clustering.labels, baseline.clustering.labels)
    )


@register_suite("sparse_1m", "hotspot_1m", is_speedup=True)
def run_groups_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """group_by with 100 groups, against ST_ClusterDBSCAN with PARTITION BY."""
    for name, column in [("at random", "one_of_100"), ("by location", "stripe")]:
        grouped = workload.with_options(group_by=(column,))
        subject, baseline = context.measure(Cluster, grouped), context.measure(BuiltIn, grouped)
        # The baseline's sort by group may reorder rows, which changes its choice for a shared border row.
        is_match = is_same_except_border_rows(
            subject.clustering, baseline.clustering._replace(is_core=subject.clustering.is_core)
        )
        yield ReportRow(f"{workload.name}, {name}", subject, baseline, is_match)


_OPTIONS: dict[str, dict[str, Any]] = {
    "100 groups": {"group_by": ("one_of_100",)},
    "100,000 groups": {"group_by": ("one_of_100k",)},
    "weight": {"weight": "weight"},
    "time": {"time": "seen", "time_eps": "7d"},
    "z": {"z": "height"},
    "DBSCAN*, size": {"border": False, "min_cluster_size": 20},
}


@register_suite("sparse_1m", "duplicates", is_speedup=False)
def run_options_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """Each option against the plain run on the same table. The three engines check each other."""
    option_sets = _OPTIONS if workload.name == "sparse_1m" else {"time": {"time": "seen", "time_eps": "5s"}}
    for name, run_options in option_sets.items():
        varied, plain = workload.with_options(**run_options), workload.with_options()
        for engine, implementation in [("grid", Cluster), ("index", ClusterWithIndexEngine), ("SQL", StoredFunction)]:
            subject = context.measure(implementation, varied)
            cross_check = context.measure(StoredFunction if implementation is Cluster else Cluster, varied)
            is_match = np.array_equal(subject.clustering[:2], cross_check.clustering[:2])  # labels and core flags
            yield ReportRow(
                f"{workload.name}, {name}, {engine}", subject, context.measure(implementation, plain), is_match
            )


@register_suite("sparse_1m", "hotspot_1m", "crime", "quakes", "cities", is_speedup=False)
def run_meters_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """Points as lon/lat with eps in meters, against planar. A sample is checked by ST_DWithin."""
    lonlat = workload.with_variant("lonlat")
    subject = context.measure(Cluster, lonlat)
    yield ReportRow(workload.name, subject, context.measure(Cluster, workload), context.verify_sample(lonlat, subject))


@register_suite("buildings", "roads", is_speedup=False)
def run_geography_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """Lines and polygons as geography, against planar. A sample is checked by ST_DWithin."""
    geography_workload = workload.with_variant("geography")
    subject = context.measure(Cluster, geography_workload)
    yield ReportRow(
        workload.name, subject, context.measure(Cluster, workload), context.verify_sample(geography_workload, subject)
    )


@register_suite("sparse_1m", "hotspot_1m", "sparse_10m", "hotspot_10m", is_speedup=True)
def run_arrays_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """cluster_points, against the PyPI package dbscan."""
    subject, baseline = context.measure(ClusterPoints, workload), context.measure(ParallelDbscan, workload)
    yield ReportRow(
        workload.name, subject, baseline, is_same_except_border_rows(subject.clustering, baseline.clustering)
    )


@register_suite("sparse_1m", "hotspot_1m", is_speedup=True)
def run_index_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """engine="index", against one prepared ST_DWithin statement per row, scaled up from 5,000 rows."""
    subject, grid = context.measure(ClusterWithIndexEngine, workload), context.measure(Cluster, workload)
    row_count = len(subject.clustering.labels)
    neighbor_sample = context.query_neighbor_sample(workload, row_count, 5000)
    baseline = Measurement(neighbor_sample.seconds_per_row * row_count, None, grid.clustering)
    is_match = np.array_equal(subject.clustering.labels, grid.clustering.labels)
    yield ReportRow(
        workload.name,
        subject,
        baseline,
        is_match and matches_neighbor_sample(subject.clustering, neighbor_sample, workload.minpoints),
    )


@register_suite("duplicates", "two_dense_cells", is_speedup=False)
def run_dense_cells_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """Rows that make a simple DBSCAN quadratic, against sparse_1m in the same engine."""
    cluster_count = 2 if workload.name == "two_dense_cells" else 1
    for engine, implementation in [("grid", Cluster), ("index", ClusterWithIndexEngine), ("SQL", StoredFunction)]:
        subject, sparse = (
            context.measure(implementation, workload),
            context.measure(implementation, context.get_workload("sparse_1m")),
        )
        labels = subject.clustering.labels
        is_match = np.array_equal(labels, np.arange(len(labels)) % cluster_count)
        yield ReportRow(f"{workload.name}, {engine}", subject, sparse, is_match)


@register_suite("sparse_10m", "hotspot_10m", is_speedup=False)
def run_scaling_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """10M rows, table to new table, against 1M. A sample is checked by ST_DWithin."""
    small_workload = context.get_workload(workload.name.replace("10m", "1m"))
    subject = context.measure(Cluster, workload)
    yield ReportRow(
        workload.name, subject, context.measure(Cluster, small_workload), context.verify_sample(workload, subject)
    )


@register_suite("sparse_10m", "hotspot_10m", is_speedup=False)
def run_tiles_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """With memory_limit 400MB, against the in-memory run, and against ST_ClusterDBSCAN."""
    subject, in_memory = context.measure(ClusterTiled, workload), context.measure(Cluster, workload)
    yield ReportRow(workload.name, subject, in_memory, np.array_equal(subject.clustering[:2], in_memory.clustering[:2]))
    if workload.name == "sparse_10m":  # the built-in is quadratic on the other
        yield _compare_with_builtin(context, ClusterTiled, workload)._replace(name="sparse_10m, built-in")


@register_suite("hotspot_1m", is_speedup=False)
def run_analysis_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """suggest, summarize, assign of 10,000 rows and plot, against one run from table to new table."""
    for implementation in (Suggest, Summarize, Assign, PlotPng, PlotHtml):
        subject = context.measure(implementation, workload)
        yield ReportRow(
            implementation.__name__.lower().replace("plot", "plot "),
            subject,
            context.measure(Cluster, workload),
            subject.clustering.is_valid,
        )


@register_suite("sparse_1m", "hotspot_1m", "sparse_10m", is_speedup=True)
def run_refresh_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """refresh after random rows moved, against a full run. And a tracked insert, against an untracked one."""
    return compare_with_full_runs(context, workload)


@register_suite("sparse_1m", is_speedup=True)
def run_incdbscan_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """refresh of a twentieth of the workload, against the PyPI package incdbscan."""
    return compare_with_incdbscan(context, workload)


@register_suite("sparse_1m", "hotspot_1m", is_speedup=True)
def run_estimators_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """DBSCAN.fit_predict on a GeoDataFrame, against scikit-learn's haversine DBSCAN and against cluster_points."""
    return compare_estimator(context, workload)


@register_suite("sparse_1m", is_speedup=False)
def run_variants_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """Other keys, sources and outputs, against the plain run. The counts are compared."""
    return compare_variants(context, workload)


@register_suite("sparse_1m", is_speedup=False)
def run_commands_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """Each function through the command line and SQL, against Python. The outputs are compared."""
    return compare_interfaces(context, workload)


@register_suite("sparse_1m", is_speedup=True)
def run_files_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """The commands load, with both indexes, and export, against ogr2ogr. The row counts are compared."""
    return compare_with_ogr2ogr(context, workload)


@register_suite("sparse_10m", is_speedup=False)
def run_files_scaling_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """The commands load and export on 10M rows, against 1M."""
    return compare_file_sizes(context, workload)


@register_suite("sparse_1m", "hotspot_1m", "crime", "quakes", "cities", is_speedup=True)
def run_hdbscan_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """hdbscan_points with min_cluster_size 25 and minpoints 10, against each peer. ARI is the adjusted Rand index."""
    return compare_with_peers(context, workload, HdbscanPoints, HDBSCAN_PEERS)


@register_suite("sparse_20k", "hotspot_20k", is_speedup=True)
def run_optics_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """optics_points with min_cluster_size 25 and minpoints 10, against scikit-learn."""
    return compare_with_peers(context, workload, OpticsPoints, OPTICS_PEERS)


@register_suite("sparse_1m", "hotspot_1m", "crime", "quakes", "cities", is_speedup=False)
def run_optics_cost_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """optics_points, against hdbscan_points."""
    return compare_optics_with_hdbscan(context, workload)


@register_suite("sparse_1m", "hotspot_1m", "crime", is_speedup=False)
def run_hierarchy_tables_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """hdbscan and optics from table to new table, against the same on an array plus one run of cluster."""
    return compare_tables_with_arrays(context, workload)


@register_suite("sparse_10m", "hotspot_10m", "duplicates", "lattice", "line", is_speedup=False)
def run_hierarchy_scaling_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """Arrays of 10M rows against 1M, and degenerate ones against sparse_1m. Bytes per row are of the whole process."""
    return compare_with_one_million_rows(context, workload)


@register_suite(*GROWTH_CASES, is_speedup=False)
def run_growth_suite(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    """Inputs on which a simple method is quadratic, against a tenth of their rows. The target is at most 15x."""
    return compare_with_tenth_of_rows(context, workload)
