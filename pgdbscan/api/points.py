"""Validating the input of the functions and estimators that take arrays."""

import re
import textwrap
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pgdbscan.algorithms.dbscan.neighborhood import MAX_ROW_COUNT
from pgdbscan.common.arrays import Floats
from pgdbscan.common.errors import InputError
from pgdbscan.common.parameters import RunParameters
from pgdbscan.execution.arrays.crs import describe_crs
from pgdbscan.execution.arrays.plan import ArrayPlan, plan_array_run
from pgdbscan.execution.arrays.rows import Rows

_MAX_REASON_LENGTH = 100  # numpy's messages can quote a whole value


def plan_points(
    xy: ArrayLike, weights: ArrayLike | None, parameters: RunParameters, *, lonlat: bool
) -> tuple[Rows, ArrayPlan]:
    plan = plan_array_run(parameters, describe_crs(None, lonlat=lonlat))
    coordinates = parse_coordinates("xy", xy, lonlat=lonlat)
    return Rows(coordinates, weights=parse_weights("weights", weights, len(coordinates))), plan


def parse_coordinates(name: str, values: Any, *, lonlat: bool) -> Floats:
    first_name = str(next(iter(getattr(values, "columns", ())), ""))
    if lonlat and re.search(r"(?i)latitude|(?<![a-z])lat(?![a-z])", first_name):
        raise InputError(f"the first column of {name} is {first_name!r}", "Put the longitude first.")
    coordinates = _convert_to_floats(name, values)
    if coordinates.shape == (0,):
        return coordinates.reshape(0, 2)
    if coordinates.ndim != 2 or coordinates.shape[1] not in (2, 3) or len(coordinates) > MAX_ROW_COUNT:
        raise InputError(
            f"{name} must have shape (n, 2) or (n, 3) with n up to {MAX_ROW_COUNT:,}, got {coordinates.shape}",
            "Reshape your data to one point in each row, or select only the coordinate columns.",
        )
    return coordinates


def parse_weights(name: str, weights: ArrayLike | None, point_count: int) -> Floats | None:
    if weights is None:
        return None
    values = _convert_to_floats(name, weights)
    if values.shape != (point_count,):
        raise InputError(
            f"{name} must have shape ({point_count},), got {values.shape}", "Pass one weight for each point."
        )
    if len(invalid_indexes := np.flatnonzero(~(np.isfinite(values) & (values >= 0)))):
        index = invalid_indexes[0]
        raise InputError(f"point {index} has weight {values[index]}", "A weight must be finite and at least 0.")
    return values


def _convert_to_floats(name: str, values: Any) -> Floats:
    try:
        if hasattr(values, "nnz"):
            raise TypeError("got a sparse matrix")
        array = np.ma.asarray(values.to_numpy(na_value=np.nan) if _has_nullable_types(values) else values)
        if array.dtype.kind == "c":
            raise TypeError("Complex data not supported")  # scikit-learn's wording
        if array.dtype.kind in "mM":
            raise TypeError(f"got {array.dtype} values")
        # A read-only array would trigger a second compilation of every kernel.
        return np.require(np.ma.filled(np.ma.asarray(array, np.float64), np.nan), requirements=("C", "A", "W", "E"))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must be an array of numbers: {textwrap.shorten(str(error), _MAX_REASON_LENGTH)}",
            "Select only the numeric columns that it needs. Pass shapely geometries as a GeoSeries.",
        ) from None


def _has_nullable_types(values: Any) -> bool:
    """Return whether `values` is a pandas DataFrame that may hold pd.NA, which numpy cannot convert."""
    return hasattr(values, "iloc") and values.ndim == 2 and any(hasattr(dtype, "na_value") for dtype in values.dtypes)
