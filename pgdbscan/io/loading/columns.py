"""The columns of a source: what their values show, and their names and types in the table."""

from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa

from pgdbscan.common.arrays import Integers
from pgdbscan.common.errors import InputError
from pgdbscan.common.parameters import is_storable
from pgdbscan.io.arrays import get_text_buffer, match_texts
from pgdbscan.io.diagnostics import FileDiagnostics, format_excerpt
from pgdbscan.io.loading.arrow_types import choose_conversion
from pgdbscan.io.loading.dates import TIME_PATTERNS
from pgdbscan.io.loading.inference import Conversion, TextProfile, TypeMismatch
from pgdbscan.io.loading.value_kinds import Example
from pgdbscan.io.names import assign_unique_names
from pgdbscan.io.readers.source import UNTYPED, DecimalMark, ReadOptions

# The geometry column and PostgreSQL's system columns.
_RESERVED_NAMES = ("geom", "tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
_NUMBER_TYPES = ("integer", "bigint", "double precision", "numeric")
_REQUESTABLE_TYPES = ("text", *_NUMBER_TYPES, "boolean", *TIME_PATTERNS, "jsonb")


class TableColumn(NamedTuple):
    name: str
    source_index: int
    conversion: Conversion


class SourceColumn:
    """A field of the source, and what its values have shown so far."""

    def __init__(self, field: pa.Field, options: ReadOptions, diagnostics: FileDiagnostics) -> None:
        self.name, self.diagnostics = field.name, diagnostics
        self.declared_type, self._convert = choose_conversion(field)
        is_declared = field.metadata != UNTYPED
        self.profile = TextProfile(options, is_declared=is_declared) if self.declared_type == "text" else None
        self.has_values = False

    def exclude_codes(self) -> None:
        if self.profile:
            self.profile.section_numbers = None

    def add(self, values: pa.Array, row_numbers: Integers) -> pa.Array:
        """Profile a batch, and return it in a type that Arrow's CSV writer can format."""
        values = self._convert(values)
        self.has_values |= values.null_count < len(values)
        if self.profile:
            if 0 in get_text_buffer(values).to_pybytes() and (has_nul := match_texts(values, r"\x00")).any():
                example = Example(values[has_nul.argmax()].as_py(), int(row_numbers[has_nul.argmax()]))
                raise InputError(f"PostgreSQL cannot store the NUL character of {self._format(example)}", "Remove it.")
            self.profile.add(values, row_numbers)
        return values

    def choose_conversion(self, requested_type: str | None, decimal_mark: DecimalMark | None) -> Conversion:
        if not self.profile or requested_type == "text":
            return Conversion(requested_type or self.declared_type)
        if requested_type:
            return self._convert_as_requested(self.profile, requested_type, decimal_mark)
        inferred = self.profile.infer_type(decimal_mark)
        if isinstance(inferred, TypeMismatch):
            self.diagnostics.warn(
                f"Column {self.name} stays text: {self._format(inferred.example)} {inferred.problem}."
            )
        if not isinstance(inferred, Conversion):
            return Conversion("text")
        if example := self.profile.dates.short_year_example:
            self.diagnostics.warn(f"Column {self.name} has years from 1969 to 2068, as in {self._format(example)}.")
        return inferred

    def _convert_as_requested(
        self, profile: TextProfile, sql_type: str, decimal_mark: DecimalMark | None
    ) -> Conversion:
        """The server validates the values, but must not guess the order of a date or the meaning of 1.234."""
        if sql_type in ("boolean", "jsonb") or not self.has_values:
            return Conversion(sql_type, profile.replace_null_markers)
        is_number = sql_type in _NUMBER_TYPES
        inferred = profile.convert_as_number(sql_type, decimal_mark) if is_number else profile.infer_type(decimal_mark)
        if isinstance(inferred, TypeMismatch):
            problem = f"{self._format(inferred.example)} {inferred.problem}"
        elif inferred and (inferred.sql_type == sql_type or (inferred.sql_type, sql_type) == ("date", "timestamp")):
            return inferred._replace(sql_type=sql_type)
        else:
            problem = f"its values are {inferred.sql_type if inferred else 'text'}"
        raise InputError(f"column {self.name} cannot be {sql_type}: {problem}", "Correct it, or change column_types.")

    def _format(self, example: Example) -> str:
        return f"{format_excerpt(example.value)} in {self.diagnostics.format_row_numbers([example.row_number])}"


def parse_column_types(column_types: object) -> dict[str, str]:
    """Validate the option, and return it with lowercase names."""
    if not isinstance(column_types, Mapping) or not all(isinstance(name, str) for name in column_types):
        raise InputError(f"column_types must map names to types, got {column_types!r}", 'Write {"plot": "text"}.')
    for name, sql_type in column_types.items():
        if sql_type not in _REQUESTABLE_TYPES:
            raise InputError(f"unknown type {sql_type!r} for {name}", f"Use one of: {', '.join(_REQUESTABLE_TYPES)}.")
    return {name.strip().lower(): sql_type for name, sql_type in column_types.items()}


def build_table_columns(
    columns: Mapping[int, SourceColumn],
    column_types: Mapping[str, str],
    decimal_mark: DecimalMark | None,
    diagnostics: FileDiagnostics,
) -> list[TableColumn]:
    """Name and type `columns`, which are keyed by their index in the source. Omit those without name or values."""
    columns = {index: column for index, column in columns.items() if column.name or column.has_values}
    source_names = [column.name.strip().lower() or f"column_{index + 1}" for index, column in columns.items()]
    if invalid_name := next((name for name in source_names if not is_storable(name)), None):
        raise InputError(f"PostgreSQL cannot store the column name {format_excerpt(invalid_name)}", "Rename it.")
    names = assign_unique_names(source_names, _RESERVED_NAMES, diagnostics)
    if unknown_names := column_types.keys() - {*source_names, *names}:
        raise InputError(f"column_types names no column: {min(unknown_names)}", f"Use one of: {', '.join(names)}.")
    return [
        TableColumn(
            name, index, column.choose_conversion(column_types.get(name, column_types.get(source_name)), decimal_mark)
        )
        for name, source_name, (index, column) in zip(names, source_names, columns.items(), strict=True)
    ]
