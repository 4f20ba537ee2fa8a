"""Reading the elements of an XML file one at a time. Entity declarations are refused, and no link is followed."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn
from xml.etree.ElementTree import Element, SubElement
from xml.parsers import expat

from pgdbscan.common.errors import InputError
from pgdbscan.io.limits import BATCH_BYTES, check_column_count, check_nesting_depth, check_row_size
from pgdbscan.io.readers.text import read_text_chunks

_ELEMENT_BYTES = 50  # added to a record's size for each element, so that empty elements count toward the limit


class Record(NamedTuple):
    element: Element  # Tags have no namespace prefix.
    ancestors: tuple[Element, ...]  # from the root, with the children read so far except records
    end_offset: int


def read_records(path: Path, encoding: str | None, root_tag: str, record_tags: Collection[str]) -> Iterator[Record]:
    """Yield each element with one of `record_tags` at its end tag, and remove it from the tree."""
    builder, offset = _RecordBuilder(path, root_tag, record_tags, encoding and "utf-8"), 0
    try:
        for content in _read_chunks(path, encoding):
            builder.parser.Parse(content)
            builder.check_size(offset := offset + len(content))
            yield from builder.records
            builder.records.clear()
        builder.parser.Parse(b"", True)
        yield from builder.records
    except InputError:
        raise
    except (expat.ExpatError, LookupError, ValueError) as error:  # The last two are for unsupported encodings.
        hint = "Correct it, or set the option encoding if it declares the wrong one."
        raise InputError(f"{path} is not valid XML: {error}", hint) from None


def _read_chunks(path: Path, encoding: str | None) -> Iterator[bytes]:
    if encoding:
        yield from (chunk.content for chunk in read_text_chunks(path, encoding))
    else:
        with path.open("rb") as file:
            yield from iter(lambda: file.read(BATCH_BYTES), b"")


class _RecordBuilder:
    def __init__(self, path: Path, root_tag: str, record_tags: Collection[str], encoding: str | None) -> None:
        self._path, self._root_tag, self._record_tags = path, root_tag, record_tags
        self._stack: list[Element] = []
        self._texts: list[list[str]] = []
        self._last_record_offset = self._element_count = 0
        self.records: list[Record] = []
        self.parser = expat.ParserCreate(encoding)
        self.parser.buffer_text = True
        self.parser.StartElementHandler = self._start_element
        self.parser.EndElementHandler = self._end_element
        self.parser.CharacterDataHandler = lambda text: self._texts[-1].append(text)
        self.parser.EntityDeclHandler = self.parser.AttlistDeclHandler = self._reject_declaration

    def check_size(self, offset: int) -> None:
        size_bytes = offset - self._last_record_offset + self._element_count * _ELEMENT_BYTES
        check_row_size(size_bytes, f"the element at line {self.parser.CurrentLineNumber} of {self._path}")

    def _start_element(self, name: str, attributes: dict[str, str]) -> None:
        tag = name.rpartition(":")[2]
        if not self._stack and tag != self._root_tag:
            problem = f"{self._path} is not in the {self._root_tag.upper()} format"
            raise InputError(problem, "Give it the suffix of its real format.")
        check_nesting_depth(len(self._stack))
        is_attached = self._stack and tag not in self._record_tags
        self._stack.append(SubElement(self._stack[-1], tag, attributes) if is_attached else Element(tag, attributes))
        self._texts.append([])
        self._element_count += 1

    def _end_element(self, _: str) -> None:
        element = self._stack.pop()
        element.text = "".join(self._texts.pop()).strip()
        if element.tag in self._record_tags:
            self._last_record_offset, self._element_count = self.parser.CurrentByteIndex, 0
            self.records.append(Record(element, tuple(self._stack), self._last_record_offset))
            if self._texts:
                self._texts[-1].clear()  # the indentation between records

    def _reject_declaration(self, *_: object) -> NoReturn:
        raise InputError(f"{self._path} declares XML entities or attributes", "Remove its DOCTYPE.")


def add_property(properties: dict[str, Any], name: str, value: str | None) -> None:
    """Set a property. XML can repeat a name, which then gets a numeric suffix."""
    unique_name, number = name, 1
    while unique_name in properties:
        unique_name = f"{name}_{(number := number + 1)}"
    properties[unique_name] = value or None
    check_column_count(len(properties))
