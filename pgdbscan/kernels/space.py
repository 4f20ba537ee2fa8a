"""Classifying a pair of rows from distance bounds, without the distance predicate."""

from typing import NamedTuple

from pgdbscan.common.arrays import Floats, Indexes, Integers
from pgdbscan.kernels.capsules import compute_normal, compute_slab, compute_squared_length, compute_squared_slab_gap
from pgdbscan.kernels.compile import inlined, kernel

OUTSIDE, UNDECIDED, INSIDE = 0, 1, 2
ROUNDING = 1e-14  # far above the relative error of a distance in double precision
VERTEX_COUNT = 8  # sample vertices per geometry


class Space(NamedTuple):
    """The rows as kernel input. An array that a run does not need has no rows or no columns."""

    xyz: Floats  # float64 (n, d): the point, or one vertex of the geometry
    attributes: Integers  # int64 (n, k): group and time, which are compared exactly
    tolerance: Integers  # int64 (k,): the maximum attribute difference between neighbors
    weight: Integers  # int64 (n,), each at most minpoints; (0,) if every weight is 1
    rank: Indexes  # int32 (n,): the row's index in key order
    minpoints: int
    squared_inner: float  # a squared distance up to this proves a pair within eps; negative if none does
    squared_outer: float  # a squared distance above this proves a pair beyond eps


class GeometryBounds(NamedTuple):
    """Bounding volumes and sample vertices of geometries, indexed by rank. The arrays are empty for points."""

    low: Floats  # float64 (n, 3 or 4): box minimums along x, y and z, or along x, y and both diagonals
    high: Floats  # float64, like low: box maximums
    vertices: Floats  # float64 (n, d, VERTEX_COUNT): vertices that lie on the geometry
    capsules: Floats  # float64 (n, 2 d + 1): the start and end of a segment, and a radius that covers the geometry


@inlined
def get_weight(space: Space, row: int) -> int:
    return space.weight[row] if len(space.weight) else 1


@inlined
def compute_squared_distance(xyz: Floats, a: int, b: int) -> float:
    total: float = (xyz[a, 0] - xyz[b, 0]) ** 2 + (xyz[a, 1] - xyz[b, 1]) ** 2
    if xyz.shape[1] == 3:
        total += (xyz[a, 2] - xyz[b, 2]) ** 2
    return total


@inlined
def is_within_tolerance(space: Space, a: int, b: int) -> bool:
    is_within = True
    for axis in range(len(space.tolerance)):
        is_within &= abs(space.attributes[a, axis] - space.attributes[b, axis]) <= space.tolerance[axis]
    return is_within


@inlined
def compare_points(space: Space, a: int, b: int) -> int:
    """Return OUTSIDE, UNDECIDED or INSIDE for rows `a` and `b`. Branchless, as the result is unpredictable."""
    distance = compute_squared_distance(space.xyz, a, b)
    return (int(distance <= space.squared_inner) + int(distance <= space.squared_outer)) * int(
        is_within_tolerance(space, a, b)
    )


@inlined
def _compute_squared_gap(low: Floats, high: Floats, a: int, b: int, axis: int) -> float:
    return float(max(low[a, axis] - high[b, axis], low[b, axis] - high[a, axis], 0.0) ** 2)


@inlined
def compare_geometries(space: Space, bounds: GeometryBounds, a: int, b: int) -> int:
    """Return OUTSIDE if the bounding volumes prove it, INSIDE if two vertices prove it, otherwise UNDECIDED."""
    low, high, vertices, capsules = bounds
    axis_count, p, q = space.xyz.shape[1], space.rank[a], space.rank[b]
    gap = _compute_squared_gap(low, high, p, q, 0) + _compute_squared_gap(low, high, p, q, 1)
    third_gap = _compute_squared_gap(low, high, p, q, 2)
    if (gap + third_gap if axis_count == 3 else gap) > space.squared_outer or not is_within_tolerance(space, a, b):
        return OUTSIDE
    if a == b or compute_squared_distance(space.xyz, a, b) <= space.squared_inner:
        return INSIDE
    if axis_count == 2 and third_gap + _compute_squared_gap(low, high, p, q, 3) > space.squared_outer:
        return OUTSIDE
    close_pair_count = 0
    for i in range(VERTEX_COUNT):
        for j in range(VERTEX_COUNT):  # a fixed length and no early exit allow vectorization
            distance = (vertices[p, 0, i] - vertices[q, 0, j]) ** 2 + (vertices[p, 1, i] - vertices[q, 1, j]) ** 2
            if axis_count == 3:
                distance += (vertices[p, 2, i] - vertices[q, 2, j]) ** 2
            close_pair_count += distance <= space.squared_inner
    if close_pair_count:
        return INSIDE
    if compute_squared_length(capsules, p) < compute_squared_length(capsules, q):
        p, q = q, p
    slab = compute_slab(capsules, p, compute_normal(capsules, p))
    return OUTSIDE if compute_squared_slab_gap(capsules, q, slab) > space.squared_outer else UNDECIDED


@kernel
def gather_rows(start: int, stop: int, values: Floats, order: Indexes, output: Floats) -> None:
    """Set output[i] = values[order[i]], several times faster than numpy for such short rows.

    `values` and `output` are float64 (n, d), and `order` is int32 (n,).
    """
    for row in range(start, stop):
        for axis in range(values.shape[1]):
            output[row, axis] = values[order[row], axis]
