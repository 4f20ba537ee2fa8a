"""Bounds that follow a geometry's own direction, where the bounding box of a long slanted geometry is mostly empty.

A capsule is all points within a radius of a segment. `capsules`, float64 (n, 2 d + 1), holds the segment's start,
its end and the radius. A slab is the space between two parallel planes: their unit normal and their two offsets.
"""

import math

from pgdbscan.common.arrays import Floats, Indexes
from pgdbscan.kernels.compile import inlined, kernel

Vector = tuple[float, float, float]
Slab = tuple[Vector, float, float]

_MIN_LENGTH, _MAX_LENGTH = 1e-100, 1e100  # the square of a length in this range neither underflows nor overflows


@inlined
def extend_capsule(capsules: Floats, row: int, x: float, y: float, padding: float) -> None:
    """Increase the radius of a planar capsule so that it contains all points within `padding` of (x, y)."""
    x, y = x - capsules[row, 0], y - capsules[row, 1]
    dx, dy = capsules[row, 2] - capsules[row, 0], capsules[row, 3] - capsules[row, 1]
    fraction = (x * dx + y * dy) / (dx * dx + dy * dy)
    fraction = min(fraction, 1.0) if fraction > 0 else 0.0  # NaN for a segment of length 0
    distance = math.sqrt((x - fraction * dx) ** 2 + (y - fraction * dy) ** 2)
    capsules[row, 4] = max(capsules[row, 4], distance + padding)


@inlined
def _get_segment(capsules: Floats, row: int) -> tuple[Vector, Vector]:
    if capsules.shape[1] == 5:
        return (capsules[row, 0], capsules[row, 1], 0.0), (capsules[row, 2], capsules[row, 3], 0.0)
    return (capsules[row, 0], capsules[row, 1], capsules[row, 2]), (
        capsules[row, 3],
        capsules[row, 4],
        capsules[row, 5],
    )


@inlined
def compute_squared_length(capsules: Floats, row: int) -> float:
    start, end = _get_segment(capsules, row)
    return (end[0] - start[0]) ** 2 + (end[1] - start[1]) ** 2 + (end[2] - start[2]) ** 2


@inlined
def compute_normal(capsules: Floats, row: int) -> Vector:
    """Return the horizontal unit vector perpendicular to a capsule, or the zero vector, which separates nothing."""
    start, end = _get_segment(capsules, row)
    up = (0.0, 0.0, 1.0) if capsules.shape[1] == 5 else start  # three coordinates are Earth-centered
    dx, dy, dz = end[0] - start[0], end[1] - start[1], end[2] - start[2]
    x, y, z = up[1] * dz - up[2] * dy, up[2] * dx - up[0] * dz, up[0] * dy - up[1] * dx
    length = math.sqrt(x * x + y * y + z * z)
    return (x / length, y / length, z / length) if _MIN_LENGTH < length < _MAX_LENGTH else (0.0, 0.0, 0.0)


@inlined
def compute_slab(capsules: Floats, row: int, normal: Vector) -> Slab:
    """Return the narrowest slab with `normal` that contains a capsule."""
    (start, end), radius = _get_segment(capsules, row), capsules[row, capsules.shape[1] - 1]
    start_offset = start[0] * normal[0] + start[1] * normal[1] + start[2] * normal[2]
    end_offset = end[0] * normal[0] + end[1] * normal[1] + end[2] * normal[2]
    return normal, min(start_offset, end_offset) - radius, max(start_offset, end_offset) + radius


@inlined
def compute_squared_slab_gap(capsules: Floats, row: int, slab: Slab) -> float:
    """Return a lower bound on the squared distance between a capsule and anything in `slab`."""
    _, low, high = compute_slab(capsules, row, slab[0])
    return max(low - slab[2], slab[1] - high, 0.0) ** 2


@kernel
def compute_split_points(capsules: Floats, ranks: Indexes, min_squared_length: float, xyz: Floats) -> None:
    """Set xyz[i], float64 (m, d), to the point on the segment of ranks[i] that represents it when a tree is split.

    That is the projection of its midpoint, rounded to a grid of up to half its length. The points of parallel
    segments then line up across them, however their ends are staggered. Segments up to `min_squared_length` are
    skipped.
    """
    axis_count = xyz.shape[1]
    for index in range(len(ranks)):
        capsule, squared_length = capsules[ranks[index]], compute_squared_length(capsules, ranks[index])
        if min_squared_length < squared_length < _MAX_LENGTH**2:
            spacing, fraction = 2.0 ** (math.floor(math.log2(squared_length) / 2) - 1), 0.0
            for axis in range(axis_count):
                start, step = capsule[axis], capsule[axis_count + axis] - capsule[axis]
                middle = start + step / 2
                fraction += (middle - middle % spacing + spacing / 2 - start) * step / squared_length
            for axis in range(axis_count):
                xyz[index, axis] = capsule[axis] + fraction * (capsule[axis_count + axis] - capsule[axis])
