"""Check whether two outputs are the same clustering."""

import numpy as np
from numpy.typing import NDArray

from benchmarks.implementations import Clustering
from benchmarks.neighbor_sample import NeighborSample


def is_same_partition(subject: NDArray[np.int32], baseline: NDArray[np.int32]) -> bool:
    """Return whether the noise rows and the clusters are equal, ignoring cluster ids."""
    if not np.array_equal(subject < 0, baseline < 0):
        return False
    pairs = np.unique(subject.astype(np.int64) << 32 | baseline.astype(np.uint32))
    return len(pairs) == len(np.unique(subject)) == len(np.unique(baseline))


def compute_adjusted_rand_index(subject: NDArray[np.int32], baseline: NDArray[np.int32]) -> float:
    """Return 1 for equal partitions and about 0 for independent ones. Noise counts as one cluster."""
    from sklearn.metrics import adjusted_rand_score  # Only the suites with peers need scikit-learn.

    return float(adjusted_rand_score(subject, baseline))


def is_same_except_border_rows(subject: Clustering, baseline: Clustering) -> bool:
    """Compare two clusterings, ignoring which cluster a border row joins. DBSCAN does not specify that."""
    assert subject.is_core is not None and baseline.is_core is not None
    return (
        np.array_equal(subject.is_core, baseline.is_core)
        and np.array_equal(subject.labels < 0, baseline.labels < 0)
        and is_same_partition(subject.labels[subject.is_core], baseline.labels[subject.is_core])
    )


def matches_neighbor_sample(clustering: Clustering, neighbor_sample: NeighborSample, minpoints: int) -> bool:
    """Return whether each sampled row's kind and cluster id are consistent with its neighbors."""
    labels, is_core = clustering.labels, clustering.is_core
    assert is_core is not None
    for row, neighbors in neighbor_sample.neighbors.items():
        core_neighbors = np.sort(neighbors[is_core[neighbors]])
        if is_core[row] != (len(neighbors) >= minpoints):
            return False
        if labels[row] != (labels[core_neighbors[0]] if len(core_neighbors) else -1):
            return False
        if is_core[row] and (labels[row] < 0 or (labels[core_neighbors] != labels[row]).any()):
            return False
    return True
