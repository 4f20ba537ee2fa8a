"""HDBSCAN and OPTICS on an array, without a database."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from pgdbscan.algorithms.hierarchy.outputs import HdbscanOutput, OpticsOutput
from pgdbscan.api.hierarchy_results import HdbscanArrays, OpticsArrays
from pgdbscan.api.points import plan_points
from pgdbscan.common.arrays import Flags, Indexes
from pgdbscan.common.formatting import format_count
from pgdbscan.common.parameters import HdbscanParameters, OpticsParameters, RunParameters
from pgdbscan.common.progress import ProgressCallback
from pgdbscan.common.resources import Resources, parse_resources
from pgdbscan.execution.arrays.runner import emit_warnings, run_hierarchy
from pgdbscan.kernels.records import CORE, NOISE


class _PointLabels:
    _output: HdbscanOutput | OpticsOutput
    _kept_ids: Indexes | None = None
    _distance_unit: str | None

    @property
    def labels(self) -> Indexes:
        """The cluster id of each point, or -1 for noise or a non-finite coordinate."""
        return self._output.labels.cluster_id

    @property
    def is_core(self) -> Flags:
        """Whether each point is core."""
        return np.asarray(self._output.labels.kind == CORE)

    @property
    def clusters(self) -> int:
        """The number of clusters."""
        return self._output.labels.cluster_count

    @property
    def noise(self) -> int:
        """The number of noise points."""
        return int(np.count_nonzero(self._output.labels.kind == NOISE))

    def __repr__(self) -> str:
        counts = f"{format_count(self.clusters, 'cluster')} in {format_count(len(self.labels), 'point')}"
        return f"<{type(self).__name__}: {counts}, {self.noise:,} noise>"


@dataclass(frozen=True, eq=False, repr=False)
class HdbscanPoints(_PointLabels, HdbscanArrays):
    """The result of `hdbscan_points`. Arrays with an entry for each point are in input order."""

    _output: HdbscanOutput
    _distance_unit: str | None


@dataclass(frozen=True, eq=False, repr=False)
class OpticsPoints(_PointLabels, OpticsArrays):
    """The result of `optics_points`. Arrays with an entry for each point are in input order."""

    _output: OpticsOutput
    _distance_unit: str | None


def hdbscan_points(
    xy: ArrayLike,
    min_cluster_size: int,
    *,
    minpoints: int | None = None,
    selection: Literal["eom", "leaf"] = "eom",
    selection_eps: float | str | None = None,
    max_cluster_size: int | None = None,
    allow_single_cluster: bool = False,
    resolution: float | str | None = None,
    lonlat: bool = False,
    weights: ArrayLike | None = None,
    jobs: int | None = None,
    memory_limit: int | str | None = None,
    progress: ProgressCallback | None = None,
) -> HdbscanPoints:
    """Run exact HDBSCAN on an array of points, without a database.

    The result equals that of a table whose key is the row index.

    Parameters
    ----------
    xy
        Coordinates, of shape (n, 2) or (n, 3).
    min_cluster_size
        The smallest number of points that is a cluster.
    minpoints
        The number of neighbors, including the point itself, within its core distance. Default: `min_cluster_size`.
    selection
        "eom" selects the most stable clusters, and "leaf" those that do not split.
    selection_eps
        Clusters that split below this distance stay one cluster.
    max_cluster_size
        With "eom", a larger cluster is replaced by those that it splits into.
    allow_single_cluster
        Allow the root of the tree to be the only cluster.
    resolution
        Smaller distances count as this one. Default: half of the smallest positive distance in the tree.
    lonlat
        The coordinates are longitude, latitude and optionally a height in meters, on WGS 84. Distances are then in
        meters, or have a unit, as in "5km".
    weights
        One nonnegative weight for each point, which counts as that many coincident points.
    jobs
        The number of threads. Default: one per processor.
    memory_limit
        A size such as "2GB". Points that need more are refused. Default: half of the free memory.
    progress
        A function that is called with each `Progress`.

    Returns
    -------
    HdbscanPoints
        The labels, probabilities and outlier scores.

    Raises
    ------
    InputError
        If an argument has an invalid type, shape or value, or the points exceed the memory limit.

    Warns
    -----
    ClusteringWarning
        If the result is probably unintended, such as all noise or one dominant cluster.

    Examples
    --------
    >>> pgdbscan.hdbscan_points(xy, min_cluster_size=50, minpoints=10).labels
    """
    parameters = HdbscanParameters(
        min_cluster_size=min_cluster_size, minpoints=minpoints, selection=selection, selection_eps=selection_eps,
        max_cluster_size=max_cluster_size, allow_single_cluster=allow_single_cluster, resolution=resolution,
    )  # fmt: skip
    resources = parse_resources("auto", jobs, progress, memory_limit)
    return HdbscanPoints(*_run_on_points(xy, weights, parameters, lonlat, resources))


def optics_points(
    xy: ArrayLike,
    minpoints: int,
    *,
    max_eps: float | str | None = None,
    min_cluster_size: int | None = None,
    xi: float | None = None,
    eps: float | str | None = None,
    lonlat: bool = False,
    weights: ArrayLike | None = None,
    jobs: int | None = None,
    memory_limit: int | str | None = None,
    progress: ProgressCallback | None = None,
) -> OpticsPoints:
    """Run exact OPTICS on an array of points, without a database.

    The result equals that of a table whose key is the row index.

    Parameters
    ----------
    xy
        Coordinates, of shape (n, 2) or (n, 3).
    minpoints
        The number of neighbors, including the point itself, within its core distance.
    max_eps
        Points that are farther apart do not reach each other. Default: no limit.
    min_cluster_size
        The smallest number of points that is a cluster. Default: `minpoints` with `xi`, and no limit with `eps`.
    xi
        The relative change in reachability that bounds a cluster. Default: 0.05, unless `eps` is given.
    eps
        Extract the clusters at this distance, as DBSCAN would, instead of by `xi`.
    lonlat
        The coordinates are longitude, latitude and optionally a height in meters, on WGS 84. Distances are then in
        meters, or have a unit, as in "5km".
    weights
        One nonnegative weight for each point, which counts toward `minpoints` and `min_cluster_size`.
    jobs
        The number of threads. Default: one per processor.
    memory_limit
        A size such as "2GB". Points that need more are refused. Default: half of the free memory.
    progress
        A function that is called with each `Progress`.

    Returns
    -------
    OpticsPoints
        The labels, the ordering, and the reachability and core distances.

    Raises
    ------
    InputError
        If an argument has an invalid type, shape or value, or the points exceed the memory limit.

    Warns
    -----
    ClusteringWarning
        If the result is probably unintended, such as all noise or one dominant cluster.

    Examples
    --------
    >>> pgdbscan.optics_points(xy, minpoints=30, xi=0.05).reachability
    """
    parameters = OpticsParameters(
        minpoints=minpoints, max_eps=max_eps, min_cluster_size=min_cluster_size, xi=xi, eps=eps
    )
    resources = parse_resources("auto", jobs, progress, memory_limit)
    return OpticsPoints(*_run_on_points(xy, weights, parameters, lonlat, resources))


def _run_on_points(
    xy: ArrayLike, weights: ArrayLike | None, parameters: RunParameters, lonlat: bool, resources: Resources
) -> tuple[Any, str | None]:
    """Return the output of the algorithm that `parameters` select, and the name of its distances' unit."""
    output, messages = run_hierarchy(*plan_points(xy, weights, parameters, lonlat=lonlat), resources)
    emit_warnings(messages)
    return output, "m" if lonlat else None
