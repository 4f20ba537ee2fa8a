"""The first pass over a source: it finds the position and the column types, and spools the batches."""

from dataclasses import dataclass
from itertools import chain

from pgdbscan.common.errors import InputError
from pgdbscan.common.progress import Progress, ProgressCallback
from pgdbscan.io.diagnostics import FileDiagnostics
from pgdbscan.io.limits import check_column_count
from pgdbscan.io.loading.columns import SourceColumn
from pgdbscan.io.loading.coordinates import PointColumns
from pgdbscan.io.loading.crs import Crs
from pgdbscan.io.loading.positions import Position, choose_position
from pgdbscan.io.loading.spool import Spool
from pgdbscan.io.readers.source import DecimalMark, ReadOptions, RowSource


@dataclass(frozen=True)
class ScannedSource:
    columns: dict[int, SourceColumn]  # by index in the batches, without binary geometries
    position: Position
    decimal_mark: DecimalMark | None
    spool: Spool


def scan_source(
    source: RowSource, crs: Crs, spool: Spool, options: ReadOptions, diagnostics: FileDiagnostics,
    progress: ProgressCallback,
) -> ScannedSource:  # fmt: skip
    check_column_count(len(source.schema))
    batches = (batch for batch in source.batches if len(batch.row_numbers))
    if (first_batch := next(batches, None)) is None:
        raise InputError("the source has no rows", "Check how it was saved.")
    position = choose_position(source, first_batch.columns, crs, options, diagnostics)
    columns = {index: SourceColumn(field, options, diagnostics) for index, field in enumerate(source.schema)}
    if columns[position.indexes[0]].declared_type == "bytea":
        del columns[position.indexes[0]]
    for index in columns.keys() & position.indexes:
        columns[index].exclude_codes()
    for arrays, row_numbers, done_fraction in chain([first_batch], batches):
        arrays = [columns[i].add(values, row_numbers) if i in columns else values for i, values in enumerate(arrays)]
        position.add(arrays, row_numbers)
        spool.append(arrays, row_numbers)
        progress(Progress("read", spool.row_count, round(spool.row_count / done_fraction) if done_fraction else None))
    for index in source.text_indexes:
        columns[index].profile = None
    marks = {mark for column in columns.values() if column.profile for mark in column.profile.get_decimal_marks()}
    decimal_mark = options.decimal_mark or (marks.pop() if len(marks) == 1 else source.decimal_mark)
    if isinstance(position, PointColumns):
        is_lonlat = crs.is_lonlat or (crs.srid is None and position.is_lonlat)
        decimal_mark = position.resolve_decimal_mark(options.decimal_mark, decimal_mark, is_lonlat=is_lonlat)
    return ScannedSource(columns, position, decimal_mark, spool)
