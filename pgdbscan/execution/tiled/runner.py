"""A run in tiles: sample the source, cluster each tile, and merge the local clusters."""

import logging
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from pgdbscan.common.progress import Progress, ignore_progress
from pgdbscan.common.resources import Engine, Resources
from pgdbscan.execution.scan_selection import has_computed_rows, select_scan, share_snapshot_with_workers
from pgdbscan.execution.tiled.boxes import BoxSpace
from pgdbscan.execution.tiled.merging import TileMerger
from pgdbscan.execution.tiled.remaining_rows import label_duplicate_rows, label_skipped_rows
from pgdbscan.execution.tiled.sampling import SourceSample, sample_source
from pgdbscan.execution.tiled.scheduling import run_tile_locally, schedule_tiles, submit_tile
from pgdbscan.execution.tiled.sizing import compute_max_concurrent_tasks, plan_tiles, replace_oversized_tile
from pgdbscan.execution.tiled.tile import TiledRun
from pgdbscan.postgres.clustering_output import ClusteringOutput
from pgdbscan.postgres.plan import RunPlan
from pgdbscan.postgres.reading.copy import can_create_copy
from pgdbscan.postgres.reading.rows import InvalidRowError
from pgdbscan.postgres.session import Session
from pgdbscan.postgres.snapshots import open_snapshot_session

_logger = logging.getLogger("pgdbscan")


def cluster_in_tiles(session: Session, plan: RunPlan, resources: Resources) -> ClusteringOutput:
    scan = replace(plan.scan, sorts_keys_in_client=False)  # A tile cannot rank its keys among all rows.
    tile_resources, snapshot = replace(resources, report_progress=ignore_progress, executor=None), None
    resources.report_progress(Progress("sampling"))
    with ExitStack() as stack:
        if resources.executor is None:
            # Whatever must be computed for each row is computed once, into a copy.
            is_plain = plan.source.is_integer_key and scan.row_geometry_sql == plan.source.geometry_sql
            is_plain &= not plan.source.skips_invalid_rows
            needs_copy = (has_computed_rows(plan) or not is_plain) and can_create_copy(session.connection)
            scan, [connection] = select_scan(
                session, plan, scan, stack, connection_count=1, reads_repeatedly=True, needs_copy=needs_copy
            )
            session = replace(session, connection=connection, keeps_snapshot=True)
        else:
            snapshot = stack.enter_context(share_snapshot_with_workers(session, plan, scan))
            session = stack.enter_context(open_snapshot_session(snapshot))
            tile_resources = replace(tile_resources, job_count=1)
            plan = replace(plan, source=replace(plan.source, include_columns=()))
        sample = sample_source(session.connection, plan, scan)
        space = BoxSpace.from_plan(plan, sample.max_latitude, sample.min_height)
        run = TiledRun(plan, scan, space, tile_resources, snapshot)
        return _cluster_and_merge_tiles(session, run, sample, resources)


def _cluster_and_merge_tiles(
    session: Session, run: TiledRun, sample: SourceSample, resources: Resources
) -> ClusteringOutput:
    executor, merger, (run, tiles) = resources.executor, TileMerger(), plan_tiles(run, sample)
    _logger.info("clustering %s rows of %s in %d tiles", f"{sample.row_count:,}", run.plan.source.name, len(tiles))
    submit = partial(submit_tile, executor, run) if executor else partial(run_tile_locally, session, run)
    task_count = compute_max_concurrent_tasks(run, sample, tiles) if executor else 1
    engine: Engine = "grid"
    lookup_count = origin_row_count = tile_count = 0
    resources.report_progress(Progress("tiles", 0, len(tiles)))
    with closing(schedule_tiles(tiles, submit, task_count, partial(replace_oversized_tile, session, run))) as outputs:
        for tile, output, remaining_count in outputs:
            offset = merger.add_tile(output.chunk.labels.cluster_count, output.boundary_ranks, output.boundary_clusters)
            for chunk, row_count in (
                label_duplicate_rows(session, run, output)
                if tile.collapses_duplicates
                else [(output.chunk, output.origin_row_count)]
            ):
                merger.spool.write_chunk(chunk, offset)
                origin_row_count += row_count
            engine = output.engine if engine == "grid" else engine
            lookup_count, tile_count = lookup_count + output.lookup_count, tile_count + 1
            resources.report_progress(Progress("tiles", tile_count, tile_count + remaining_count))
            del output, chunk  # Release the memory before the next tile is read.
    if merger.spool.row_count < sample.row_count:
        for chunk in label_skipped_rows(session, run):
            merger.spool.write_chunk(chunk, 0)
    if merger.spool.row_count != sample.row_count:
        raise InvalidRowError
    merger.merge_clusters(run.plan.threshold.min_cluster_size)
    counts = sample.row_count, merger.cluster_count
    return ClusteringOutput(merger, *counts, engine, lookup_count, origin_row_count, sample.checksum, tile_count)
