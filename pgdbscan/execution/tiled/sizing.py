"""How many rows a tile should read, and what to do with one that exceeds the memory budget."""

from dataclasses import replace

import numpy as np

from pgdbscan.common.errors import InputError
from pgdbscan.common.memory import BASE_MEMORY_BYTES, MIN_MEMORY_LIMIT_BYTES, format_size
from pgdbscan.execution.tiled.boxes import INFINITE_BOX
from pgdbscan.execution.tiled.sampling import SourceSample, Tile, sample_source, split_into_tiles
from pgdbscan.execution.tiled.tile import TiledRun, TileMemoryError
from pgdbscan.postgres.plan import ScanSpec
from pgdbscan.postgres.reading.memory_estimates import RECORD_COPY_COUNT, estimate_row_bytes
from pgdbscan.postgres.reading.query import build_rows_query
from pgdbscan.postgres.session import Session
from pgdbscan.postgres.statements import execute

MAX_TILE_ROWS = 20_000_000  # Larger tiles are no faster.
_FILL_FACTOR = 0.9  # allows for the sampling error
_MIN_TASK_COUNT, _MIN_TASK_ROWS = 8, 100_000
_MAX_SCAN_COUNT = 40  # With more tiles, each is better read through an index.
_OUTPUT_ROW_BYTES = 3 * 14  # while the output of a tile is received
_MAX_COLLAPSED_WEIGHT = 10**6  # Above this, a float does not hold a summed weight to nine decimals.


def plan_tiles(run: TiledRun, sample: SourceSample) -> tuple[TiledRun, list[Tile]]:
    target_row_count = _compute_target_row_count(run, sample)
    if run.snapshot is not None:  # Make enough tasks for several workers.
        target_row_count = min(target_row_count, max(sample.row_count // _MIN_TASK_COUNT * 21 // 20, _MIN_TASK_ROWS))
    tiles = split_into_tiles(INFINITE_BOX, sample, run.space, target_row_count)
    return replace(run, scan=replace(run.scan, is_selective=len(tiles) > _MAX_SCAN_COUNT)), tiles


def compute_max_concurrent_tasks(run: TiledRun, sample: SourceSample, tiles: list[Tile]) -> int:
    """Return how many outputs of the largest tile fit in the driver's memory budget."""
    row_bytes = _OUTPUT_ROW_BYTES + RECORD_COPY_COUNT * sample.record_bytes
    return max(int(run.resources.memory_budget_bytes // (max(tiles[-1].expected_row_count, 1) * row_bytes)), 2)


def replace_oversized_tile(session: Session, run: TiledRun, tile: Tile, error: TileMemoryError) -> list[Tile]:
    """Split `tile`. If no split helps, collapse its duplicate rows. If that does not help, raise InputError."""
    plan, sample = run.plan, sample_source(session.connection, run.plan, run.build_scan(error.halo_box))
    can_collapse = not run.scan.has_weight or plan.threshold.minpoints <= _MAX_COLLAPSED_WEIGHT
    if not tile.collapses_duplicates:
        tiles = split_into_tiles(tile.box, sample, run.space, _compute_target_row_count(run, sample), must_split=True)
        if len(tiles) > 1 or not np.array_equal(tiles[0].halo_box, tile.halo_box):
            return tiles
        if can_collapse:
            return [replace(tile, halo_box=error.halo_box, collapses_duplicates=True)]
    scan = run.build_scan(error.halo_box, collapses_duplicates=can_collapse)
    count_query = f"SELECT count(*) FROM ({build_rows_query(plan, scan)}) AS source_rows"
    [(row_count,)] = execute(session.connection, count_query)
    x, y = np.median(sample.boxes[:, :2], axis=0)
    required_bytes = BASE_MEMORY_BYTES + int(row_count * _estimate_sample_row_bytes(run, scan, sample) / _FILL_FACTOR)
    cause, hint = "are too close together", "use a smaller eps"
    if not np.array_equal(error.halo_box, run.space.add_halo(tile.box)):
        cause, hint = "depend too much on large geometries", "filter those geometries out"
    raise InputError(
        f"{row_count:,} distinct rows of {plan.source.name} around ({x:.7g} {y:.7g}) {cause} to be "
        "clustered in tiles, and do not fit in memory",
        f"Set memory_limit to {format_size(max(required_bytes, MIN_MEMORY_LIMIT_BYTES))} or more, or {hint}.",
    )


def _compute_target_row_count(run: TiledRun, sample: SourceSample) -> int:
    row_count = _FILL_FACTOR * run.resources.memory_budget_bytes / _estimate_sample_row_bytes(run, run.scan, sample)
    return max(int(min(row_count, MAX_TILE_ROWS)), 1)


def _estimate_sample_row_bytes(run: TiledRun, scan: ScanSpec, sample: SourceSample) -> float:
    has_only_points = scan.expects_points and bool((sample.boxes[:, :2] == sample.boxes[:, 2:]).all())
    scan = replace(scan, expects_points=has_only_points)
    return estimate_row_bytes(run.plan, scan, sample.record_bytes, uses_index=run.resources.engine == "index")
