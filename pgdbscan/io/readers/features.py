"""Arrow batches from features that have no declared schema, as in GeoJSON, GPX and KML."""

import json
import marshal
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import IO, Any, NamedTuple

import pyarrow as pa

from pgdbscan.common.errors import InputError
from pgdbscan.io.diagnostics import FileDiagnostics, format_excerpt
from pgdbscan.io.limits import BATCH_BYTES, check_column_count
from pgdbscan.io.readers.source import NUMERIC, RowSource, number_rows
from pgdbscan.io.readers.wkb import GEOMETRY_ERRORS, INVALID_WKB

_MAX_BATCH_ROWS = 4096  # Sparse properties expand to one cell for each row and column.


class Feature(NamedTuple):
    geometry: Any  # None, or JSON values for the format's encoder
    properties: dict[str, Any]
    id: Any
    end_offset: int  # in the file, to size the batches


@dataclass
class ColumnSummary:
    """What determines the type of a column."""

    first_rows: dict[type, int] = field(default_factory=dict)  # the first feature number with each Python type
    integer_bits: int = 0  # of the largest integer, without the sign

    def update(self, values: list[Any], first_row: int) -> None:
        types = list(map(type, values))
        for value_type in set(types) - {type(None)}:
            self.first_rows.setdefault(value_type, first_row + types.index(value_type))
        if integers := int in types and [value for value in values if type(value) is int]:
            self.integer_bits = max(self.integer_bits, max(max(integers), ~min(integers), 0).bit_length())

    def build_field(self, name: str, diagnostics: FileDiagnostics) -> pa.Field:
        types = set(self.first_rows)
        if types <= {str}:
            return pa.field(name, pa.string())
        if types == {bool}:
            return pa.field(name, pa.bool_())
        if types == {int} and self.integer_bits < 64:
            return pa.field(name, pa.int64())
        if types <= {int, float}:
            is_exact = self.integer_bits <= 53
            return pa.field(name, pa.float64()) if is_exact else pa.field(name, pa.string(), metadata=NUMERIC)
        if types <= {list, dict}:
            return pa.field(name, pa.json_())
        example = diagnostics.format_row_numbers(sorted(self.first_rows.values())[1:2])
        diagnostics.warn(f"Column {name} is text, as its values have several types: see {example}.")
        return pa.field(name, pa.string())


class FeatureSpool:
    """Holds features in a temporary file, since the columns and their types are known only after the last one."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._batch_sizes: list[int] = []
        self._row_count = 0
        self._columns: dict[str | None, ColumnSummary] = {}  # None is the key of the features' ids.
        self._ids_equal_property = True

    def write_features(self, features: Iterable[Feature]) -> None:
        batch: list[Feature] = []
        for feature in features:
            batch.append(feature)
            if len(batch) == _MAX_BATCH_ROWS or feature.end_offset - batch[0].end_offset > BATCH_BYTES:
                self._write_batch(batch)
                batch = []
        if batch:
            self._write_batch(batch)

    def build_fields(self, diagnostics: FileDiagnostics) -> dict[str | None, pa.Field]:
        """Return a field for each property name, and for the key None if the features' ids add information."""
        names: dict[str | None, str] = {name: name for name in self._columns if name is not None}
        if not self._ids_equal_property and self._columns[None].first_rows:
            names = {None: "feature_id" if "id" in names else "id", **names}
        return {key: self._columns[key].build_field(name, diagnostics) for key, name in names.items()}

    def build_source(self, fields: dict[str | None, pa.Field], encode: Callable[[Any], bytes]) -> RowSource:
        """Return the rows with `fields`, and the geometry that `encode` converts to WKB."""
        schema = pa.schema([*fields.values(), pa.field("geometry", pa.binary())])
        batches = (pa.record_batch(arrays, schema=schema) for arrays in self._read_arrays(fields, encode))
        return RowSource(
            schema=schema, batches=number_rows(batches, self._row_count), geometry_index=len(fields), is_lonlat=True
        )

    def _write_batch(self, features: list[Feature]) -> None:
        geometries, rows, ids, _ = zip(*features, strict=True)
        names = dict.fromkeys(chain.from_iterable(rows))
        check_column_count(len((names.keys() | self._columns.keys()) - {None}))
        columns = {None: list(ids)} | {name: [row.get(name) for row in rows] for name in names}
        for key, values in columns.items():
            self._columns.setdefault(key, ColumnSummary()).update(values, self._row_count + 1)
        self._ids_equal_property &= columns[None] == columns.get("id", [None] * len(ids))
        self._batch_sizes.append(self._file.write(marshal.dumps((geometries, columns))))
        self._row_count += len(features)

    def _read_arrays(
        self, fields: dict[str | None, pa.Field], encode: Callable[[Any], bytes]
    ) -> Iterator[list[pa.Array]]:
        self._file.seek(0)
        for size_bytes in self._batch_sizes:
            geometries, columns = marshal.loads(self._file.read(size_bytes))
            arrays = [
                _build_array(columns[key], column) if key in columns else pa.nulls(len(geometries), column.type)
                for key, column in fields.items()
            ]
            yield [*arrays, pa.array([_encode_or_mark(geometry, encode) for geometry in geometries], pa.binary())]


@contextmanager
def open_feature_spool() -> Iterator[FeatureSpool]:
    with tempfile.TemporaryFile(prefix="pgdbscan-") as file:
        try:
            yield FeatureSpool(file)
        except UnicodeEncodeError as error:
            problem = (
                f"the text {format_excerpt(error.object)} has an unpaired surrogate, which PostgreSQL cannot store"
            )
            raise InputError(problem, "Remove that escape sequence.") from None


def _build_array(values: list[Any], column: pa.Field) -> pa.Array:
    if column.type not in (pa.string(), pa.json_()):
        return pa.array(values, column.type)
    texts = [
        value if value is None or type(value) is str else json.dumps(value, ensure_ascii=False) for value in values
    ]
    return pa.array(texts, pa.string()).cast(column.type)


def _encode_or_mark(geometry: Any, encode: Callable[[Any], bytes]) -> bytes | None:
    try:
        return None if geometry is None else encode(geometry)
    except GEOMETRY_ERRORS:
        return INVALID_WKB
