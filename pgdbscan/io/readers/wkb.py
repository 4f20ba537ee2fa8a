"""Encoding GeoJSON geometry objects as ISO WKB. PostGIS validates the result."""

import math
import struct
from itertools import chain
from typing import Any

# The value for a geometry that cannot be parsed. PostGIS rejects it, so that load reports the row.
INVALID_WKB = b"\x01"
GEOMETRY_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, struct.error)

# The WKB type code, and the number of arrays around a position.
_TYPES = {
    "Point": (1, 0),
    "LineString": (2, 1),
    "Polygon": (3, 2),
    "MultiPoint": (4, 1),
    "MultiLineString": (5, 2),
    "MultiPolygon": (6, 3),
}
_COLLECTION_CODE = 7
_CODE_OFFSETS = {"XY": 0, "XYZ": 1000, "XYM": 2000, "XYZM": 3000}
_HEADER, _COUNT, _POINT = struct.Struct("<BI"), struct.Struct("<I"), struct.Struct("<BIdd")


def encode_geometry(geometry: Any, axes: str = "XYZM") -> bytes:
    """Encode `geometry`, or raise one of GEOMETRY_ERRORS. `axes` names the ordinates that a position may have.

    The result has as many dimensions as the longest position. Missing ordinates are 0, as in PostGIS.
    """
    if geometry["type"] == "Point" and type(position := geometry["coordinates"]) is list and len(position) == 2:
        x, y = float(position[0]), float(position[1])
        return _POINT.pack(1, 1, x, y) if math.isfinite(x + y) else INVALID_WKB
    dimension = max(map(len, _list_positions(geometry)), default=2)
    return _encode_part(geometry, axes[: max(dimension, 2)])


def _list_positions(geometry: Any) -> list[Any]:
    if geometry["type"] == "GeometryCollection":
        return list(chain.from_iterable(map(_list_positions, geometry["geometries"])))
    positions = [geometry["coordinates"]]
    for _ in range(_TYPES[geometry["type"]][1]):
        positions = list(chain.from_iterable(positions))
    return positions


def _encode_part(geometry: Any, axes: str) -> bytes:
    type_name = geometry["type"]
    if type_name == "GeometryCollection":
        code, body = _COLLECTION_CODE, _join_items([_encode_part(part, axes) for part in geometry["geometries"]])
    else:
        code, coordinates = _TYPES[type_name][0], geometry["coordinates"]
        if type_name == "Point":
            body = _pack_positions([coordinates or [math.nan] * len(axes)], len(axes))[_COUNT.size :]
        elif type_name == "LineString":
            body = _pack_positions(coordinates, len(axes))
        elif type_name == "Polygon":
            body = _join_items([_pack_positions(_close_ring(ring), len(axes)) for ring in coordinates])
        else:
            part_type = type_name.removeprefix("Multi")
            body = _join_items([_encode_part({"type": part_type, "coordinates": part}, axes) for part in coordinates])
    return _HEADER.pack(1, code + _CODE_OFFSETS[axes]) + body


def _close_ring(ring: Any) -> Any:
    return ring if not ring or ring[0][:2] == ring[-1][:2] else [*ring, ring[0]]


def _join_items(items: list[bytes]) -> bytes:
    return _COUNT.pack(len(items)) + b"".join(items)


def _pack_positions(positions: Any, dimension: int) -> bytes:
    layout, content = struct.Struct(f"<{dimension}d"), bytearray(_COUNT.pack(len(positions)))
    for position in positions:
        try:
            content += layout.pack(*position)
        except struct.error:  # for another dimension, a null Z or M, or numbers in quotes
            if type(position) is not list:
                raise
            x, y, *rest = position
            content += layout.pack(*map(float, [x, y, *(value or 0 for value in rest), 0, 0][:dimension]))
    return bytes(content)
