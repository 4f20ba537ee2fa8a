"""Completing a DBSCAN step on the tree, in rounds that alternate searching and evaluating undecided pairs."""

import itertools
from typing import Any

import numpy as np

from pgdbscan.algorithms.dbscan.neighborhood import DistancePredicate
from pgdbscan.common.arrays import Flags, Floats, Indexes
from pgdbscan.kernels import components, search
from pgdbscan.kernels.components import NONE, UnionFindState
from pgdbscan.kernels.search import CORE_STEP, MERGE_STEP, QueryBatch, SearchTargets
from pgdbscan.kernels.space import GeometryBounds, Space
from pgdbscan.kernels.threads import ThreadPool
from pgdbscan.kernels.tree import Tree, build_tree

_INITIAL_CAPACITY = 6  # undecided pairs per row in the first round
_MAX_UNDECIDED_PAIRS = 2**22  # per round, over all rows
_BATCH_COUNT, _MIN_BATCH_ROWS = 24, 2**13


class TreeSearcher:
    def __init__(
        self, space: Space, bounds: GeometryBounds, coordinates: Floats, state: UnionFindState,
        distance_predicate: DistancePredicate, threads: ThreadPool,
    ) -> None:  # fmt: skip
        self.space, self.bounds, self.coordinates = space, bounds, coordinates
        self.state, self.distance_predicate, self.threads = state, distance_predicate, threads
        self.evaluated_pair_count = 0
        self._full_tree: Tree | None = None

    def run_step(self, step: int, is_query: Flags, is_target: Flags, *, max_rounds: int | None = None) -> Flags:
        """Complete `step` for the rows in `is_query`. `is_target` must include all their relevant neighbors.

        Return the mask of rows that are unfinished after `max_rounds`, which is all false if that is None.
        """
        is_undecided = np.zeros(len(is_query), np.bool_)
        if not (is_query.any() and is_target.any()):
            return is_undecided
        tree = self._get_or_build_tree(is_target)
        arrays: list[Any] = [np.empty(len(tree.start), dtype) for dtype in (np.int64, np.int32, np.bool_)]
        targets = SearchTargets(is_target, *arrays)
        rows = np.flatnonzero(is_query).astype(np.int32)
        # Undecided pairs need several times the memory of their points, and every point of a lattice has some.
        batch_size = len(rows) if len(self.bounds.low) else max(len(is_query) // _BATCH_COUNT, _MIN_BATCH_ROWS)
        for start in range(0, len(rows), batch_size):
            is_undecided[self._search_rows(step, tree, targets, rows[start : start + batch_size], max_rounds)] = True
        return is_undecided

    def _search_rows(
        self, step: int, tree: Tree, targets: SearchTargets, rows: Indexes, max_rounds: int | None
    ) -> Indexes:
        end_position, max_pair_count = len(tree.rows), min(_MAX_UNDECIDED_PAIRS, 8 * max(len(rows), _MIN_BATCH_ROWS))
        positions, weights, capacity = np.zeros(len(rows), np.int32), np.zeros(len(rows), np.int64), _INITIAL_CAPACITY
        for _ in itertools.count() if max_rounds is None else range(max_rounds):
            if not len(rows):
                break
            shape = len(rows), max(1, min(capacity, max_pair_count // len(rows)))
            batch = QueryBatch(rows, positions, weights, np.full(shape, NONE, np.int32), np.empty(shape, np.int64))
            search.aggregate_targets(tree, self.space, self.state.parent, targets)
            self.threads.run(
                len(rows), search.search_tree, step, tree, self.space, self.bounds, self.state, targets, batch
            )
            undecided_queries = np.flatnonzero(batch.undecided_rows[:, 0] != NONE)
            undecided_batch = QueryBatch._make(array[undecided_queries] for array in batch)
            self._resolve_undecided_pairs(step, undecided_batch, end_position)
            weights[undecided_queries] = undecided_batch.neighbor_weight
            if step == CORE_STEP:
                self.state.is_core[rows[weights >= self.space.minpoints]] = True
            is_active = (positions < end_position) & (weights < self.space.minpoints)
            rows, positions, weights, capacity = rows[is_active], positions[is_active], weights[is_active], 2 * capacity
        return rows

    def _get_or_build_tree(self, is_target: Flags) -> Tree:
        if self._full_tree is not None:
            return self._full_tree
        tree = build_tree(self.space, self.bounds, self.coordinates, np.flatnonzero(is_target).astype(np.int32))
        if len(tree.rows) == len(is_target):
            self._full_tree = tree
        return tree

    def _resolve_undecided_pairs(self, step: int, batch: QueryBatch, end_position: int) -> None:
        """Evaluate the undecided pairs in growing slices, since each result can make later pairs irrelevant."""
        start, capacity = 0, batch.undecided_rows.shape[1]
        while start < capacity:
            search.prune_undecided_pairs(step, self.space, self.state, batch, end_position)
            stop = capacity if step == MERGE_STEP else start + 1 + start // 2
            query, slot = np.nonzero(batch.undecided_rows[:, start:stop] != NONE)
            slot += start
            rows, other_rows = batch.rows[query], batch.undecided_rows[query, slot]
            batch.undecided_rows[query, slot] = NONE
            if step == MERGE_STEP:
                self._resolve_merges(rows, other_rows)
            else:
                is_neighbor = self._evaluate_pairs(rows, other_rows)
                query, slot, other_rows = query[is_neighbor], slot[is_neighbor], other_rows[is_neighbor]
                weights = batch.undecided_weight[query, slot]
                search.apply_confirmed_pairs(step, self.space, self.state, batch, query, other_rows, weights)
            start = stop

    def _resolve_merges(self, rows: Indexes, other_rows: Indexes) -> None:
        """Evaluate a growing number of pairs per pair of components, since one neighbor pair merges them."""
        pair_limit = 1
        while len(rows):
            roots = self._find_roots(rows), self._find_roots(other_rows)
            root_pair = np.minimum(*roots).astype(np.int64) << 32 | np.maximum(*roots)
            unmerged = np.flatnonzero(roots[0] != roots[1])
            order = unmerged[np.argsort(root_pair[unmerged])]
            rows, other_rows, root_pair = rows[order], other_rows[order], root_pair[order]
            is_selected = np.arange(len(root_pair)) - np.searchsorted(root_pair, root_pair) < pair_limit
            a, b = rows[is_selected], other_rows[is_selected]
            is_neighbor = self._evaluate_pairs(a, b)
            components.apply_neighbor_pairs(self.space, self.state, a[is_neighbor], b[is_neighbor])
            rows, other_rows, pair_limit = rows[~is_selected], other_rows[~is_selected], 4 * pair_limit

    def _find_roots(self, rows: Indexes) -> Indexes:
        roots = np.empty_like(rows)
        components.find_roots(self.state.parent, rows, roots)
        return roots

    def _evaluate_pairs(self, rows: Indexes, other_rows: Indexes) -> Flags:
        self.evaluated_pair_count += len(rows)
        if not len(rows):
            return np.empty(0, np.bool_)
        return self.distance_predicate(self.space.rank[rows], self.space.rank[other_rows])
