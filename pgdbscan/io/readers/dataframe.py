"""Conversion of a pandas DataFrame or a GeoDataFrame to Arrow, without importing either package."""

import json
from numbers import Real
from typing import Any

import pyarrow as pa
import shapely

from pgdbscan.common.errors import InputError

_GEOMETRY_CHUNK_SIZE = 2**16


def convert_dataframe(frame: Any) -> pa.Table:
    """Return a table with GeoParquet metadata. Index levels become columns, except for unnamed integers."""
    levels = map(frame.index.get_level_values, range(frame.index.nlevels))
    named_values = [
        ("index" if level.name is None else level.name, level)
        for level in levels
        if (level.name is not None or level.dtype.kind not in "iu")
        and not (level.name in list(frame.columns) and level.equals(type(level)(frame[level.name])))
    ]
    names, columns, geo_columns = [], [], {}
    for label, values in [*named_values, *frame.items()]:
        names.append(name := "_".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label))
        type_names = _find_type_names(values)
        if values.dtype.name == "geometry" or type_names == {"geometry"}:
            geo_columns[name] = {"encoding": "WKB", "crs": _format_crs(getattr(values.array, "crs", None))}
            columns.append(_convert_geometries(values))
        else:
            columns.append(_convert_values(name, values, type_names))
    geo = {"columns": geo_columns, "primary_column": str(getattr(frame, "active_geometry_name", "geometry"))}
    return pa.table(columns, names, metadata={"geo": json.dumps(geo)})


def _find_type_names(values: Any) -> set[str]:
    """Return the types in a column of Python objects. All numbers count as one type, and so do all geometries."""
    groups = {bool: "bool", str: "str", Real: "number", shapely.Geometry: "geometry"}
    return {
        next((name for base, name in groups.items() if issubclass(value_type, base)), value_type.__name__)
        for value_type in (set(map(type, values.dropna())) if values.dtype == object else ())
    }


def _format_crs(crs: Any) -> str | None:
    if crs is None:
        return None
    return ":".join(authority) if (authority := crs.to_authority()) else str(crs.to_json())


def _convert_geometries(values: Any) -> pa.ChunkedArray:
    geometries = values.to_numpy(object, copy=True)
    geometries[values.isna()] = None
    chunks = (geometries[start : start + _GEOMETRY_CHUNK_SIZE] for start in range(0, len(values), _GEOMETRY_CHUNK_SIZE))
    return pa.chunked_array(
        [pa.array(shapely.to_wkb(chunk, flavor="iso"), pa.binary()) for chunk in chunks], pa.binary()
    )


def _convert_values(name: str, values: Any, type_names: set[str]) -> pa.Array:
    hint = f"Convert it to one type, for example with frame[{name!r}].astype('string')."
    if len(type_names) > 1:
        raise InputError(f"column {name!r} mixes the types {' and '.join(sorted(type_names))}", hint)
    try:
        converted = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"column {name!r} has no Arrow type: {error}", hint) from None
    # A period or an interval would otherwise load as its internal representation.
    value_type = converted.type.value_type if pa.types.is_dictionary(converted.type) else converted.type
    is_pandas_type = getattr(value_type, "extension_name", "").startswith("pandas.")
    return pa.array(values.astype("string"), pa.string()) if is_pandas_type else converted
