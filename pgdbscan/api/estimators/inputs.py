"""Reading the argument X of an estimator."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgdbscan.api.points import parse_coordinates
from pgdbscan.common.arrays import Floats
from pgdbscan.common.errors import InputError
from pgdbscan.execution.arrays.plan import ArrayPlan
from pgdbscan.execution.arrays.rows import Rows
from pgdbscan.execution.arrays.runner import require_points


def get_geometry_array(data: Any) -> Any:
    """Return the GeometryArray of a GeoDataFrame or a GeoSeries, and None for any other input."""
    geopandas = sys.modules.get("geopandas")  # Its types cannot occur unless it has been imported.
    if geopandas and isinstance(data, geopandas.GeoDataFrame):
        if data.active_geometry_name not in data.columns:
            raise InputError("X has no active geometry column", "Select one with set_geometry.")
        data = data.geometry
    array = getattr(data, "array", data)
    return array if geopandas and isinstance(array, geopandas.array.GeometryArray) else None


def read_rows(data: Any, plan: ArrayPlan) -> tuple[Rows, Any]:
    """Return a copy of the rows, and the array or frame whose columns are scikit-learn's features."""
    names = _list_column_names(plan)
    columns = _select_columns(data, names) if names else None
    if (geometries := get_geometry_array(data)) is None:
        features = data.drop(columns=names) if names else data
        coordinates = _read_coordinates(features, plan)
        return Rows(coordinates, columns), features if hasattr(features, "columns") else coordinates
    has_z = plan.options.get("use_z", False) or plan.system.is_geocentric
    rows = Rows(_read_geometries(np.asarray(geometries), has_z), columns)
    if has_z:
        _check_vertical_unit(plan)
        require_points(rows, "a distance in three dimensions")
    return rows, np.empty((0, 2 + has_z))


def _check_vertical_unit(plan: ArrayPlan) -> None:
    """Heights are measured in meters on the spheroid, and in the horizontal unit on the plane."""
    axes = plan.system.crs.axis_info if plan.system.crs else []
    if len(axes) == 3 and not np.isclose(
        axes[2].unit_conversion_factor, 1 if plan.semi_axes else plan.system.unit_size
    ):
        raise InputError(
            f"the heights of {plan.system.crs.name} are in {axes[2].unit_name}, unlike its distances",
            "Convert X with to_crs to a CRS that has one unit.",
        )


def _list_column_names(plan: ArrayPlan) -> list[str]:
    time_names = [plan.options["time"]] if "time" in plan.options else []
    return list(dict.fromkeys([*plan.options.get("group_by", []), *time_names]))


def _select_columns(data: Any, names: list[str]) -> Any:
    pandas = sys.modules.get("pandas")
    if not (pandas and isinstance(data, pandas.DataFrame)):
        raise InputError(
            f"group_by and time name columns, but X is a {type(data).__name__}", "Pass a pandas or GeoPandas frame."
        )
    for name in names:
        if (count := list(data.columns).count(name)) != 1:
            raise InputError(f"X has {count or 'no'} columns named {name!r}", "Check group_by and time.")
    return pandas.DataFrame(data[names]).reset_index(drop=True).copy()


def _read_coordinates(features: Any, plan: ArrayPlan) -> Floats:
    coordinates = parse_coordinates("X", features, lonlat=plan.system.is_angular)
    if plan.options.get("use_z") and coordinates.shape[1] != 3:
        raise InputError("use_z is True, but X has 2 coordinate columns", "Add the heights as a third column.")
    if plan.system.is_angular and coordinates.shape[1] == 3 and not plan.options.get("use_z"):
        raise InputError(
            "X has a third column besides longitude and latitude", "Omit it, or set use_z if it is a height in meters."
        )
    return coordinates.copy()


def _read_geometries(geometries: NDArray[Any], has_z: bool) -> NDArray[Any]:
    """Return the coordinates if every geometry is a point, missing or empty, and otherwise the geometries."""
    import shapely

    type_ids = shapely.get_type_id(geometries)
    if not shapely.is_empty(geometries[type_ids > shapely.GeometryType.POINT]).all():
        return geometries.copy()
    xy = shapely.bounds(geometries)[:, :2]  # Faster than get_coordinates, and NaN for a missing or empty point.
    if not has_z:
        return np.ascontiguousarray(xy)
    is_present = np.isfinite(xy).all(axis=1)
    if (is_2d := is_present & ~shapely.has_z(geometries)).any():
        raise InputError(f"row {is_2d.argmax()} has no Z coordinate", "Add one with force_3d, or omit use_z.")
    return np.column_stack([xy, shapely.get_z(geometries, where=is_present, out=np.full(len(xy), np.nan))])
