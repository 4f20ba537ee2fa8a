"""The geometry columns of Arrow data: their CRS, and their conversion to WKB or WKT."""

import json
import re
import struct
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from pgdbscan.io.diagnostics import format_excerpt
from pgdbscan.io.formats import LONLAT_SRID
from pgdbscan.io.limits import MAX_NESTING_DEPTH

_WKB_TYPES = {"point": 1, "linestring": 2, "polygon": 3, "multipoint": 4, "multilinestring": 5, "multipolygon": 6}
_CIRCULAR_STRING = 8
_COLLECTION_HEADER_BYTES = 9
_WKB_DIMENSIONS = {"xy": 0, "xyz": 1000, "xym": 2000, "xyzm": 3000}
_OGC_SRIDS = {"OGC:CRS84": LONLAT_SRID, "OGC:CRS84H": 4979, "OGC:CRS83": 4269, "OGC:CRS27": 4267}
_SRID = re.compile(r'(?:EPSG|ESRI|SRID):(\d{1,6})|.*(?:ID|AUTHORITY)\["(?:EPSG|ESRI)", ?"?(\d{1,6})"?]\s*]', re.DOTALL)


class GeometryField(NamedTuple):
    encoding: str  # wkb, wkt, or a key of _WKB_TYPES
    crs: int | str | None


def parse_crs(crs: Any) -> int | str | None:
    """Return the SRID of PROJJSON, WKT or AUTHORITY:CODE, or a name if it has none."""
    if not crs:
        return None
    if isinstance(crs, str) and crs.startswith("{"):
        crs = json.loads(crs)
    if isinstance(crs, dict):
        crs = crs.get("source_crs", crs)  # A BoundCRS only adds a datum transformation.
        codes = (f"{id['authority']}:{id['code']}" for id in ([crs["id"]] if "id" in crs else crs.get("ids", [])))
        return next((srid for srid in map(parse_crs, codes) if isinstance(srid, int)), str(crs.get("name", "unnamed")))
    if match := _SRID.fullmatch(crs.upper()):
        return int(match[1] or match[2]) or None
    return _OGC_SRIDS.get(crs.upper(), str(crs))


def find_geometry_fields(schema: pa.Schema) -> dict[int, GeometryField]:
    """Return the fields with a GeoArrow extension type by index, whether or not pyarrow has it registered."""
    geometry_fields = {}
    for index, field in enumerate(schema):
        metadata = field.metadata or {}
        name, serialized = (
            metadata.get(b"ARROW:extension:name", b"").decode(),
            metadata.get(b"ARROW:extension:metadata"),
        )
        if isinstance(field.type, pa.ExtensionType):
            name, serialized = field.type.extension_name, field.type.__arrow_ext_serialize__()
        if name.startswith("geoarrow.") or name == "ogc.wkb":
            crs = parse_crs(json.loads(serialized or "{}").get("crs"))
            geometry_fields[index] = GeometryField(name.partition(".")[2], crs)
    return geometry_fields


def convert_geometries(values: pa.Array, encoding: str, *, as_text: bool) -> pa.Array:
    """Return WKT if `as_text`, otherwise WKB. Raise ValueError if `values` do not have that encoding."""
    values = values.storage if isinstance(values, pa.ExtensionArray) else values
    if encoding == "wkt":
        return values.cast(pa.string())
    if encoding != "wkb" and encoding not in _WKB_TYPES:
        raise ValueError(f"the geometry encoding {format_excerpt(encoding)} is not supported")
    wkb = values.cast(pa.binary()) if encoding == "wkb" else _encode_wkb(values, _WKB_TYPES[encoding])
    if not as_text:
        return wkb
    geometries = wkb.to_numpy(zero_copy_only=False)
    for geometry in geometries:
        if geometry and len(geometry) > _COLLECTION_HEADER_BYTES * MAX_NESTING_DEPTH:
            _check_nesting(geometry)
    return pa.array(shapely.to_wkt(shapely.from_wkb(geometries), rounding_precision=40), pa.string())


def _check_nesting(wkb: bytes, offset: int = 0, depth: int = 0) -> int:
    """Return the end of the geometry at `offset`. GEOS has no limit of its own, and would overflow the stack."""
    if depth > MAX_NESTING_DEPTH:
        raise ValueError(f"a geometry is nested more than {MAX_NESTING_DEPTH} levels deep")
    read_integer = struct.Struct("<I" if wkb[offset] else ">I").unpack_from
    [code] = read_integer(wkb, offset + 1)
    iso_dimensions, wkb_type = divmod(code & 0xFFFF, 1000)
    point_bytes = 8 * (2 + (iso_dimensions | code >> 31 | code >> 29 & 2).bit_count())  # EWKB flags: Z, M, SRID
    offset += 5 + 4 * (code >> 29 & 1)
    if wkb_type == _WKB_TYPES["point"]:
        return int(offset + point_bytes)
    [item_count], offset = read_integer(wkb, offset), offset + 4
    if wkb_type in (_WKB_TYPES["linestring"], _CIRCULAR_STRING):
        return int(offset + item_count * point_bytes)
    for _ in range(item_count):
        if wkb_type == _WKB_TYPES["polygon"]:
            offset += 4 + read_integer(wkb, offset)[0] * point_bytes
        else:
            offset = _check_nesting(wkb, offset, depth + 1)
    return offset


def _encode_wkb(values: pa.Array, wkb_type: int) -> pa.Array:
    header = struct.pack("<BI", 1, wkb_type + _WKB_DIMENSIONS[_get_dimensions(values.type)])
    if wkb_type > _WKB_TYPES["polygon"]:
        body = _encode_lists(values, _encode_wkb(values.flatten(), wkb_type - _WKB_TYPES["polygon"]))
    else:
        body = _encode_coordinates(values, list_depth=wkb_type - 1)
    return pc.binary_join_element_wise(header, body, b"")


def _get_dimensions(arrow_type: pa.DataType) -> str:
    if pa.types.is_struct(arrow_type):
        return "".join(field.name for field in arrow_type)
    if pa.types.is_fixed_size_list(arrow_type):
        return "xym" if arrow_type.value_field.name == "xym" else "xyzm"[: arrow_type.list_size]
    return _get_dimensions(arrow_type.value_type)


def _encode_coordinates(values: pa.Array, list_depth: int) -> pa.Array:
    if list_depth:
        return _encode_lists(values, _encode_coordinates(values.flatten(), list_depth - 1))
    is_struct = pa.types.is_struct(values.type)
    axes = values.flatten() if is_struct else [pc.list_element(values, axis) for axis in range(values.type.list_size)]
    encoded = _encode_rows(np.column_stack([axis.to_numpy(False) for axis in axes]).astype("<f8"))
    return pc.if_else(values.is_valid(), encoded, None)


def _encode_lists(lists: pa.Array, encoded_items: pa.Array) -> pa.Array:
    """Return the length of each list followed by its items."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    offsets = pa.array(np.concatenate([[0], lengths.cumsum()]), pa.int32())
    items = pc.binary_join(pa.ListArray.from_arrays(offsets, encoded_items, mask=lists.is_null()), b"")
    return pc.binary_join_element_wise(_encode_rows(lengths.astype("<u4")[:, None]), items, b"")


def _encode_rows(matrix: np.ndarray[Any, Any]) -> pa.Array:
    row_type = pa.binary(matrix.shape[1] * matrix.itemsize)
    return pa.Array.from_buffers(row_type, len(matrix), [None, pa.py_buffer(matrix.tobytes())]).cast(pa.binary())
