"""Splitting CSV text into records with line numbers. Arrow's parser has no line numbers and accepts stray quotes."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgdbscan.common.arrays import Flags, Integers
from pgdbscan.io.arrays import match_texts
from pgdbscan.io.limits import check_row_size
from pgdbscan.io.readers.text import TextChunk

_QUOTED = '"[^"]*(?:""[^"]*)*"'
_LINE_END = "(?:\r\n|\n|\r)"


class Dialect:
    """The patterns for one separator, in the syntax of both re and RE2."""

    def __init__(self, separator: str) -> None:
        self.separator = separator
        delimiter, spaces = f"[{separator}]", " \t".replace(separator, "")
        unquoted_character = f"[^{separator}\r\n]"
        field = f'[{spaces}]*(?:{_QUOTED}[{spaces}]*|[^"{spaces}{separator}\r\n]{unquoted_character}*)?'
        self.record = f"(?:{field}{delimiter})*{field}{_LINE_END}"
        self.unclosed_record = f"(?:{field}{delimiter})*[{spaces}]*{_QUOTED[:-1]}\\Z"
        spaces += "\xa0"
        edge = f"[^{spaces}{separator}\r\n]"
        trimmed_field = f'(?:{_QUOTED}|[^"{spaces}{separator}\r\n](?:{unquoted_character}*{edge})?)?'
        self.trimmed_record = f"^(?:{trimmed_field}{delimiter})*{trimmed_field}{_LINE_END}$"
        value = f"{_QUOTED}|(?:{unquoted_character}*{edge})?"
        self.padded_field = f"[{spaces}]*({value})[{spaces}]*({delimiter}|{_LINE_END})"
        self.blank_record = f'^(?:[{spaces}{separator}]|"")*{_LINE_END}$'

    def split_fields(self, record: str) -> list[str]:
        """Return the fields of a trimmed record, with their quotes."""
        return re.findall(f"({_QUOTED}|[^{self.separator}\r\n]*)(?:[{self.separator}]|{_LINE_END})", record)

    def split_cells(self, record: str) -> list[str]:
        fields = self.split_fields(record)
        return [field[1:-1].replace('""', '"') if field.startswith('"') else field for field in fields]


class Records(NamedTuple):
    texts: pa.Array  # each with its line end, and without spaces around its fields
    line_numbers: Integers
    has_stray_quote: Flags
    done_fraction: float | None

    def select(self, mask: Flags) -> "Records":
        if mask.all():
            return self
        return Records(self.texts.filter(mask), self.line_numbers[mask], self.has_stray_quote[mask], self.done_fraction)

    def concatenate(self, other: "Records") -> "Records":
        return Records(
            pa.concat_arrays([self.texts, other.texts]),
            np.concatenate([self.line_numbers, other.line_numbers]),
            np.concatenate([self.has_stray_quote, other.has_stray_quote]),
            other.done_fraction,
        )


def split_records(
    chunks: Iterable[TextChunk], dialect: Dialect, is_data_row: Callable[[str], bool] = lambda _: False
) -> Iterator[Records]:
    """Yield the records that are not blank. A quoted value may span lines, but not two that satisfy `is_data_row`."""
    remainder, line_number = b"", 1
    for chunk in chain(chunks, [None]):
        text = remainder + (chunk.content if chunk else b"\n")
        offsets = _find_line_offsets(text)
        is_trimmed = match_texts(_slice_text(text, offsets), dialect.trimmed_record)
        starts, has_stray_quote = _find_record_starts(text, offsets, is_trimmed, dialect, is_data_row, chunk is None)
        texts, line_indexes = _slice_text(text, offsets[starts]), starts[:-1]
        if (is_padded := ~is_trimmed[line_indexes] & ~has_stray_quote[line_indexes]).any():
            trimmed_texts = pc.replace_substring_regex(texts.filter(is_padded), dialect.padded_field, r"\1\2")
            texts = pc.replace_with_mask(texts, is_padded, trimmed_texts)
        done_fraction = chunk.done_fraction if chunk else 1
        records = Records(texts, line_number + line_indexes, has_stray_quote[line_indexes], done_fraction)
        yield records.select(~match_texts(texts, dialect.blank_record))
        remainder, line_number = text[offsets[starts[-1]] :], line_number + int(starts[-1])
        check_row_size(len(remainder), f"the row at line {line_number}")


def _find_line_offsets(text: bytes) -> Integers:
    """Return the offset of each complete line, and the end of the last."""
    characters = np.frombuffer(text, np.uint8)
    is_end = characters == ord("\n")
    if b"\r" in text:  # A final \r is followed by the next chunk, which may start with \n.
        is_end[:-1] |= (characters[:-1] == ord("\r")) & ~is_end[1:]
    return np.concatenate([[0], np.flatnonzero(is_end) + 1])


def _slice_text(text: bytes, offsets: Integers) -> pa.Array:
    return pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(text))


def _find_record_starts(
    text: bytes,
    offsets: Integers,
    is_trimmed: Flags,
    dialect: Dialect,
    is_data_row: Callable[[str], bool],
    is_last: bool,
) -> tuple[Integers, Flags]:
    """Return the index of each record's first line and of the line after the last, and the lines with stray quotes."""
    is_start, has_stray_quote = np.ones(len(offsets), bool), np.zeros(len(offsets), bool)
    is_record = is_trimmed if is_trimmed.all() else match_texts(_slice_text(text, offsets), f"^{dialect.record}$")
    record, unclosed_record = re.compile(dialect.record.encode()), re.compile(dialect.unclosed_record.encode())
    for index in np.flatnonzero(~is_record).tolist():
        if not is_start[index]:
            continue
        match = record.match(text, offsets[index], offsets[-1])
        if not (match or is_last) and unclosed_record.match(text, offsets[index], offsets[-1]):
            is_start[index + 1 :] = False
            break
        if match and sum(is_data_row(line.decode()) for line in match[0].splitlines()) < 2:
            is_start[index + 1 : offsets.searchsorted(match.end())] = False
        else:
            has_stray_quote[index] = True
    return np.flatnonzero(is_start), has_stray_quote
