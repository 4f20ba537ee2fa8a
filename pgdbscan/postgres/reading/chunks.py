"""Decoding one chunk of rows into numpy arrays."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pgdbscan.algorithms.dbscan.neighborhood import NO_GEOMETRY_BOUNDS
from pgdbscan.common.errors import InputError
from pgdbscan.kernels.records import Records, split_records
from pgdbscan.kernels.wkb import STATUS_MALFORMED, STATUS_OK, ParsedGeometries, allocate_bounds, parse_geometries
from pgdbscan.postgres.binary_format import TID, create_malformed_data_error, decode_array

# Columns by name. Each has one entry for each row, except key_data and group_data, the bytes of records.
Chunk = dict[str, NDArray[Any]]

_ARRAY_TYPES: dict[str, DTypeLike] = {
    **dict.fromkeys(("rank", "first_duplicate", "group_number", "time_value"), "i8"),
    **{"known_core": "?", "weight": "f8", "table_id": "u4", "row_id": TID},
}


class NonPointGeometryError(Exception):
    """The rows were read as points, and one is another geometry."""


def decode_chunk(values: dict[str, bytes], source_name: str, *, has_z: bool, expects_points: bool) -> Chunk:
    chunk = {name: decode_array(values[name], dtype) for name, dtype in _ARRAY_TYPES.items() if name in values}
    row_count = len(chunk["rank"])
    if any(len(column) != row_count for column in chunk.values()):
        raise create_malformed_data_error("array")
    for role in {"key", "group"} & values.keys():
        records = Records(np.frombuffer(values[role], np.uint8).copy(), np.empty((row_count, 2), np.int64))
        if not split_records(records):
            raise create_malformed_data_error("record")
        chunk[f"{role}_data"], chunk[f"{role}_spans"] = records

    parsed = ParsedGeometries(np.zeros((row_count, 2 + has_z)), *np.empty((2, row_count), np.bool_))
    bounds = NO_GEOMETRY_BOUNDS
    if not expects_points:
        bounds = allocate_bounds(row_count)
        chunk |= bounds._asdict()
    status = parse_geometries(np.frombuffer(values["wkb"], np.uint8), parsed, bounds)
    if status == STATUS_MALFORMED:
        raise create_malformed_data_error("WKB")
    if status != STATUS_OK:
        raise InputError(
            f"{source_name} has a geometry with the unsupported WKB type code {status}",
            "Convert such geometries (NURBS curves, for example) to linear types in derive or a query, "
            "or exclude them with where.",
        )
    if expects_points and (parsed.is_usable & ~parsed.is_point).any():
        raise NonPointGeometryError
    return chunk | {"coordinates": parsed.coordinates, "is_usable": parsed.is_usable}
