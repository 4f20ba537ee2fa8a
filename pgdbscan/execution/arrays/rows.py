"""The rows of an array or a frame, and their conversion to the input of the engines."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgdbscan.algorithms.dbscan.neighborhood import NO_GEOMETRY_BOUNDS, PointSet
from pgdbscan.common.arrays import Flags, Floats, Integers
from pgdbscan.common.errors import InputError
from pgdbscan.execution.arrays.plan import ArrayPlan
from pgdbscan.kernels.space import GeometryBounds
from pgdbscan.kernels.wkb import STATUS_OK, ParsedGeometries, allocate_bounds, parse_geometries

_MAX_LONGITUDE = 180 + 1e-10  # World maps often exceed 180 by rounding.


@dataclass(frozen=True)
class Rows:
    """Rows in input order and in the input's CRS."""

    locations: NDArray[Any]  # float64 (n, 2 or 3), or n shapely geometries unless all are points
    columns: Any = None  # a DataFrame with the group_by and time columns, if there are any
    weights: Floats | None = None

    def __len__(self) -> int:
        return len(self.locations)

    @property
    def has_non_points(self) -> bool:
        return self.locations.ndim == 1

    def number_groups(self, names: list[str]) -> Integers:
        try:
            return np.array(self.columns.groupby(names, dropna=False, sort=False, observed=True).ngroup(), np.int64)
        except TypeError as error:
            raise InputError(f"cannot group by {names}: {error}", "Convert the values to text or tuples.") from None


class UsableRows(NamedTuple):
    """The rows that are not skipped, in the metric's coordinates."""

    points: PointSet
    is_usable: Flags  # for all rows
    geometries: NDArray[Any] | None  # None if all are points
    tolerance: tuple[int, ...]  # for each attribute of `points`


def select_usable_rows(rows: Rows, plan: ArrayPlan) -> UsableRows:
    locations = _convert_locations(rows, plan)
    if rows.has_non_points:
        coordinates, is_usable, bounds = _parse_geometries(locations)
    else:
        coordinates, is_usable, bounds = locations, _find_finite_rows(locations), NO_GEOMETRY_BOUNDS
    if plan.semi_axes or plan.system.is_angular:
        limit = _MAX_LONGITUDE if plan.semi_axes else _MAX_LONGITUDE / plan.system.unit_size
        for corner in bounds[:2] if rows.has_non_points else [coordinates]:
            _check_lonlat_range(corner, is_usable, limit)

    attributes, tolerance = [], []
    if "group_by" in plan.options:
        attributes.append(rows.number_groups(plan.options["group_by"]))
        tolerance.append(0)
    if "time" in plan.options:
        from pgdbscan.execution.arrays.times import convert_to_ticks  # deferred: imports pandas

        ticks = convert_to_ticks(rows.columns[plan.options["time"]], plan.options["time_eps"])
        attributes.append(ticks.values)
        tolerance.append(ticks.tolerance)
        is_usable &= ticks.is_usable

    selection = slice(None) if is_usable.all() else is_usable
    weights = None if rows.weights is None else rows.weights[selection]
    points = PointSet.from_columns(coordinates[selection], [values[selection] for values in attributes], weights)
    if not rows.has_non_points:
        return UsableRows(points, is_usable, None, tuple(tolerance))
    points = replace(points, bounds=GeometryBounds(*(array[selection] for array in bounds)))
    return UsableRows(points, is_usable, locations[selection], tuple(tolerance))


def _convert_locations(rows: Rows, plan: ArrayPlan) -> NDArray[Any]:
    if not (plan.semi_axes and plan.system.lonlat_crs):
        return rows.locations
    if rows.has_non_points:
        import shapely

        return np.asarray(shapely.transform(rows.locations, plan.system.convert_to_lonlat))
    lonlat = plan.system.convert_to_lonlat(rows.locations)
    return lonlat if plan.options.get("use_z") else lonlat[:, :2].copy()


def _find_finite_rows(coordinates: Floats) -> Flags:
    is_finite = np.isfinite(coordinates)
    return np.ones(len(coordinates), np.bool_) if is_finite.all() else np.asarray(is_finite.all(axis=1))


def _parse_geometries(geometries: NDArray[Any]) -> tuple[Floats, Flags, GeometryBounds]:
    """Return one vertex of each geometry, whether it is usable, and its bounds."""
    import shapely

    present = np.where(shapely.is_missing(geometries), np.array(shapely.Point()), geometries)
    wkb = b"".join(shapely.to_wkb(present, output_dimension=2, byte_order=1))
    parsed = ParsedGeometries(np.zeros((len(geometries), 2)), *np.empty((2, len(geometries)), np.bool_))
    bounds = allocate_bounds(len(geometries))
    status = parse_geometries(np.frombuffer(wkb, np.uint8), parsed, bounds)
    assert status == STATUS_OK
    return parsed.coordinates, parsed.is_usable, bounds


def _check_lonlat_range(coordinates: Floats, is_usable: Flags, limit: float) -> None:
    is_invalid = ((np.abs(coordinates[:, 0]) > limit) | (np.abs(coordinates[:, 1]) > limit / 2)) & is_usable
    if is_invalid.any():
        index = int(is_invalid.argmax())
        lon, lat = coordinates[index, :2]
        raise InputError(
            f"row {index} is out of range for longitude and latitude: ({lon:.12g} {lat:.12g})",
            "Longitude comes first. If the coordinates are projected, omit lonlat or set their actual CRS.",
        )
