"""The SQL type of each Arrow type, and the conversion of values that Arrow's CSV writer cannot format."""

import json

import pyarrow as pa
from pyarrow import types

from pgdbscan.io.arrays import encode_hex, join_texts
from pgdbscan.io.loading.inference import Conversion
from pgdbscan.io.readers.source import NUMERIC


def choose_conversion(field: pa.Field) -> Conversion:
    arrow_type = field.type
    if types.is_dictionary(arrow_type):
        sql_type, convert = choose_conversion(field.with_type(arrow_type.value_type))
        return Conversion(sql_type, lambda values: convert(values.dictionary_decode()))
    if isinstance(arrow_type, pa.BaseExtensionType):
        sql_type, convert = choose_conversion(field.with_type(arrow_type.storage_type))
        if arrow_type.extension_name == "arrow.uuid":
            return Conversion("uuid", lambda values: encode_hex(values.storage))
        sql_type = "jsonb" if arrow_type.extension_name == "arrow.json" else sql_type
        return Conversion(sql_type, lambda values: convert(values.storage))
    if types.is_nested(arrow_type):
        return Conversion("jsonb", lambda values: pa.array(map(_serialize_json, values.to_pylist()), pa.string()))
    if "binary" in str(arrow_type):
        return Conversion("bytea", lambda values: join_texts("\\x", encode_hex(values)))
    if types.is_duration(arrow_type):
        unit = {"s": " seconds", "ms": " milliseconds", "us": " microseconds", "ns": " microseconds"}[arrow_type.unit]
        arrow_type = pa.duration("us") if arrow_type.unit == "ns" else arrow_type
        return Conversion(
            "interval", lambda values: join_texts(values.cast(arrow_type, safe=False).cast("string"), unit)
        )
    if types.is_timestamp(arrow_type) and arrow_type.tz:
        return Conversion("timestamptz", lambda values: values.cast(pa.timestamp(arrow_type.unit, "UTC")))
    if types.is_float16(arrow_type):
        return Conversion("real", lambda values: values.cast(pa.float32()))
    if field.metadata == NUMERIC:
        return Conversion("numeric")
    for is_type, sql_type in _SQL_TYPES.items():
        if is_type(arrow_type):
            return Conversion(sql_type)
    return Conversion("text", lambda values: values.cast(pa.string()))


_SQL_TYPES = {
    types.is_boolean: "boolean",
    types.is_uint64: "numeric",
    types.is_integer: "bigint",
    types.is_float32: "real",
    types.is_float64: "double precision",
    types.is_decimal: "numeric",
    types.is_date: "date",
    types.is_time: "time",
    types.is_timestamp: "timestamp",
}


def _serialize_json(value: object) -> str | None:
    if value is None:
        return None
    text = json.dumps(value, ensure_ascii=False, default=lambda item: item.hex() if type(item) is bytes else str(item))
    if "NaN" in text or "Infinity" in text:  # JSON has no such numbers, so they become strings.
        return json.dumps(json.loads(text, parse_constant=str), ensure_ascii=False)
    return text
