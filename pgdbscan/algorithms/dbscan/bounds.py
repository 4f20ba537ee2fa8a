"""Cartesian coordinates for any metric, and the Euclidean distances that prove a pair within or beyond eps.

`major` and `minor` are the semi-axes of the spheroid, in meters.
"""

import math
from typing import NamedTuple

import numpy as np

from pgdbscan.algorithms.dbscan.neighborhood import NO_GEOMETRY_BOUNDS, Neighborhood, PointSet
from pgdbscan.common.arrays import Floats
from pgdbscan.kernels.ellipsoid import convert_to_geocentric
from pgdbscan.kernels.space import ROUNDING, VERTEX_COUNT, GeometryBounds
from pgdbscan.kernels.threads import ThreadPool

_UNDERFLOW = 1e-150  # the square of a smaller value may underflow
_GEODESIC_TOLERANCE = 1e-6  # meters
_EDGE_TOLERANCE = 1e-2  # meters; PostGIS computes distances to edges on the sphere less precisely


class Embedding(NamedTuple):
    xyz: Floats
    bounds: GeometryBounds
    inner: float  # rows with vertices within this distance are neighbors; negative if none is proven
    outer: float  # rows whose bounding boxes are farther apart are not neighbors


def embed_points(points: PointSet, neighborhood: Neighborhood, threads: ThreadPool) -> Embedding:
    eps, semi_axes = neighborhood.eps, neighborhood.semi_axes
    if not points.has_non_points:
        xyz = points.coordinates if semi_axes is None else compute_geocentric(points.coordinates, *semi_axes, threads)
        return Embedding(xyz, NO_GEOMETRY_BOUNDS, *compute_point_radii(eps, semi_axes, points.coordinates.shape[1]))
    if semi_axes is None:
        return _embed_planar_geometries(points, eps)
    return _embed_spheroid_geometries(points, eps, *semi_axes, threads)


def compute_point_radii(eps: float, semi_axes: tuple[float, float] | None, axis_count: int) -> tuple[float, float]:
    """Return `Embedding.inner` and `Embedding.outer` for points."""
    if semi_axes is None:
        return eps * (1 - ROUNDING) if eps > _UNDERFLOW else 0.0, max(eps * (1 + ROUNDING), 2 * _UNDERFLOW)
    if axis_count == 3:  # with heights, the distance is Euclidean
        tolerance = _GEODESIC_TOLERANCE + ROUNDING * eps
        return eps - tolerance, eps + tolerance
    # A geodesic's radius of curvature is between that of a meridian at the equator and that at a pole.
    major, minor = semi_axes
    min_radius, max_radius = minor**2 / major, major**2 / minor
    inner, outer = _compute_chord(eps / min_radius, min_radius), _compute_chord(eps / max_radius, max_radius)
    return inner - _GEODESIC_TOLERANCE, outer + _GEODESIC_TOLERANCE


def _embed_planar_geometries(points: PointSet, eps: float) -> Embedding:
    """The rounding error of a distance to an edge is proportional to the coordinates, not to eps."""
    inner, outer = compute_point_radii(eps, None, 2)
    rounding_error = ROUNDING * max(-float(points.bounds.low.min()), float(points.bounds.high.max()))
    # In 3D, PostGIS replaces a non-planar polygon with a fitted plane, which may not contain its vertices.
    inner = inner - rounding_error if points.coordinates.shape[1] == 2 else -1.0
    return Embedding(np.ascontiguousarray(points.coordinates[:, :2]), points.bounds, inner, outer)


def _embed_spheroid_geometries(
    points: PointSet, eps: float, major: float, minor: float, threads: ThreadPool
) -> Embedding:
    """PostGIS finds the nearest points of two geometries on a sphere, so the bounds are angles on that sphere."""
    low, high, vertices, capsules = points.bounds
    corners = [
        compute_geocentric(np.column_stack([lon[:, 0], lat[:, 1]]), major, major, threads)
        for lon in (low, high)
        for lat in (low, high)
    ]
    # The maximum deviation of parallels and edges from the corners' box or a chord. It can span the whole globe.
    max_deviation = major / 4 * np.radians(high[:, :1] - low[:, :1] + high[:, 1:2] - low[:, 1:2]) ** 2
    sphere_vertices = np.empty((len(vertices), 3, VERTEX_COUNT))
    for slot in range(VERTEX_COUNT):
        sphere_vertices[:, :, slot] = compute_geocentric(vertices[:, :, slot].copy(), major, major, threads)
    segment_ends = [
        compute_geocentric(lonlat.copy(), major, major, threads) for lonlat in np.hsplit(capsules[:, :4], 2)
    ]
    sphere_capsules = np.hstack([*segment_ends, major * np.radians(capsules[:, 4:]) + max_deviation])
    return Embedding(
        compute_geocentric(points.coordinates, major, major, threads),
        GeometryBounds(
            np.min(corners, axis=0) - max_deviation,
            np.max(corners, axis=0) + max_deviation,
            sphere_vertices,
            sphere_capsules,
        ),
        *(_compute_chord(angle, major) for angle in compute_angle_bounds(eps, major, minor)),
    )


def compute_angle_bounds(eps: float, major: float, minor: float) -> tuple[float, float]:
    """Return two angles: geometries at most the first apart are within eps, and those beyond the second are not."""
    return (eps - _EDGE_TOLERANCE) / (major**2 / minor), (eps + _EDGE_TOLERANCE) / (minor**2 / major)


def _compute_chord(angle: float, radius: float) -> float:
    return 2 * radius * math.sin(min(angle, math.pi) / 2)


def compute_geocentric(lonlat: Floats, major: float, minor: float, threads: ThreadPool) -> Floats:
    xyz = np.empty((len(lonlat), 3))
    threads.run(len(xyz), convert_to_geocentric, lonlat, major, minor, xyz)
    return xyz
