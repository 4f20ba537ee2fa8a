"""The three steps of DBSCAN as sweeps over the grid.

A sweep decides only the rows that the distance bounds decide within a bounded scan, so it takes linear time.
It flags the other rows for the tree search. A row's candidates are the rows of its own and the adjacent blocks.
"""

from typing import NamedTuple

import numpy as np

from pgdbscan.common.arrays import Flags, Floats, Indexes, Integers
from pgdbscan.kernels.cells import Grid
from pgdbscan.kernels.compile import inlined, kernel
from pgdbscan.kernels.components import NONE, UnionFindState, find_root, is_preferred_core, union
from pgdbscan.kernels.space import INSIDE, OUTSIDE, UNDECIDED, Space, compare_points, get_weight

# Each row of a cell scans the adjacent blocks, so larger cells are passed to the tree search.
_MAX_SCANNED_CELL_ROWS = 256
_MAX_SCANNED_ROWS = 1000  # above this the tree is faster, as it counts or skips whole nodes
_FIRST_PASS_PAIRS = 64
_SECOND_PASS_PAIRS_PER_ROW = 64


class UndecidedRows(NamedTuple):
    is_undecided: Flags  # bool (n,): rows that the sweep did not decide
    is_candidate: Flags  # bool (n,): rows that may be their neighbors


class SweepBuffers(NamedTuple):
    """The working memory of one thread."""

    blocks: Integers  # int64 (strips, 2): the range of blocks in each strip
    rows: Integers  # int64 (strips, 2): the same ranges, in rows
    box: Floats  # float64 (2, 3): the bounding box of one cell


def allocate_buffers(grid: Grid) -> SweepBuffers:
    blocks, rows = np.empty((2, len(grid.strips), 2), np.int64)
    return SweepBuffers(blocks, rows, np.empty((2, 3)))


@inlined
def _is_before_strip_end(grid: Grid, other_block: int, block: int, strip: int, end: int) -> bool:
    """Return whether `other_block` is before the start (`end` = 0) or the stop (`end` = 1) of a strip of `block`."""
    for word in range(grid.key.shape[1] - 1, 0, -1):
        limit = grid.key[block, word] + grid.strips[strip, end, word]
        if grid.key[other_block, word] != limit:
            return bool(grid.key[other_block, word] < limit)
    return bool(grid.key[other_block, 0] < grid.key[block, 0] + grid.strips[strip, end, 0] + end)


@inlined
def _seek_strips(grid: Grid, block: int, buffers: SweepBuffers) -> None:
    """Find the start of each strip of `block` by binary search. After that, the ranges only advance."""
    for strip in range(len(grid.strips)):
        low, high = 0, len(grid.key) - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if _is_before_strip_end(grid, middle, block, strip, 0) else (low, middle)
        buffers.blocks[strip, 0] = buffers.blocks[strip, 1] = low


@inlined
def _advance_strips(grid: Grid, block: int, strip_count: int, buffers: SweepBuffers) -> int:
    """Advance the first `strip_count` ranges in `buffers` to the strips of `block`, and return their row count."""
    row_count = 0
    for strip in range(strip_count):
        for end in range(2):
            other_block = buffers.blocks[strip, end]
            for _ in range(3):  # usually sufficient, and avoids unpredictable branches
                other_block += _is_before_strip_end(grid, other_block, block, strip, end)
            while _is_before_strip_end(grid, other_block, block, strip, end):
                other_block += 1
            buffers.blocks[strip, end] = other_block
            buffers.rows[strip, end] = grid.first_row[grid.first_cell[other_block]]
        row_count += buffers.rows[strip, 1] - buffers.rows[strip, 0]
    return row_count


@inlined
def _set_flags(flags: Flags, start: int, stop: int) -> None:
    for row in range(start, stop):
        flags[row] = True


@inlined
def _flag_candidates(is_candidate: Flags, buffers: SweepBuffers) -> None:
    for strip in range(len(buffers.rows)):
        _set_flags(is_candidate, buffers.rows[strip, 0], buffers.rows[strip, 1])


@kernel
def count_candidates(grid: Grid, buffers: SweepBuffers, candidate_counts: Indexes) -> None:
    """Write each row's number of candidates to `candidate_counts`, int32 (n,)."""
    _seek_strips(grid, 0, buffers)
    for block in range(len(grid.first_cell) - 1):
        candidate_count = _advance_strips(grid, block, len(grid.strips), buffers)
        for row in range(grid.first_row[grid.first_cell[block]], grid.first_row[grid.first_cell[block + 1]]):
            candidate_counts[row] = candidate_count


@inlined
def _is_dense_cell(space: Space, start: int, stop: int) -> bool:
    """Return whether the total weight of rows `start` to `stop` is at least minpoints."""
    if len(space.weight) == 0:
        return stop - start >= space.minpoints
    total_weight = 0
    for row in range(start, stop):
        total_weight = min(total_weight + space.weight[row], space.minpoints)
    return total_weight >= space.minpoints


@inlined
def _classify_core(space: Space, row: int, buffers: SweepBuffers) -> int:
    """Return INSIDE if `row` is core, OUTSIDE if it is not, and UNDECIDED if that depends on undecided pairs."""
    min_weight = max_weight = 0
    for strip in range(len(buffers.rows)):
        for other in range(buffers.rows[strip, 0], buffers.rows[strip, 1]):
            comparison, weight = compare_points(space, row, other), get_weight(space, other)
            min_weight += weight * (comparison == INSIDE)
            max_weight = min(max_weight + weight * (comparison != OUTSIDE), space.minpoints)
            if min_weight >= space.minpoints:
                return INSIDE
    return UNDECIDED if max_weight >= space.minpoints else OUTSIDE


@kernel
def sweep_cores(
    start_block: int, stop_block: int, grid: Grid, space: Space, state: UnionFindState, is_selected: Flags,
    undecided: UndecidedRows, buffers: SweepBuffers,
) -> None:  # fmt: skip
    """Set `state.is_core` or `undecided` for the rows of the given blocks that `is_selected`, bool (n,), marks."""
    _seek_strips(grid, start_block, buffers)
    for block in range(start_block, stop_block):
        candidate_count, has_undecided = NONE, False
        for cell in range(grid.first_cell[block], grid.first_cell[block + 1]):
            start, stop = grid.first_row[cell], grid.first_row[cell + 1]
            is_dense = _is_dense_cell(space, start, stop)
            for row in range(start, stop):
                if not is_selected[row]:
                    continue
                if is_dense:
                    state.is_core[row] = True
                    continue
                if candidate_count == NONE:
                    candidate_count = _advance_strips(grid, block, len(grid.strips), buffers)
                if candidate_count < space.minpoints and len(space.weight) == 0:
                    break
                scan_length = min(candidate_count, 4 * space.minpoints)  # an estimate: counting stops at minpoints
                is_expensive = stop - start > _MAX_SCANNED_CELL_ROWS or scan_length > _MAX_SCANNED_ROWS
                comparison = UNDECIDED if is_expensive else _classify_core(space, row, buffers)
                state.is_core[row] = comparison == INSIDE
                if comparison == UNDECIDED:
                    undecided.is_undecided[row] = has_undecided = True
        if has_undecided:
            _flag_candidates(undecided.is_candidate, buffers)


@kernel
def union_cell_rows(
    start_cell: int, stop_cell: int, grid: Grid, parent: Indexes, is_selected: Flags, cell_head: Indexes
) -> None:
    """Merge the rows of each cell that `is_selected`, bool (n,), marks, in the union-find `parent`.

    `cell_head`, int32 (cells,), receives each cell's first selected row, or NONE.
    """
    for cell in range(start_cell, stop_cell):
        cell_head[cell] = NONE
        for row in range(grid.first_row[cell], grid.first_row[cell + 1]):
            if not is_selected[row]:
                continue
            if cell_head[cell] == NONE:
                cell_head[cell] = row
            else:
                union(parent, cell_head[cell], row)


@inlined
def _fit_box(space: Space, start: int, stop: int, box: Floats) -> None:
    for axis in range(space.xyz.shape[1]):
        low = high = space.xyz[start, axis]
        for row in range(start, stop):
            low, high = min(low, space.xyz[row, axis]), max(high, space.xyz[row, axis])
        box[0, axis], box[1, axis] = low, high


@inlined
def _is_near_box(space: Space, row: int, box: Floats) -> bool:
    total = 0.0
    for axis in range(space.xyz.shape[1]):
        total += max(box[0, axis] - space.xyz[row, axis], space.xyz[row, axis] - box[1, axis], 0.0) ** 2
    return total <= space.squared_outer


@inlined
def _compare_cells(
    space: Space, is_selected: Flags, a: int, a_stop: int, b: int, b_stop: int, is_second_pass: bool, box: Floats
) -> int:
    """Search two row ranges for a neighbor pair. Return INSIDE if one is proven and OUTSIDE if none is possible.

    The result is UNDECIDED otherwise, and when the pair budget is exceeded.
    """
    pair_budget = _SECOND_PASS_PAIRS_PER_ROW * (a_stop - a + b_stop - b) if is_second_pass else _FIRST_PASS_PAIRS
    if is_second_pass:
        _fit_box(space, b, b_stop, box)
    result = OUTSIDE
    for row in range(a, a_stop):
        if not is_selected[row] or (is_second_pass and not _is_near_box(space, row, box)):
            continue
        for other in range(b, b_stop):
            comparison = compare_points(space, row, other) * is_selected[other]
            if comparison == INSIDE:
                return INSIDE
            result, pair_budget = max(result, comparison), pair_budget - 1
            if pair_budget < 0:
                return UNDECIDED
    return result


@kernel
def sweep_merges(
    start_block: int, stop_block: int, grid: Grid, space: Space, state: UnionFindState, is_selected: Flags,
    undecided: UndecidedRows, buffers: SweepBuffers, cell_head: Indexes, is_deferred: Flags, is_second_pass: bool,
) -> None:  # fmt: skip
    """Merge each cell with the preceding cells that contain a neighbor of one of its rows.

    `is_selected`, bool (n,), marks core rows, and `cell_head` comes from `union_cell_rows`. The first pass marks
    expensive blocks in `is_deferred`, bool (blocks + 1,). By the second, most of their cells are merged transitively.
    """
    strip_count = len(grid.strips) // 2 + 1
    _seek_strips(grid, start_block, buffers)
    for block in range(start_block, stop_block):
        if is_second_pass and not is_deferred[block]:
            continue
        has_advanced = False
        for cell in range(grid.first_cell[block], grid.first_cell[block + 1]):
            if cell_head[cell] == NONE:
                continue
            if not has_advanced:
                _advance_strips(grid, block, strip_count, buffers)
                has_advanced = True
            a, a_stop, root = cell_head[cell], grid.first_row[cell + 1], find_root(state.parent, cell_head[cell])
            for strip in range(strip_count):
                stop = min(grid.first_cell[buffers.blocks[strip, 1]], cell)
                for other_cell in range(grid.first_cell[buffers.blocks[strip, 0]], stop):
                    b, b_stop = cell_head[other_cell], grid.first_row[other_cell + 1]
                    if b == NONE or find_root(state.parent, b) == root:
                        continue
                    comparison = _compare_cells(space, is_selected, a, a_stop, b, b_stop, is_second_pass, buffers.box)
                    if comparison == INSIDE:
                        union(state.parent, a, b)
                        root = find_root(state.parent, a)
                    elif comparison == UNDECIDED and is_second_pass:
                        _set_flags(undecided.is_undecided, a, a_stop)
                        _set_flags(undecided.is_undecided, b, b_stop)
                    elif comparison == UNDECIDED:
                        is_deferred[block] = True


@inlined
def _try_assign_core(space: Space, state: UnionFindState, row: int, buffers: SweepBuffers) -> bool:
    """Assign `row` its proven core neighbor with the smallest key. Return False if an undecided one may precede it."""
    is_decided = True
    for strip in range(len(buffers.rows)):
        for other in range(buffers.rows[strip, 0], buffers.rows[strip, 1]):
            comparison = compare_points(space, row, other) * state.is_core[other]
            if comparison != OUTSIDE and is_preferred_core(space, state, row, other):
                if comparison == INSIDE:
                    state.assigned_core_index[row] = other
                else:
                    is_decided = False
    return is_decided


@kernel
def sweep_borders(
    start_block: int, stop_block: int, grid: Grid, space: Space, state: UnionFindState, is_selected: Flags,
    undecided: UndecidedRows, buffers: SweepBuffers,
) -> None:  # fmt: skip
    """Assign a core, or set `undecided`, for the non-core rows that `is_selected`, bool (n,), marks."""
    _seek_strips(grid, start_block, buffers)
    for block in range(start_block, stop_block):
        candidate_count, has_undecided = NONE, False
        for cell in range(grid.first_cell[block], grid.first_cell[block + 1]):
            start, stop = grid.first_row[cell], grid.first_row[cell + 1]
            for row in range(start, stop):
                if not is_selected[row]:
                    continue
                if candidate_count == NONE:
                    candidate_count = _advance_strips(grid, block, len(grid.strips), buffers)
                if candidate_count > _MAX_SCANNED_ROWS or not _try_assign_core(space, state, row, buffers):
                    undecided.is_undecided[row] = has_undecided = True
        if has_undecided:
            _flag_candidates(undecided.is_candidate, buffers)
