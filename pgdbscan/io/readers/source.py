"""What every reader receives and returns."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from pgdbscan.common.arrays import Integers
from pgdbscan.io.positions import PositionColumns

DateOrder = Literal["dmy", "mdy"]
DecimalMark = Literal[".", ","]
OnInvalid = Literal["error", "skip"]

# Field metadata for a string column whose type the file does not declare, so that load infers it.
UNTYPED = {b"pgdbscan": b"untyped"}
# Field metadata for a string column of exact numbers.
NUMERIC = {b"pgdbscan": b"numeric"}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The caller's options for reading a file."""

    x: str | None = None
    y: str | None = None
    wkt: str | None = None
    encoding: str | None = None
    date_order: DateOrder | None = None
    layer: str | None = None
    on_invalid: OnInvalid = "error"
    srid: int | None = None
    decimal_mark: DecimalMark | None = None
    column_types: Mapping[str, str] = field(default_factory=dict)

    @property
    def position_names(self) -> list[str]:
        return [name for name in (self.x, self.y, self.wkt) if name]


class Batch(NamedTuple):
    columns: list[pa.Array]  # one for each field of the schema
    row_numbers: Integers  # the line, row or feature number of each row, for messages
    done_fraction: float | None = None  # the share of the file that has been read

    def take_first(self, row_count: int) -> "Batch":
        return Batch([values.slice(0, row_count) for values in self.columns], self.row_numbers[:row_count])


@dataclass(frozen=True, kw_only=True)
class RowSource:
    """The rows of an open file. Field names may be blank or duplicated, and `batches` can be consumed once."""

    schema: pa.Schema
    batches: Iterable[Batch]
    geometry_index: int | None = None  # of the field with WKB; None to find the position by the field names
    crs: int | str | None = None  # as declared by the file: an SRID, or the name of a CRS without one
    is_lonlat: bool = False  # whether the format implies lon/lat if neither the file nor the caller names a CRS
    position: PositionColumns | None = None  # if the format defines it
    text_indexes: Set[int] = frozenset()  # of the UNTYPED fields that `batches` has shown to be text
    decimal_mark: DecimalMark | None = "."  # what the format implies if no value shows it


def number_rows(batches: Iterable[pa.RecordBatch], row_count: int | None = None) -> Iterable[Batch]:
    """Number the rows of `batches` from 1. `row_count` is their total, if known."""
    start = 0
    for batch in batches:
        end = start + batch.num_rows
        yield Batch(batch.columns, np.arange(start + 1, end + 1), end / row_count if row_count else None)
        start = end
