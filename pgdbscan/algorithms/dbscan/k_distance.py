"""The k-distance curve: for a sample of rows, the smallest eps at which each would be core."""

import numpy as np

from pgdbscan.algorithms.dbscan.bounds import embed_points
from pgdbscan.algorithms.dbscan.neighborhood import Neighborhood, PointSet
from pgdbscan.common.arrays import Floats
from pgdbscan.kernels.threads import ThreadPool

_AXIS_SAMPLE_COUNT = 1000


def compute_k_distances(
    points: PointSet, row_indexes: list[int], neighborhood: Neighborhood, threads: ThreadPool
) -> Floats:
    """Return the sorted k-distances of `row_indexes` in the metric's unit, infinite where no eps makes the row core.

    A geometry is represented by one vertex.
    """
    search = _NeighborSearch(embed_points(points, neighborhood, threads).xyz, points, neighborhood)
    sorted_indexes = np.flatnonzero(np.isin(search.order, row_indexes, kind="table"))
    distances = np.sort([search.compute_k_distance(row) for row in sorted_indexes.tolist()])
    if neighborhood.semi_axes and points.coordinates.shape[1] == 2:  # convert chords to arcs
        diameter, is_finite = 2 * neighborhood.semi_axes[0], np.isfinite(distances)
        distances[is_finite] = diameter * np.arcsin(np.minimum(distances[is_finite] / diameter, 1))
    return distances


class _NeighborSearch:
    """Rows sorted by group, time and one spatial axis, so that a row's candidates are a contiguous range."""

    def __init__(self, xyz: Floats, points: PointSet, neighborhood: Neighborhood) -> None:
        sample = xyz[:: len(xyz) // _AXIS_SAMPLE_COUNT + 1]
        self.axis = int(np.ptp(np.quantile(sample, [0.25, 0.75], axis=0), axis=0).argmax())
        values = xyz[:, self.axis]
        order = np.lexsort([values, *points.attributes.T[::-1]]) if points.attributes.size else np.argsort(values)
        self.xyz, self.attributes = (xyz.take(order, axis=0).T.copy(), points.attributes.take(order, axis=0).T.copy())
        self.order, self.tolerance = order, neighborhood.tolerance
        weights, self.minpoints = points.compute_fixed_point_weights(neighborhood.minpoints)
        self.weights = weights[order] if len(weights) else None
        self.initial_half_width = 4 * neighborhood.minpoints

    def compute_k_distance(self, row: int) -> float:
        start, stop = 0, self.xyz.shape[1]
        for attributes, tolerance in zip(self.attributes, self.tolerance, strict=True):
            candidates, attribute = attributes[start:stop], int(attributes[row])
            stop = start + int(candidates.searchsorted(attribute + tolerance, "right"))
            start += int(candidates.searchsorted(attribute - tolerance))
        if any(self.tolerance):  # rows with different times are not sorted along the axis
            return self._compute_in_range(row, start, stop)
        values, half_width = self.xyz[self.axis], self.initial_half_width + int((stop - start) ** 0.5)
        while True:
            range_start, range_stop = max(start, row - half_width), min(stop, row + half_width)
            distance = self._compute_in_range(row, range_start, range_stop)
            is_low_covered = range_start == start or values[row] - values[range_start] >= distance
            is_high_covered = range_stop == stop or values[range_stop - 1] - values[row] >= distance
            if is_low_covered and is_high_covered:
                return distance
            half_width *= 3

    def _compute_in_range(self, row: int, start: int, stop: int) -> float:
        with np.errstate(over="ignore"):
            squares = np.square(self.xyz[:, start:stop] - self.xyz[:, row, None]).sum(axis=0)
        if self.weights is None:
            index = self.minpoints - 1
            return float(np.partition(squares, index)[index] ** 0.5) if index < len(squares) else np.inf
        order = np.argsort(squares)
        index = int(np.cumsum(self.weights[start:stop][order], dtype=np.float64).searchsorted(self.minpoints))
        return float(squares[order[index]] ** 0.5) if index < len(squares) else np.inf
