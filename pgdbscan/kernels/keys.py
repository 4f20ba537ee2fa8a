"""Sorting binary records in PostgreSQL's order, for types whose order follows from their bytes."""

import numpy as np

from pgdbscan.common.arrays import Bytes, Flags, Integers
from pgdbscan.kernels.compile import kernel
from pgdbscan.kernels.records import Records, read_int32

_KEY_BITS = 63


def sort_records(records: Records, is_signed: Flags) -> Integers | None:
    """Return the indexes that sort `records`, or None if two records are equal.

    `is_signed`, bool (fields,), marks the signed integer fields. No field may be NULL or be text with a zero byte.
    Each pass sorts the tied rows by an int64: the number of their run of ties, followed by their next key bytes.
    """
    sort_keys = Records(np.empty(len(records.data), np.uint8), np.empty_like(records.spans))
    max_length = _encode_sort_keys(records, is_signed, sort_keys)
    order = np.arange(len(records.spans))
    tied, prefixes, byte_offset = order.copy(), np.zeros(len(order), np.int64), 0  # indexes into order
    while len(tied) > 1:
        if byte_offset >= max_length:
            return None
        byte_count, rows = (_KEY_BITS - int(prefixes[-1]).bit_length()) // 8, order[tied]
        _append_bytes(sort_keys, rows, byte_offset, byte_count, prefixes)
        prefix_order = np.argsort(prefixes)
        order[tied], prefixes = rows[prefix_order], prefixes[prefix_order]
        is_run_start = np.append(True, prefixes[1:] != prefixes[:-1])
        is_tied = ~(is_run_start & np.append(is_run_start[1:], True))
        tied, prefixes, byte_offset = tied[is_tied], np.cumsum(is_run_start[is_tied]) - 1, byte_offset + byte_count
    return order


@kernel
def _encode_sort_keys(records: Records, is_signed: Flags, sort_keys: Records) -> int:
    """Write each record to `sort_keys` as a string that compares bytewise, and return the maximum length.

    `sort_keys` has the array shapes of `records`, and `is_signed` is bool (fields,).
    """
    position = max_length = 0
    for row in range(len(records.spans)):
        sort_keys.spans[row, 0], field_start = position, records.spans[row, 0] + 4
        for field in range(min(len(is_signed), read_int32(records.data, field_start - 4))):
            size = max(read_int32(records.data, field_start + 4), 0)
            for offset in range(size):
                sort_keys.data[position + offset] = records.data[field_start + 8 + offset]
            if is_signed[field]:
                sort_keys.data[position] ^= 0x80
            else:  # a terminator sorts a string before its extensions
                sort_keys.data[position + size], position = 0, position + 1
            position, field_start = position + size, field_start + 8 + size
        sort_keys.spans[row, 1], max_length = position, max(max_length, position - sort_keys.spans[row, 0])
    return max_length


@kernel
def _append_bytes(sort_keys: Records, rows: Integers, byte_offset: int, byte_count: int, values: Integers) -> None:
    """Shift `byte_count` bytes of the key of rows[i], from `byte_offset` and zero-padded, into values[i].

    `rows` and `values` are int64 (m,), and each value must have that many unused high bytes.
    """
    data: Bytes = sort_keys.data
    for index in range(len(rows)):
        start, stop = sort_keys.spans[rows[index], 0] + byte_offset, sort_keys.spans[rows[index], 1]
        for position in range(start, start + byte_count):
            values[index] = values[index] << 8 | (data[position] if position < stop else 0)
