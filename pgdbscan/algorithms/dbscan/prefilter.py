"""Deciding geometry pairs with GEOS where ST_DWithin is slow, so that it evaluates only near-ties.

ST_DWithin compares all pairs of edges. That is slow for a large geometry, whose bounding box contains many rows,
and for any geometry on the spheroid. Such geometries are fetched in batches and compared on a plane. For the
spheroid, the plane is a local gnomonic projection, which keeps edges straight and never shortens distances.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from pgdbscan.algorithms.dbscan.bounds import compute_angle_bounds
from pgdbscan.algorithms.dbscan.neighborhood import DistancePredicate, Neighborhood, PointSet
from pgdbscan.algorithms.dbscan.spherical_geometries import find_ranges, iterate_combinations, split_into_parts
from pgdbscan.common.arrays import Flags, Floats, Indexes, Integers

Geometries = NDArray[Any]
GeometryFetcher = Callable[[Indexes], list[bytes | None]]  # WKB, or None for a type that GEOS does not support

_PREPARE_MIN_PAIRS = 64  # a geometry in this many pairs is prepared and cached
_PREPARE_MIN_VERTICES = 256  # a geometry of this size is prepared even for one pair
_VERTEX_TEST_MIN_PAIRS = 2048  # from this many pairs, the other geometries are tested before being fetched
_MAX_CACHE_SIZE = 256
_BATCH_PAIRS = 20_000
_RELATIVE_TOLERANCE = 1e-11  # far above the relative difference between GEOS and PostGIS
_MAX_ANGLE = np.radians(80)  # the gnomonic projection diverges at 90 degrees
_OUT_OF_RANGE = 1e3


class GeosPrefilter:
    """A distance predicate that delegates to `distance_predicate` only the pairs that GEOS cannot decide.

    In each pair, `primary` is the row that has occurred in more pairs.
    """

    def __init__(
        self, distance_predicate: DistancePredicate, fetch_geometries: GeometryFetcher, points: PointSet,
        neighborhood: Neighborhood,
    ) -> None:  # fmt: skip
        self._distance_predicate, self._fetch_geometries, self._points = distance_predicate, fetch_geometries, points
        self._eps, self._semi_axes = neighborhood.eps, neighborhood.semi_axes
        self._pair_counts = np.zeros(len(points.coordinates), np.int64)
        self._is_invalid = np.zeros(len(points.coordinates), np.bool_)  # among the fetched rows
        self._cache: dict[int, shapely.Geometry | None] = {}

    @np.errstate(over="ignore", invalid="ignore")  # a threshold that overflows decides no pair
    def __call__(self, a: Indexes, b: Indexes) -> Flags:
        np.add.at(self._pair_counts, np.concatenate([a, b]), 1)
        is_swapped = self._pair_counts[b] > self._pair_counts[a]
        primary, secondary = np.where(is_swapped, b, a), np.where(is_swapped, a, b)
        pair_counts = self._pair_counts[primary]
        is_neighbor, is_decided = np.zeros(len(a), np.bool_), np.zeros(len(a), np.bool_)

        def apply_comparison(compare: Callable[[Indexes, Indexes], tuple[Flags, Flags]], is_eligible: Flags) -> None:
            eligible = np.flatnonzero(is_eligible & ~is_decided)
            for start in range(0, len(eligible), _BATCH_PAIRS):
                batch = eligible[start : start + _BATCH_PAIRS]
                is_neighbor[batch], is_decided[batch] = compare(primary[batch], secondary[batch])

        apply_comparison(self._compare_by_vertex, pair_counts >= _VERTEX_TEST_MIN_PAIRS)
        apply_comparison(self._compare_by_distance, (pair_counts >= _PREPARE_MIN_PAIRS) | bool(self._semi_axes))
        if self._semi_axes:  # on the plane, ST_DWithin skips some rings of an invalid polygon
            apply_comparison(self._compare_by_boundary, self._is_invalid[a] | self._is_invalid[b])
        is_neighbor[~is_decided] = self._distance_predicate(a[~is_decided], b[~is_decided])
        return is_neighbor

    def _compare_by_vertex(self, primary: Indexes, secondary: Indexes) -> tuple[Flags, Flags]:
        """Return (is_neighbor, is_decided) from intersection tests with one vertex of each secondary geometry.

        A pair is within eps if the vertex intersects the primary geometry, and beyond eps if a padded square around
        the secondary does not. Unlike a distance, these tests stay fast when many edges are about equidistant.
        """
        projection_ids = self._select_projections(primary)
        cache_keys, inverse = np.unique(projection_ids << 32 | primary, return_inverse=True)
        geometries = self._load_geometries(cache_keys)
        vertex = self._project(self._points.coordinates[secondary, :2], projection_ids)
        spread = (self._points.bounds.high[secondary, :2] - self._points.bounds.low[secondary, :2]).sum(axis=1)
        inner, outer = self._compute_thresholds(_compute_extents(geometries)[inverse], np.hypot(*vertex.T), spread)

        is_in_range = np.isfinite(outer)
        is_neighbor = is_in_range & (inner > 0) & shapely.intersects_xy(geometries[inverse], *vertex.T)
        is_decided, remaining = is_neighbor.copy(), np.flatnonzero(is_in_range & ~is_neighbor)
        corners = np.hstack([vertex[remaining] - outer[remaining, None], vertex[remaining] + outer[remaining, None]])
        is_decided[remaining] = ~shapely.intersects(geometries[inverse[remaining]], shapely.box(*corners.T))
        return is_neighbor, is_decided

    def _compare_by_distance(self, primary: Indexes, secondary: Indexes) -> tuple[Flags, Flags]:
        """Return (is_neighbor, is_decided) from the distances between the projected geometries."""
        cache_keys, first, second = self._list_cache_keys(primary, secondary)
        return self._compare_geometries(self._load_geometries(cache_keys), first, second)

    def _compare_by_boundary(self, primary: Indexes, secondary: Indexes) -> tuple[Flags, Flags]:
        """Return (is_neighbor, is_decided) on the spheroid, without requiring valid polygons.

        There, ST_DWithin measures between all rings, unless a polygon contains the first vertex of another part.
        """
        cache_keys, first, second = self._list_cache_keys(primary, secondary)
        geometries = self._fetch_projected(cache_keys)
        boundaries = np.where(shapely.get_dimensions(geometries) == 2, shapely.boundary(geometries), geometries)
        shapely.prepare(boundaries)
        is_neighbor, is_decided = self._compare_geometries(boundaries, first, second)
        distant = np.flatnonzero(is_decided & ~is_neighbor)
        is_neighbor[distant], is_decided[distant] = _compare_interiors(geometries, first[distant], second[distant])
        return is_neighbor, is_decided

    def _list_cache_keys(self, primary: Indexes, secondary: Indexes) -> tuple[Integers, Integers, Integers]:
        """Return the distinct cache keys of the pairs, and the index among them of each primary and secondary."""
        projection_ids = self._select_projections(primary)
        pair_keys = np.concatenate([projection_ids << 32 | primary, projection_ids << 32 | secondary])
        cache_keys, inverse = np.unique(pair_keys, return_inverse=True)
        return cache_keys, inverse[: len(primary)], inverse[len(primary) :]

    def _compare_geometries(self, geometries: Geometries, first: Integers, second: Integers) -> tuple[Flags, Flags]:
        """Return (is_neighbor, is_decided) for the pairs of `geometries[first]` and `geometries[second]`."""
        extent = _compute_extents(geometries)
        inner, outer = self._compute_thresholds(extent[first], extent[second])

        is_neighbor, is_decided = np.zeros(len(first), np.bool_), np.isfinite(outer)
        dwithin: Any = shapely.dwithin
        pairs = np.flatnonzero(is_decided)
        pairs = pairs[dwithin(geometries[first[pairs]], geometries[second[pairs]], outer[pairs])]
        is_within_inner = dwithin(geometries[first[pairs]], geometries[second[pairs]], inner[pairs])
        is_neighbor[pairs] = (inner[pairs] > 0) & is_within_inner
        is_decided[pairs] = is_neighbor[pairs]
        return is_neighbor, is_decided

    def _select_projections(self, rows: Indexes) -> Integers:
        """Return each row's projection id: 0 on the plane, and one id per square degree on the spheroid."""
        if not self._semi_axes:
            return np.zeros(len(rows), np.int64)
        lon, lat = np.rint(self._points.coordinates[rows]).astype(np.int64).T
        projection_ids: Integers = (lon + 180) * 181 + lat + 90
        return projection_ids

    def _project(self, coordinates: Floats, projection_ids: Integers) -> Floats:
        lon, lat = np.divmod(projection_ids, 181)
        return _project_gnomonic(coordinates, lon - 180, lat - 90) if self._semi_axes else coordinates

    def _compute_thresholds(
        self, first_extent: Floats, second_extent: Floats, spread: Floats | int = 0
    ) -> tuple[Floats, Floats]:
        """Return the projected distances that prove a pair within eps and beyond eps.

        If `second_extent` is that of one vertex, `spread` bounds the size of its geometry, in coordinate units.
        """
        max_extent = np.maximum(first_extent, second_extent)
        if self._semi_axes is None:
            tolerance = _RELATIVE_TOLERANCE * (max_extent + self._eps + spread)
            is_2d = self._points.coordinates.shape[1] == 2
            return (self._eps - tolerance) * is_2d, self._eps + tolerance + spread
        inner, outer_angle = compute_angle_bounds(self._eps, *self._semi_axes)
        outer = outer_angle + np.radians(spread)
        max_angle = np.arctan(np.minimum(first_extent, second_extent)) + outer
        is_in_range = (max_extent < _OUT_OF_RANGE) & (max_angle < _MAX_ANGLE)
        return np.full(len(first_extent), inner), np.where(is_in_range, outer / np.cos(max_angle) ** 2, np.nan)

    def _load_geometries(self, cache_keys: Integers) -> Geometries:
        """Return the projected geometry for each key (projection id << 32 | rank); None if unsupported or invalid."""
        geometries = np.array([self._cache.get(key) for key in cache_keys.tolist()], object)
        missing = np.flatnonzero(~np.isin(cache_keys, list(self._cache)))
        ranks = cache_keys[missing].astype(np.int32)
        fetched = self._fetch_projected(cache_keys[missing])
        is_invalid = shapely.is_geometry(fetched) & ~shapely.is_valid(fetched)
        self._is_invalid[ranks[is_invalid]] = True
        fetched[is_invalid] = None  # PostGIS defines the interior of an invalid polygon
        geometries[missing] = fetched
        shapely.prepare(fetched[shapely.get_num_coordinates(fetched) >= _PREPARE_MIN_VERTICES])

        frequent = missing[self._pair_counts[ranks] >= _PREPARE_MIN_PAIRS]
        shapely.prepare(geometries[frequent])
        self._cache |= zip(cache_keys[frequent].tolist(), geometries[frequent], strict=True)
        if len(self._cache) > _MAX_CACHE_SIZE:
            largest = sorted(self._cache, key=lambda key: -shapely.get_num_coordinates(self._cache[key]))
            self._cache = {key: self._cache[key] for key in largest[: _MAX_CACHE_SIZE // 2]}
        return geometries

    def _fetch_projected(self, cache_keys: Integers) -> Geometries:
        wkb = np.array(self._fetch_geometries(cache_keys.astype(np.int32)), object)
        geometries = np.asarray(shapely.from_wkb(wkb, on_invalid="ignore"))
        if not self._semi_axes:
            return geometries
        lonlat, indexes = shapely.get_coordinates(geometries, return_index=True)
        return np.asarray(shapely.transform(geometries, lambda _: self._project(lonlat, cache_keys[indexes] >> 32)))


def _compare_interiors(geometries: Geometries, first: Integers, second: Integers) -> tuple[Flags, Flags]:
    """Return (is_neighbor, is_decided) for pairs of `geometries` whose boundaries are beyond eps.

    Each part is tested on its own. GEOS and PostGIS differ on the holes of an invalid part, so a vertex in its
    shell leaves the pair undecided.
    """
    parts, owners = split_into_parts(geometries)
    coordinates, part_indexes = shapely.get_coordinates(parts, return_index=True)
    first_vertices = coordinates[np.diff(part_indexes, prepend=-1) != 0]
    is_polygon = shapely.get_dimensions(parts) == 2
    polygons, is_valid = parts[is_polygon], shapely.is_valid(parts[is_polygon])
    polygons[~is_valid] = shapely.polygons(shapely.get_exterior_ring(polygons[~is_valid]))
    shapely.prepare(polygons)
    is_neighbor, is_enclosed = np.zeros((2, len(first)), np.bool_)
    for outer, inner in (first, second), (second, first):
        ranges = find_ranges(owners[is_polygon], outer), find_ranges(owners, inner)
        for pairs, polygon_indexes, vertex_indexes in iterate_combinations(*ranges):
            is_inside = shapely.intersects_xy(polygons[polygon_indexes], *first_vertices[vertex_indexes].T)
            is_enclosed[pairs[is_inside]] = True
            is_neighbor[pairs[is_inside & is_valid[polygon_indexes]]] = True
    return is_neighbor, is_neighbor | ~is_enclosed


def _compute_extents(geometries: Geometries) -> Floats:
    """Return an upper bound on each geometry's distance from the origin of its projection; NaN for None."""
    bounds = np.abs(shapely.bounds(geometries))
    extents: Floats = np.hypot(bounds[:, ::2].max(axis=1), bounds[:, 1::2].max(axis=1))
    return extents


def _project_gnomonic(lonlat: Floats, center_lon: Integers, center_lat: Integers) -> Floats:
    """Project each point onto the plane tangent to the unit sphere at its center_lon and center_lat."""
    lon, lat, center_angle = np.radians(lonlat[:, 0] - center_lon), np.radians(lonlat[:, 1]), np.radians(center_lat)
    east, forward, north = np.cos(lat) * np.sin(lon), np.cos(lat) * np.cos(lon), np.sin(lat)
    up = forward * np.cos(center_angle) + north * np.sin(center_angle)
    projected = np.column_stack([east, north * np.cos(center_angle) - forward * np.sin(center_angle)])
    is_in_range = up[:, None] > np.cos(_MAX_ANGLE)
    return np.where(is_in_range, projected / np.maximum(up[:, None], np.cos(_MAX_ANGLE)), _OUT_OF_RANGE)
