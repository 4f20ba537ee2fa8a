"""The CSV reader. It yields text columns, and omits titles, totals, notes and repeated headers."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pgdbscan.common.arrays import Flags
from pgdbscan.common.errors import InputError
from pgdbscan.io.arrays import get_text_buffer
from pgdbscan.io.diagnostics import FileDiagnostics, format_excerpt
from pgdbscan.io.formats import FORMULA_PATTERN
from pgdbscan.io.prefetch import prefetch
from pgdbscan.io.readers.csv_header import Header, find_header
from pgdbscan.io.readers.csv_records import Records, split_records
from pgdbscan.io.readers.csv_rows import is_data_row, is_footer, is_units_row
from pgdbscan.io.readers.source import UNTYPED, Batch, ReadOptions, RowSource
from pgdbscan.io.readers.text import TextChunk, read_text_chunks

_MAX_FOOTER_ROW_COUNT = 20


def open_csv(path: Path, options: ReadOptions, diagnostics: FileDiagnostics) -> AbstractContextManager[RowSource]:
    diagnostics.unit = "line"
    return nullcontext(read_csv(read_text_chunks(path, options.encoding), options, diagnostics))


def read_csv(
    chunks: Iterator[TextChunk], options: ReadOptions, diagnostics: FileDiagnostics, *, is_worksheet: bool = False
) -> RowSource:
    first_chunk = next(chunks, TextChunk(b"", None))
    parser = _Parser(header := find_header(first_chunk.content, options.position_names), options, diagnostics)
    has_exact_quotes = is_worksheet or parser.is_export
    records = split_records(
        chain([first_chunk], chunks), header.dialect, lambda line: not has_exact_quotes and is_data_row(line, header)
    )
    return RowSource(
        schema=parser.schema,
        batches=prefetch(parser.parse_batches(records)),
        position=header.export_position,
        text_indexes=parser.text_indexes,
        decimal_mark="." if parser.is_export or (header.dialect.separator == "," and not is_worksheet) else None,
    )


class _Parser:
    def __init__(self, header: Header, options: ReadOptions, diagnostics: FileDiagnostics) -> None:
        self.header, self.dialect, self.options, self.diagnostics = header, header.dialect, options, diagnostics
        self.width, self.is_export = header.width, header.export_position is not None
        names = self._unescape(pa.array(header.names[: self.width])).to_pylist()
        self.schema = pa.schema(pa.field(name, pa.string(), metadata=UNTYPED) for name in names)
        self.text_indexes: set[int] = set()

    def parse_batches(self, chunks: Iterator[Records]) -> Iterator[Batch]:
        """Yield the batches. The last records of each chunk are deferred, since they may be the file's footer."""
        tail = None
        for records in chunks:
            records = self._remove_headers(records)
            records = tail.concatenate(records) if tail else records
            is_tail = np.arange(len(records.texts))[::-1] < _MAX_FOOTER_ROW_COUNT
            tail = records.select(is_tail)
            yield from self._parse_records(records.select(~is_tail))
        if tail:
            yield from self._parse_records(tail if self.is_export else self._remove_footer(tail))
        self.diagnostics.omitted_lines.sort()

    def _remove_headers(self, records: Records) -> Records:
        if titles := records.line_numbers[records.line_numbers < self.header.line_number].tolist():
            self.diagnostics.warn(f"Left out {self.diagnostics.format_row_numbers(titles)}, above the header.")
        records = records.select(records.line_numbers > self.header.line_number)
        is_next = records.line_numbers == self.header.line_number + 1
        if is_next.any() and is_units_row(self.dialect.split_cells(records.texts[0].as_py()), self.header):
            self._omit([self.header.line_number + 1], "the units of the columns")
            records = records.select(~is_next)
        text = self.header.text.rstrip("\r\n")
        copies = pa.array(mark + text + line_end for mark in ("", "\ufeff") for line_end in ("\n", "\r\n", "\r"))
        is_header = np.asarray(pc.is_in(records.texts, copies))
        self._omit(records.line_numbers[is_header].tolist(), "a repeated header")
        return records.select(~is_header)

    def _remove_footer(self, records: Records) -> Records:
        row_count = len(records.texts)
        while row_count and is_footer(self.dialect.split_cells(records.texts[row_count - 1].as_py()), self.header):
            row_count -= 1
        self._omit(records.line_numbers[row_count:].tolist(), "a total or a note after the last row")
        return records.select(np.arange(len(records.texts)) < row_count)

    def _parse_records(self, records: Records) -> Iterator[Batch]:
        stray_quote_hint = 'Put quotes around the whole value, and double those inside it: "5"" pipe".'
        self._reject(records.select(records.has_stray_quote), "has an unpaired quote", stray_quote_hint)
        if not len((records := records.select(~records.has_stray_quote)).texts):
            return
        is_valid = np.ones(len(records.texts), bool)
        columns = self._split_columns(records.texts, is_valid)
        for surplus_column in columns[len(self.schema) :]:
            is_valid[is_valid] = has_no_value = np.asarray(surplus_column.is_null())
            columns = [column.filter(has_no_value) for column in columns]
        hint = f"Give each row every field, and put quotes around a value that contains {self.dialect.separator!r}."
        self._reject(records.select(~is_valid), f"does not have the header's {len(self.schema)} fields", hint)
        columns = [self._unescape(column) for column in columns[: len(self.schema)]]
        if self.is_export:
            self._find_quoted_columns(records.select(is_valid).texts, columns)
        yield Batch(columns, records.line_numbers[is_valid], records.done_fraction)

    def _split_columns(self, texts: pa.Array, is_valid: Flags) -> list[pa.Array]:
        """Parse `texts`, and clear `is_valid` for those that have another number of fields."""

        def skip_row(row: pyarrow.csv.InvalidRow) -> str:
            is_valid[row.number - 1] = False
            return "skip"

        content, names = get_text_buffer(texts), list(map(str, range(self.width)))
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=self.dialect.separator, newlines_in_values=True, invalid_row_handler=skip_row
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=not self.is_export,
                check_utf8=False,
            ),
        )
        return [column.combine_chunks() for column in table.columns]

    def _find_quoted_columns(self, texts: pa.Array, columns: list[pa.Array]) -> None:
        for index, values in enumerate(columns):
            row_index = values.is_valid().index(True).as_py()
            if row_index >= 0 and self.dialect.split_fields(texts[row_index].as_py())[index].startswith('"'):
                self.text_indexes.add(index)

    def _unescape(self, texts: pa.Array) -> pa.Array:
        if self.is_export and pc.any(pc.starts_with(texts, "'")).as_py():
            return pc.replace_substring_regex(texts, f"^'({FORMULA_PATTERN})", r"\1", max_replacements=1)
        return texts

    def _reject(self, records: Records, problem: str, hint: str) -> None:
        if line_numbers := records.line_numbers.tolist():
            problem = f"{format_excerpt(records.texts[0].as_py().rstrip())} {problem}"
            if self.options.on_invalid == "error":
                raise InputError(
                    f"cannot read {self.diagnostics.format_row_numbers(line_numbers)}: {problem}",
                    f'{hint} To omit such rows, set the option on_invalid to "skip".',
                )
            self._omit(line_numbers, problem)

    def _omit(self, line_numbers: list[int], reason: str) -> None:
        if line_numbers:
            self.diagnostics.omitted_lines += line_numbers
            self.diagnostics.warn(f"Left out {self.diagnostics.format_row_numbers(line_numbers)}: {reason}.")
