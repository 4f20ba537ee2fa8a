"""The attribute table of a Shapefile.

GDAL rounds a float field to 15 decimals. So floats are written as text, in their shortest exact form, and the
field is declared numeric afterwards. Both field types hold ASCII digits, and readers accept an exponent.
"""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from pgdbscan.common.errors import InputError
from pgdbscan.io.diagnostics import FileDiagnostics
from pgdbscan.io.writers.geometries import GEOPACKAGE_HINT
from pgdbscan.io.writers.stream import Column, RowStream

MAX_NAME_BYTES = 10
_MAX_TEXT_BYTES = 254
_FLOAT_WIDTH, _FLOAT_DECIMALS = 24, 15
_DESCRIPTOR_BYTES, _TYPE_OFFSET, _DECIMALS_OFFSET = 32, 11, 17  # The file's header has the size of a descriptor.


def build_dbf_schema(columns: list[Column]) -> pa.Schema:
    return pa.schema(
        pa.field(name, pa.string(), metadata={"GDAL:OGR:width": str(_FLOAT_WIDTH)})
        if type == pa.float64()
        else pa.field(name, type)
        for name, _, type in columns
    )


def read_dbf_batches(
    stream: RowStream, columns: list[Column], diagnostics: FileDiagnostics
) -> Iterator[pa.RecordBatch]:
    text_columns = [column._replace(type=pa.string()) if column.type == pa.float64() else column for column in columns]
    for batch in stream.read_batches(text_columns):
        arrays = batch.columns
        for index, column in enumerate(columns):
            if column.type == pa.float64():
                arrays[index] = pc.ascii_lpad(arrays[index], _FLOAT_WIDTH)
            elif column.type == pa.string():
                _check_texts(column.name, arrays[index], diagnostics)
        yield pa.record_batch(arrays, batch.schema.names)


def declare_float_fields(path: Path, columns: list[Column]) -> None:
    with path.open("r+b") as file:
        for number, column in enumerate(columns, 1):
            if column.type == pa.float64():
                for offset, value in ((_TYPE_OFFSET, ord("N")), (_DECIMALS_OFFSET, _FLOAT_DECIMALS)):
                    file.seek(number * _DESCRIPTOR_BYTES + offset)
                    file.write(bytes([value]))


def _check_texts(name: str, texts: pa.Array, diagnostics: FileDiagnostics) -> None:
    if pc.greater(pc.binary_length(texts), _MAX_TEXT_BYTES).true_count:
        raise InputError(f"column {name} has text longer than a Shapefile's {_MAX_TEXT_BYTES} bytes", GEOPACKAGE_HINT)
    if pc.match_substring_regex(texts, "^$|^ | $").true_count:
        diagnostics.warn(
            f"Column {name} has empty text or outer spaces, which a Shapefile does not keep. A .gpkg file does."
        )
