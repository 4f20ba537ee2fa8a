"""Sorting rows into a grid.

A block is slightly wider than eps, so a row's neighbors lie in its own block and the adjacent ones.
Halving a block along each spatial axis gives its cells. A cell's diagonal is below 0.87 eps, so the
rows of one cell are all neighbors. Group and time are additional axes, which are not halved.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from pgdbscan.common.arrays import Floats, Indexes, Integers
from pgdbscan.kernels.compile import kernel
from pgdbscan.kernels.threads import ThreadPool

# Below this step count on an axis, rounding moves a row by less than _STEP_TOLERANCE of a step.
_MAX_STEP_COUNT = 2**31
_STEP_TOLERANCE = 1e-5
_WORD_BITS = 62


class Grid(NamedTuple):
    """Blocks and cells over rows that are sorted by block, then by cell."""

    first_row: Indexes  # int32 (cells + 1,), ascending: each cell's first row, then n
    first_cell: Indexes  # int32 (blocks + 1,), ascending: each block's first cell, then the cell count
    key: Integers  # int64 (blocks + 1, words), ascending: each block's packed coordinates, then a sentinel
    strips: Integers  # int64 (strips, 2, words): key offsets to the first and last block of each adjacent strip


class _KeyField(NamedTuple):
    """The bit field of one axis in the packed key."""

    word: int
    shift: int


def compute_cell_diagonal(radius: float, axis_count: int) -> float:
    return float(radius * (1 + 3 * _STEP_TOLERANCE) / 2 * axis_count**0.5)


def sort_into_grid(
    xyz: Floats, attributes: Integers, tolerance: Integers, radius: float, threads: ThreadPool
) -> tuple[Indexes, Grid]:
    """Return the indexes that sort the rows, and their grid. Rows more than `radius` apart are never neighbors."""
    row_count, axis_count = xyz.shape
    step = radius * (1 + _STEP_TOLERANCE) / 2
    low, high = _compute_extent(xyz, threads)
    if not all((maximum - minimum) / step < _MAX_STEP_COUNT for minimum, maximum in zip(low, high, strict=True)):
        xyz, step = np.column_stack([_compress_gaps(values, step) for values in xyz.T]), 1.0
        low, high = _compute_extent(xyz, threads)
    buckets = [_compute_buckets(values, int(width)) for values, width in zip(attributes.T, tolerance, strict=True)]
    spans = [int(values.max(initial=0)) for values in buckets]
    spans += [int((maximum - minimum) / step) // 2 for minimum, maximum in zip(low, high, strict=True)]
    fields, word_bits = _compute_layout(spans, axis_count)

    words = np.zeros((len(word_bits), row_count), np.int64)
    threads.run(row_count, _pack_coordinates, xyz, np.array(low), step, np.array(fields[-axis_count:]), words)
    for values, field in zip(buckets, fields, strict=False):
        words[field.word] |= (values + 1) << field.shift
    order = _sort_keys(words, word_bits, threads)

    first_row, first_cell = np.empty(row_count + 1, np.int32), np.empty(row_count + 1, np.int32)
    key = np.empty((row_count + 1, len(words)), np.int64)
    cell_count, block_count = _find_boundaries(words, axis_count, first_row, first_cell, key)
    key[block_count] = np.iinfo(np.int64).max
    has_adjacent_blocks = [width > 0 for width in tolerance] + [True] * axis_count
    strips = _compute_strip_offsets(fields, has_adjacent_blocks)
    return order, Grid(first_row[: cell_count + 1], first_cell[: block_count + 1], key[: block_count + 1], strips)


def _compute_extent(xyz: Floats, threads: ThreadPool) -> tuple[list[float], list[float]]:
    boxes: list[Floats] = []

    def compute_slice_bounds(start: int, stop: int) -> None:
        box = np.zeros((2, xyz.shape[1]))
        _fit_box(xyz[start:stop], box)
        boxes.append(box)

    threads.run(len(xyz), compute_slice_bounds)
    return np.min(boxes, axis=(0, 1)).tolist(), np.max(boxes, axis=(0, 1)).tolist()


@kernel
def _fit_box(xyz: Floats, box: Floats) -> None:
    """Write the minimums and maximums of `xyz`, float64 (n, d), to `box`, float64 (2, d), unless n is 0."""
    for axis in range(xyz.shape[1] if len(xyz) else 0):
        low = high = xyz[0, axis]
        for row in range(len(xyz)):
            low, high = min(low, xyz[row, axis]), max(high, xyz[row, axis])
        box[0, axis], box[1, axis] = low, high


def _compress_gaps(values: Floats, step: float) -> Floats:
    """Convert coordinates to step counts, shrinking each gap that no neighbor pair can span to one block."""
    order = np.argsort(values)
    sorted_values = values[order]
    with np.errstate(over="ignore"):
        is_run_start = np.diff(sorted_values, prepend=-np.inf) > 2 * step
    run = np.cumsum(is_run_start) - 1
    steps = np.floor((sorted_values - sorted_values[is_run_start][run]) / step)
    run_lengths = steps[np.append(is_run_start[1:], True)] // 2 * 2 + 4
    compressed = np.empty_like(values)
    compressed[order] = steps + (np.cumsum(run_lengths) - run_lengths)[run]
    return compressed


def _compute_buckets(values: Integers, tolerance: int) -> Integers:
    """Return bucket numbers: values in one bucket are within `tolerance`, and values two buckets apart are not."""
    buckets = (values - (values.min() if len(values) else 0)) // (tolerance + 1)
    if buckets.max(initial=0) < _MAX_STEP_COUNT:
        return buckets
    distinct, inverse = np.unique(buckets, return_inverse=True)
    return np.cumsum(np.minimum(np.diff(distinct, prepend=0), 2))[inverse]


def _compute_layout(spans: list[int], cell_bits: int) -> tuple[list[_KeyField], list[int]]:
    """Return each axis's bit field and each word's bit count. The low bits of word 0 identify the cell."""
    fields, word_bits = [], [cell_bits]
    for span in reversed(spans):
        bit_count = (span + 2).bit_length()  # one unused value at each end prevents carries
        if word_bits[-1] + bit_count > _WORD_BITS:
            word_bits.append(0)
        fields.append(_KeyField(len(word_bits) - 1, word_bits[-1]))
        word_bits[-1] += bit_count
    return fields[::-1], word_bits


@kernel
def _pack_coordinates(
    start: int, stop: int, xyz: Floats, low: Floats, step: float, fields: Integers, words: Integers
) -> None:
    """Set the block and cell bits of each row in `words`, int64 (words, n), where they must be zero.

    `xyz` is float64 (n, d), `low`, float64 (d,), is its minimum, and `fields`, int64 (d, 2), holds words and shifts.
    """
    for axis in range(xyz.shape[1]):
        word, shift, origin = fields[axis, 0], fields[axis, 1], low[axis]
        for row in range(start, stop):
            steps = int((xyz[row, axis] - origin) / step)
            words[word, row] |= ((steps >> 1) + 1) << shift
            words[0, row] |= (steps & 1) << axis


def _sort_keys(words: Integers, word_bits: list[int], threads: ThreadPool) -> Indexes:
    """Sort the columns of `words` in place, and return the permutation.

    numpy's sort is much faster than its argsort, so each radix pass sorts one digit of the key with the row's
    position in the low bits.
    """
    row_count = words.shape[1]
    position_bits = row_count.bit_length()
    order, packed = np.arange(row_count, dtype=np.int32), np.empty(row_count, np.int64)
    for word, bit_count in zip(words, word_bits, strict=True):
        for shift in range(0, bit_count, 63 - position_bits):
            threads.run(row_count, _pack_digit, word, order, shift, position_bits, packed)
            packed.sort()
            if len(words) == 1 and bit_count + position_bits <= 63:
                threads.run(row_count, _unpack_keys, packed, position_bits, word, order)
                return order
            packed &= (1 << position_bits) - 1
            order = order.take(packed)
    words[:] = words.take(order, axis=1)
    return order


@kernel
def _pack_digit(
    start: int, stop: int, word: Integers, order: Indexes, shift: int, position_bits: int, packed: Integers
) -> None:
    """Set packed[i] to the digit of word[order[i]] at bit `shift`, with i in the low `position_bits` bits.

    `word` and `packed` are int64 (n,), and `order` is an int32 (n,) permutation.
    """
    digit_mask = (1 << (63 - position_bits)) - 1
    for position in range(start, stop):
        packed[position] = ((word[order[position]] >> shift) & digit_mask) << position_bits | position


@kernel
def _unpack_keys(start: int, stop: int, packed: Integers, position_bits: int, word: Integers, order: Indexes) -> None:
    """Split `packed`, int64 (n,), into the keys `word`, int64 (n,), and the positions `order`, int32 (n,)."""
    for row in range(start, stop):
        word[row], order[row] = packed[row] >> position_bits, packed[row] & ((1 << position_bits) - 1)


@kernel
def _find_boundaries(
    words: Integers, cell_bits: int, first_row: Indexes, first_cell: Indexes, key: Integers
) -> tuple[int, int]:
    """Fill in the arrays of a `Grid`, each of length n + 1, and return the cell count and the block count.

    `words`, int64 (words, n), must be sorted. Entries are overwritten for every row to avoid branches.
    """
    cell_count = block_count = 0
    for row in range(words.shape[1]):
        first_row[cell_count], first_cell[block_count] = row, cell_count
        key[block_count, 0] = words[0, row] >> cell_bits << cell_bits
        changed_bits = words[0, row] ^ words[0, row - 1] if row else -1
        for word in range(1, len(words)):
            key[block_count, word] = words[word, row]
            changed_bits |= -int(words[word, row] != words[word, row - 1])
        cell_count += changed_bits != 0
        block_count += changed_bits >> cell_bits != 0
    first_row[cell_count], first_cell[block_count] = words.shape[1], cell_count
    return cell_count, block_count


def _compute_strip_offsets(fields: list[_KeyField], has_adjacent_blocks: list[bool]) -> Integers:
    """Return `Grid.strips`. A strip is three consecutive blocks along the last axis, whose rows are contiguous.

    The block's own strip comes first, then the preceding strips in key order, then the following ones.
    """
    steps = sorted(product(*[(-1, 0, 1) if has_adjacent else (0,) for has_adjacent in has_adjacent_blocks[:-1]]))
    steps.insert(0, steps.pop(len(steps) // 2))
    strips = np.zeros((len(steps), 2, fields[0].word + 1), np.int64)
    for strip, leading_steps in zip(strips, steps, strict=True):
        for end, last_step in zip(strip, (-1, 1), strict=True):
            for field, step in zip(fields, (*leading_steps, last_step), strict=True):
                end[field.word] += step << field.shift
    return strips
