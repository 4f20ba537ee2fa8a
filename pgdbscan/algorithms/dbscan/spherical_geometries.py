"""The distance predicate for lines and polygons in longitude and latitude.

As in PostGIS, an edge is an arc of a great circle, nearest points are found on the sphere, and their distance is
measured on the spheroid. Vertices are unit vectors here.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from pgdbscan.algorithms.dbscan.bounds import compute_angle_bounds
from pgdbscan.common.arrays import Flags, Floats, Indexes, Integers
from pgdbscan.common.errors import InputError

Geometries = NDArray[Any]
PointPredicate = Callable[[Floats, Floats], Flags]  # whether each pair of lon/lat points is within eps

_BLOCK_EDGES = 32
_BATCH_COMBINATIONS = 2**16
_MIN_HEIGHT = 1e-6  # of a polygon's vertex above the plane that bounds its hemisphere


class _Edges(NamedTuple):
    """One edge for each vertex, sorted by geometry. The last vertex of a sequence has an edge of length 0."""

    start: Floats  # (n, 3)
    end: Floats  # (n, 3)
    geometry_index: Integers
    is_last: Flags  # in its sequence


def find_neighbor_pairs(
    geometries: Geometries, a: Indexes, b: Indexes, eps: float, semi_axes: tuple[float, float],
    is_within: PointPredicate,
) -> Flags:  # fmt: skip
    """Return whether each pair of `geometries[a]` and `geometries[b]` is within `eps` meters."""
    if not len(a):
        return np.zeros(0, np.bool_)
    ranks, inverse = np.unique(np.concatenate([a, b, b, a]), return_inverse=True)
    first, second = inverse.reshape(2, -1)  # each pair in both directions
    parts, part_owners = split_into_parts(geometries[ranks])
    edges = _list_edges(parts, part_owners)

    is_neighbor = _find_containing_pairs(parts, part_owners, edges, first, second)
    remaining = np.flatnonzero(~np.tile(is_neighbor.reshape(2, -1).any(axis=0), 2))
    max_angle = compute_angle_bounds(eps, *semi_axes)[1]
    for pairs, probes, targets in _iterate_close_edges(edges, first[remaining], second[remaining], max_angle):
        vertex, start, end = edges.start[probes], edges.start[targets], edges.end[targets]
        is_crossing, nearest = _compare_edges(vertex, edges.end[probes], start, end)
        is_close = np.linalg.norm(vertex - nearest, axis=1) <= max_angle
        is_close[is_close] = is_within(_convert_to_lonlat(vertex[is_close]), _convert_to_lonlat(nearest[is_close]))
        is_neighbor[remaining[pairs[is_crossing | is_close]]] = True
    return np.asarray(is_neighbor.reshape(2, -1).any(axis=0))


def split_into_parts(geometries: Geometries) -> tuple[Geometries, Integers]:
    """Return the points, lines and polygons that are not empty, and the index of each one's geometry."""
    parts, owners = geometries, np.arange(len(geometries))
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts, indexes = shapely.get_parts(parts, return_index=True)
        owners = owners[indexes]
    is_present = ~shapely.is_empty(parts)
    return parts[is_present], owners[is_present]


def _list_edges(parts: Geometries, part_owners: Integers) -> _Edges:
    rings, ring_parts = shapely.get_rings(parts, return_index=True)
    is_sequence = shapely.get_type_id(parts) != shapely.GeometryType.POLYGON
    owners = np.concatenate([part_owners[is_sequence], part_owners[ring_parts]])
    order = np.argsort(owners)
    lonlat, sequences = shapely.get_coordinates(np.concatenate([parts[is_sequence], rings])[order], return_index=True)
    vertices, is_last = _convert_to_vectors(lonlat), np.diff(sequences, append=-1) != 0
    return _Edges(vertices, vertices[np.arange(len(vertices)) + ~is_last], owners[order][sequences], is_last)


def _find_containing_pairs(
    parts: Geometries, part_owners: Integers, edges: _Edges, first: Integers, second: Integers
) -> Flags:
    """Return whether a polygon of each `first` geometry contains the last vertex of a sequence of the `second`."""
    is_containing = np.zeros(len(first), np.bool_)
    is_polygon = shapely.get_type_id(parts) == shapely.GeometryType.POLYGON
    if not is_polygon.any():
        return is_containing
    polygons, axes = _project_polygons(parts[is_polygon])
    polygon_ranges = find_ranges(part_owners[is_polygon], first)
    vertices, vertex_ranges = edges.start[edges.is_last], find_ranges(edges.geometry_index[edges.is_last], second)
    for pairs, polygon_indexes, vertex_indexes in iterate_combinations(polygon_ranges, vertex_ranges):
        x, y, height = np.einsum("nij,nj->in", axes[polygon_indexes], vertices[vertex_indexes])
        scale = np.maximum(height, _MIN_HEIGHT)
        is_inside = (height >= _MIN_HEIGHT) & shapely.intersects_xy(polygons[polygon_indexes], x / scale, y / scale)
        is_containing[pairs[is_inside]] = True
    return is_containing


def _project_polygons(polygons: Geometries) -> tuple[Geometries, Floats]:
    """Return each polygon in a gnomonic projection around its center, and the (n, 3, 3) axes of the projections."""
    lonlat, indexes = shapely.get_coordinates(polygons, return_index=True)
    vertices = _convert_to_vectors(lonlat)
    centers = _convert_to_lonlat(_compute_box_centers(vertices, np.flatnonzero(np.diff(indexes, prepend=-1))))
    up, north = _convert_to_vectors(centers), _convert_to_vectors(centers + np.array([0, 90]))
    axes = np.stack([np.cross(north, up), north, up], axis=1)
    rotated = np.einsum("nij,nj->ni", axes[indexes], vertices)
    if rotated[:, 2].min() < _MIN_HEIGHT:
        lon, lat = lonlat[rotated[:, 2].argmin()]
        raise InputError(
            f"the polygon with the vertex ({lon:g} {lat:g}) extends over 90 degrees from its center",
            "Split it into smaller polygons.",
        )
    projected = np.asarray(shapely.transform(polygons, lambda _: rotated[:, :2] / rotated[:, 2:]))
    shapely.prepare(projected)
    return projected, axes


def _iterate_close_edges(
    edges: _Edges, first: Integers, second: Integers, max_angle: float
) -> Iterator[tuple[Integers, Integers, Integers]]:
    """Yield (pair, edge of `first`, edge of `second`), omitting blocks of edges that are over `max_angle` apart."""
    edge_count = len(edges.start)
    is_block_start = (np.arange(edge_count) % _BLOCK_EDGES == 0) | (np.diff(edges.geometry_index, prepend=-1) != 0)
    starts = np.flatnonzero(is_block_start)
    centers = _compute_box_centers(edges.start, starts)
    offsets = np.linalg.norm(edges.start - centers[np.cumsum(is_block_start) - 1], axis=1)
    radii = np.maximum.reduceat(offsets + np.linalg.norm(edges.end - edges.start, axis=1), starts)
    edge_ranges, owners = np.stack([starts, np.append(starts[1:], edge_count)]), edges.geometry_index[starts]
    for pairs, a, b in iterate_combinations(find_ranges(owners, first), find_ranges(owners, second)):
        is_close = np.linalg.norm(centers[a] - centers[b], axis=1) <= radii[a] + radii[b] + max_angle
        close_pairs, close_ranges = pairs[is_close], (edge_ranges[:, a[is_close]], edge_ranges[:, b[is_close]])
        for indexes, probes, targets in iterate_combinations(*close_ranges):
            yield close_pairs[indexes], probes, targets


def _compare_edges(vertex: Floats, next_vertex: Floats, start: Floats, end: Floats) -> tuple[Flags, Floats]:
    """Return whether the edge from `vertex` to `next_vertex` crosses the arc from `start` to `end`.

    Also return the point of the arc that is nearest to `vertex`, or `start` if that is an endpoint.
    """
    normal = _normalize_vectors(np.cross(start, end - start))
    start_tangent, end_tangent = np.cross(normal, start), np.cross(normal, end)

    def is_beside_arc(point: Floats) -> Flags:
        return np.asarray((np.vecdot(point - start, start_tangent) > 0) & (np.vecdot(point - end, end_tangent) < 0))

    height, next_height = (np.vecdot(point - start, normal)[:, None] for point in (vertex, next_vertex))
    crossing = vertex * np.abs(next_height) + next_vertex * np.abs(height)
    is_crossing = (height * next_height < 0)[:, 0] & is_beside_arc(_normalize_vectors(crossing))
    return is_crossing, np.where(is_beside_arc(vertex)[:, None], _normalize_vectors(vertex - height * normal), start)


def find_ranges(sorted_owners: Integers, owners: Integers) -> Integers:
    """Return the (2, n) start and stop of each of `owners` in `sorted_owners`."""
    return np.searchsorted(sorted_owners, np.stack([owners, owners + 1]))


def iterate_combinations(first: Integers, second: Integers) -> Iterator[tuple[Integers, Integers, Integers]]:
    """Yield batches of (k, i, j), for every i in the range `first[:, k]` and every j in the range `second[:, k]`."""
    second_sizes = second[1] - second[0]
    offsets = np.append(0, np.cumsum((first[1] - first[0]) * second_sizes))
    for start in range(0, offsets[-1], _BATCH_COMBINATIONS):
        numbers = np.arange(start, min(start + _BATCH_COMBINATIONS, offsets[-1]))
        indexes = np.searchsorted(offsets, numbers, side="right") - 1
        first_offsets, second_offsets = np.divmod(numbers - offsets[indexes], second_sizes[indexes])
        yield indexes, first[0, indexes] + first_offsets, second[0, indexes] + second_offsets


def _compute_box_centers(vertices: Floats, starts: Integers) -> Floats:
    return np.asarray((np.minimum.reduceat(vertices, starts) + np.maximum.reduceat(vertices, starts)) / 2)


def _normalize_vectors(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.finfo(np.float64).tiny))


def _convert_to_vectors(lonlat: Floats) -> Floats:
    lon, lat = np.radians(lonlat).T
    return np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


def _convert_to_lonlat(vectors: Floats) -> Floats:
    x, y, z = vectors.T
    return np.asarray(np.degrees(np.column_stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])))
