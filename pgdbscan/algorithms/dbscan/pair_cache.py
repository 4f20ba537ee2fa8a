"""Caching the results of a distance predicate, since both rows of a pair and each step may request it."""

import numpy as np

from pgdbscan.algorithms.dbscan.neighborhood import DistancePredicate
from pgdbscan.common.arrays import Flags, Indexes

_MAX_CACHED_PAIRS = 2**21


class PairCache:
    """A distance predicate that passes only new pairs to `distance_predicate`, with the smaller rank first."""

    def __init__(self, distance_predicate: DistancePredicate) -> None:
        self._distance_predicate = distance_predicate
        # Sorted, and ended by a sentinel. Each entry packs two ranks and whether they are neighbors.
        self._entries = np.array([np.iinfo(np.int64).max])

    def __call__(self, a: Indexes, b: Indexes) -> Flags:
        pairs, inverse = np.unique(np.minimum(a, b).astype(np.int64) << 32 | np.maximum(a, b), return_inverse=True)
        cached = self._entries[np.searchsorted(self._entries, pairs << 1)]
        is_near, is_new = (cached & 1).astype(np.bool_), cached >> 1 != pairs
        new_pairs = pairs[is_new]
        is_near[is_new] = self._distance_predicate((new_pairs >> 32).astype(np.int32), new_pairs.astype(np.int32))
        if len(self._entries) < _MAX_CACHED_PAIRS:
            self._entries = np.sort(np.append(self._entries, new_pairs << 1 | is_near[is_new]))
        return np.asarray(is_near[inverse])
