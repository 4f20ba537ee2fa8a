"""The CSV writer. Its output is safe to open in a spreadsheet, and `load` reads the same values from it."""

import codecs
import gzip
from contextlib import nullcontext

import pyarrow as pa
import pyarrow.compute as pc

from pgdbscan.io.arrays import get_text_buffer, join_texts
from pgdbscan.io.formats import FORMULA_PATTERN, LONLAT_SRID, is_compressed
from pgdbscan.io.writers.columns import rename_columns
from pgdbscan.io.writers.destination import Destination
from pgdbscan.io.writers.profile import Profile
from pgdbscan.io.writers.stream import Column, RowStream, render_sql
from pgdbscan.io.writers.text import format_numbers, read_text_batches
from pgdbscan.postgres.plan import FileRows


def write_csv(stream: RowStream, columns: list[Column], profile: Profile, destination: Destination) -> None:
    position = _build_position_columns(stream.rows, profile)
    # A table that was loaded has its coordinates in columns already.
    duplicate_names = {
        name
        for name, condition in build_axis_conditions(stream.rows).items()
        if condition not in profile.failed_conditions and any(column.name == name for column in position)
    }
    columns = [column for column in columns if column.name not in duplicate_names]
    columns = rename_columns(columns, [column.name for column in position], destination) + position
    separator = "\t" if destination.path.name.lower().endswith((".tsv", ".tsv.gz")) else ","
    header = separator.join(_quote_texts(pa.array(column.name for column in columns)).to_pylist())
    with (
        destination.replacement.open(destination.path) as raw_file,
        gzip.GzipFile("", "wb", 6, raw_file) if is_compressed(destination.path) else nullcontext(raw_file) as file,
    ):
        file.write(codecs.BOM_UTF8)  # Without a BOM, Excel decodes the file with the local code page.
        file.write(f"{header}\r\n".encode())
        for arrays in read_text_batches(stream, columns):
            fields = [
                _quote_texts(array) if column.type == pa.string() else format_numbers(array, column)
                for column, array in zip(columns, arrays, strict=True)
            ]
            lines = pc.binary_join_element_wise(*fields, separator, null_handling="replace")
            file.write(get_text_buffer(join_texts(lines, "\r\n")))


def build_axis_conditions(rows: FileRows) -> dict[str, str]:
    """For each numeric column that is named like an axis, return the condition that it equals the coordinate."""
    conditions = {}
    for name, function in _get_axis_functions(rows).items():
        coordinate = render_sql(rows, f"CASE st_geometrytype($a) WHEN 'ST_Point' THEN {function}($a) END")
        for column in rows.source_columns:
            if column.name == name and column.type_name in ("int2", "int4", "int8", "float4", "float8", "numeric"):
                template = "$a" if column.type_name == "float8" else "$a::text::float8"
                conditions[name] = f"{render_sql(rows, template, column.sql)} IS NOT DISTINCT FROM {coordinate}"
    return conditions


def _get_axis_functions(rows: FileRows) -> dict[str, str]:
    return {"lon": "st_x", "lat": "st_y"} if rows.srid == LONLAT_SRID else {"x": "st_x", "y": "st_y"}


def _build_position_columns(rows: FileRows, profile: Profile) -> list[Column]:
    """Return x and y columns for points, and a WKT column unless all geometries are 2-D lon/lat points."""
    columns = []
    if is_point_data := profile.geometry_types <= {"Point"}:
        for name, function in _get_axis_functions(rows).items():
            columns.append(Column(name, render_sql(rows, f"{function}($a)", profile.geometry_sql), pa.float64()))
    if not is_point_data or rows.srid != LONLAT_SRID or profile.has_z or profile.has_m:
        prefix = "" if rows.srid == LONLAT_SRID else f"'SRID={rows.srid or 0};' || "
        # 25 decimals keep all 17 digits of the smallest number that is printed without an exponent.
        columns.append(Column("wkt", prefix + render_sql(rows, "st_astext($a, 25)", profile.geometry_sql), pa.string()))
    return columns


def _quote_texts(texts: pa.Array) -> pa.Array:
    opening = pc.if_else(pc.match_substring_regex(texts, f"^{FORMULA_PATTERN}"), "\"'", '"')
    return join_texts(opening, pc.replace_substring(texts, '"', '""'), '"')
