"""The DBSCAN estimator on a GeoDataFrame, against scikit-learn and against cluster_points."""

from collections.abc import Iterator
from importlib import import_module

import numpy as np

import pgdbscan
from benchmarks.agreement import compute_adjusted_rand_index
from benchmarks.context import BenchmarkContext
from benchmarks.implementations import ArrayImplementation, Clustering, ClusterPoints
from benchmarks.report import ReportRow, print_skipped_row
from benchmarks.timing import ProcessExitError
from benchmarks.workloads import Workload

_EARTH_RADIUS_METERS = 6_371_008.8


class LonlatImplementation(ArrayImplementation):
    """Takes the workload's points as longitude and latitude near the equator, where distances change by under 1%."""

    def __init__(self, dsn: str, workload: Workload) -> None:
        super().__init__(dsn, workload)
        self.points = np.degrees(self.points / _EARTH_RADIUS_METERS)

    def get_clustering(self) -> Clustering:
        return Clustering(self.labels.astype(np.int32), None)


class LonlatClusterPoints(LonlatImplementation):
    def run(self) -> None:
        self.labels, _ = pgdbscan.cluster_points(self.points, self.workload.eps, self.workload.minpoints, lonlat=True)


class LonlatEstimator(LonlatImplementation):
    def __init__(self, dsn: str, workload: Workload) -> None:
        super().__init__(dsn, workload)
        geopandas = import_module("geopandas")
        self.frame = geopandas.GeoDataFrame(geometry=geopandas.points_from_xy(*self.points.T), crs=4326)
        self.model = pgdbscan.DBSCAN(f"{workload.eps}m", min_samples=workload.minpoints)

    def run(self) -> None:
        self.labels = self.model.fit_predict(self.frame)


class HaversineDbscan(LonlatImplementation):
    """scikit-learn on every processor. The conversion to radians is not timed."""

    needs_warmup = False

    def __init__(self, dsn: str, workload: Workload) -> None:
        super().__init__(dsn, workload)
        self.radians = np.radians(self.points[:, ::-1])
        self.model = import_module("sklearn.cluster").DBSCAN(
            workload.eps / _EARTH_RADIUS_METERS, min_samples=workload.minpoints, metric="haversine", n_jobs=-1
        )

    def run(self) -> None:
        self.labels = self.model.fit_predict(self.radians)


def compare_estimator(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    subject, lonlat = context.measure(LonlatEstimator, workload), context.measure(LonlatClusterPoints, workload)
    labels = subject.clustering.labels
    yield ReportRow(
        f"{workload.name}, lon/lat array", subject, lonlat, np.array_equal(labels, lonlat.clustering.labels)
    )
    yield ReportRow(f"{workload.name}, planar array", subject, context.measure(ClusterPoints, workload), None)
    name = f"{workload.name}, scikit-learn"
    try:
        baseline = context.measure(HaversineDbscan, workload)
    except ProcessExitError as error:  # It holds every neighborhood, and can run out of memory.
        print_skipped_row(name, f"failed: {error}")
    else:
        rand_index = compute_adjusted_rand_index(labels, baseline.clustering.labels)
        yield ReportRow(name, subject, baseline, None, f"ARI {rand_index:.4f}, on a sphere")
