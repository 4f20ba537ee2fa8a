"""The names and types of a file's columns. A column is text unless the format has an exact type for all its values."""

from dataclasses import replace

import pyarrow as pa

from pgdbscan.io.formats import Format
from pgdbscan.io.names import assign_unique_names
from pgdbscan.io.writers.destination import Destination
from pgdbscan.io.writers.profile import Profile
from pgdbscan.io.writers.stream import Column, render_sql
from pgdbscan.postgres.plan import FileColumn, FileRows

_FORMATS_WITHOUT_INFINITY = (Format.GEOJSON, Format.GEOJSON_LINES, Format.SHAPEFILE)
_TEXT_FORMATS = (Format.CSV, Format.GEOJSON, Format.GEOJSON_LINES)
_NUMBER_TYPE_NAMES = ("int2", "int4", "int8", "float4", "float8", "numeric")

# to_json gives ISO 8601 under any DateStyle. Other types need no conversion.
_TEXT_TEMPLATES = {
    **dict.fromkeys(("date", "timestamp"), "btrim(to_json($a)::text, '\"')"),
    "timestamptz": "btrim(to_json(timezone('UTC', $a))::text, '\"')"
    " || CASE WHEN $a >= '0001-01-01 00:00Z' AND $a < 'infinity' THEN 'Z' ELSE '' END",
    **dict.fromkeys(("geometry", "geography"), "st_asewkt($a::geometry, 25)"),
    **dict.fromkeys(_NUMBER_TYPE_NAMES, "$a"),
}
_IS_FINITE = "$a > '-Infinity' AND $a < 'Infinity'"
_IS_EXACT_FLOAT = (
    "CASE WHEN $a = '0' OR abs($a) BETWEEN '1e-300' AND '1e300' THEN $a::float8::text::numeric = $a"
    " ELSE $a::text IN ('NaN', 'Infinity', '-Infinity') END"
)


def list_type_conditions(rows: FileRows, file_format: Format) -> list[str]:
    """Return the conditions whose results `build_columns` needs."""
    return [
        condition
        for column in (*rows.source_columns, *_list_label_columns(rows, file_format))
        for _, condition in _list_exact_types(rows, column, file_format)
        if condition
    ]


def build_columns(rows: FileRows, profile: Profile, destination: Destination) -> list[Column]:
    """Return the columns other than the geometry."""
    label_columns, diagnostics = _list_label_columns(rows, destination.format), destination.diagnostics
    if FileColumn("kind", "text", "NULL") in label_columns:
        diagnostics.warn("Column kind is empty. To fill it, cluster with the option kind_column.")
    label_names = [column.name for column in label_columns]
    names = assign_unique_names([column.name for column in rows.source_columns], label_names, diagnostics)
    columns = []
    for name, column in zip(names + label_names, (*rows.source_columns, *label_columns), strict=True):
        exact_types = _list_exact_types(rows, column, destination.format)
        arrow_type = next((type for type, condition in exact_types if condition not in profile.failed_conditions), None)
        if arrow_type is None and column.type_name in _NUMBER_TYPE_NAMES:
            diagnostics.warn(
                f"Column {name} is written as text: {destination.format} has no exact type for its numbers."
            )
        is_cast = column.type_name == "numeric" and arrow_type == pa.float64()  # which removes trailing zeros
        template = "$a::float8" if is_cast else _TEXT_TEMPLATES.get(column.type_name, "$a::text")
        columns.append(Column(name, render_sql(rows, template, column.sql), arrow_type or pa.string()))
    return columns


def rename_columns(
    columns: list[Column], reserved_names: list[str], destination: Destination, max_bytes: int = 63
) -> list[Column]:
    names = assign_unique_names([column.name for column in columns], reserved_names, destination.diagnostics, max_bytes)
    return [column._replace(name=name) for column, name in zip(columns, names, strict=True)]


def _list_label_columns(rows: FileRows, file_format: Format) -> list[FileColumn]:
    """An infinite distance is undefined, so it is NULL in a format without infinity."""
    return [
        replace(column, sql=f"NULLIF({column.sql}, 'Infinity')")
        if column.type_name == "float8" and file_format in _FORMATS_WITHOUT_INFINITY
        else column
        for column in rows.label_columns
    ]


def _list_exact_types(rows: FileRows, column: FileColumn, file_format: Format) -> list[tuple[pa.DataType, str]]:
    """Return the types to try, each with the condition under which it stores a value exactly, or "" if always."""
    is_shapefile = file_format == Format.SHAPEFILE
    is_integer = "length($a::text) <= 18" if is_shapefile else f"$a BETWEEN '{-(2**63)}' AND '{2**63 - 1}'"
    # SQLite stores NaN as NULL.
    is_float = (
        _IS_FINITE if file_format in _FORMATS_WITHOUT_INFINITY else "$a <> 'NaN'" * (file_format == Format.GEOPACKAGE)
    )
    is_time = "$a >= '0001-01-02' AND $a < '9999-12-31'"
    match column.type_name:
        case "bool":
            types = [(pa.bool_(), "")]
        case "int2" | "int4" | "int8":
            types = [(pa.int64(), is_integer * (is_shapefile and column.type_name == "int8"))]
        case "float4" | "float8":
            types = [(pa.float64(), is_float)]
        case "numeric" if file_format == Format.CSV:
            types = [(pa.decimal128(38), "")]
        case "numeric":
            types = [
                (pa.int64(), f"scale($a) = 0 AND {is_integer}"),
                (pa.float64(), " AND ".join(filter(None, (_IS_EXACT_FLOAT, is_float)))),
            ]
        case "date" | "timestamp" | "timestamptz" if file_format in _TEXT_FORMATS:
            types = [(pa.date32(), "")]
        case "date" if file_format != Format.FLATGEOBUF:  # which would add a time
            types = [(pa.date32(), is_time)]
        case "timestamp" | "timestamptz" if not is_shapefile:
            time_zone = "UTC" if column.type_name == "timestamptz" else None
            if file_format == Format.GEOPARQUET:
                types = [(pa.timestamp("us", time_zone), is_time)]
            else:  # GDAL keeps milliseconds.
                types = [(pa.timestamp("ms", time_zone), f"{is_time} AND $a = $a::{column.type_name.upper()}(3)")]
        case _:
            types = []
    return [(type, render_sql(rows, condition, column.sql)) for type, condition in types]
