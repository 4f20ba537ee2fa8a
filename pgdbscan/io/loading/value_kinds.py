"""Classifying the values of a text column, batch by batch, in constant memory."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgdbscan.common.arrays import Flags, Integers
from pgdbscan.io.arrays import get_text_buffer, match_texts

OTHER = "other"  # the kind of a value that matches no pattern
NULL_MARKER = r"|NA|N/A|n/a|#N/A|NULL|null|Null|None|\\N"


class Example(NamedTuple):
    value: str
    row_number: int


class KindProfile:
    """The first example of each kind of value. A value has the first kind whose pattern matches it in full.

    A kind may be missed if its values also match a kind that was found before.
    """

    def __init__(self, patterns: Mapping[str, str]) -> None:
        self.patterns = patterns
        self.examples: dict[str, Example] = {}

    def add(self, values: pa.Array, row_numbers: Integers) -> int:
        """Classify a batch, and return the number of values of the kind OTHER."""
        indexes = np.flatnonzero(values.is_valid())
        if known_patterns := [pattern for kind, pattern in self.patterns.items() if kind in self.examples]:
            if is_every_match(values, "|".join(known_patterns)):
                return 0
            indexes = indexes[~match_fully(values, "|".join(known_patterns))[indexes]]
        for kind, pattern in self.patterns.items():
            if not len(indexes):
                break
            is_match = match_fully(values.take(indexes), pattern)
            self._add_example(kind, values, row_numbers, indexes[is_match])
            indexes = indexes[~is_match]
        self._add_example(OTHER, values, row_numbers, indexes)
        return len(indexes)

    def _add_example(self, kind: str, values: pa.Array, row_numbers: Integers, indexes: Integers) -> None:
        if len(indexes):
            self.examples.setdefault(kind, Example(values[indexes[0]].as_py(), int(row_numbers[indexes[0]])))


def match_fully(values: pa.Array, pattern: str) -> Flags:
    return match_texts(values, f"^(?:{pattern})$")


def is_every_match(values: pa.Array, pattern: str) -> bool:
    """Return whether `pattern` matches each non-null value in full. One match on the joined values is much faster."""
    terminated_values = pc.binary_join_element_wise(values, "\0", "")  # A null has no bytes.
    content = get_text_buffer(terminated_values)
    text = pa.StringArray.from_buffers(1, pa.py_buffer(np.array([0, len(content)], np.int32)), content)
    return bool(match_fully(text, rf"(?:(?:{pattern})\x00)*")[0])
