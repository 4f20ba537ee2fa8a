"""Extracting clusters from the ordering. Each is a range of positions, and they are numbered in that order."""

import numpy as np

from pgdbscan.algorithms.hierarchy.locations import scale_size
from pgdbscan.algorithms.hierarchy.outputs import ClusterStatistics
from pgdbscan.algorithms.hierarchy.settings import DEFAULT_XI, OpticsSettings
from pgdbscan.common.arrays import Floats, Indexes, Integers
from pgdbscan.kernels.components import NONE
from pgdbscan.kernels.ordering import Ordering
from pgdbscan.kernels.steep_areas import DownAreas, Plot, label_innermost_clusters


def extract_clusters(
    ordering: Ordering, core_distances: Floats, sizes: Integers, scale: float, settings: OpticsSettings
) -> Indexes:
    """Return the cluster at each position, or NONE. `core_distances` and `sizes` are by position too."""
    if settings.eps is not None:
        min_size = scale_size(settings.min_cluster_size or 0, scale)
        return _cut_at_eps(ordering.reachability, core_distances, sizes, settings.eps, min_size)
    row_count, min_size = len(sizes), scale_size(settings.min_cluster_size or settings.minpoints, scale)
    plot = Plot(np.append(ordering.reachability, np.inf), ordering.predecessor, np.append(0, np.cumsum(sizes)))
    areas = DownAreas(np.empty(row_count, np.int32), np.empty(row_count, np.int32), np.empty(row_count))
    cluster = np.full(row_count, NONE, np.int32)
    label_innermost_clusters(plot, settings.xi or DEFAULT_XI, settings.minpoints, min_size, areas, cluster)
    return cluster


def compute_eps_ranges(
    cluster: Indexes, reachability: Floats, core_distances: Floats, eps: float | None
) -> ClusterStatistics:
    """Return each cluster's smallest core distance, and `eps` or the largest reachability within it."""
    cluster_count = cluster.max(initial=NONE) + 1
    min_eps, max_eps = np.full(cluster_count + 1, np.inf), np.full(cluster_count + 1, eps or 0.0)  # Index -1 is noise.
    np.minimum.at(min_eps, cluster, core_distances)
    np.maximum.at(max_eps, np.where(cluster[1:] == cluster[:-1], cluster[1:], NONE), reachability[1:])
    return ClusterStatistics(np.minimum(min_eps, max_eps)[:-1], max_eps[:-1], None)


def _cut_at_eps(reachability: Floats, core_distances: Floats, sizes: Integers, eps: float, min_size: int) -> Indexes:
    """ExtractDBSCAN: a core row that is not reachable within `eps` starts a cluster."""
    is_reachable = reachability <= eps
    is_start = ~is_reachable & (core_distances <= eps)
    cluster = np.where(is_reachable | is_start, np.cumsum(is_start) - 1, NONE)
    cluster_sizes = np.zeros(np.count_nonzero(is_start) + 1, np.int64)
    np.add.at(cluster_sizes, cluster, sizes)
    return np.where(cluster_sizes[cluster] >= min_size, cluster, NONE).astype(np.int32)
