"""The three steps of DBSCAN on selected rows: classify core rows, merge them, and assign border rows.

Each step tries the cheapest method first: a grid sweep, then a tree search, then the distance predicate.
Rows are indexed in grid order, and `rank` maps those indexes to key order.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from pgdbscan.algorithms.dbscan.bounds import embed_points
from pgdbscan.algorithms.dbscan.neighborhood import Components, DistancePredicate, Neighborhood, PointSet
from pgdbscan.algorithms.dbscan.tree_search import TreeSearcher
from pgdbscan.common.arrays import Flags, Indexes
from pgdbscan.kernels import components, dual_tree, sweep
from pgdbscan.kernels.cells import compute_cell_diagonal, sort_into_grid
from pgdbscan.kernels.components import NONE, UnionFindState
from pgdbscan.kernels.search import BORDER_STEP, CORE_STEP, MERGE_STEP
from pgdbscan.kernels.space import Space, gather_rows
from pgdbscan.kernels.threads import ThreadPool

_MAX_SEARCHED_CELL_ROWS = 256  # up to this, a search from each row has a bounded number of candidates


class Solver:
    def __init__(
        self, points: PointSet, neighborhood: Neighborhood, distance_predicate: DistancePredicate, threads: ThreadPool
    ) -> None:
        xyz, bounds, inner_radius, outer_radius = embed_points(points, neighborhood, threads)
        self.row_count, self.threads, self.has_non_points = len(xyz), threads, points.has_non_points
        # A sweep uses one vertex of each geometry, so it can prove a pair within eps but not beyond.
        self.grid_radius = inner_radius if self.has_non_points and inner_radius > 0 else outer_radius
        self.has_clique_cells = compute_cell_diagonal(self.grid_radius, xyz.shape[1]) <= inner_radius
        tolerance = np.array(neighborhood.tolerance, np.int64)
        self.rank, self.grid = sort_into_grid(xyz, points.attributes, tolerance, self.grid_radius, threads)

        sorted_xyz = np.empty(xyz.shape)
        threads.run(self.row_count, gather_rows, xyz, self.rank, sorted_xyz)
        weights, minpoints = points.compute_fixed_point_weights(neighborhood.minpoints)
        self.space = Space(
            xyz=sorted_xyz,
            attributes=points.attributes.take(self.rank, axis=0) if len(tolerance) else points.attributes,
            tolerance=tolerance,
            weight=weights.take(self.rank) if len(weights) else weights,
            rank=self.rank,
            minpoints=minpoints,
            squared_inner=inner_radius * abs(inner_radius),
            squared_outer=outer_radius**2,
        )
        self.state = UnionFindState(
            is_core=self.create_row_mask() if points.is_known_core is None else points.is_known_core.take(self.rank),
            parent=np.arange(self.row_count, dtype=np.int32),
            assigned_core_index=np.full(self.row_count, NONE, np.int32),
        )
        self.searcher = TreeSearcher(self.space, bounds, points.coordinates, self.state, distance_predicate, threads)

    def create_row_mask(self) -> Flags:
        """Return an all-false array with one entry per row."""
        return np.zeros(self.row_count, np.bool_)

    def classify_cores(self, is_selected: Flags, *, max_rounds: int | None = None) -> Flags:
        """Flag the selected rows that are core. Return the mask of rows still undecided after `max_rounds`."""
        is_undecided, is_candidate = self._run_sweep(sweep.sweep_cores, is_selected & ~self.state.is_core)
        is_query = is_undecided & ~self.state.is_core
        return self.searcher.run_step(CORE_STEP, is_query, is_candidate, max_rounds=max_rounds)

    def merge_cores(self, is_selected: Flags) -> None:
        """Merge the components of all neighbor pairs among the selected rows, which must be core."""
        heads = np.empty(len(self.grid.first_row) - 1, np.int32)
        is_deferred = np.zeros(len(self.grid.key), np.bool_)
        if self.has_clique_cells:
            self.threads.run(len(heads), sweep.union_cell_rows, self.grid, self.state.parent, is_selected, heads)
        is_undecided, _ = self._run_sweep(sweep.sweep_merges, is_selected, heads, is_deferred, False)
        if is_deferred.any() and not self.has_non_points:
            is_undecided, _ = self._run_sweep(sweep.sweep_merges, is_selected, heads, is_deferred, True)
        is_undecided &= is_selected
        if self.has_clique_cells and not self.has_non_points and self._has_dense_cell(is_undecided, heads):
            rows = np.flatnonzero(is_undecided).astype(np.int32)
            is_undecided = self.create_row_mask()
            is_undecided[dual_tree.merge_proven_pairs(self.space, self.state.parent, rows)] = True
        self.searcher.run_step(MERGE_STEP, is_undecided, is_undecided)

    def assign_borders(self, is_selected: Flags) -> None:
        """Assign each selected row, which must not be core, its core neighbor with the smallest key."""
        is_undecided, is_candidate = self._run_sweep(sweep.sweep_borders, is_selected)
        self.searcher.run_step(BORDER_STEP, is_undecided, is_candidate & self.state.is_core)

    def build_components(self, lookup_count: int = 0) -> Components:
        is_core, component = self.create_row_mask(), np.full(self.row_count, NONE, np.int32)
        self.threads.run(self.row_count, components.write_components_by_rank, self.rank, self.state, is_core, component)
        return Components(is_core, component, lookup_count + self.searcher.evaluated_pair_count)

    def _has_dense_cell(self, is_undecided: Flags, heads: Indexes) -> bool:
        """Return whether a cell with an undecided head has too many rows for a search from each."""
        dense_heads = heads[np.diff(self.grid.first_row) > _MAX_SEARCHED_CELL_ROWS]
        return bool(is_undecided[dense_heads[dense_heads != NONE]].any())

    def _run_sweep(self, kernel: Callable[..., None], is_selected: Flags, *arguments: Any) -> sweep.UndecidedRows:
        undecided = sweep.UndecidedRows(self.create_row_mask(), self.create_row_mask())

        def sweep_slice(start: int, stop: int) -> None:
            buffers = sweep.allocate_buffers(self.grid)
            kernel(start, stop, self.grid, self.space, self.state, is_selected, undecided, buffers, *arguments)

        if self.has_clique_cells and is_selected.any():
            self.threads.run(len(self.grid.key) - 1, sweep_slice)
        if self.has_non_points or not self.has_clique_cells:
            return sweep.UndecidedRows(is_selected.copy(), ~self.create_row_mask())
        return undecided
