"""Decode mutated chunks. test_fuzz.py runs this in a subprocess, with numba's bounds checking enabled.

Reads a pickled list of valid chunks from stdin, and prints the count of each outcome as JSON.
"""

import json
import pickle
import random
import sys
from collections import Counter

import numba
import numpy as np
import pytest

import pgdbscan
from pgdbscan.kernels.keys import sort_records
from pgdbscan.kernels.records import Records, read_int32
from pgdbscan.kernels.wkb import _read_float64
from pgdbscan.postgres.reading.chunks import decode_chunk

MUTATION_COUNT = 20_000
BOUNDARY_INTEGERS = [0, 1, 2, 3, 7, 21, 2**29 + 1, 2**31 - 1, 2**31, 2**32 - 1]


def mutate_bytes(data, generator):
    index = generator.randrange(len(data) + 1)
    integer = generator.choice(BOUNDARY_INTEGERS).to_bytes(4, generator.choice(["little", "big"]))
    return generator.choice(
        [
            data[:index],
            data[:index] + data[index + 1 :],
            data[:index] + integer + data[index + 4 :],
            data[:index] + generator.randbytes(1) + data[index + 1 :],
            data[:index] + generator.randbytes(generator.randrange(40)),
        ]
    )


def get_decode_status(values):
    try:
        chunk = decode_chunk(values, "pts", has_z=False, expects_points=False)
    except pgdbscan.Error as error:
        return type(error).__name__
    assert len({len(column) for name, column in chunk.items() if name != "key_data"}) == 1
    sort_records(Records(chunk["key_data"], chunk["key_spans"]), np.array([True, False]))
    return "decoded"


def check_bounds_checking():
    """Both kinds of load must detect a read of one byte past the end."""
    with pytest.raises(IndexError):
        numba.njit(lambda data: _read_float64(data, 1))(np.zeros(8, np.uint8))
    with pytest.raises(IndexError):
        numba.njit(lambda data: read_int32(data, 5))(np.zeros(8, np.uint8))


if __name__ == "__main__":
    check_bounds_checking()
    chunks, generator, status_counts = pickle.load(sys.stdin.buffer), random.Random(0), Counter()
    assert {get_decode_status(chunk) for chunk in chunks} == {"decoded"}
    for _ in range(MUTATION_COUNT):
        values = dict(generator.choice(chunks))
        for name in generator.choices(list(values), k=generator.randint(1, 2)):
            values[name] = mutate_bytes(values[name], generator)
        status_counts[get_decode_status(values)] += 1
    print(json.dumps(status_counts))
