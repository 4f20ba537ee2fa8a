"""Encoding batches for COPY. The server reads its binary format twice as fast, but CSV can hold every type."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv
from pgpq import ArrowToPostgresBinaryEncoder

from pgdbscan.io.arrays import encode_hex

_ARROW_TYPES = {
    "text": pa.string(),
    "boolean": pa.bool_(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "double precision": pa.float64(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
}
_CSV_OPTIONS = pyarrow.csv.WriteOptions(include_header=False, batch_size=2**14)


class CopyFormat(NamedTuple):
    options: str
    # From the SQL types and the batches, which have a further column of WKB or of text, to the bytes for COPY.
    encode: Callable[[Sequence[str], Iterable[list[pa.Array]]], Iterator[bytes]]


def _encode_binary(sql_types: Sequence[str], batches: Iterable[list[pa.Array]]) -> Iterator[bytes]:
    """Raise ArrowInvalid for a type or a value that only the server can parse."""
    fields = [(str(index), _ARROW_TYPES.get(sql_type, pa.null())) for index, sql_type in enumerate(sql_types)]
    schema = pa.schema([*fields, ("geom", pa.binary())])
    if pa.null() in schema.types:
        raise pa.ArrowInvalid("a column has no binary encoder")
    encoder = ArrowToPostgresBinaryEncoder(schema)
    yield encoder.write_header()
    for columns in batches:
        if pa.types.is_string(columns[-1].type):
            raise pa.ArrowInvalid("the geometries are text")
        arrays = [values.cast(field.type) for values, field in zip(columns, schema, strict=True)]
        yield encoder.write_batch(pa.record_batch(arrays, schema=schema))
    yield encoder.finish()


def _encode_csv(_: Sequence[str], batches: Iterable[list[pa.Array]]) -> Iterator[bytes]:
    for *columns, geometries in batches:
        columns.append(convert_to_text(geometries))
        text = pa.BufferOutputStream()
        pyarrow.csv.write_csv(pa.record_batch(columns, names=[""] * len(columns)), text, _CSV_OPTIONS)
        yield text.getvalue().to_pybytes()


def convert_to_text(geometries: pa.Array) -> pa.Array:
    return geometries if pa.types.is_string(geometries.type) else encode_hex(geometries)


BINARY = CopyFormat("FORMAT binary", _encode_binary)
CSV = CopyFormat("FORMAT csv, ENCODING 'UTF8'", _encode_csv)
