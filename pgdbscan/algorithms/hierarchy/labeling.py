"""Numbering the clusters of HDBSCAN and OPTICS, and extending their arrays to the skipped rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgdbscan.algorithms.dbscan.neighborhood import Components
from pgdbscan.algorithms.numbering import Labels, number_clusters
from pgdbscan.common.arrays import Flags, Indexes


def number_by_smallest_key(row_cluster: Indexes, is_usable: Flags) -> tuple[Labels, Indexes]:
    """Label all rows, with every member as core, and return the original number of each cluster too.

    `row_cluster` has a number below the count of usable rows for each of them, or -1 for noise.
    """
    labels = number_clusters(Components(np.ones(len(row_cluster), np.bool_), row_cluster), is_usable)
    original_numbers = np.empty(labels.cluster_count + 1, np.int32)  # Index -1 takes the rows without a cluster.
    original_numbers[labels.cluster_id] = expand_to_all_rows(row_cluster, is_usable, -1)
    return labels, original_numbers[:-1]


def expand_to_all_rows(values: NDArray[Any], is_usable: Flags, skipped_value: float = np.nan) -> NDArray[Any]:
    if len(values) == len(is_usable):
        return values
    expanded = np.full(len(is_usable), skipped_value, values.dtype)
    expanded[is_usable] = values
    return expanded
