"""Type inference for a text column. It gets a type only if every value is valid for it."""

from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pgdbscan.common.arrays import Integers
from pgdbscan.io.arrays import get_text_buffer, set_null
from pgdbscan.io.loading.dates import TIME_PATTERNS, DateProfile
from pgdbscan.io.loading.numbers import NUMBER_PATTERNS, OTHER_MARK, normalize_numbers
from pgdbscan.io.loading.value_kinds import NULL_MARKER, OTHER, Example, KindProfile, is_every_match, match_fully
from pgdbscan.io.readers.source import DecimalMark, ReadOptions

_UNKNOWN_DATE = "is not a date in a known form. Write it as 2024-01-31 or 2024-01-31 13:45:00, or set date_order"
_SECTION_NUMBER = r"\d{1,3}(?:\.(?:0|[1-9]\d?))?"


class Conversion(NamedTuple):
    sql_type: str
    convert: Callable[[pa.Array], pa.Array] = lambda values: values  # to the type's input syntax


class TypeMismatch(NamedTuple):
    """Why a column that resembles a type stays text."""

    example: Example
    problem: str


class TextProfile:
    """What the values of a text column have in common. If it is declared as text, only dates are recognized."""

    def __init__(self, options: ReadOptions, *, is_declared: bool) -> None:
        patterns = (
            {"null": ""} if is_declared else {"null": NULL_MARKER, "boolean": "(?i:true|false)", **NUMBER_PATTERNS}
        )
        self.kinds, self.dates = KindProfile(patterns | TIME_PATTERNS), DateProfile(options.date_order)
        self.requested_mark, self.is_declared = options.decimal_mark, is_declared
        self.value_count, self.is_mostly_typed = 0, True
        self.section_numbers: dict[str, None] | None = None if is_declared else {}  # while all values are like 2.10
        self.section_example: Example | None = None

    def add(self, values: pa.Array, row_numbers: Integers) -> None:
        if OTHER in self.kinds.examples:
            return
        other_count = self.kinds.add(self._trim(values), row_numbers)
        self.value_count += len(values) - values.null_count
        self.is_mostly_typed = 2 * other_count <= self.value_count
        if self._get_kinds() and self._get_kinds() <= TIME_PATTERNS.keys():
            self.dates.add(self.replace_null_markers(values), row_numbers)
        if "decimal ." in self.kinds.examples and self.section_numbers is not None:
            self._add_section_numbers(self.replace_null_markers(values), row_numbers)

    def get_decimal_marks(self) -> set[DecimalMark]:
        """Return the decimal marks that the values prove, if they are numbers."""
        kinds = self._get_kinds()
        return {mark for mark in OTHER_MARK if f"decimal {mark}" in kinds and OTHER not in kinds}

    def replace_null_markers(self, values: pa.Array) -> pa.Array:
        values = self._trim(values)
        has_markers = not self.kinds.examples.keys().isdisjoint(("null", OTHER))
        return set_null(values, match_fully(values, self.kinds.patterns["null"])) if has_markers else values

    def infer_type(self, decimal_mark: DecimalMark | None) -> Conversion | TypeMismatch | None:
        """Return None for plain text. `decimal_mark` is the file's, and decides what 1,234 means."""
        kinds, examples = self._get_kinds() - {OTHER}, self.kinds.examples
        is_time, is_number = kinds <= TIME_PATTERNS.keys(), kinds <= NUMBER_PATTERNS.keys()
        if not kinds or kinds == {"not finite"}:
            return None
        if example := examples.get(OTHER):
            if self.is_mostly_typed and is_time:
                return TypeMismatch(example, _UNKNOWN_DATE)
            is_notable = self.is_mostly_typed and is_number and not example.value.isdigit()
            return TypeMismatch(example, "is not a number") if is_notable else None
        if kinds == {"boolean"}:
            return Conversion("boolean", self.replace_null_markers)
        return self._infer_time_type() if is_time else self._infer_number_type(decimal_mark) if is_number else None

    def convert_as_number(self, sql_type: str | None, file_mark: DecimalMark | None) -> Conversion | TypeMismatch:
        """Thousands marks need a proof in the column itself, or the option: 123.456.789 may be a code."""
        examples, proven_mark = self.kinds.examples, min(self.get_decimal_marks(), default=self.requested_mark)
        decimal_mark = proven_mark or file_mark
        for kind, example in examples.items():
            notation, _, mark = kind.partition(" ")
            if (
                (notation == "decimal" and mark != decimal_mark)
                or (notation == "ambiguous" and mark != decimal_mark and not proven_mark)
                or (notation == "grouped" and (mark == decimal_mark or not proven_mark))
            ):
                return TypeMismatch(example, "may have a decimal or a thousands mark. Set the option decimal_mark")
        if OTHER in examples and sql_type and not self.requested_mark:  # The server validates these.
            return Conversion(sql_type, self.replace_null_markers)
        if not sql_type:
            fraction_kinds = f"decimal {decimal_mark}", f"ambiguous {decimal_mark}", "power", "not finite"
            sql_type = "bigint" if examples.keys().isdisjoint(fraction_kinds) else "double precision"
        return Conversion(
            sql_type, lambda values: normalize_numbers(self.replace_null_markers(values), decimal_mark or ".")
        )

    def _trim(self, values: pa.Array) -> pa.Array:
        """Spaces inside quotes belong to a text, but not to a number."""
        return (
            values
            if self.is_declared or ord(" ") not in get_text_buffer(values).to_pybytes()
            else pc.utf8_trim(values, " ")
        )

    def _get_kinds(self) -> set[str]:
        return self.kinds.examples.keys() - {"null"}

    def _add_section_numbers(self, values: pa.Array, row_numbers: Integers) -> None:
        """Look for a pair such as 2.1 and 2.10, which would become equal as numbers."""
        if not is_every_match(values, _SECTION_NUMBER):
            self.section_numbers = self.section_example = None
        elif self.section_numbers is not None and not self.section_example:
            self.section_numbers |= dict.fromkeys(distinct_values := pc.unique(values).drop_null().to_pylist())
            for value in distinct_values:
                twin = value[:-1] if value.endswith("0") else value + "0"
                if value.endswith((".1", ".10")) and twin in self.section_numbers:
                    self.section_example = Example(value, int(row_numbers[values.index(value).as_py()]))

    def _infer_number_type(self, file_mark: DecimalMark | None) -> Conversion | TypeMismatch:
        examples = self.kinds.examples
        if example := examples.get("code") or self.section_example:
            return TypeMismatch(example, "seems to be a code. For a number, set the option column_types")
        if "long integer" in examples and self._get_kinds() - {"integer", "long integer"}:
            return TypeMismatch(examples["long integer"], "has more digits than a floating-point number")
        return self.convert_as_number(None, file_mark)

    def _infer_time_type(self) -> Conversion | TypeMismatch | None:
        dates, examples = self.dates, self.kinds.examples
        if self.is_declared and dates.short_year_example and not dates.requested_order:  # It may be a code.
            return None
        if dates.invalid_example:
            return TypeMismatch(dates.invalid_example, _UNKNOWN_DATE)
        if dates.ambiguous_example and len(dates.orders) > 1:
            problem = "may have the day or the month first. Set the option date_order to dmy or mdy"
            return TypeMismatch(dates.ambiguous_example, problem)
        if "timestamptz" in examples and (example := examples.get("timestamp") or examples.get("date")):
            return TypeMismatch(example, "has no time zone, though other rows have one")
        sql_type = next(kind for kind in reversed(TIME_PATTERNS) if kind in examples)
        return Conversion(sql_type, lambda values: dates.convert(self.replace_null_markers(values)))
