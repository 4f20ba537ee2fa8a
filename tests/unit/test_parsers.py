"""Each parser returns a value or raises an InputError with a hint."""

import math
import struct
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.strategies import concatenations

import pgdbscan
from pgdbscan.common.memory import compute_memory_budget
from pgdbscan.common.parameters import parse_distance, parse_integer
from pgdbscan.postgres.binary_format import encode_array
from pgdbscan.postgres.reading.chunks import decode_chunk

NUMBER_FRAGMENTS = [*"0159.,-+e :\n\0٣", "999999999999", "e999", "nan", "infinity", "m", "km", "GiB"]
NUMBERS = st.floats() | st.integers() | st.decimals() | st.fractions() | st.booleans() | st.none()


@given(concatenations(NUMBER_FRAGMENTS) | NUMBERS)
@example(10**400)
@example(Decimal("sNaN"))
@example(Fraction(1, 3))
def test_any_number_is_parsed_or_rejected(value):
    for name, parse in {
        "eps": lambda: parse_distance("eps", value)[0],
        "minpoints": lambda: parse_integer("minpoints", value),
        "memory_limit": lambda: compute_memory_budget(value),
    }.items():
        try:
            assert -math.inf < parse() < math.inf
        except pgdbscan.InputError as error:
            assert name in error.message and error.hint


@pytest.mark.parametrize("type_code", [0, 13, 14, 18, 21, 257, 1001])
@pytest.mark.parametrize("prefix", [b"", struct.pack("<BII", 1, 7, 1)], ids=["top_level", "in_collection"])
def test_unsupported_wkb_type_code_is_reported(prefix, type_code):
    wkb = prefix + struct.pack("<BII", 1, type_code, 10**9) + bytes(64)
    values = {"rank": encode_array(np.array([1]), 20), "wkb": wkb}
    with pytest.raises(pgdbscan.InputError, match=f"pts has .* unsupported WKB type code {type_code}\n"):
        decode_chunk(values, "pts", has_z=False, expects_points=False)
