"""The index engine: DBSCAN as Ester, Kriegel, Sander and Xu published it in 1996, on the server's R-tree.

The paper expands one cluster at a time from a list of seeds. Here every row is a seed, visited in spatial
order so that lookups can be batched, and clusters that share a core row are merged in a union-find.

Listing all neighbors is quadratic in dense regions, so rows of dense cells are not looked up: the rows of
one cell are known neighbors, and one neighbor pair suffices to merge two cells.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from pgdbscan.algorithms.dbscan.neighborhood import Components, DistancePredicate, Neighborhood, PointSet
from pgdbscan.algorithms.dbscan.pair_cache import PairCache
from pgdbscan.algorithms.dbscan.solver import Solver
from pgdbscan.common.arrays import Flags, Indexes
from pgdbscan.common.progress import Progress, ProgressCallback
from pgdbscan.kernels import components, sweep
from pgdbscan.kernels.cells import sort_into_grid
from pgdbscan.kernels.threads import ThreadPool

MAX_CANDIDATES = 64  # a lookup stops after this many index entries
_MIN_DENSE_CELL_ROWS = MAX_CANDIDATES // 16  # a lookup's box is 16 cells
_ROUNDS_BEFORE_LOOKUP = 3
_BATCH_ROWS = 2048


class Region(NamedTuple):
    """The eps-neighborhoods of a batch of seeds, as (seed, neighbor) pairs."""

    seed_index: Indexes  # (pairs,): the seed's index in the batch
    neighbor_rank: Indexes  # (pairs,)
    is_complete: Flags  # (seeds,): false if the lookup stopped at MAX_CANDIDATES


class SpatialIndex(Protocol):
    supports_region_query: bool  # if false, geometries are clustered with evaluate_pairs alone

    def region_query(self, batches: Iterable[Indexes]) -> Iterator[Region]: ...

    def evaluate_pairs(self, a: Indexes, b: Indexes) -> Flags: ...

    def fetch_geometries(self, ranks: Indexes) -> list[bytes | None]: ...


def run_index_engine(
    points: PointSet, neighborhood: Neighborhood, index: SpatialIndex, threads: ThreadPool,
    report_progress: ProgressCallback,
) -> Components:  # fmt: skip
    distance_predicate: DistancePredicate = PairCache(index.evaluate_pairs)
    if points.has_non_points:
        from pgdbscan.algorithms.dbscan.prefilter import GeosPrefilter  # deferred: imports shapely

        distance_predicate = GeosPrefilter(distance_predicate, index.fetch_geometries, points, neighborhood)
    solver = Solver(points, neighborhood, distance_predicate, threads)
    seeds = _select_geometry_seeds(solver, index) if points.has_non_points else _select_point_seeds(solver)
    is_complete = expand_clusters(solver, index, seeds, report_progress)
    solver.merge_cores(~is_complete & solver.state.is_core)
    solver.assign_borders(~is_complete & ~solver.state.is_core)
    return solver.build_components(lookup_count=len(seeds))


def expand_clusters(solver: Solver, index: SpatialIndex, seeds: Indexes, report_progress: ProgressCallback) -> Flags:
    """Run a region query for every seed and apply its pairs. Return the mask of rows whose query was complete."""
    space, state = solver.space, solver.state
    row_by_rank = np.empty_like(solver.rank)
    row_by_rank[solver.rank] = np.arange(solver.row_count)
    is_complete, is_unclassified = solver.create_row_mask(), solver.create_row_mask()
    is_unclassified[seeds] = True
    pending_pairs = np.empty((2, 0), np.int32)  # pairs of which one row is still unclassified
    batches = [seeds[start : start + _BATCH_ROWS] for start in range(0, len(seeds), _BATCH_ROWS)]

    regions = index.region_query(solver.rank[batch] for batch in batches)
    for batch_index, (region, batch) in enumerate(zip(regions, batches, strict=True)):
        seed_row, neighbor = batch[region.seed_index], row_by_rank[region.neighbor_rank]
        is_neighbor = (np.abs(space.attributes[seed_row] - space.attributes[neighbor]) <= space.tolerance).all(axis=1)
        # Each row is counted as its own neighbor below, since PostGIS 3.3 omits that pair for some geometries.
        is_neighbor &= seed_row != neighbor
        neighbor_weight = space.weight[batch] if len(space.weight) else np.ones(len(batch), np.int64)
        components.add_weights(space, region.seed_index[is_neighbor], neighbor[is_neighbor], neighbor_weight)
        state.is_core[batch] |= neighbor_weight >= space.minpoints
        is_complete[batch] = region.is_complete
        is_unclassified[batch] = ~region.is_complete & ~state.is_core[batch]

        # The solver finds the pairs of a seed whose lookup is incomplete.
        pairs = np.hstack([pending_pairs, np.stack([seed_row, neighbor])[:, is_neighbor & is_complete[seed_row]]])
        is_ready = ~is_unclassified[pairs[1]]
        components.apply_neighbor_pairs(space, state, pairs[0][is_ready], pairs[1][is_ready])
        pending_pairs = pairs[:, ~is_ready]
        report_progress(Progress("clustering", batch_index * _BATCH_ROWS + len(batch), len(seeds)))

    solver.classify_cores(is_unclassified)
    components.apply_neighbor_pairs(space, state, pending_pairs[0].copy(), pending_pairs[1].copy())
    return is_complete


def _select_geometry_seeds(solver: Solver, index: SpatialIndex) -> Indexes:
    """Return the geometries to look up. Most have few undecided pairs, which are cheaper to evaluate directly."""
    max_rounds = _ROUNDS_BEFORE_LOOKUP if index.supports_region_query else None
    is_undecided = solver.classify_cores(~solver.create_row_mask(), max_rounds=max_rounds)
    return np.flatnonzero(is_undecided).astype(np.int32)


def _select_point_seeds(solver: Solver) -> Indexes:
    """Return the points to look up, in spatial order, omitting dense cells and rows with too few candidates."""
    order, grid, space = np.arange(solver.row_count, dtype=np.int32), solver.grid, solver.space
    if len(space.tolerance):  # the server's index does not cover group and time
        order, grid = sort_into_grid(
            space.xyz, space.attributes[:, :0], space.tolerance[:0], solver.grid_radius, solver.threads
        )
    cell_sizes, candidate_counts = np.diff(grid.first_row), np.empty(solver.row_count, np.int32)
    sweep.count_candidates(grid, sweep.allocate_buffers(grid), candidate_counts)
    is_dense = np.repeat(cell_sizes >= _MIN_DENSE_CELL_ROWS, cell_sizes)
    max_weight = int(space.weight.max(initial=1))
    is_sparse = candidate_counts <= (space.minpoints - 1) // max_weight
    dense_row_mask = solver.create_row_mask()
    dense_row_mask[order[is_dense]] = True
    solver.classify_cores(dense_row_mask)
    return order[~is_dense & ~is_sparse]
