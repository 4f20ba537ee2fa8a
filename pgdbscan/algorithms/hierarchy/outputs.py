"""The outputs of HDBSCAN and OPTICS. Row arrays are in key order, with NaN for a skipped row."""

from typing import NamedTuple

from pgdbscan.algorithms.numbering import Labels
from pgdbscan.common.arrays import Floats, Indexes


class ClusterStatistics(NamedTuple):
    """Finite values for each cluster, indexed by its number in `Labels.cluster_id`."""

    min_eps: Floats
    max_eps: Floats
    stability: Floats | None  # None for OPTICS


class CondensedTree(NamedTuple):
    """HDBSCAN's candidate clusters, children before parents. Each group has its own root."""

    parent: Indexes  # -1 for a root
    min_eps: Floats  # below it, the node splits or vanishes
    max_eps: Floats  # its parent's min_eps; for a root, the level at which its last row joins
    size: Floats  # the total weight at max_eps
    stability: Floats
    cluster_id: Indexes  # -1 unless the node is selected
    row_node: Indexes  # for each row, the last node that it belongs to as eps decreases; -1 for none
    row_eps: Floats  # for each row, the smallest eps at which it belongs to that node
    row_weight: Floats | None  # None if every weight is 1


class HdbscanOutput(NamedTuple):
    labels: Labels
    probabilities: Floats
    outlier_scores: Floats
    statistics: ClusterStatistics
    tree: CondensedTree


class OpticsOutput(NamedTuple):
    labels: Labels
    ordering: Indexes  # the indexes of the rows that are not skipped, in cluster order
    reachability: Floats  # infinite where undefined
    core_distances: Floats  # infinite where undefined
    statistics: ClusterStatistics
