"""Inputs on which a simple method takes quadratic time, each at n and 10 n rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import pgdbscan
from benchmarks import distributions
from benchmarks.analysis import Assign, Summarize
from benchmarks.context import BenchmarkContext
from benchmarks.hierarchy_implementations import HdbscanPoints, OpticsPoints
from benchmarks.implementations import ArrayImplementation, Cluster, ClusterPoints, Implementation
from benchmarks.report import ReportRow
from benchmarks.workloads import WORKLOADS, GeneratedSource, QuerySource, Workload


class ZeroWeights(ArrayImplementation):
    """Every second point has weight 0, so the blob of a ring is dense but not core."""

    def run(self) -> None:
        eps, minpoints, weights = self.workload.eps, self.workload.minpoints, np.arange(len(self.points)) % 2
        self.labels, self.is_core = pgdbscan.cluster_points(self.points, eps, minpoints, weights=weights)


class AssignTenth(Assign):
    new_row_filter = "id % 10 = 0"


_STOPS = QuerySource(
    "SELECT id, ST_Point(0, 0) AS geom, id AS second, id / 100 AS vehicle FROM generate_series(1, {row_count}) AS id",
    30_000,
)
_CROSSING_LINES = QuerySource(
    "SELECT id, ST_MakeLine(ST_Point(random() * 1000, random() * 1000), ST_Point(random() * 1000, random() * 1000))"
    " AS geom FROM generate_series(1, {row_count}) AS id",
    2500,
)

_SLANTED_LINES_SQL = """
    SELECT id, ST_Rotate(ST_MakeLine(ST_Point(0, 19 * id), ST_Point(100 * {row_count}, 19 * id)), 0.4) AS geom
    FROM generate_series(1, {row_count}) AS id"""
_THIN_POLYGONS_SQL = f"SELECT id, ST_Buffer(geom, 1) AS geom FROM ({_SLANTED_LINES_SQL}) AS lines"
# Two discs, one with a nested shell, of which the vertex count grows.
_INVALID_DISCS_SQL = """
    SELECT 1 AS id, ST_Collect(disc, ST_Scale(disc, 0.2, 0.2)) AS geom
    FROM ST_Buffer(ST_Point(0, 0), 5000, {row_count} / 4) AS disc
    UNION ALL SELECT 2, ST_Buffer(ST_Point(7800, 7800), 5000, {row_count} / 4)"""

# Each workload has its larger row count, and is followed by the implementations that are timed on it.
_CASES: list[tuple[Workload, list[type[Implementation]]]] = [
    (Workload("ring", GeneratedSource(distributions.generate_blob_in_ring, 100_000), 10, 5), [Cluster, ClusterPoints]),
    (
        Workload("small_ring", GeneratedSource(distributions.generate_blob_in_ring, 30_000), 10, 5),
        [ZeroWeights, HdbscanPoints, OpticsPoints],
    ),
    (Workload("timed_stops", _STOPS, 10, 5, options=(("time", "second"), ("time_eps", 60))), [AssignTenth]),
    (Workload("grouped_stops", _STOPS, 10, 5, options=(("group_by", ("vehicle",)),)), [AssignTenth]),
    (Workload("crossing_lines", _CROSSING_LINES, 10, 5), [Summarize]),
    (Workload("slanted_lines", QuerySource(_SLANTED_LINES_SQL, 40_000), 10, 5), [Cluster]),
    (Workload("thin_polygons", QuerySource(_THIN_POLYGONS_SQL, 40_000), 10, 5), [Cluster]),
    (Workload("invalid_discs", QuerySource(_INVALID_DISCS_SQL, 4000), 300, 2, variant="geography"), [Cluster]),
]
GROWTH_CASES = {workload.name: implementations for workload, implementations in _CASES}
WORKLOADS.update({workload.name: workload for workload, _ in _CASES})


def compare_with_tenth_of_rows(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    for implementation in GROWTH_CASES[workload.name]:
        baseline = context.measure(implementation, replace(workload, scale=workload.scale / 10))
        subject = context.measure(implementation, workload)
        is_valid = subject.clustering.is_valid and baseline.clustering.is_valid
        yield ReportRow(f"{workload.name}, {implementation.__name__}", subject, baseline, None if is_valid else False)
