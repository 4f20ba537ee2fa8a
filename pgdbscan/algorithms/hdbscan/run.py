"""HDBSCAN (Campello, Moulavi, Zimek and Sander, 2015), from points to labels and scores."""

import numpy as np

from pgdbscan.algorithms.dbscan.neighborhood import PointSet
from pgdbscan.algorithms.hdbscan.condensing import Hierarchy, build_hierarchy
from pgdbscan.algorithms.hdbscan.selection import select_clusters
from pgdbscan.algorithms.hierarchy.context import RunContext
from pgdbscan.algorithms.hierarchy.labeling import expand_to_all_rows, number_by_smallest_key
from pgdbscan.algorithms.hierarchy.locations import build_locations
from pgdbscan.algorithms.hierarchy.outputs import ClusterStatistics, CondensedTree, HdbscanOutput
from pgdbscan.algorithms.hierarchy.settings import HdbscanSettings
from pgdbscan.algorithms.hierarchy.spanning_tree import build_spanning_tree
from pgdbscan.common.arrays import Flags, Floats
from pgdbscan.common.progress import Progress
from pgdbscan.kernels.components import NONE
from pgdbscan.kernels.condense import propagate_minimums


def run_hdbscan(points: PointSet, is_usable: Flags, settings: HdbscanSettings, context: RunContext) -> HdbscanOutput:
    """Cluster `points`, which are the rows that `is_usable` marks."""
    hierarchy = _compute_hierarchy(points, settings, context)
    parent, min_eps, row_node, row_eps = hierarchy.parent, hierarchy.min_eps, hierarchy.row_node, hierarchy.row_eps
    ancestors = select_clusters(hierarchy, settings)
    selected = np.flatnonzero(ancestors == np.arange(len(ancestors)))
    max_eps = np.where(parent == NONE, settings.selection_eps or min_eps, hierarchy.max_eps)[selected]

    # In these lookups, the appended value is for the index NONE.
    row_cluster = np.append(np.where(ancestors == NONE, NONE, selected.searchsorted(ancestors)), NONE)
    row_cluster = row_cluster.astype(np.int32).take(row_node)
    if settings.allow_single_cluster:  # Only a root can have rows beyond its max_eps.
        row_cluster[row_eps > np.append(max_eps, np.inf).take(row_cluster)] = NONE
    probabilities = np.minimum(np.append(min_eps[selected], 0).take(row_cluster) / row_eps, 1)
    labels, order = number_by_smallest_key(row_cluster, is_usable)
    cluster_id = np.full(len(parent), NONE, np.int32)
    cluster_id[selected[order]] = np.arange(len(order))
    return HdbscanOutput(
        labels,
        expand_to_all_rows(probabilities, is_usable),
        expand_to_all_rows(_compute_outlier_scores(hierarchy), is_usable),
        ClusterStatistics(
            np.minimum(min_eps[selected], max_eps)[order], max_eps[order], hierarchy.stability[selected][order]
        ),
        CondensedTree(
            parent, min_eps, hierarchy.max_eps, hierarchy.size, hierarchy.stability, cluster_id,
            expand_to_all_rows(row_node, is_usable, NONE), expand_to_all_rows(row_eps, is_usable),
            None if points.weights is None else expand_to_all_rows(points.weights, is_usable),
        ),
    )  # fmt: skip


def _compute_hierarchy(points: PointSet, settings: HdbscanSettings, context: RunContext) -> Hierarchy:
    locations = build_locations(points, settings.minpoints, context)
    edges = build_spanning_tree(locations, context)
    context.report_progress(Progress("condensing"))
    return build_hierarchy(points, locations, edges, settings, context.threads)


def _compute_outlier_scores(hierarchy: Hierarchy) -> Floats:
    """GLOSH compares a row's level with the lowest level in the last node that it belongs to."""
    lowest_eps = hierarchy.min_eps.copy()
    propagate_minimums(hierarchy.parent, lowest_eps)
    scores: Floats = 1 - np.append(lowest_eps, 0).take(hierarchy.row_node) / hierarchy.row_eps
    scores[hierarchy.row_node == NONE] = 0
    return scores
