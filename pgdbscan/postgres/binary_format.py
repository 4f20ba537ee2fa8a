"""Conversion between numpy arrays and PostgreSQL's binary array format, with no Python object per element."""

import struct
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pgdbscan.common.errors import DatabaseError

TID = np.dtype([("block", ">u4"), ("offset", ">u2")])

_HEADER = struct.Struct(">iiIii")  # dimensions, whether any element is NULL, element type, length, first index
_EMPTY_ARRAY_BYTES = 12  # an array with no dimensions has no length or first index


def create_malformed_data_error(format_name: str) -> DatabaseError:
    return DatabaseError(
        f"the server sent malformed {format_name} data",
        "Run it again. If this recurs, check the source for corrupt values, and any proxy on the connection.",
    )


def _build_element_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    return np.dtype([("size", ">i4"), ("value", np.dtype(dtype).newbyteorder(">"))])


def decode_array(data: bytes | None, dtype: DTypeLike) -> NDArray[Any]:
    """Decode the result of `array_send` for an array without NULLs. None, as from an empty aggregate, is empty."""
    if data is None or (len(data) == _EMPTY_ARRAY_BYTES and not any(data[:8])):
        return np.empty(0, dtype)
    if len(data) < _HEADER.size:
        raise create_malformed_data_error("array")
    element_dtype = _build_element_dtype(dtype)
    dimension_count, null_flag, _, length, _ = _HEADER.unpack_from(data)
    if dimension_count != 1 or null_flag or len(data) != _HEADER.size + length * element_dtype.itemsize:
        raise create_malformed_data_error("array")
    return np.frombuffer(data, element_dtype, offset=_HEADER.size)["value"].astype(dtype)


def encode_array(values: NDArray[Any], element_oid: int) -> bytes:
    elements = np.empty(len(values), _build_element_dtype(values.dtype))
    elements["size"], elements["value"] = values.dtype.itemsize, values
    return _HEADER.pack(1, 0, element_oid, len(values), 1) + elements.tobytes()
