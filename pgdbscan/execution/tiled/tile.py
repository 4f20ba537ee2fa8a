"""Clustering one tile: an ordinary engine on its rows and its halo.

With only some of its neighbors read, a row may fail to be core, but is never wrongly core. So every core
flag, union and assignment of a tile is correct, and it is enough that the neighbors of its own rows are exact.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pgdbscan.algorithms.numbering import number_clusters
from pgdbscan.common.arrays import Flags, Floats, Indexes, Integers
from pgdbscan.common.memory import MemoryLimitError
from pgdbscan.common.resources import Engine, Resources
from pgdbscan.execution.engines import EngineOutput, run_engine
from pgdbscan.execution.tiled.boxes import BoxSpace, contains_points
from pgdbscan.execution.tiled.sampling import Tile
from pgdbscan.postgres.clustering_output import LabelChunk
from pgdbscan.postgres.plan import RunPlan, ScanSpec
from pgdbscan.postgres.session import Session
from pgdbscan.postgres.snapshots import Snapshot, open_snapshot_session


class TileOutput(NamedTuple):
    """The labels of a tile, with local cluster ids."""

    chunk: LabelChunk  # the rows that it owns
    boundary_ranks: Integers  # the core rows that it read but does not own
    boundary_clusters: Indexes
    halo_box: Floats
    engine: Engine
    lookup_count: int
    origin_row_count: int


class TileMemoryError(Exception):
    """The rows in `halo_box`, which the tile needs, exceed the memory budget."""

    def __init__(self, halo_box: Floats) -> None:
        super().__init__(halo_box)
        self.halo_box = halo_box


@dataclass(frozen=True)
class TiledRun:
    """What all tiles of a run share. Schedulers log their tasks, so the repr shows none of it."""

    plan: RunPlan = field(repr=False)
    scan: ScanSpec = field(repr=False)
    space: BoxSpace = field(repr=False)
    resources: Resources = field(repr=False)
    snapshot: Snapshot | None = field(repr=False)

    def build_scan(self, box: Floats, *, collapses_duplicates: bool = False) -> ScanSpec:
        """Return the scan of the rows that intersect `box`."""
        scan = replace(self.scan, expected_row_count=None, duplicates="collapse" if collapses_duplicates else "keep")
        return replace(scan, tile_filter_sql=self.space.build_filter_sql(self.plan, self.scan, box))


def cluster_tile_on_worker(run: TiledRun, tile: Tile) -> TileOutput:
    """The task of a worker. It only reads, so it can be retried."""
    assert run.snapshot is not None
    with open_snapshot_session(run.snapshot) as session:
        return cluster_tile(session, run, tile)


def cluster_tile(session: Session, run: TiledRun, tile: Tile) -> TileOutput:
    halo_box = tile.halo_box
    while True:
        scan = run.build_scan(halo_box, collapses_duplicates=tile.collapses_duplicates)
        try:
            with session.connection.transaction(force_rollback=True):  # drops any copy of the tile
                output = run_engine(session, run.plan, scan, run.resources)
        except MemoryLimitError:
            raise TileMemoryError(halo_box) from None
        is_owned = contains_points(tile.box, output.points.coordinates)
        if (expanded_box := _expand_halo_for_geometries(run.space, tile, halo_box, output, is_owned)) is None:
            return _build_tile_output(run.plan, output, is_owned, halo_box)
        halo_box = expanded_box
        del output


def _expand_halo_for_geometries(
    space: BoxSpace, tile: Tile, halo_box: Floats, output: EngineOutput, is_owned: Flags
) -> Floats | None:
    """Return a box with the neighbors of every row that might be core, or None if `halo_box` has them."""
    if not output.points.has_non_points:
        return None
    is_not_core = ~output.components.is_core
    boxes = space.compute_bounding_boxes(output.points)[is_not_core]
    # Each union is found where its rows come closest, and each assignment by the owner of the border row.
    owned_box = space.compute_envelope(space.clip_to_world(tile.box), boxes[is_owned[is_not_core]])
    nearby_box = space.expand_by_eps(owned_box)
    required = space.expand_by_eps(boxes[space.overlaps_box(boxes, nearby_box)])
    missing = required[~space.is_inside_box(required, halo_box)]
    return space.expand_by_eps(space.compute_envelope(halo_box, missing)) if len(missing) else None


def _build_tile_output(plan: RunPlan, output: EngineOutput, is_owned: Flags, halo_box: Floats) -> TileOutput:
    engine, rows, points, components, _ = output
    labels = number_clusters(components, rows.is_usable, border=plan.threshold.border)
    is_own_row, is_boundary = np.zeros((2, len(rows.ranks)), np.bool_)
    is_own_row[rows.is_usable], is_boundary[rows.is_usable] = is_owned, components.is_core & ~is_owned
    chunk = LabelChunk(rows.select(is_own_row), labels.select(is_own_row))
    origin_row_count = int(np.count_nonzero(is_owned[points.find_zero_coordinate_indexes()]))
    boundary = rows.ranks[is_boundary], labels.cluster_id[is_boundary]
    return TileOutput(chunk, *boundary, halo_box, engine, components.lookup_count, origin_row_count)
