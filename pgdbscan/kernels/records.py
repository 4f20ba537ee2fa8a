"""PostgreSQL's binary records, which carry keys and groups of any type from the source to the output."""

from typing import NamedTuple

import numpy as np

from pgdbscan.common.arrays import Bytes, Indexes, Integers
from pgdbscan.kernels.compile import inlined, kernel

KINDS = ("core", "border", "noise", "skipped")
CORE, BORDER, NOISE, SKIPPED = range(4)

_KIND_TEXT = np.array([list(kind.encode().ljust(7, b"\0")) for kind in KINDS], np.uint8)
_KIND_LENGTH = np.array([len(kind) for kind in KINDS])
MAX_LABEL_BYTES = 2 + 12 + 8 + 11  # the field count, an integer key, cluster_id and kind
MAX_VALUE_BYTES = 12


class Records(NamedTuple):
    """Concatenated records. Each has a field count, then each field's type OID, length (-1 for NULL) and bytes."""

    data: Bytes  # uint8 (bytes,)
    spans: Integers  # int64 (n, 2): each record's start and stop in data; (0, 2) without such columns


@inlined
def read_int32(data: Bytes, position: int) -> int:
    """Return the big-endian signed integer at data[position : position + 4]."""
    value = 0
    for offset in range(4):
        value = value << 8 | data[position + offset]
    return value - (value >> 31 << 32)


@inlined
def _write_int(buffer: Bytes, position: int, value: int, byte_count: int) -> int:
    """Write `value` in big-endian order, and return the next position."""
    for offset in range(byte_count):
        buffer[position + offset] = (value >> 8 * (byte_count - 1 - offset)) & 0xFF
    return position + byte_count


@kernel
def split_records(records: Records) -> bool:
    """Fill in `records.spans` from `records.data`, which may hold any bytes.

    Return whether the data is exactly one well-formed record per span, which the other kernels require.
    """
    position = 0
    for row in range(len(records.spans)):
        if position + 4 > len(records.data):
            return False
        records.spans[row, 0], field_count = position, read_int32(records.data, position)
        position += 4
        for _ in range(field_count):
            if position + 8 > len(records.data):
                return False
            position += 8 + max(read_int32(records.data, position + 4), 0)
        records.spans[row, 1] = position
    return position == len(records.data)


@inlined
def _are_records_equal(records: Records, a: int, b: int) -> bool:
    length = records.spans[a, 1] - records.spans[a, 0]
    if length != records.spans[b, 1] - records.spans[b, 0]:
        return False
    difference = 0
    for offset in range(length):
        difference |= records.data[records.spans[a, 0] + offset] ^ records.data[records.spans[b, 0] + offset]
    return difference == 0


@kernel
def number_records(records: Records, hash_table: Indexes, numbers: Integers) -> None:
    """Write a number for each record to `numbers`, int64 (n,), such that only equal records share one.

    `hash_table` is int32 and all -1, and its length is a power of two greater than n.
    """
    distinct_count = 0
    for row in range(len(numbers)):
        digest = 0
        for position in range(records.spans[row, 0], records.spans[row, 1]):
            digest = (digest ^ records.data[position]) * 0x2545F4914F6CDD1D
        slot = (digest >> 32) & (len(hash_table) - 1)
        while hash_table[slot] >= 0 and not _are_records_equal(records, hash_table[slot], row):
            slot = (slot + 1) & (len(hash_table) - 1)
        if hash_table[slot] < 0:
            hash_table[slot], numbers[row], distinct_count = row, distinct_count, distinct_count + 1
        else:
            numbers[row] = numbers[hash_table[slot]]


@inlined
def _write_fields(buffer: Bytes, position: int, records: Records, row: int) -> int:
    """Copy a record's fields without their type OIDs, as COPY expects, and return the next position."""
    field_start = records.spans[row, 0] + 4
    while field_start < records.spans[row, 1]:
        size = 4 + max(read_int32(records.data, field_start + 4), 0)
        for offset in range(size):
            buffer[position + offset] = records.data[field_start + 4 + offset]
        position, field_start = position + size, field_start + 4 + size
    return position


@kernel
def encode_labels(
    start: int, stop: int, field_count: int, integer_keys: Integers, key_width: int, keys: Records,
    groups: Records, cluster_ids: Indexes, kinds: Bytes, values: Integers, value_widths: Integers, buffer: Bytes,
) -> int:  # fmt: skip
    """Write rows `start` to `stop` to `buffer` in COPY's binary format, and return the byte count.

    The key is read from `integer_keys`, int64 (n,), or from `keys` if `key_width` is 0. `cluster_ids` is int32 (n,),
    negative for NULL, and `kinds`, uint8 (n,), indexes KINDS. `values`, int64 (k, stop - start), has the bits of k more
    columns, which are `value_widths`, int64 (k,), bytes wide, and NULL in skipped rows. `buffer`, uint8, must hold
    MAX_LABEL_BYTES per row, MAX_VALUE_BYTES per value, and the rows' records.
    """
    position = 0
    for row in range(start, stop):
        position = _write_int(buffer, position, field_count, 2)
        if key_width:
            position = _write_int(buffer, _write_int(buffer, position, key_width, 4), integer_keys[row], key_width)
        else:
            position = _write_fields(buffer, position, keys, row)
        if len(groups.spans):
            position = _write_fields(buffer, position, groups, row)
        position = (
            _write_int(buffer, position, -1, 4)
            if cluster_ids[row] < 0
            else _write_int(buffer, _write_int(buffer, position, 4, 4), cluster_ids[row], 4)
        )
        position = _write_int(buffer, position, _KIND_LENGTH[kinds[row]], 4)
        for offset in range(_KIND_TEXT.shape[1]):
            buffer[position + offset] = _KIND_TEXT[kinds[row], offset]
        position += _KIND_LENGTH[kinds[row]]
        for column in range(len(value_widths)):
            width = -1 if kinds[row] == SKIPPED else value_widths[column]
            position = _write_int(buffer, position, width, 4)
            position = _write_int(buffer, position, values[column, row - start], max(width, 0))
    return position
