"""Geometries from a column of WKT or WKB. Only the server parses them, so curves and M values are kept."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgdbscan.common.arrays import Integers
from pgdbscan.common.errors import InputError
from pgdbscan.io.arrays import match_texts, set_null
from pgdbscan.io.diagnostics import FileDiagnostics
from pgdbscan.io.limits import MAX_NESTING_DEPTH, check_nesting_depth
from pgdbscan.io.loading.copy_formats import convert_to_text
from pgdbscan.io.loading.value_kinds import NULL_MARKER, OTHER, KindProfile, match_fully
from pgdbscan.io.readers.source import Batch
from pgdbscan.postgres.plan import LoadPlan
from pgdbscan.postgres.statements import Connection
from pgdbscan.postgres.steps import call_step, serialize_json

_WKT = r"[a-z ]+\([^\x00]*"
_EMPTY = r"(?i:(?:SRID=\d+; *)?[a-z ]+ EMPTY)"
_PATTERNS = {
    "null": f"{NULL_MARKER}|{_EMPTY}",
    "with SRID": rf"(?i:SRID=\d{{1,6}}; *{_WKT}|(?:01[0-9a-f]{{6}}|00)[26ae][0-9a-f]{{9,}})",
    "without SRID": rf"(?i:{_WKT}|(?:01[0-9a-f]{{6}}|00)[048c][0-9a-f]{{9,}})",
}
_GEOMETRY = f"{_PATTERNS['with SRID']}|{_PATTERNS['without SRID']}"


class GeometryKind(NamedTuple):
    type_name: str  # as in a type modifier, without Z or M
    has_z: bool = False
    has_m: bool = False
    srid: int = 0

    @property
    def modifier(self) -> str:
        return self.type_name + "Z" * self.has_z + "M" * self.has_m


def has_geometries(values: pa.Array) -> bool:
    return "binary" in str(values.type) or bool(match_fully(values.cast(pa.string()), f"{_GEOMETRY}|{_EMPTY}").any())


class GeometryColumn:
    """The position of a source that has a geometry column."""

    def __init__(self, index: int, names: list[str], diagnostics: FileDiagnostics, *, is_lonlat: bool = False) -> None:
        self.indexes, self.names, self.diagnostics, self.is_lonlat = (index,), names, diagnostics, is_lonlat
        self.profile = KindProfile(_PATTERNS)
        self.kinds: dict[GeometryKind, int] = {}  # with the number of a row of each
        self.invalid_row_numbers: list[int] = []

    @property
    def has_invalid_values(self) -> bool:
        return bool(self.invalid_row_numbers) or OTHER in self.profile.examples

    @property
    def has_srid_prefix(self) -> bool:
        return "with SRID" in self.profile.examples

    def add(self, columns: Sequence[pa.Array], row_numbers: Integers) -> None:
        if pa.types.is_string((values := columns[self.indexes[0]]).type):
            self.profile.add(values, row_numbers)
            _check_nesting(values)
            examples = self.profile.examples
            if "with SRID" in examples and "without SRID" in examples:
                self._refuse_srids([examples["with SRID"].row_number, examples["without SRID"].row_number])

    def build_geometries(self, columns: Sequence[pa.Array], row_numbers: Integers) -> pa.Array:
        """Return WKB or text, or null where a geometry is missing or known to be invalid."""
        values = columns[self.indexes[0]]
        if self.profile.examples.keys() & {"null", OTHER}:
            values = set_null(values, ~match_fully(values, _GEOMETRY))
        if pa.types.is_string(values.type):
            values = set_null(values, match_texts(values, "(?i)nan|inf"))
        return set_null(values, np.isin(row_numbers, self.invalid_row_numbers))

    def inspect(self, connection: Connection, plan: LoadPlan, batches: Iterable[Batch]) -> None:
        """Let the server parse `batches`, and record the kinds of geometries and the invalid rows."""
        for columns, row_numbers, _ in batches:
            texts = serialize_json(convert_to_text(self.build_geometries(columns, row_numbers)).to_pylist())
            report = call_step(connection, "_inspect_geometries", plan.state, texts)
            self.invalid_row_numbers += row_numbers[report["invalid_indexes"]].tolist()
            for index, *kind in report["kinds"]:
                self.kinds.setdefault(GeometryKind(*kind), int(row_numbers[index]))
        if len(row_numbers_by_srid := {kind.srid: number for kind, number in self.kinds.items()}) > 1:
            self._refuse_srids(list(row_numbers_by_srid.values()))

    def _refuse_srids(self, row_numbers: list[int]) -> None:
        raise InputError(
            f"the geometries in {self.diagnostics.format_row_numbers(sorted(row_numbers))} have different SRIDs",
            "Transform them to one coordinate system, or load them from separate files.",
        )


def _check_nesting(values: pa.Array) -> None:
    indexes = np.flatnonzero(pc.greater(pc.binary_length(values), 4 * MAX_NESTING_DEPTH).fill_null(False))
    for index in indexes[np.asarray(pc.count_substring(values.take(indexes), "(")) > MAX_NESTING_DEPTH]:
        characters = np.frombuffer(values[index].as_buffer(), np.uint8)
        parentheses = characters[(characters == ord("(")) | (characters == ord(")"))]
        check_nesting_depth(np.where(parentheses == ord("("), 1, -1).cumsum().max())
