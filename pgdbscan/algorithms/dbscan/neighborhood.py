"""The input and output types of the engines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from pgdbscan.common.arrays import Flags, Floats, Indexes, Integers
from pgdbscan.kernels.space import GeometryBounds

MAX_ROW_COUNT = 2**30 - 1
WEIGHT_SCALE = 10**9

NO_GEOMETRY_BOUNDS = GeometryBounds(np.empty((0, 0)), np.empty((0, 0)), np.empty((0, 0, 0)), np.empty((0, 0)))

# Returns whether each pair of rows, given as two arrays of ranks, is within eps.
DistancePredicate = Callable[[Indexes, Indexes], Flags]


@dataclass(frozen=True)
class Neighborhood:
    """The parameters that define neighbors and core rows."""

    eps: float
    minpoints: int
    semi_axes: tuple[float, float] | None = None  # of the spheroid; None on the plane
    tolerance: tuple[int, ...] = ()  # the maximum difference between neighbors, for each attribute


@dataclass(frozen=True)
class PointSet:
    """The rows that can be clustered, in key order."""

    coordinates: Floats  # (n, 2 or 3): planar, or lon/lat and height; one vertex of a non-point geometry
    attributes: Integers  # (n, k): group and time
    weights: Floats | None
    bounds: GeometryBounds
    is_known_core: Flags | None  # rows known to be core, whose neighbors may be missing from this set

    @classmethod
    def from_columns(
        cls,
        coordinates: Floats,
        attributes: Sequence[Integers],
        weights: Floats | None,
        bounds: GeometryBounds = NO_GEOMETRY_BOUNDS,
        is_known_core: Flags | None = None,
    ) -> Self:
        attribute_matrix = np.column_stack(attributes) if attributes else np.empty((len(coordinates), 0), np.int64)
        return cls(coordinates, attribute_matrix, weights, bounds, is_known_core)

    @property
    def has_non_points(self) -> bool:
        return len(self.bounds.low) > 0

    def find_zero_coordinate_indexes(self) -> Integers:
        """Return the indexes of the rows located at (0 0)."""
        rows = np.flatnonzero(self.coordinates[:, 0] == 0)
        corners = self.bounds[:2] if self.has_non_points else [self.coordinates]
        return rows[~np.hstack([corner[rows, :2] for corner in corners]).any(axis=1)]

    def compute_fixed_point_weights(self, minpoints: int) -> tuple[Integers, int]:
        """Return the weights and minpoints as scaled integers, so that sums do not depend on the order of addition."""
        if self.weights is None:
            return np.empty(0, np.int64), minpoints
        scaled = np.rint(np.minimum(self.weights, minpoints + 1) * WEIGHT_SCALE).astype(np.int64)
        return np.minimum(scaled, minpoints * WEIGHT_SCALE), minpoints * WEIGHT_SCALE


class Components(NamedTuple):
    """An engine's output, by rank. A border row has the component of its core neighbor with the smallest key."""

    is_core: Flags
    component: Indexes  # arbitrary numbers below the row count; -1 for noise
    lookup_count: int = 0  # the number of region queries and evaluated pairs
