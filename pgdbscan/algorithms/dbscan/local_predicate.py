"""The distance predicates that need no server: numpy for planar points, pyproj for geodesics, GEOS for geometries."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgdbscan.algorithms.dbscan.bounds import compute_geocentric
from pgdbscan.algorithms.dbscan.neighborhood import DistancePredicate, Neighborhood, PointSet
from pgdbscan.algorithms.dbscan.pair_cache import PairCache
from pgdbscan.common.arrays import Flags, Floats, Indexes
from pgdbscan.common.errors import MissingExtraError
from pgdbscan.kernels.threads import ThreadPool


def build_local_predicate(
    points: PointSet, geometries: NDArray[Any] | None, neighborhood: Neighborhood, threads: ThreadPool
) -> DistancePredicate:
    """Return the equivalent of ST_DWithin. `geometries` has the shapely geometry of each row, unless all are points."""
    coordinates, eps, semi_axes = points.coordinates, neighborhood.eps, neighborhood.semi_axes
    if geometries is not None:
        return _build_geometry_predicate(points, geometries, neighborhood)
    if semi_axes and coordinates.shape[1] == 2:
        geod = _create_geod(*semi_axes)
        return lambda a, b: _is_within_geodesic(geod, eps, coordinates[a], coordinates[b])

    def evaluate_pairs(a: Indexes, b: Indexes) -> Flags:
        first, second = coordinates[a], coordinates[b]
        if semi_axes:
            first, second = (compute_geocentric(lonlat, *semi_axes, threads) for lonlat in (first, second))
        return np.asarray(np.sqrt(np.square(first - second).sum(axis=1)) <= eps)

    return evaluate_pairs


def _build_geometry_predicate(
    points: PointSet, geometries: NDArray[Any], neighborhood: Neighborhood
) -> DistancePredicate:
    import shapely  # deferred, like the next two modules, because points do not need it

    from pgdbscan.algorithms.dbscan.prefilter import GeosPrefilter
    from pgdbscan.algorithms.dbscan.spherical_geometries import find_neighbor_pairs

    eps, semi_axes = neighborhood.eps, neighborhood.semi_axes

    def evaluate_pairs(a: Indexes, b: Indexes) -> Flags:
        if semi_axes is None:
            return np.asarray(shapely.distance(geometries[a], geometries[b]) <= eps)
        is_within = partial(_is_within_geodesic, _create_geod(*semi_axes), eps)
        return find_neighbor_pairs(geometries, a, b, eps, semi_axes, is_within)

    def fetch_geometries(ranks: Indexes) -> list[bytes | None]:
        return list(shapely.to_wkb(geometries[ranks], output_dimension=2))

    return GeosPrefilter(PairCache(evaluate_pairs), fetch_geometries, points, neighborhood)


def _create_geod(major: float, minor: float) -> Any:
    try:
        from pyproj import Geod
    except ImportError:
        raise MissingExtraError("DBSCAN on longitude and latitude", "frames") from None
    return Geod(a=major, b=minor)


def _is_within_geodesic(geod: Any, eps: float, first: Floats, second: Floats) -> Flags:
    # A latitude that exceeds 90 by rounding would give NaN. pyproj converts an array of one value to a scalar.
    columns = (first[:, 0], first[:, 1].clip(-90, 90), second[:, 0], second[:, 1].clip(-90, 90))
    return np.asarray(geod.inv(*(column.tolist() for column in columns))[2]) <= eps
