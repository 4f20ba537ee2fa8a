"""Scheduling tiles in this process or on an executor."""

import logging
from collections.abc import Callable, Generator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from queue import SimpleQueue

from pgdbscan.common.errors import DatabaseError, Error
from pgdbscan.execution.tiled.sampling import Tile
from pgdbscan.execution.tiled.tile import TiledRun, TileMemoryError, TileOutput, cluster_tile, cluster_tile_on_worker
from pgdbscan.postgres.reading.rows import InvalidRowError
from pgdbscan.postgres.session import Session
from pgdbscan.postgres.snapshots import remove_secrets

_MAX_ATTEMPTS = 3  # of a tile whose worker lost its connection

_log = logging.getLogger("pgdbscan")


def schedule_tiles(
    pending: list[Tile],
    submit: Callable[[Tile], Future[TileOutput]],
    max_concurrent_tasks: int,
    replace_tile: Callable[[Tile, TileMemoryError], list[Tile]],
) -> Generator[tuple[Tile, TileOutput, int], None, None]:
    """Yield each tile as it completes, with its output and the number remaining. Oversized tiles are replaced."""
    running: dict[Future[TileOutput], Tile] = {}
    # Not concurrent.futures.wait, which never returns a future that an executor's shutdown has canceled.
    completed: SimpleQueue[Future[TileOutput]] = SimpleQueue()
    try:
        while pending or running:
            while pending and len(running) < max_concurrent_tasks:
                tile = pending.pop()
                running[future := submit(tile)] = tile
                future.add_done_callback(completed.put)
            future = completed.get()
            if future.cancelled():
                raise Error(
                    "the executor canceled a task, and nothing was written",
                    "Keep the executor, and any Dask client and scheduler, running until the run ends.",
                )
            tile, error = running.pop(future), future.exception()
            if error is None:
                yield tile, future.result(), len(pending) + len(running)
            elif isinstance(error, TileMemoryError):
                pending += replace_tile(tile, error)
            elif isinstance(error, DatabaseError) and tile.attempt < _MAX_ATTEMPTS:
                _log.warning("retrying a tile after: %s", error.message)
                pending.append(replace(tile, attempt=tile.attempt + 1))
            elif isinstance(error, Error | InvalidRowError | MemoryError):
                raise error
            else:
                raise _build_worker_error(error) from error
            del future, error
    finally:
        for future in running:
            future.cancel()


def run_tile_locally(session: Session, run: TiledRun, tile: Tile) -> Future[TileOutput]:
    future = Future[TileOutput]()
    try:
        future.set_result(cluster_tile(session, run, tile))
    except TileMemoryError as error:
        future.set_exception(TileMemoryError(error.halo_box))  # without the frames that hold its rows
    return future


def submit_tile(executor: Executor, run: TiledRun, tile: Tile) -> Future[TileOutput]:
    is_local = isinstance(executor, ThreadPoolExecutor | ProcessPoolExecutor)
    if run.snapshot is not None and not (is_local or run.resources.send_password):
        run = replace(run, snapshot=remove_secrets(run.snapshot))
    try:
        return executor.submit(cluster_tile_on_worker, run, tile)
    except Exception as error:  # each executor has its own exception type for being closed or broken
        raise _build_worker_error(error) from error


def _build_worker_error(error: BaseException) -> Error:
    return Error(
        f"a worker failed, and nothing was written: {type(error).__name__}: {error}",
        "Check that every worker has this release of pgdbscan, and as much memory as memory_limit.",
    )
