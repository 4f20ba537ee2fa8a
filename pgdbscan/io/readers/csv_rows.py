"""Telling the data rows of a CSV file from its units, totals and notes."""

import re
from collections.abc import Sequence

from pgdbscan.io.readers.csv_header import Header

_POSITION = re.compile(
    r"[-+\u2212NSEW ]*[.,]?\d|(?:SRID=\d+;)?[A-Z]{3}[A-Z ]*\((?:\(|[A-Z]{5}|[-\d.]+ [-\d.])", re.IGNORECASE
)
_UNIT = re.compile(r"\W?(?:°|(?:decimal )?deg|m\b|meters|metres|ft\b|feet)", re.IGNORECASE)
_TOTAL = re.compile(
    r"(?:grand |sub|ins)?(?:totals?|totale|totaal|sum|summe|suma|somme|gesamt\w*)(?: ?[:(].*)?", re.IGNORECASE
)
_NOTE = re.compile(r"[#*(`©\x1a]|[^:]*: ")


def is_data_row(line: str, header: Header) -> bool:
    """Return whether `line` is a complete row when it is read alone, with unpaired quotes as ordinary characters."""
    cells = header.dialect.split_cells(line + "\n")
    position_cells = _get_position_cells(cells, header)
    return len(cells) == header.width and (any(map(_POSITION.match, position_cells)) or not any(position_cells))


def is_units_row(cells: Sequence[str], header: Header) -> bool:
    position_cells = _get_position_cells(cells, header)
    has_units = all(_UNIT.match(cell) or (cell == "-" and not cells[0]) for cell in position_cells)
    return bool(position_cells) and has_units and "number" not in _classify_cells(cells)


def is_footer(cells: Sequence[str], header: Header) -> bool:
    """Return whether a row that no data row follows is a total or a note."""
    values, is_short = [cell for cell in cells if cell] or [""], len(cells) < len(header.names)
    is_total = bool(_TOTAL.fullmatch(values[0]))
    if is_short or not any(map(_POSITION.match, _get_position_cells(cells, header))):
        is_sentence = len(cells) == 1 and is_short and cells[0].count(" ") > 1
        return is_total or is_sentence or bool((is_short or len(values) == 1) and _NOTE.match(cells[0]))
    # A total may sum the coordinates too. Unlike a row that is named Total, it lacks a value that other rows have.
    sample_columns = zip(*map(_classify_cells, header.sample_rows), strict=False)
    return is_total and any(
        kind != "number" and kinds.count(kind) <= 1 and (kind == "blank" or "number" in kinds)
        for kind, kinds in zip(_classify_cells(cells), sample_columns, strict=False)
    )


def _get_position_cells(cells: Sequence[str], header: Header) -> list[str]:
    return [cells[index] for position in header.positions for index in position.indexes if index < len(cells)]


def _classify_cells(cells: Sequence[str]) -> list[str]:
    return ["number" if re.match(r'"?-?\d', cell) else "text" if cell.strip('"') else "blank" for cell in cells]
