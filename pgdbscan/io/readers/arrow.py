"""The readers of Parquet files and of frames in memory."""

import json
import os
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from shapely.errors import ShapelyError

from pgdbscan.common.errors import InputError
from pgdbscan.io.diagnostics import FileDiagnostics
from pgdbscan.io.formats import LONLAT_SRID
from pgdbscan.io.limits import BATCH_BYTES, MAX_ROW_BYTES, check_column_count, check_compression_ratio, check_row_size
from pgdbscan.io.readers.dataframe import convert_dataframe
from pgdbscan.io.readers.geoarrow import GeometryField, convert_geometries, find_geometry_fields, parse_crs
from pgdbscan.io.readers.source import ReadOptions, RowSource, number_rows

_MIN_VALUE_BYTES = 8
_BUFFER_BYTES = 2**16
# The built-in classes come from metadata or arrays that do not follow their specification.
_READ_ERRORS = (
    pa.ArrowException,
    ShapelyError,
    struct.error,
    OSError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    RuntimeError,
)


def is_frame(value: object) -> bool:
    return hasattr(value, "__arrow_c_stream__") or _is_dataframe(value)


@contextmanager
def open_frame(frame: object, options: ReadOptions, diagnostics: FileDiagnostics) -> Iterator[RowSource]:
    """Open a pandas DataFrame, a GeoDataFrame, or an object with `__arrow_c_stream__`."""
    diagnostics.unit = "row"
    with _translate_errors("the frame"):
        table = convert_dataframe(frame) if _is_dataframe(frame) else frame
        reader = pa.RecordBatchReader.from_stream(table)
    with reader:
        yield _build_source("the frame", reader, getattr(table, "num_rows", None), {})


@contextmanager
def open_parquet(path: Path, options: ReadOptions, diagnostics: FileDiagnostics) -> Iterator[RowSource]:
    diagnostics.unit = "row"
    with path.open("rb") as file:
        with _translate_errors(f"{path} as Parquet"):
            parquet = pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            schema = parquet.schema_arrow.with_metadata(parquet.metadata.metadata or {})
            check_column_count(len(schema))
            logical_fields = _find_logical_geometries(parquet)
            batches = parquet.iter_batches(_choose_batch_size(file, parquet.metadata), use_threads=False)
        reader = pa.RecordBatchReader.from_batches(schema, batches)
        yield _build_source(str(path), reader, parquet.metadata.num_rows, logical_fields)


def _is_dataframe(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("pandas"), "DataFrame", ()))


@contextmanager
def _translate_errors(description: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _READ_ERRORS as error:
        problem = f"invalid or missing {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise InputError(f"cannot read {description}: {problem}", "Check that it is complete and valid.") from None


def _choose_batch_size(file: BinaryIO, metadata: pq.FileMetaData) -> int:
    """Return a row count that bounds a decoded batch, even if every row repeats the longest value of a dictionary."""
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    check_compression_ratio(os.fstat(file.fileno()).st_size, sum(group.total_byte_size for group in groups))
    paths = [column.path for column in metadata.schema if column.physical_type == "BYTE_ARRAY"]
    parquet = pq.ParquetFile(
        file, metadata=metadata, read_dictionary=paths, buffer_size=_BUFFER_BYTES, pre_buffer=False
    )
    batch_size = BATCH_BYTES // _MIN_VALUE_BYTES
    for index, group in enumerate(groups):
        if group.num_rows:
            value_count = sum(group.column(column).num_values for column in range(group.num_columns))
            row_bytes = max(group.total_byte_size, _MIN_VALUE_BYTES * value_count) // group.num_rows
            check_row_size(row_bytes, "a row")
            first_row = next(parquet.iter_batches(1, [index], paths, use_threads=False), None) if paths else None
            longest_bytes = sum(map(_measure_longest_value, first_row.columns if first_row else []))
            batch_size = min(batch_size, BATCH_BYTES // (row_bytes + 1), MAX_ROW_BYTES // (longest_bytes + 1))
    return max(batch_size, 1)


def _measure_longest_value(values: pa.Array) -> int:
    if not isinstance(values, pa.DictionaryArray):
        return int(values.nbytes)
    return pc.max(pc.binary_length(values.dictionary)).as_py() or 0


def _find_logical_geometries(parquet: pq.ParquetFile) -> dict[int, GeometryField]:
    """Return the top-level columns that have Parquet's type GEOMETRY or GEOGRAPHY, by index."""
    geometry_fields, names = {}, parquet.schema_arrow.names
    for column in parquet.schema:
        logical_type = json.loads(column.logical_type.to_json())
        if logical_type.get("Type") in ("Geometry", "Geography") and column.path in names:
            crs = logical_type.get("crs") or "OGC:CRS84"
            if isinstance(crs, str) and crs.startswith("projjson:"):
                crs = json.loads(parquet.metadata.metadata[crs.removeprefix("projjson:").encode()])
            geometry_fields[names.index(column.path)] = GeometryField("wkb", parse_crs(crs))
    return geometry_fields


def _parse_geo_metadata(schema: pa.Schema) -> dict[str, Any]:
    return dict(json.loads((schema.metadata or {}).get(b"geo", "{}")))


def _find_geometries(
    schema: pa.Schema, logical_fields: dict[int, GeometryField]
) -> tuple[dict[int, GeometryField], int | None]:
    """Return the geometry fields by index, and the index of the primary one. GeoParquet metadata takes precedence."""
    geo, geometry_fields = _parse_geo_metadata(schema), logical_fields | find_geometry_fields(schema)
    for name, column in geo.get("columns", {}).items():
        if name in schema.names:  # The metadata outlives a selection of columns.
            crs = parse_crs(column["crs"]) if "crs" in column else LONLAT_SRID
            geometry_fields[schema.names.index(name)] = GeometryField(column["encoding"].lower(), crs)
    indexes = {schema.names[index]: index for index in geometry_fields}
    return geometry_fields, indexes.get(geo.get("primary_column", "geometry"), min(geometry_fields, default=None))


def _find_covering_names(schema: pa.Schema) -> set[str]:
    """Return the columns that only hold the bounding boxes of a geometry column."""
    columns = _parse_geo_metadata(schema).get("columns", {}).values()
    paths = (path for column in columns for path in column.get("covering", {}).get("bbox", {}).values())
    return {path[0] for path in paths if len(path) > 1}


def _build_source(
    description: str,
    reader: pa.RecordBatchReader,
    row_count: int | None,
    logical_fields: dict[int, GeometryField],
) -> RowSource:
    """Return a source in which the primary geometry is WKB, and any other is WKT."""
    with _translate_errors(description):
        geometry_fields, primary_index = _find_geometries(reader.schema, logical_fields)
        covering_names = _find_covering_names(reader.schema)
    names = {index: name for index, name in enumerate(reader.schema.names) if name not in covering_names}

    def convert_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
        batch.validate(full=True)
        columns = batch.columns
        for index, (encoding, _) in geometry_fields.items():
            columns[index] = convert_geometries(columns[index], encoding, as_text=index != primary_index)
        return pa.record_batch([columns[index] for index in names], list(names.values()))

    def read_batches() -> Iterator[pa.RecordBatch]:
        with _translate_errors(description):
            yield from map(convert_batch, _resize_batches(reader))

    with _translate_errors(description):
        empty_batch = pa.record_batch([pa.nulls(0, field.type) for field in reader.schema], reader.schema)
        source = RowSource(schema=convert_batch(empty_batch).schema, batches=number_rows(read_batches(), row_count))
        if primary_index is None:
            return source
        return replace(source, geometry_index=list(names).index(primary_index), crs=geometry_fields[primary_index].crs)


def _resize_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Split large batches, and concatenate small ones."""
    pending, pending_bytes = [], 0
    for batch in batches:
        step = max(BATCH_BYTES * batch.num_rows // max(batch.nbytes, 1), 1)
        for start in range(0, batch.num_rows, step):
            pending.append(batch.slice(start, step))
            pending_bytes += pending[-1].nbytes
            if pending_bytes > BATCH_BYTES // 2:
                yield pa.concat_batches(pending)
                pending, pending_bytes = [], 0
    if pending:
        yield pa.concat_batches(pending)
