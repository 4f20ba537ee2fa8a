"""Operations on Arrow arrays that pyarrow.compute lacks."""

import binascii
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgdbscan.common.arrays import Flags


def match_texts(texts: pa.Array, pattern: str) -> Flags:
    """Return which values contain a match of the RE2 `pattern`. A null does not."""
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


def get_text_buffer(texts: pa.Array) -> pa.Buffer:
    """Return the concatenated values of a string or binary array, without a copy."""
    offsets = np.frombuffer(texts.buffers()[1], np.int32)
    return texts.buffers()[2][offsets[texts.offset] : offsets[texts.offset + len(texts)]]


def encode_hex(values: pa.Array) -> pa.Array:
    values = values.cast(pa.binary())
    offsets = np.frombuffer(values.buffers()[1], np.int32)[values.offset :][: len(values) + 1]
    validity = values.is_valid().buffers()[1]
    digits = pa.py_buffer(binascii.hexlify(get_text_buffer(values)))
    return pa.StringArray.from_buffers(len(values), pa.py_buffer(2 * (offsets - offsets[0])), digits, validity)


def join_texts(*parts: pa.Array | str) -> pa.Array:
    """Concatenate element by element. The result is null where a part is."""
    scalars = (pa.scalar(part, pa.string()) if isinstance(part, str) else part for part in (*parts, ""))
    return pc.binary_join_element_wise(*scalars)


def set_null(values: pa.Array, mask: Flags) -> pa.Array:
    return pc.if_else(mask, None, values) if mask.any() else values


def replace_characters(texts: pa.Array, replacements: Mapping[str, str]) -> pa.Array:
    content = get_text_buffer(texts).to_pybytes()  # Searching it for one byte is much faster than replace_substring.
    for old, new in replacements.items():
        if old != new and old.encode()[0] in content:
            texts = pc.replace_substring(texts, old, new)
    return texts
