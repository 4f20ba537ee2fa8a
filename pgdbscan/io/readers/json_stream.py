"""Reading the values of a JSON text one at a time, so that memory does not grow with the file."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pgdbscan.common.errors import InputError
from pgdbscan.io.diagnostics import format_excerpt
from pgdbscan.io.limits import MAX_NESTING_DEPTH, MAX_ROW_BYTES, check_nesting_depth, check_row_size
from pgdbscan.io.readers.text import read_text_chunks

_LOOKAHEAD_LENGTH = 2**16  # buffered before a value is decoded, since a truncated number is still a number
_WHITESPACE = re.compile(r"[ \t\r\n\x1e]*")  # RFC 8142 puts a record separator before each value.
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_DEPTH_CHANGES = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NON_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


class JsonStream:
    """A cursor over a JSON file. The caller steps into the outer containers, and `json` decodes their values."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path, self._chunks = path, read_text_chunks(path, encoding)
        self._decode = json.JSONDecoder(object_pairs_hook=build_object, strict=False).raw_decode
        self._text, self._index, self._line_number, self._is_exhausted = "", 0, 1, False
        self._discarded_length = 0

    @property
    def offset(self) -> int:
        """The number of characters consumed."""
        return self._discarded_length + self._index

    def peek_character(self) -> str:
        """Skip whitespace and return the next character, or "" at the end of the file."""
        index, text = self._index, self._text
        if len(text) - index >= _LOOKAHEAD_LENGTH and (character := text[index]) > " ":
            return character
        while True:
            self._index = _WHITESPACE.match(self._text, self._index).end()  # type: ignore[union-attr]
            if self._is_exhausted or len(self._text) - self._index >= _LOOKAHEAD_LENGTH:
                return self._text[self._index : self._index + 1]
            self._fill_buffer(_LOOKAHEAD_LENGTH)

    def consume_character(self, expected: str) -> str:
        """Consume the next character, which must be one of `expected`."""
        if not (character := self.peek_character()) or character not in expected:
            raise self._build_error(f"Expecting {' or '.join(map(repr, expected))}", self._index)
        self._index += 1
        return character

    def iterate_container(self, brackets: str) -> Iterator[None]:
        """Step into an array ("[]") or an object ("{}"), and yield once for each item, which the caller consumes."""
        self.consume_character(brackets[0])
        if self.peek_character() != brackets[1]:
            yield
            while self.peek_character() == ",":
                self._index += 1
                yield
        self.consume_character(brackets[1])

    def read_value(self) -> Any:
        self.peek_character()
        start = self._index
        try:
            value, end = self._decode(self._text, start)
        except (ValueError, RecursionError):
            return self._read_buffered_value()
        if end - start > 2 * MAX_NESTING_DEPTH and _count_containers(self._text, start, end) > MAX_NESTING_DEPTH:
            _scan_value(self._text[start:end].encode())
        self._index = end
        return value

    def _read_buffered_value(self) -> Any:
        """Extend the buffer to the end of the next value, and check the limits before decoding it."""
        while not _scan_value(self._text[self._index :].encode()) and not self._is_exhausted:
            length = len(self._text) - self._index
            check_row_size(length, f"the value at line {self._get_line_number(self._index)} of {self._path}")
            self._fill_buffer(min(2 * length, MAX_ROW_BYTES))
        try:
            value, self._index = self._decode(self._text, self._index)
        except json.JSONDecodeError as error:
            raise self._build_error(error.msg.removesuffix(" at"), error.pos) from None
        except InputError:
            raise
        except ValueError:  # from sys.get_int_max_str_digits
            problem = f"the value at line {self._get_line_number(self._index)} has an integer with too many digits"
            raise InputError(problem, "Write that integer as a string.") from None
        return value

    def _fill_buffer(self, min_length: int) -> None:
        """Discard the consumed text, and read until more than `min_length` characters remain."""
        self._line_number, self._discarded_length = self._get_line_number(self._index), self.offset
        parts, self._index = [self._text[self._index :]], 0
        while sum(map(len, parts)) <= min_length and not self._is_exhausted:
            chunk = next(self._chunks, None)
            parts.append(chunk.content.decode() if chunk else "")
            self._is_exhausted = chunk is None
        self._text = "".join(parts)

    def _get_line_number(self, index: int) -> int:
        return self._line_number + self._text.count("\n", 0, index)

    def _build_error(self, problem: str, index: int) -> InputError:
        location = f"line {self._get_line_number(index)}, before {format_excerpt(self._text[index : index + 20])}"
        return InputError(f"{self._path} is not valid JSON: {problem} at {location}", "Correct it, or save it again.")


def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise InputError(f"an object has the member {format_excerpt(name)} twice", "Rename or remove one.")
    return members


def _count_containers(text: str, start: int, end: int) -> int:
    return text.count("[", start, end) + text.count("{", start, end)


def _scan_value(content: bytes) -> bool:
    """Check the nesting depth of the value at the start of `content`, and return whether it ends there."""
    if not content.startswith((b"[", b"{")):
        return not (string := _STRING.match(content)) or string.end() < len(content) - 1
    changes = np.frombuffer(_STRING.sub(b"", content).translate(_DEPTH_CHANGES, _NON_BRACKETS), np.int8)
    depths = changes.cumsum(dtype=np.int8)  # It can overflow only after it has exceeded the limit.
    end = int((depths == 0).argmax())
    check_nesting_depth(int(depths[: end or None].max()))
    return end > 0
