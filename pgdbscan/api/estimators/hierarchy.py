"""The HDBSCAN and OPTICS estimators."""

import math
from typing import Any, ClassVar, Literal

from pgdbscan.algorithms.numbering import Labels
from pgdbscan.api.estimators.base import Estimator
from pgdbscan.common.arrays import Floats, Indexes
from pgdbscan.common.errors import InputError
from pgdbscan.common.parameters import Columns, HdbscanParameters, OpticsParameters, is_unlimited
from pgdbscan.common.resources import parse_resources
from pgdbscan.execution.arrays.assignment import assign_to_nearest_rows
from pgdbscan.execution.arrays.plan import ArrayPlan
from pgdbscan.execution.arrays.rows import Rows
from pgdbscan.execution.arrays.runner import run_hierarchy


class _HierarchyEstimator(Estimator):
    memory_limit: int | str | None
    cluster_max_eps_: Floats

    _OUTPUT_FIELDS: ClassVar[tuple[str, ...]]  # those that become fitted attributes

    def _cluster_rows(self, rows: Rows, plan: ArrayPlan) -> tuple[Labels, list[str], dict[str, Any]]:
        resources = parse_resources("auto", self._get_job_count(), None, self.memory_limit)
        output, messages = run_hierarchy(rows, plan, resources)
        attributes = {f"{name}_": getattr(output, name) for name in self._OUTPUT_FIELDS}
        return output.labels, messages, attributes | {"cluster_max_eps_": output.statistics.max_eps}

    def _assign_rows(self, rows: Rows) -> Indexes:
        job_count = self._get_job_count()
        return assign_to_nearest_rows(rows, self._rows, self._labels, self.cluster_max_eps_, self._plan, job_count)


class HDBSCAN(_HierarchyEstimator):
    """Exact HDBSCAN as a scikit-learn estimator, for points. It needs no database.

    The labels equal those of a table whose key is the row index.

    Parameters
    ----------
    min_cluster_size
        The smallest number of rows that is a cluster.
    min_samples
        The number of neighbors, including the row itself, within its core distance. Default: `min_cluster_size`.
    cluster_selection_epsilon
        Clusters that split below this distance stay one cluster.
    max_cluster_size
        With "eom", a larger cluster is replaced by those that it splits into.
    cluster_selection_method
        "eom" selects the most stable clusters, and "leaf" those that do not split.
    allow_single_cluster
        Allow the root of the tree to be the only cluster.
    resolution
        Smaller distances count as this one. Default: half of the smallest positive distance in the tree.
    metric, algorithm, lonlat, measure, use_z, group_by, n_jobs
        As for `DBSCAN`.
    memory_limit
        A size such as "2GB". Rows that need more are refused. Default: half of the free memory.

    Attributes
    ----------
    labels_
        The cluster of each row, or -1 for noise or a skipped row.
    probabilities_, outlier_scores_
        For each row, from 0 to 1; NaN for a skipped row.
    cluster_max_eps_
        For each cluster, the distance up to which `predict` assigns a row to it.

    Examples
    --------
    >>> frame["cluster"] = pgdbscan.HDBSCAN(min_cluster_size=30, min_samples=10).fit_predict(frame)
    """

    probabilities_: Floats
    outlier_scores_: Floats

    _OUTPUT_FIELDS = ("probabilities", "outlier_scores")
    _TITLE_PARAMETERS = ("min_cluster_size", "min_samples", "cluster_selection_epsilon")

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_epsilon: float | str = 0.0,
        max_cluster_size: int | None = None,
        *,
        cluster_selection_method: Literal["eom", "leaf"] = "eom",
        allow_single_cluster: bool = False,
        resolution: float | str | None = None,
        metric: str = "euclidean",
        algorithm: str = "auto",
        lonlat: bool = False,
        measure: Literal["planar", "spheroid"] | None = None,
        use_z: bool = False,
        group_by: Columns | None = None,
        n_jobs: int | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        self.min_cluster_size, self.min_samples, self.max_cluster_size = min_cluster_size, min_samples, max_cluster_size
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.cluster_selection_method = cluster_selection_method
        self.allow_single_cluster, self.resolution = allow_single_cluster, resolution
        self.metric, self.algorithm = metric, algorithm
        self.lonlat, self.measure, self.use_z, self.group_by = lonlat, measure, use_z, group_by
        self.n_jobs, self.memory_limit = n_jobs, memory_limit

    def _build_parameters(self, X: Any) -> HdbscanParameters:
        return HdbscanParameters(
            min_cluster_size=self.min_cluster_size, minpoints=self.min_samples, max_cluster_size=self.max_cluster_size,
            selection=self.cluster_selection_method, selection_eps=self.cluster_selection_epsilon or None,
            allow_single_cluster=self.allow_single_cluster, resolution=self.resolution,
            measure=self.measure, use_z=self.use_z, group_by=self.group_by,
        )  # fmt: skip


class OPTICS(_HierarchyEstimator):
    """Exact OPTICS as a scikit-learn estimator, for points. It needs no database.

    The labels equal those of a table whose key is the row index.

    Parameters
    ----------
    min_samples
        The number of neighbors, including the row itself, within its core distance; or a fraction of the rows.
    max_eps
        Rows that are farther apart do not reach each other.
    cluster_method
        "xi" extracts clusters by steepness, and "dbscan" at the distance `eps`.
    eps
        The distance for "dbscan". Default: `max_eps`.
    xi
        For "xi", the relative change in reachability that bounds a cluster.
    min_cluster_size
        The smallest cluster, or a fraction of the rows. Default: `min_samples` with "xi", and no limit with "dbscan".
    metric, algorithm, lonlat, measure, use_z, group_by, n_jobs
        As for `DBSCAN`.
    memory_limit
        A size such as "2GB". Rows that need more are refused. Default: half of the free memory.

    Attributes
    ----------
    labels_
        The cluster of each row, or -1 for noise or a skipped row.
    reachability_, core_distances_
        For each row; infinite where undefined, and NaN for a skipped row.
    ordering_
        The indexes of the rows in cluster order, without the skipped rows.
    cluster_max_eps_
        For each cluster, the distance up to which `predict` assigns a row to it.

    Examples
    --------
    >>> frame["cluster"] = pgdbscan.OPTICS(min_samples=10, max_eps="2km").fit_predict(frame)
    """

    reachability_: Floats
    core_distances_: Floats
    ordering_: Indexes

    _OUTPUT_FIELDS = ("reachability", "core_distances", "ordering")
    _TITLE_PARAMETERS = ("min_samples", "min_cluster_size", "eps")

    def __init__(
        self,
        *,
        min_samples: int | float = 5,
        max_eps: float | str = math.inf,
        cluster_method: Literal["xi", "dbscan"] = "xi",
        eps: float | str | None = None,
        xi: float = 0.05,
        min_cluster_size: int | float | None = None,
        metric: str = "euclidean",
        algorithm: str = "auto",
        lonlat: bool = False,
        measure: Literal["planar", "spheroid"] | None = None,
        use_z: bool = False,
        group_by: Columns | None = None,
        n_jobs: int | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        self.min_samples, self.max_eps, self.min_cluster_size = min_samples, max_eps, min_cluster_size
        self.cluster_method, self.eps, self.xi = cluster_method, eps, xi
        self.metric, self.algorithm = metric, algorithm
        self.lonlat, self.measure, self.use_z, self.group_by = lonlat, measure, use_z, group_by
        self.n_jobs, self.memory_limit = n_jobs, memory_limit

    def _build_parameters(self, X: Any) -> OpticsParameters:
        return OpticsParameters(
            minpoints=_convert_fraction(self.min_samples, X), max_eps=self.max_eps, eps=self._choose_eps(),
            min_cluster_size=_convert_fraction(self.min_cluster_size, X),
            xi=self.xi if self.cluster_method == "xi" else None,
            measure=self.measure, use_z=self.use_z, group_by=self.group_by,
        )  # fmt: skip

    def _choose_eps(self) -> float | str | None:
        if self.cluster_method not in ("xi", "dbscan"):
            raise InputError(f"unknown cluster_method {self.cluster_method!r}", "Use xi or dbscan.")
        if self.cluster_method == "xi":
            if self.eps is not None:
                raise InputError('eps needs cluster_method="dbscan"', "Set cluster_method, or omit eps.")
            return None
        if self.eps is None and is_unlimited(self.max_eps):
            raise InputError(
                'cluster_method="dbscan" needs eps or max_eps', "Pass the distance of the clusters as eps."
            )
        return self.max_eps if self.eps is None else self.eps


def _convert_fraction(size: Any, X: Any) -> Any:
    """As in scikit-learn, a float up to 1 is a fraction of the rows, and gives at least 2."""
    return (
        max(2, int(size * len(X) if hasattr(X, "__len__") else 0))
        if isinstance(size, float) and 0 < size <= 1
        else size
    )
