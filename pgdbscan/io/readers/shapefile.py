"""The Shapefile reader."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyogrio

from pgdbscan.common.errors import InputError
from pgdbscan.io.diagnostics import FileDiagnostics, format_excerpt
from pgdbscan.io.formats import Format
from pgdbscan.io.limits import check_row_size
from pgdbscan.io.readers.dbf import DbfHeader, count_deleted_records, read_dbf_header, retype_as_text
from pgdbscan.io.readers.gdal_layer import DAMAGED_FILE_HINT, open_gdal_layer, open_input_path, read_header
from pgdbscan.io.readers.shapefile_parts import collect_parts
from pgdbscan.io.readers.source import NUMERIC, Batch, ReadOptions, RowSource
from pgdbscan.io.readers.text import ENCODING_HINT

_ANSI_LANGUAGE_DRIVER = 87  # GDAL maps it to ISO-8859-1, but Windows writes cp1252.
_BYTE_ENCODING = "ISO-8859-1"  # GDAL drops bytes that it cannot decode, so it is told to map each one to a character.
_HEADER_BYTES = 100  # of a .shp or .shx


@contextmanager
def open_shapefile(path: Path, options: ReadOptions, diagnostics: FileDiagnostics) -> Iterator[RowSource]:
    with open_input_path(path, diagnostics) as temporary_path:
        shp_path = temporary_path.with_suffix(".shp")
        dbf_path = shp_path.with_suffix(".dbf")
        collect_parts(path, options.layer, shp_path)
        header = read_dbf_header(dbf_path, path)
        _check_geometry_files(shp_path, header.record_count, path)
        if deleted_count := count_deleted_records(dbf_path, header):
            diagnostics.warn(f"{deleted_count:,} of {header.record_count:,} features are marked deleted, and omitted.")
        encoding = options.encoding or _read_encoding(shp_path, header)
        retype_as_text(dbf_path, header.wide_integer_indexes)
        with open_gdal_layer(
            shp_path, path, deleted_count=deleted_count, encoding=encoding and _BYTE_ENCODING
        ) as source:
            fields = [
                pa.field(
                    _decode_text(field.name, encoding, path),
                    field.type,
                    metadata=NUMERIC if index in header.wide_integer_indexes else None,
                )
                for index, field in enumerate(source.schema)
            ]
            batches = (_decode_batch(batch, header, encoding, path) for batch in source.batches)
            yield replace(source, schema=pa.schema(fields), batches=batches)


def _check_geometry_files(shp_path: Path, record_count: int, path: Path) -> None:
    """Refuse files of which GDAL would return a part. Offsets and lengths are stored in 16-bit words."""
    for part_path in (shp_path, shp_path.with_suffix(".shx")):
        header = read_header(part_path, Format.SHAPEFILE, path)
        if part_path.stat().st_size < max(2 * int.from_bytes(header[24:28]), _HEADER_BYTES):
            raise InputError(f"the {part_path.suffix} file of {path} is truncated", DAMAGED_FILE_HINT)
    if (geometry_count := (2 * int.from_bytes(header[24:28]) - _HEADER_BYTES) // 8) != record_count:
        problem = f"{path} has {geometry_count:,} geometries, but its .dbf has {record_count:,} records"
        raise InputError(problem, DAMAGED_FILE_HINT)
    lengths = np.memmap(part_path, ">u4", "r", shape=_HEADER_BYTES // 4 + 2 * record_count)[_HEADER_BYTES // 4 + 1 :: 2]
    check_row_size(2 * int(lengths.max(initial=0)), f"a geometry of {path}")


def _read_encoding(shp_path: Path, header: DbfHeader) -> str | None:
    """Return the encoding that the Shapefile declares, by default UTF-8, or None for one that GDAL decodes."""
    if (cpg_path := shp_path.with_suffix(".cpg")).exists():
        with cpg_path.open(encoding="utf-8-sig", errors="replace") as file:
            if code_page := file.read(100).strip("\0 \t\r\n"):
                return _parse_code_page(code_page)
        cpg_path.unlink()  # GDAL ignores the language driver if there is a .cpg, even an empty one.
    if header.language_driver == _ANSI_LANGUAGE_DRIVER:
        return "cp1252"
    return None if header.language_driver and pyogrio.read_info(shp_path)["encoding"] == "UTF-8" else "utf-8"


def _parse_code_page(code_page: str) -> str:
    name = re.sub(r"^(?:ISO)?[ _-]?(?:8859[ _-]?|2859)(?=\d+$)", "iso8859-", code_page.upper())
    name = re.sub(r"^(?:ANSI|OEM|WINDOWS|CP)?[ _-]?(?=\d+$)", "cp", name)
    try:
        "a".encode(name)  # Unlike codecs.lookup, this refuses codecs such as zip and hex.
    except (LookupError, ValueError):
        raise InputError(
            f"the .cpg file names an unknown encoding, {format_excerpt(code_page)}", ENCODING_HINT
        ) from None
    return name


def _decode_batch(batch: Batch, header: DbfHeader, encoding: str | None, path: Path) -> Batch:
    columns = list(batch.columns)
    for index, column in enumerate(columns):
        if index in header.wide_integer_indexes:
            columns[index] = pc.if_else(pc.starts_with(column, "*"), None, column)  # dBASE fills a NULL with *.
        elif column.type == pa.string() and pc.any(is_encoded := pc.invert(pc.string_is_ascii(column))).as_py():
            texts = [_decode_text(text, encoding, path) for text in column.filter(is_encoded).to_pylist()]
            columns[index] = pc.replace_with_mask(column, is_encoded, pa.array(texts))
    return batch._replace(columns=columns)


def _decode_text(text: str, encoding: str | None, path: Path) -> str:
    try:
        return text.encode(_BYTE_ENCODING).decode(encoding) if encoding else text
    except UnicodeError:
        problem = f"{path} has text that is not {(encoding or '').upper()}: {format_excerpt(text)}"
        raise InputError(problem, ENCODING_HINT) from None
