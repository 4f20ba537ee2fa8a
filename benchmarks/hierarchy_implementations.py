"""HDBSCAN and OPTICS: pgdbscan and its peers. Each is constructed and run in its own process."""

import os
from abc import abstractmethod
from importlib import import_module

import numpy as np
from numpy.typing import NDArray

import pgdbscan
from benchmarks import tables
from benchmarks.distributions import Points
from benchmarks.implementations import Cluster, Clustering, Implementation
from benchmarks.workloads import FileSource, Workload

MIN_CLUSTER_SIZE, MINPOINTS = 25, 10

_WARMUP_ROW_COUNT = 2000


class PointsImplementation(Implementation):
    """Takes an array of points, and returns labels. A file's points come from its table, which projects them."""

    reads_generated_table = False
    labels: NDArray[np.integer]

    def __init__(self, dsn: str, workload: Workload) -> None:
        super().__init__(dsn, workload)
        self.points = tables.fetch_points(dsn, workload) if self.needs_table(workload) else workload.generate_points()

    @classmethod
    def needs_table(cls, workload: Workload) -> bool:
        return cls.reads_generated_table or isinstance(workload.source, FileSource)

    @abstractmethod
    def compute_labels(self, points: Points) -> NDArray[np.integer]: ...

    def run(self) -> None:
        self.labels = self.compute_labels(self.points)

    def get_clustering(self) -> Clustering:
        return Clustering(self.labels.astype(np.int32), None)


class HdbscanPoints(PointsImplementation):
    def compute_labels(self, points: Points) -> NDArray[np.integer]:
        return pgdbscan.hdbscan_points(points, MIN_CLUSTER_SIZE, minpoints=MINPOINTS).labels


class OpticsPoints(PointsImplementation):
    def compute_labels(self, points: Points) -> NDArray[np.integer]:
        return pgdbscan.optics_points(points, MINPOINTS, min_cluster_size=MIN_CLUSTER_SIZE).labels


class HdbscanTablePoints(HdbscanPoints):
    reads_generated_table = True  # A table's coordinates are translated, so they are rounded differently.


class OpticsTablePoints(OpticsPoints):
    reads_generated_table = True


class HdbscanTable(Cluster):
    function_name = "hdbscan"

    def run(self) -> None:
        getattr(pgdbscan, self.function_name)(
            self.dsn,
            self.workload.table,
            min_cluster_size=MIN_CLUSTER_SIZE,
            minpoints=MINPOINTS,
            measure="planar",
            into=self.output,
        )


class OpticsTable(HdbscanTable):
    function_name = "optics"


class Peer(PointsImplementation):
    """A third-party package, with all processors where it can use them. It is imported and warmed up untimed."""

    needs_warmup = False
    module_name: str
    has_labels = True

    def __init__(self, dsn: str, workload: Workload) -> None:
        super().__init__(dsn, workload)
        self.module = import_module(self.module_name)
        self.compute_labels(np.random.default_rng(0).random((_WARMUP_ROW_COUNT, 2)))


class HdbscanRs(Peer):
    module_name = "hdbscan_rs"

    def compute_labels(self, points: Points) -> NDArray[np.integer]:
        model = self.module.HDBSCAN(min_cluster_size=MIN_CLUSTER_SIZE, min_samples=MINPOINTS)
        return np.asarray(model.fit_predict(points))


class FastHdbscan(Peer):
    module_name = "fast_hdbscan"

    def compute_labels(self, points: Points) -> NDArray[np.integer]:
        # Here, in hdbscan and in quitefastmst, the neighbor count excludes the row itself.
        return self.module.HDBSCAN(min_cluster_size=MIN_CLUSTER_SIZE, min_samples=MINPOINTS - 1).fit_predict(points)


class ContribHdbscan(Peer):
    """The PyPI package `hdbscan`, with an exact spanning tree."""

    module_name = "hdbscan"

    def compute_labels(self, points: Points) -> NDArray[np.integer]:
        model = self.module.HDBSCAN(
            min_cluster_size=MIN_CLUSTER_SIZE,
            min_samples=MINPOINTS - 1,
            approx_min_span_tree=False,
            core_dist_n_jobs=os.cpu_count(),
        )
        # Worker processes would outlive a timeout, and their memory would not be counted.
        with import_module("joblib").parallel_config(backend="threading"):
            return model.fit_predict(points)


class QuiteFastMst(Peer):
    """The spanning tree alone."""

    module_name = "quitefastmst"
    has_labels = False

    def compute_labels(self, points: Points) -> NDArray[np.integer]:
        self.module.mst_euclid(points, M=MINPOINTS - 1)
        return np.full(len(points), -1, np.int32)


class ScikitLearnOptics(Peer):
    module_name = "sklearn.cluster"

    def compute_labels(self, points: Points) -> NDArray[np.integer]:
        return self.module.OPTICS(min_samples=MINPOINTS, min_cluster_size=MIN_CLUSTER_SIZE).fit_predict(points)


HDBSCAN_PEERS: dict[str, type[Peer]] = {
    "hdbscan-rs": HdbscanRs,
    "fast_hdbscan": FastHdbscan,
    "hdbscan": ContribHdbscan,
    "quitefastmst": QuiteFastMst,
}
OPTICS_PEERS: dict[str, type[Peer]] = {"scikit-learn": ScikitLearnOptics}
