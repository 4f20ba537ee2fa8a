"""Parsing a stream of little-endian EWKB into one vertex and the bounds of each geometry."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pgdbscan.common.arrays import Bytes, Flags, Floats
from pgdbscan.kernels.capsules import extend_capsule
from pgdbscan.kernels.compile import inlined, kernel
from pgdbscan.kernels.space import ROUNDING, VERTEX_COUNT, GeometryBounds

# Replaces the byte order mark if two geometries follow: the envelope of a large geometry, then one of its vertices.
ENVELOPE_MARKER = 2
# Status codes of parse_geometries. Any other status is an unsupported WKB type code.
STATUS_OK, STATUS_MALFORMED = -1, -2

_POINT, _LINESTRING, _POLYGON, _CIRCULARSTRING, _CURVEPOLYGON, _TRIANGLE = 1, 2, 3, 8, 10, 17
_HAS_Z, _HAS_M, _HAS_SRID = 0x80000000, 0x40000000, 0x20000000
_TYPE_CODE_MASK = 0x1FFFFFFF
_ABSTRACT_CURVE, _ABSTRACT_SURFACE = 13, 14
_LITTLE_ENDIAN = 1
_MIN_GEOMETRY_BYTES = 9  # byte order, type code, and an SRID, a count or the start of a coordinate
_DIRECTION_COUNT = VERTEX_COUNT // 2
_DIAGONAL = math.sqrt(0.5)

Vertex = tuple[float, float]


class ParsedGeometries(NamedTuple):
    """The output of `parse_geometries`, with one entry per row."""

    coordinates: Floats  # float64 (n, d): the first vertex
    is_usable: Flags  # bool (n,): false for an empty or non-finite geometry
    is_point: Flags  # bool (n,)


def allocate_bounds(row_count: int) -> GeometryBounds:
    """Return empty bounds, which `parse_geometries` extends."""
    low = np.full((row_count, _DIRECTION_COUNT), np.inf)
    return GeometryBounds(low, -low, np.empty((row_count, 2, VERTEX_COUNT)), np.zeros((row_count, 5)))


def _build_unaligned_load(value_type: Any) -> Any:
    def load(_: Any, data: Any, offset: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            array = context.make_array(signature.args[0])(context, builder, args[0])
            if context.enable_boundscheck:  # NUMBA_BOUNDSCHECK does not cover pointer loads by itself
                last_byte = builder.add(args[1], args[1].type(value_type.bitwidth // 8 - 1))
                cgutils.do_boundscheck(context, builder, last_byte, array.nitems)  # type: ignore[no-untyped-call]
            address = builder.gep(array.data, [args[1]])
            pointer = builder.bitcast(address, context.get_data_type(value_type).as_pointer())
            return builder.load(pointer, align=1)

        return value_type(data, types.intp), generate_code

    return intrinsic(load)


_read_float64 = _build_unaligned_load(types.float64)
_read_uint32 = _build_unaligned_load(types.uint32)


@inlined
def _extend_bounds(bounds: GeometryBounds, row: int, x: float, y: float, is_on_geometry: bool, padding: float) -> None:
    """Extend a row's bounding volumes by a vertex, and store the vertex for each direction in which it is extreme."""
    low, high, vertices, capsules = bounds
    extend_capsule(capsules, row, x, y, padding)
    projections = (x, y, (x + y) * _DIAGONAL, (x - y) * _DIAGONAL)
    for axis in range(_DIRECTION_COUNT):
        if projections[axis] - padding < low[row, axis]:
            low[row, axis] = projections[axis] - padding
            if is_on_geometry:
                vertices[row, 0, 2 * axis], vertices[row, 1, 2 * axis] = x, y
        if projections[axis] + padding > high[row, axis]:
            high[row, axis] = projections[axis] + padding
            if is_on_geometry:
                vertices[row, 0, 2 * axis + 1], vertices[row, 1, 2 * axis + 1] = x, y


@inlined
def _compute_arc_extent(data: Bytes, start: int, stride: int) -> float:
    """Return an upper bound on the distance from the first of an arc's three vertices to any point of the arc."""
    x, y = _read_float64(data, start), _read_float64(data, start + 8)
    mid_x, mid_y = _read_float64(data, start + stride) - x, _read_float64(data, start + stride + 8) - y
    end_x, end_y = _read_float64(data, start + 2 * stride) - x, _read_float64(data, start + 2 * stride + 8) - y
    chord, mid_distance = math.hypot(end_x, end_y), math.hypot(mid_x, mid_y)
    if chord == 0:  # a full circle, with the middle vertex opposite
        return mid_distance
    if mid_x * (mid_x - end_x) + mid_y * (mid_y - end_y) <= 0:  # at most half a circle
        return chord
    side_product = chord * mid_distance * math.hypot(end_x - mid_x, end_y - mid_y)
    return float(1.001 * side_product / abs(mid_x * end_y - mid_y * end_x))  # the diameter


@inlined
def _find_farthest(data: Bytes, position: int, vertex_count: int, stride: int, origin: Vertex, other: Vertex) -> Vertex:
    """Return the vertex farthest from `origin`, among `other` and a vertex sequence."""
    farthest, max_distance = other, (other[0] - origin[0]) ** 2 + (other[1] - origin[1]) ** 2
    for vertex in range(vertex_count):
        x, y = _read_float64(data, position + vertex * stride), _read_float64(data, position + vertex * stride + 8)
        distance = (x - origin[0]) ** 2 + (y - origin[1]) ** 2
        if distance > max_distance:
            farthest, max_distance = (x, y), distance
    return farthest


@inlined
def _orient_capsule(
    data: Bytes, position: int, vertex_count: int, stride: int, bounds: GeometryBounds, row: int
) -> None:
    """Lengthen a capsule's segment toward the vertices of a sequence. The new capsule contains the previous one."""
    capsules = bounds.capsules
    start, end = (capsules[row, 0], capsules[row, 1]), (capsules[row, 2], capsules[row, 3])
    if bounds.low[row, 0] == math.inf:  # the row's first sequence
        start = end = _read_float64(data, position), _read_float64(data, position + 8)
    new_start = _find_farthest(data, position, vertex_count, stride, end, start)
    capsules[row, 0], capsules[row, 1] = new_start
    capsules[row, 2], capsules[row, 3] = _find_farthest(data, position, vertex_count, stride, new_start, end)
    radius = capsules[row, 4] + ROUNDING * (abs(start[0]) + abs(start[1]) + abs(end[0]) + abs(end[1]))
    extend_capsule(capsules, row, start[0], start[1], radius)
    extend_capsule(capsules, row, end[0], end[1], radius)


@inlined
def _read_vertices(
    data: Bytes, position: int, vertex_count: int, stride: int, has_z: bool, is_on_geometry: bool, is_arc: bool,
    parsed: ParsedGeometries, bounds: GeometryBounds, row: int,
) -> bool:  # fmt: skip
    """Add a vertex sequence to a row of `parsed` and `bounds`, and return whether all its coordinates are finite."""
    if vertex_count and len(bounds.low):
        _orient_capsule(data, position, vertex_count, stride, bounds, row)
    is_finite = True
    for vertex in range(vertex_count):
        start = position + vertex * stride
        x, y = _read_float64(data, start), _read_float64(data, start + 8)
        z = _read_float64(data, start + 16) if has_z else 0.0
        is_finite &= x * 0 + y * 0 + z * 0 == 0
        if is_on_geometry and not parsed.is_usable[row]:
            parsed.is_usable[row] = True
            parsed.coordinates[row, 0], parsed.coordinates[row, 1] = x, y
            if has_z:
                parsed.coordinates[row, 2] = z
            for slot in range(bounds.vertices.shape[2]):
                bounds.vertices[row, 0, slot], bounds.vertices[row, 1, slot] = x, y
        if len(bounds.low):
            is_arc_start = is_arc and vertex % 2 == 0 and vertex + 2 < vertex_count
            padding = _compute_arc_extent(data, start, stride) if is_arc_start else 0.0
            padding += ROUNDING * (abs(x) + abs(y))
            _extend_bounds(bounds, row, x, y, is_on_geometry and not is_arc, padding)
    return is_finite


@kernel
def parse_geometries(data: Bytes, parsed: ParsedGeometries, bounds: GeometryBounds) -> int:
    """Parse one geometry for each row of `parsed`, and return a status code. `data`, uint8, may hold any bytes.

    `bounds` must come from `allocate_bounds`, or have no rows if it is not needed.
    """
    position, expects_z = 0, parsed.coordinates.shape[1] == 3
    for row in range(len(parsed.is_usable)):
        is_envelope = position < len(data) and data[position] == ENVELOPE_MARKER
        position += is_envelope
        if position + _MIN_GEOMETRY_BYTES > len(data):
            return STATUS_MALFORMED
        type_word = _read_uint32(data, position + 1)
        parsed.is_point[row] = type_word & 0xFF == _POINT and not is_envelope
        parsed.is_usable[row], is_finite, is_curved = False, True, False
        pending_count = 1 + is_envelope  # parts follow their collection, so nesting needs only a count
        while pending_count:
            if position + _MIN_GEOMETRY_BYTES > len(data) or data[position] != _LITTLE_ENDIAN:
                return STATUS_MALFORMED
            type_word = _read_uint32(data, position + 1)
            position += 9 if type_word & _HAS_SRID else 5
            has_z, type_code = expects_z and type_word & _HAS_Z != 0, type_word & _TYPE_CODE_MASK
            if not _POINT <= type_code <= _TRIANGLE or _ABSTRACT_CURVE <= type_code <= _ABSTRACT_SURFACE:
                return int(type_code)
            stride = 16 + 8 * (type_word & _HAS_Z != 0) + 8 * (type_word & _HAS_M != 0)
            sequence_count = int(type_code in (_POINT, _LINESTRING, _CIRCULARSTRING))
            if not sequence_count:
                if position + 4 > len(data):
                    return STATUS_MALFORMED
                part_count, position = int(_read_uint32(data, position)), position + 4
                if type_code in (_POLYGON, _TRIANGLE):
                    sequence_count = part_count
                else:
                    pending_count += part_count
            for sequence in range(sequence_count):
                vertex_count = 1
                if type_code != _POINT:
                    if position + 4 > len(data):
                        return STATUS_MALFORMED
                    vertex_count, position = int(_read_uint32(data, position)), position + 4
                if position + vertex_count * stride > len(data):
                    return STATUS_MALFORMED
                # POINT EMPTY is encoded as NaNs, and does not invalidate the collection that contains it.
                has_nan_x = type_code == _POINT and math.isnan(_read_float64(data, position))
                if not (has_nan_x and math.isnan(_read_float64(data, position + 8))):
                    # A hole of an invalid polygon need not lie on it.
                    is_on_geometry = sequence == 0 and not is_envelope and not (is_curved and parsed.is_usable[row])
                    is_arc = type_code == _CIRCULARSTRING
                    is_finite &= _read_vertices(
                        data, position, vertex_count, stride, has_z, is_on_geometry, is_arc, parsed, bounds, row
                    )
                position += vertex_count * stride
            is_curved |= type_code == _CURVEPOLYGON
            pending_count, is_envelope = pending_count - 1, False
        parsed.is_usable[row] &= is_finite
    return STATUS_OK if position == len(data) else STATUS_MALFORMED
