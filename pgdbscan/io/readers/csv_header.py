"""Finding the separator and the header of a CSV file in its first lines."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pgdbscan.common.errors import InputError
from pgdbscan.io.limits import MAX_COLUMN_COUNT, check_column_count
from pgdbscan.io.positions import PositionColumns, create_missing_position_error, find_positions
from pgdbscan.io.readers.csv_records import Dialect, split_records
from pgdbscan.io.readers.text import TextChunk

_SEPARATORS = ",;\t|"
_SAMPLE_LINES = re.compile(rb"(?:[\r\n]*#[^\r\n]*){0,1000}(?:[\r\n]*[^\r\n]+){0,100}")  # after any comments

_Sample = dict[int, str]  # records by line number


@dataclass(frozen=True)
class Header:
    dialect: Dialect
    line_number: int
    text: str
    names: list[str]
    positions: list[PositionColumns]
    sample_rows: list[list[str]]  # the fields of the first records after it, with their quotes

    @cached_property
    def width(self) -> int:
        """The number of fields in a row. Separators at the end of the header alone, or of most rows, are harmless."""
        width, names = find_width(self.sample_rows), self.names
        has_surplus = any(any(row[len(names) :]) for row in self.sample_rows if len(row) == width)
        return len(names) if not width or any(names[width:]) or has_surplus else width

    @cached_property
    def export_position(self) -> PositionColumns | None:
        """The position if `export` wrote the file, which quotes its header and its text only, and ends rows with it."""
        names, last = self.names, len(self.names) - 1
        if (
            "cluster_id" in names
            and all(field.startswith('"') for field in self.dialect.split_fields(self.text))
            and any(field[:1] not in '"' for row in self.sample_rows for field in row)
        ):
            if names[-1] == "wkt":
                return PositionColumns((last,))
            if names[-2:] == ["lon", "lat"]:
                return PositionColumns((last - 1, last), is_lonlat=True)
        return None


def find_header(content: bytes, requested_names: Sequence[str]) -> Header:
    """Return the first record that names position columns and is as wide as the data rows."""
    chunk = TextChunk(next(_SAMPLE_LINES.finditer(content))[0], None)
    samples = {dialect: _read_sample(chunk, dialect) for dialect in map(Dialect, _SEPARATORS)}
    headers = filter(None, (_choose_header(dialect, sample, requested_names) for dialect, sample in samples.items()))
    if header := max(headers, key=_score_dialect, default=None):
        return header
    rows = max(([*map(dialect.split_cells, sample.values())] for dialect, sample in samples.items()), key=find_width)
    if not content.strip():
        raise InputError("the file is empty", "Check how it was saved.")
    first_full_row = next((cells for cells in rows if len(cells) >= find_width(rows)), [])
    check_column_count(len(first_full_row))
    raise create_missing_position_error(first_full_row, requested_names)


def find_width(rows: Sequence[Sequence[str]]) -> int:
    """Return the most frequent number of fields."""
    widths = Counter(map(len, rows))
    return max(widths, key=widths.__getitem__, default=0)


def _read_sample(chunk: TextChunk, dialect: Dialect) -> _Sample:
    sample: _Sample = {}
    for records in split_records([chunk], dialect):
        records = records.select(~records.has_stray_quote)
        sample.update(zip(records.line_numbers.tolist(), records.texts.to_pylist(), strict=True))
    return sample


def _choose_header(dialect: Dialect, sample: _Sample, requested_names: Sequence[str]) -> Header | None:
    rows = {line_number: dialect.split_cells(text) for line_number, text in sample.items()}
    positions = {
        line_number: list(find_positions(cells, requested_names))
        for line_number, cells in rows.items()
        if len(cells) <= MAX_COLUMN_COUNT
    }
    width = find_width([cells for cells in rows.values() if not cells[0].startswith("#")])
    if not (candidates := [line_number for line_number in positions if positions[line_number]]):
        return None
    line_number = max(candidates, key=lambda candidate: _score_header(rows[candidate], positions[candidate], width))
    sample_rows = [dialect.split_fields(text) for number, text in sample.items() if number > line_number]
    return Header(dialect, line_number, sample[line_number], rows[line_number], positions[line_number], sample_rows)


def _score_header(cells: Sequence[str], positions: list[PositionColumns], width: int) -> tuple[bool, bool, bool, int]:
    """Return a sort key that ranks a header above a title or data row that also mentions lat and lon."""
    has_number = any(cell.lstrip("-")[:1].isdigit() for cell in cells)
    return (
        len(cells) >= width - 1,
        any(position.is_certain for position in positions),
        not has_number,
        sum(map(bool, cells)),
    )


def _score_dialect(header: Header) -> tuple[bool, int, bool]:
    width, is_consistent = len(header.names), len(header.names) == find_width(header.sample_rows)
    return is_consistent and width > 1, width, is_consistent
