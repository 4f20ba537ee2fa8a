"""The DBSCAN estimator."""

from datetime import timedelta
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pgdbscan.algorithms.numbering import Labels
from pgdbscan.api.estimators.base import Estimator
from pgdbscan.common.arrays import Indexes, Integers
from pgdbscan.common.parameters import ClusterParameters, Columns
from pgdbscan.execution.arrays.assignment import assign_to_core_neighbors
from pgdbscan.execution.arrays.plan import ArrayPlan
from pgdbscan.execution.arrays.rows import Rows
from pgdbscan.execution.arrays.runner import run_dbscan
from pgdbscan.kernels.records import CORE


class DBSCAN(Estimator):
    """Exact DBSCAN as a scikit-learn estimator, for points, lines and polygons. It needs no database.

    The labels equal those of a table whose key is the row index.

    Parameters
    ----------
    eps
        The maximum distance between neighbors: a number, or with a CRS or `lonlat` a distance such as "5km".
    min_samples
        The number of neighbors, including the row itself, that makes a row core.
    metric
        Only "euclidean": the CRS or `lonlat` determines how distances are measured.
    algorithm
        Ignored. In scikit-learn it selects an index, which does not affect the labels.
    lonlat
        The coordinates are longitude and latitude in degrees, and a distance without a unit is in meters.
    measure
        "planar" or "spheroid", to override the default for a projected CRS.
    use_z
        Use the Z coordinate of point geometries. A third coordinate column is always used.
    group_by
        Columns of X. Rows of different groups are never neighbors.
    time
        A date, timestamp or numeric column of X.
    time_eps
        The maximum time difference between neighbors, such as "10min".
    border
        If False, border rows are noise.
    min_cluster_size
        Clusters with fewer rows become noise.
    n_jobs
        The number of threads. Default: one per processor.

    Attributes
    ----------
    labels_
        The cluster of each row, or -1 for noise or a skipped row.
    core_sample_indices_
        The indexes of the core rows.

    Examples
    --------
    >>> frame["cluster"] = pgdbscan.DBSCAN(eps="5km", min_samples=10).fit_predict(frame)
    """

    core_sample_indices_: Integers

    _TITLE_PARAMETERS = ("eps", "min_samples", "time_eps", "min_cluster_size")

    def __init__(
        self,
        eps: float | str = 0.5,
        *,
        min_samples: int = 5,
        metric: str = "euclidean",
        algorithm: str = "auto",
        lonlat: bool = False,
        measure: Literal["planar", "spheroid"] | None = None,
        use_z: bool = False,
        group_by: Columns | None = None,
        time: str | None = None,
        time_eps: str | float | timedelta | None = None,
        border: bool = True,
        min_cluster_size: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.eps, self.min_samples = eps, min_samples
        self.metric, self.algorithm = metric, algorithm
        self.lonlat, self.measure, self.use_z = lonlat, measure, use_z
        self.group_by, self.time, self.time_eps = group_by, time, time_eps
        self.border, self.min_cluster_size, self.n_jobs = border, min_cluster_size, n_jobs

    @property
    def components_(self) -> NDArray[Any]:
        """The coordinates of the core rows, or their geometries unless all rows are points."""
        return self._rows.locations[self.core_sample_indices_]

    def _build_parameters(self, X: Any) -> ClusterParameters:
        return ClusterParameters(
            eps=self.eps, minpoints=self.min_samples, measure=self.measure, use_z=self.use_z, group_by=self.group_by,
            time=self.time, time_eps=self.time_eps, border=self.border, min_cluster_size=self.min_cluster_size,
        )  # fmt: skip

    def _cluster_rows(self, rows: Rows, plan: ArrayPlan) -> tuple[Labels, list[str], dict[str, Any]]:
        labels, messages = run_dbscan(rows, plan, self._get_job_count())
        return labels, messages, {"core_sample_indices_": np.flatnonzero(labels.kind == CORE)}

    def _assign_rows(self, rows: Rows) -> Indexes:
        return assign_to_core_neighbors(rows, self._rows, self._labels, self._plan, self._get_job_count())
