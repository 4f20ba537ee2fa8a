"""A worksheet as CSV text, so that the CSV reader's rules apply to it.

openpyxl streams the rows. The faster calamine allocates the bounding rectangle of the cells, which is gigabytes for a
sheet with one distant cell.
"""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import date, datetime, time, timedelta
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from pgdbscan.common.errors import InputError
from pgdbscan.io.diagnostics import FileDiagnostics, format_excerpt
from pgdbscan.io.formats import Format, require_module
from pgdbscan.io.limits import (
    BATCH_BYTES,
    MAX_COMPRESSION_RATIO,
    check_column_count,
    check_compression_ratio,
    check_row_size,
)
from pgdbscan.io.readers.csv import read_csv
from pgdbscan.io.readers.source import ReadOptions, RowSource
from pgdbscan.io.readers.text import TextChunk

_MAX_ROW_COUNT = 2**20  # Excel's own limit
_SAMPLE_BYTES = 2**18
_NEEDS_QUOTES = re.compile(r'[",\r\n]|^\s|\s$')
_AMBIGUOUS_NUMBER = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_ZERO_PADDED_FORMAT = re.compile("0{2,20}")
_SAVE_HINT = "Save it again as .xlsx without a password, or as CSV."


def open_workbook(path: Path, options: ReadOptions, diagnostics: FileDiagnostics) -> AbstractContextManager[RowSource]:
    diagnostics.unit = "row"
    return nullcontext(
        read_csv(_read_sheet_chunks(path, options, diagnostics), options, diagnostics, is_worksheet=True)
    )


def _read_sheet_chunks(path: Path, options: ReadOptions, diagnostics: FileDiagnostics) -> Iterator[TextChunk]:
    """Yield the sheet that `options.layer` names, with one record for each row from row 1."""
    require_module("openpyxl", Format.EXCEL)
    import openpyxl

    with path.open("rb") as file:
        with _translate_errors(path):
            _check_archive(file)
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            sheets = {sheet.title: sheet for sheet in workbook.worksheets}
            declared_row_counts = {name: sheet.max_row for name, sheet in sheets.items()}
            name = _choose_sheet(sheets, options.layer)
        records, row_count, text_bytes = _format_records(_read_rows(sheets[name])), 0, 0
        while True:
            content = bytearray()
            with _translate_errors(path):
                while len(content) < BATCH_BYTES and (record := next(records, None)):
                    content += record.encode()
                    row_count += 1
            if not content:
                return
            text_bytes += len(content)
            check_compression_ratio(path.stat().st_size, text_bytes)  # Many cells can share one long string.
            yield TextChunk(bytes(content), row_count / max(declared_row_counts[name] or _MAX_ROW_COUNT, row_count))


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles and extensions
            yield
    except InputError:
        raise
    except Exception as error:  # openpyxl does not validate, so a corrupt file can raise any class.
        raise InputError(f"cannot read {path} as an Excel workbook: {format_excerpt(str(error))}", _SAVE_HINT) from None


def _check_archive(file: BinaryIO) -> None:
    """Limit the compression ratio from 1 MB up, since parsed XML can take a hundred times its size."""
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            is_xml = member.filename.endswith((".xml", ".rels"))
            if is_xml and member.file_size > max(2**20, MAX_COMPRESSION_RATIO * member.compress_size):
                raise InputError(
                    f"the workbook expands to more than {MAX_COMPRESSION_RATIO} times its size", _SAVE_HINT
                )
        check_compression_ratio(file.seek(0, 2), sum(member.file_size for member in archive.infolist()))


def _choose_sheet(sheets: dict[str, Any], layer: str | None) -> str:
    if layer in sheets:
        return layer
    names = [name for name, sheet in sheets.items() if any(_read_rows(sheet))]
    if not names:
        raise InputError("the workbook is empty", "Check how it was saved.")
    if layer is None and len(names) == 1:
        return names[0]
    problem = f"the workbook has {len(names)} sheets" if layer is None else f"the workbook has no sheet {layer!r}"
    raise InputError(problem, f"Set the option layer to one of: {', '.join(map(format_excerpt, names))}.")


def _read_rows(sheet: Any) -> Iterator[list[str]]:
    """Yield the CSV fields of each row, up to its last value."""
    sheet.reset_dimensions()  # Some programs declare a range that omits cells.
    for row_number, cells in enumerate(sheet.iter_rows(), 1):
        if row_number > _MAX_ROW_COUNT:
            raise InputError(f"sheet {sheet.title!r} has more than {_MAX_ROW_COUNT:,} rows", _SAVE_HINT)
        if not cells:
            yield []
            continue
        cells = [cell for cell in cells if cell.value not in (None, "")]
        check_column_count(width := max((cell.column for cell in cells), default=0))
        fields, size_bytes = [""] * width, 0
        for cell in cells:
            fields[cell.column - 1] = field = _format_cell(cell)
            check_row_size(size_bytes := size_bytes + len(field), "a row")
        yield fields


def _format_records(rows: Iterator[list[str]]) -> Iterator[str]:
    """Pad each row to the width of the widest of the first rows. A blank row becomes an empty line."""
    sample: list[list[str]] = []
    sample_bytes = 0
    for fields in rows:
        sample.append(fields)
        if (sample_bytes := sample_bytes + sum(map(len, fields)) + len(fields)) > _SAMPLE_BYTES:
            break
    width = max(map(len, sample), default=0)
    for fields in chain(sample, rows):
        yield ",".join(fields) + "," * (width - len(fields)) + "\n" if fields else "\n"


def _format_cell(cell: Any) -> str:
    match value := cell.value:
        case str():
            text = value.replace("_x000D_", "\r")  # openpyxl does not decode Excel's escape.
            return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
        case bool():
            return str(value).lower()
        case int() if _ZERO_PADDED_FORMAT.fullmatch(cell.number_format):  # such as a postal code
            return str(value).zfill(len(cell.number_format))
        case float() if _AMBIGUOUS_NUMBER.fullmatch(text := repr(value)):
            return text + "0"  # Its point is not a thousands mark.
        case datetime() if value.time() == time.min and "h" not in cell.number_format.lower():
            return value.date().isoformat()
        case date() | time():
            return value.isoformat()
        case timedelta():
            return f"PT{str(value.total_seconds()).removesuffix('.0')}S"
        case _:
            return str(value).removesuffix(".0")
