"""DBSCAN on an array, without a database."""

from numpy.typing import ArrayLike

from pgdbscan.api.points import plan_points
from pgdbscan.common.arrays import Flags, Indexes
from pgdbscan.common.parameters import ClusterParameters
from pgdbscan.common.resources import parse_job_count
from pgdbscan.execution.arrays.runner import emit_warnings, run_dbscan
from pgdbscan.kernels.records import CORE


def cluster_points(
    xy: ArrayLike,
    eps: float | str,
    minpoints: int,
    *,
    lonlat: bool = False,
    weights: ArrayLike | None = None,
    jobs: int | None = None,
) -> tuple[Indexes, Flags]:
    """Run exact DBSCAN on an array of points, without a database.

    The result equals that of a table whose key is the row index.

    Parameters
    ----------
    xy
        Coordinates, of shape (n, 2) or (n, 3).
    eps
        The maximum distance between neighbors.
    minpoints
        The number of neighbors, including the row itself, that makes a row core.
    lonlat
        The coordinates are longitude, latitude and optionally a height in meters, on WGS 84. Distances are then in
        meters, or have a unit, as in "5km".
    weights
        One nonnegative weight for each point.
    jobs
        The number of threads. Default: one per processor.

    Returns
    -------
    tuple
        The int32 label of each point (-1 for noise or a non-finite coordinate), and whether it is core.

    Raises
    ------
    InputError
        If an argument has an invalid type, shape or value.

    Warns
    -----
    ClusteringWarning
        If the result is probably unintended, such as all noise or one dominant cluster.

    Examples
    --------
    >>> labels, is_core = pgdbscan.cluster_points(xy, eps=0.3, minpoints=10)
    """
    rows, plan = plan_points(xy, weights, ClusterParameters(eps=eps, minpoints=minpoints), lonlat=lonlat)
    labels, messages = run_dbscan(rows, plan, parse_job_count(jobs))
    emit_warnings(messages)
    return labels.cluster_id, labels.kind == CORE
