"""What GDAL does not report about the .dbf file of a Shapefile."""

import shutil
import struct
from pathlib import Path
from typing import NamedTuple

from pgdbscan.common.errors import InputError
from pgdbscan.io.limits import BATCH_BYTES
from pgdbscan.io.readers.gdal_layer import DAMAGED_FILE_HINT

_HEADER = struct.Struct("<4xIHH17xB2x")
_FIELD = struct.Struct("<c10xc4xBB14x")  # the first byte of the name, the type, the width and the decimal count
_FIELD_TYPE_OFFSET = 11
_MAX_INTEGER_WIDTH = 18  # GDAL reads a wider field as a float.


class DbfHeader(NamedTuple):
    record_count: int
    header_bytes: int
    record_bytes: int
    language_driver: int  # the LDID, which stands for a code page
    wide_integer_indexes: list[int]  # of the fields whose digits a float may not hold


def read_dbf_header(dbf_path: Path, display_path: Path) -> DbfHeader:
    with dbf_path.open("rb") as file:
        content = file.read(2**16).ljust(_HEADER.size, b"\0")
    record_count, header_bytes, record_bytes, language_driver = _HEADER.unpack_from(content)
    if not record_bytes or dbf_path.stat().st_size < header_bytes + record_count * record_bytes:
        raise InputError(f"the .dbf file of {display_path} is truncated", DAMAGED_FILE_HINT)
    wide_integer_indexes = []
    descriptors = content[_HEADER.size : header_bytes - header_bytes % _FIELD.size]
    for index, (first_byte, field_type, width, decimal_count) in enumerate(_FIELD.iter_unpack(descriptors)):
        if first_byte == b"\r":
            break
        if field_type == b"N" and width > _MAX_INTEGER_WIDTH and not decimal_count:
            wide_integer_indexes.append(index)
    return DbfHeader(record_count, header_bytes, record_bytes, language_driver, wide_integer_indexes)


def count_deleted_records(dbf_path: Path, header: DbfHeader) -> int:
    batch_rows, deleted_count = BATCH_BYTES // header.record_bytes, 0
    with dbf_path.open("rb") as file:
        file.seek(header.header_bytes)
        for start in range(0, header.record_count, batch_rows):
            records = file.read(min(batch_rows, header.record_count - start) * header.record_bytes)
            deleted_count += records[:: header.record_bytes].count(b"*")
    return deleted_count


def retype_as_text(dbf_path: Path, field_indexes: list[int]) -> None:
    """Replace `dbf_path`, which may be a link, with a copy that declares the fields as text."""
    if field_indexes:
        copy_path = shutil.copyfile(dbf_path, dbf_path.with_suffix(".copy"))
        with copy_path.open("r+b") as file:
            for index in field_indexes:
                file.seek(_HEADER.size + index * _FIELD.size + _FIELD_TYPE_OFFSET)
                file.write(b"C")
        copy_path.replace(dbf_path)
