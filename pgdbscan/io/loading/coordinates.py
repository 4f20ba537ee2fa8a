"""Points from two columns of numbers, or of text such as 47.25, 2'600'000 or 47°15'30"N."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgdbscan.common.arrays import Floats, Integers
from pgdbscan.common.errors import InputError
from pgdbscan.io.arrays import match_texts, replace_characters, set_null
from pgdbscan.io.diagnostics import FileDiagnostics, format_excerpt
from pgdbscan.io.loading.geometries import GeometryKind
from pgdbscan.io.loading.numbers import (
    AMBIGUOUS_PATTERNS,
    GROUP_MARKS,
    MINUS,
    OTHER_MARK,
    SIGN,
    build_grouped_pattern,
    normalize_numbers,
)
from pgdbscan.io.loading.value_kinds import KindProfile, match_fully
from pgdbscan.io.positions import Hemisphere, PositionColumns, find_hemisphere
from pgdbscan.io.readers.source import DecimalMark

_UNSIGNED = r"(?:\d{1,40}\.?\d{0,100}|\.\d{1,100})"
_PRIMES = "'\u2032\u2019"
_DOUBLE_PRIME = f'["\u2033\u201d]|[{_PRIMES}]{{2}}'
_ANGLE = (
    rf"(?i)^(?P<prefix>[NSEW]?) *(?P<sign>{SIGN}) *(?P<degrees>{_UNSIGNED}(?:e[-+]?\d\d?)?)"
    rf"(?:(?: *[°º˚d:] *| +)(?P<minutes>[0-5]?\d(?:\.\d*)?)"
    rf"(?:(?: *[{_PRIMES}:] *| +)(?P<seconds>[0-5]?\d(?:\.\d*)?) *(?:{_DOUBLE_PRIME})?| *[{_PRIMES}])?"
    rf"| *[°º˚])? *(?P<suffix>[NSEW]?)$"
)
_NEGATIVE_HEMISPHERES = "w|west|oeste|ouest|ovest", "s|south|sur|sud|süd|sul"
_HEMISPHERE = rf"(?i:{'|'.join(_NEGATIVE_HEMISPHERES)}|e|east|este?|ost|n|north|norte|nord)\.?"
_WKB_POINT = np.dtype([("is_little_endian", "u1"), ("type", "<u4"), ("x", "<f8"), ("y", "<f8")])


_MARK_PATTERNS = {
    "none": "[^.,]*",
    **AMBIGUOUS_PATTERNS,
    **{
        f"decimal {mark}": rf"[^.,]*[{mark}]\d[^.,]*|{build_grouped_pattern(other)}(?:[{other}]\d{{3}}|[{mark}]\d+)"
        for mark, other in OTHER_MARK.items()
    },
}


class PointColumns:
    """The position of a source that has coordinate columns."""

    def __init__(
        self, header: Sequence[str], position: PositionColumns, diagnostics: FileDiagnostics, *, is_signed: bool = False
    ) -> None:
        self.indexes, self.is_lonlat, self.diagnostics = position.indexes, position.is_lonlat, diagnostics
        self.kinds = {GeometryKind("Point"): 1}
        self.names = [header[index] for index in position.indexes]
        self.hemispheres = [Hemisphere() if is_signed else find_hemisphere(header, position, axis) for axis in (0, 1)]
        self.marks = KindProfile(_MARK_PATTERNS)
        self.grouping_decimal_mark: DecimalMark | None = None  # None if points and commas are both decimal marks

    def add(self, columns: Sequence[pa.Array], row_numbers: Integers) -> None:
        for index in self.indexes:
            if pa.types.is_string(columns[index].type):
                self.marks.add(columns[index], row_numbers)

    def resolve_decimal_mark(
        self, requested_mark: DecimalMark | None, file_mark: DecimalMark | None, *, is_lonlat: bool
    ) -> DecimalMark | None:
        """Decide what 155.000 means, and return the file's decimal mark. `file_mark` is that of the other columns."""
        examples = self.marks.examples
        ambiguous_marks = {mark for mark in OTHER_MARK if f"ambiguous {mark}" in examples}
        marks = {requested_mark} if requested_mark else {mark for mark in OTHER_MARK if f"decimal {mark}" in examples}
        if is_lonlat or (not marks and ambiguous_marks == {file_mark}):  # Degrees have no thousands.
            marks |= ambiguous_marks
        elif ambiguous_marks and len(marks) != 1:
            value, row_number = examples[f"ambiguous {min(ambiguous_marks)}"]
            raise InputError(
                f"the coordinate {format_excerpt(value)} in {self.diagnostics.format_row_numbers([row_number])} "
                "may have a decimal or a thousands mark",
                'Set the option decimal_mark to "." or ",". The other one then separates thousands.',
            )
        decimal_mark = min(marks) if len(marks) == 1 else None
        self.grouping_decimal_mark = None if is_lonlat else decimal_mark if marks else "."
        return decimal_mark or file_mark

    def build_geometries(self, columns: Sequence[pa.Array], row_numbers: Integers) -> pa.Array:
        """Return WKB, or null where a coordinate is missing or invalid."""
        points = np.ones(len(row_numbers), _WKB_POINT)
        points["x"], points["y"] = (self._parse_axis(columns, row_numbers, axis) for axis in (0, 1))
        wkb = pa.Array.from_buffers(pa.binary(_WKB_POINT.itemsize), len(points), [None, pa.py_buffer(points.data)])
        return set_null(wkb, ~(np.isfinite(points["x"]) & np.isfinite(points["y"])))

    def _parse_axis(self, columns: Sequence[pa.Array], row_numbers: Integers, axis: int) -> Floats:
        values, (is_negative, hemisphere_index) = columns[self.indexes[axis]], self.hemispheres[axis]
        numbers = _parse_coordinates(values, self.grouping_decimal_mark, ("EW", "NS")[axis])
        if is_negative:
            is_signed = match_texts(values.cast(pa.string()), f"^[-{MINUS}]")
            if is_signed.any():
                raise InputError(
                    f"column {self.names[axis]} counts westward or southward, but is negative in "
                    + self.diagnostics.format_row_numbers(row_numbers[is_signed].tolist()),
                    f"If its values have the usual sign, rename it to {('longitude', 'latitude')[axis]}.",
                )
            return -np.abs(numbers)
        if hemisphere_index is not None:
            hemispheres = columns[hemisphere_index].cast(pa.string())
            is_negative_row = match_fully(hemispheres, rf"(?i:{_NEGATIVE_HEMISPHERES[axis]})\.?")
            is_unknown = match_fully(hemispheres, r"\pL+\.?") & ~match_fully(hemispheres, _HEMISPHERE)
            return np.select([is_unknown, is_negative_row], [np.nan, -np.abs(numbers)], numbers)
        return numbers


def _parse_coordinates(values: pa.Array, decimal_mark: DecimalMark | None, hemispheres: str) -> Floats:
    """Return NaN for an invalid value. `hemispheres` has the letters for the positive and the negative sign."""
    if pa.types.is_string(values.type):
        if decimal_mark == "," or (decimal_mark and match_texts(values, f"[,{GROUP_MARKS}]").any()):
            pattern = rf"{build_grouped_pattern(OTHER_MARK[decimal_mark] + GROUP_MARKS)}(?:[{decimal_mark}]\d+)?"
            values = pc.if_else(match_fully(values, pattern), normalize_numbers(values, decimal_mark), values)
        values = replace_characters(values, {",": ".", MINUS: "-", "\u2013": "-"})
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return _convert_to_floats(values, np.nan)
    parts = pc.extract_regex(pc.utf8_trim_whitespace(values.cast(pa.string())), _ANGLE)
    prefix, sign, degrees, minutes, seconds, suffix = parts.flatten()
    minutes, seconds = (_convert_to_floats(set_null(part, match_fully(part, "")), 0) for part in (minutes, seconds))
    magnitudes = _convert_to_floats(degrees, np.nan) + (minutes + seconds / 60) / 60
    markers = pc.utf8_upper(pc.binary_join_element_wise(sign, prefix, suffix, ""))
    is_positive = match_fully(markers, rf"\+?{hemispheres[0]}?")
    is_negative = match_fully(markers, f"-|-?{hemispheres[1]}")
    return np.select([is_positive, is_negative], [magnitudes, -magnitudes], np.nan)


def _convert_to_floats(values: pa.Array, default: float) -> Floats:
    return np.asarray(values.cast(pa.float64()).fill_null(default))
