"""The arrays that a map is drawn from, whether they come from a database or from an estimator."""

from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from pgdbscan.common.arrays import Floats, Indexes, Integers
from pgdbscan.common.errors import InputError
from pgdbscan.common.formatting import format_value
from pgdbscan.common.labeled_geometries import LabeledGeometries

METERS_PER_DEGREE = 111_319.49  # on the equator


class MapSource(NamedTuple):
    """What a map shows, apart from the rows."""

    name: str
    description: str  # the algorithm and its parameters
    crs: Any  # a pyproj.CRS, or None
    is_lonlat: bool  # whether the coordinates are longitude and latitude in degrees
    eps: float | None  # in coordinate units; for longitude and latitude, in degrees of latitude
    group_title: str  # what the groups are values of
    group_names: list[str]  # empty without groups


class MapData(NamedTuple):
    """One point per row with finite coordinates, and the vertices of lines and polygon rings."""

    source: MapSource
    xy: Floats  # for a line or polygon, a point on it
    cluster_indexes: Indexes  # an index into cluster_ids, or -1 for noise
    group_indexes: Indexes  # an index into source.group_names
    line_xy: Floats  # a row of NaN ends each line or ring
    line_rows: Integers  # the row index of each vertex
    cluster_ids: Indexes  # ascending; they can be sparse, up to 2**31 - 1


def build_map_data(
    source: MapSource, xy: Floats, geometries: NDArray[Any] | None, labels: Indexes, group_indexes: Indexes
) -> MapData:
    """Keep the rows with finite `xy`. Each array has one entry per row, and `geometries` may hold None."""
    is_finite = np.isfinite(xy).all(axis=1)
    if not is_finite.any():
        raise InputError(f"{source.name} has no row with coordinates to draw", "Check its source, and where if given.")
    labels = labels[is_finite]
    cluster_ids = np.unique(labels[labels >= 0]).astype(np.int32)
    cluster_indexes = np.where(labels < 0, -1, np.searchsorted(cluster_ids, labels)).astype(np.int32)
    lines = _extract_line_vertices(np.empty(0, object) if geometries is None else geometries[is_finite])
    return MapData(
        source, xy[is_finite], cluster_indexes, group_indexes[is_finite].astype(np.int32), *lines, cluster_ids
    )


def convert_labeled_geometries(rows: LabeledGeometries, name: str) -> MapData:
    group_names: list[str] = []
    group_indexes = np.zeros(len(rows.xy), np.int32)
    if rows.groups is not None:
        # Groups may be of mixed types and include None, so only numbers are ordered by value.
        values = rows.groups if rows.groups.dtype.kind in "iuf" else np.array([str(value) for value in rows.groups])
        distinct_values, inverse = np.unique(values, return_inverse=True)
        group_names, group_indexes = [format_value(str(value)) for value in distinct_values], inverse.astype(np.int32)
    eps = rows.eps / METERS_PER_DEGREE if rows.eps and rows.is_lonlat else rows.eps
    source = MapSource(name, rows.description, rows.crs, rows.is_lonlat, eps, rows.group_title, group_names)
    return build_map_data(source, rows.xy, rows.geometries, rows.labels, group_indexes)


def _extract_line_vertices(geometries: NDArray[Any]) -> tuple[Floats, Integers]:
    """Flatten the geometries that are not points to NaN-separated line vertices, with each vertex's row index."""
    rows = np.flatnonzero(shapely.get_type_id(geometries) > shapely.GeometryType.POINT)
    geometries = geometries[rows]
    while (shapely.get_type_id(geometries) >= shapely.GeometryType.POLYGON).any():
        is_polygon = shapely.get_type_id(geometries) == shapely.GeometryType.POLYGON
        geometries[is_polygon] = shapely.boundary(geometries[is_polygon])
        geometries, parent_indexes = shapely.get_parts(geometries, return_index=True)
        rows = rows[parent_indexes]
    is_point = shapely.get_type_id(geometries) == shapely.GeometryType.POINT  # A zero-length line is drawn as a point.
    geometries[is_point] = shapely.shortest_line(geometries[is_point], geometries[is_point])
    xy, line_indexes = shapely.get_coordinates(geometries, return_index=True)
    ends = np.flatnonzero(np.diff(line_indexes, append=-1)) + 1
    return np.insert(xy, ends, np.nan, axis=0), rows[np.insert(line_indexes, ends, line_indexes[ends - 1])]
