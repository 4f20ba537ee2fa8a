"""OPTICS (Ankerst, Breunig, Kriegel and Sander, 1999), from points to the ordering and labels."""

import numpy as np

from pgdbscan.algorithms.dbscan.neighborhood import PointSet
from pgdbscan.algorithms.hierarchy.context import RunContext
from pgdbscan.algorithms.hierarchy.labeling import expand_to_all_rows, number_by_smallest_key
from pgdbscan.algorithms.hierarchy.locations import build_locations, compute_row_sizes
from pgdbscan.algorithms.hierarchy.outputs import ClusterStatistics, OpticsOutput
from pgdbscan.algorithms.hierarchy.settings import OpticsSettings
from pgdbscan.algorithms.optics.extraction import compute_eps_ranges, extract_clusters
from pgdbscan.algorithms.optics.ordering import compute_ordering
from pgdbscan.common.arrays import Flags, Floats
from pgdbscan.common.progress import Progress
from pgdbscan.kernels.ordering import Ordering
from pgdbscan.kernels.records import BORDER


def run_optics(points: PointSet, is_usable: Flags, settings: OpticsSettings, context: RunContext) -> OpticsOutput:
    """Order and cluster `points`, which are the rows that `is_usable` marks."""
    ordering, core_distances = _order_points(points, settings, context)
    context.report_progress(Progress("extracting"))
    sizes, scale = compute_row_sizes(points)
    ordered_core_distances = core_distances.take(ordering.row)
    cluster = extract_clusters(ordering, ordered_core_distances, sizes.take(ordering.row), scale, settings)
    ranges = compute_eps_ranges(cluster, ordering.reachability, ordered_core_distances, settings.eps)

    row_cluster, reachability = np.empty_like(cluster), np.empty(len(cluster))
    row_cluster[ordering.row], reachability[ordering.row] = cluster, ordering.reachability
    labels, order = number_by_smallest_key(row_cluster, is_usable)
    statistics = ClusterStatistics(ranges.min_eps[order], ranges.max_eps[order], None)
    core_distances = expand_to_all_rows(core_distances, is_usable)
    labels.kind[core_distances > np.append(statistics.max_eps, np.inf).take(labels.cluster_id)] = BORDER
    rows = ordering.row if is_usable.all() else np.flatnonzero(is_usable).astype(np.int32)[ordering.row]
    return OpticsOutput(labels, rows, expand_to_all_rows(reachability, is_usable), core_distances, statistics)


def _order_points(points: PointSet, settings: OpticsSettings, context: RunContext) -> tuple[Ordering, Floats]:
    """Return the ordering, and the core distance of each row."""
    max_eps = np.inf if settings.max_eps is None else float(settings.max_eps)
    locations = build_locations(points, settings.minpoints, context)
    core_distances = np.sqrt(locations.squared_core)
    core_distances[core_distances > max_eps] = np.inf
    return compute_ordering(locations, core_distances, max_eps, context), core_distances.take(locations.row_location)
