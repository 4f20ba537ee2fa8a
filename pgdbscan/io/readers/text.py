"""Decompressing and decoding a text file in chunks."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pgdbscan.common.errors import InputError
from pgdbscan.io.formats import is_compressed
from pgdbscan.io.limits import BATCH_BYTES, check_compression_ratio

ENCODING_HINT = "Set the option encoding, for example to cp1252, cp850 or utf-16."


class TextChunk(NamedTuple):
    content: bytes  # UTF-8, and whole characters
    done_fraction: float | None


def read_text_chunks(path: Path, encoding: str | None) -> Iterator[TextChunk]:
    """Yield the text of `path` without a byte order mark."""
    decoder, line_number = codecs.getincrementaldecoder(encoding or "utf-8")(), 1
    with path.open("rb") as file, gzip.open(file) if is_compressed(path) else file as stream:
        file_bytes, is_start, is_end = max(path.stat().st_size, 1), True, False
        while not is_end:
            try:
                is_end = not (encoded := stream.read(BATCH_BYTES))
                text = decoder.decode(encoded, is_end)
                content = (text.removeprefix("\ufeff") if is_start else text).encode()
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise InputError(f"{path} is not a complete gzip file: {error}", "Fetch it again.") from None
            except UnicodeError as error:
                line_number += error.object.count(b"\n", 0, error.start) if type(error) is UnicodeDecodeError else 0
                problem = f"line {line_number} of {path} is not {encoding or 'UTF-8'} text"
                raise InputError(problem, ENCODING_HINT) from None
            check_compression_ratio(file.tell(), stream.tell())
            if (nul_index := content.find(0)) >= 0:
                line_number += content.count(b"\n", 0, nul_index)
                raise InputError(
                    f"line {line_number} of {path} has a NUL character, which PostgreSQL cannot store",
                    "Remove it. If the file is UTF-16, set the option encoding.",
                )
            yield TextChunk(content, file.tell() / file_bytes)
            line_number, is_start = line_number + content.count(b"\n"), False
