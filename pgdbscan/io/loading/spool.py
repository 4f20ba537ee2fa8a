"""A temporary file of batches, so that a source is read once although its types are known only at its end."""

import tempfile
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO

import numpy as np
import pyarrow as pa

from pgdbscan.common.arrays import Integers
from pgdbscan.common.errors import Error
from pgdbscan.io.readers.source import Batch


class Spool:
    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.row_count = file, 0
        self.schema: pa.Schema = None
        self.sizes: list[int] = []

    def append(self, columns: list[pa.Array], row_numbers: Integers) -> None:
        batch = pa.record_batch([*columns, pa.array(row_numbers)], names=[""] * (len(columns) + 1))
        self.schema, self.row_count = batch.schema, self.row_count + len(row_numbers)
        try:
            self.sizes.append(self.file.write(batch.serialize()))
            self.file.flush()
        except OSError as error:
            hint = "Set TMPDIR to a directory with more free space."
            raise Error(f"cannot write to {tempfile.gettempdir()}: {error.strerror}", hint) from None

    def __iter__(self) -> Iterator[Batch]:
        self.file.seek(0)
        for size in self.sizes:
            *columns, row_numbers = pa.ipc.read_record_batch(pa.py_buffer(self.file.read(size)), self.schema).columns
            yield Batch(columns, np.asarray(row_numbers))

    def find_row_number(self, index: int) -> int:
        return int(next(islice(chain.from_iterable(batch.row_numbers for batch in self), index, None)))
