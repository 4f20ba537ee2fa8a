"""A distance predicate that passes point coordinates to ST_DWithin, without reading the source again."""

from collections.abc import Callable

import numpy as np

from pgdbscan.algorithms.dbscan.neighborhood import DistancePredicate
from pgdbscan.common.arrays import Flags, Floats, Indexes

_BATCH_PAIRS = 50_000


def build_coordinate_predicate(
    coordinates: Floats, query_pairs: Callable[[Floats], Flags], *, is_planar: bool
) -> DistancePredicate:
    """Build a predicate from `query_pairs`, which runs the plan's `pair_query` on rows of two points' coordinates."""

    def evaluate_pairs(first: Indexes, second: Indexes) -> Flags:
        endpoints = coordinates.take(first, axis=0), coordinates.take(second, axis=0)
        if is_planar:  # only the differences matter, so the ties of a lattice reduce to a few distinct pairs
            differences, inverse = _find_distinct_rows(np.abs(endpoints[1] - endpoints[0]))
            distinct = np.hstack([np.zeros_like(differences), differences])
        else:
            distinct, inverse = _find_distinct_rows(np.hstack(endpoints))
        batches = np.split(distinct, range(_BATCH_PAIRS, len(distinct), _BATCH_PAIRS))
        return np.concatenate([query_pairs(batch) for batch in batches])[inverse]

    return evaluate_pairs


def _find_distinct_rows(values: Floats) -> tuple[Floats, Indexes]:
    """Return the distinct rows and the inverse indexes, much faster than np.unique(axis=0)."""
    order = np.lexsort(values.T)
    sorted_values = values.take(order, axis=0)
    is_first = np.append(True, (sorted_values[1:] != sorted_values[:-1]).any(axis=1))
    inverse = np.empty(len(values), np.int32)
    inverse[order] = np.cumsum(is_first) - 1
    return sorted_values[is_first], inverse
