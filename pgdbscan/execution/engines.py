"""Choosing an engine, reading its rows, and connecting it to the server's distance predicate."""

from contextlib import ExitStack, closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pgdbscan.algorithms.dbscan.coordinate_predicate import build_coordinate_predicate
from pgdbscan.algorithms.dbscan.grid import run_grid_engine
from pgdbscan.algorithms.dbscan.index import run_index_engine
from pgdbscan.algorithms.dbscan.neighborhood import Components, Neighborhood, PointSet
from pgdbscan.algorithms.numbering import Labels, number_clusters
from pgdbscan.common.arrays import Flags, Floats
from pgdbscan.common.errors import InputError
from pgdbscan.common.progress import Progress
from pgdbscan.common.resources import Engine, Resources
from pgdbscan.execution.scan_selection import select_scan
from pgdbscan.kernels.threads import ThreadPool
from pgdbscan.postgres.binary_format import decode_array
from pgdbscan.postgres.plan import RunPlan, ScanSpec
from pgdbscan.postgres.reading.chunks import NonPointGeometryError
from pgdbscan.postgres.reading.copy import index_copy
from pgdbscan.postgres.reading.lookups import LOOKUP_SETTINGS, GistIndex, has_spatial_index
from pgdbscan.postgres.reading.memory_estimates import estimate_row_bytes
from pgdbscan.postgres.reading.query import reads_block_ranges
from pgdbscan.postgres.reading.rows import ScanResult, SourceRows, check_memory_budget, read_rows
from pgdbscan.postgres.session import Session
from pgdbscan.postgres.snapshots import ReaderPool, export_snapshot
from pgdbscan.postgres.statements import Connection, execute, override_settings

_MIN_BLOCKS_PER_CONNECTION = 1500  # Fewer blocks take less time to read than a connection takes to open.
_NO_COMPONENTS = Components(np.empty(0, np.bool_), np.empty(0, np.int32))


class EngineOutput(NamedTuple):
    engine: Engine
    rows: SourceRows
    points: PointSet  # the usable rows
    components: Components  # of the usable rows
    checksum: int


def run_engine(session: Session, plan: RunPlan, scan: ScanSpec, resources: Resources) -> EngineOutput:
    """Read the rows of `scan` and find their components. Raises InvalidRowError or MemoryLimitError."""
    if resources.engine == "grid" and not (scan.expects_points or plan.metric.requires_points):
        raise InputError(
            f'the grid engine is for points, and "{plan.source.geometry_column}" holds other geometries',
            "Omit engine, or use the index engine.",
        )
    uses_index = resources.engine == "index" or not scan.expects_points
    row_bytes = estimate_row_bytes(plan, scan, 0, uses_index=uses_index)
    check_memory_budget(scan.expected_row_count or 0, row_bytes, resources)
    if not scan.is_copy:
        session = export_snapshot(session)
    try:
        # The savepoint drops any copy after an error, and recovers from a canceled read.
        with session.connection.transaction(), ExitStack() as stack:
            run = _read_and_run_index_engine if uses_index else _read_and_run_grid_engine
            return run(session, plan, scan, resources, stack.enter_context(ThreadPool(resources.job_count)), stack)
    except NonPointGeometryError:
        return run_engine(session, plan, replace(scan, expects_points=False), resources)


def read_points(session: Session, plan: RunPlan, scan: ScanSpec, resources: Resources, stack: ExitStack) -> ScanResult:
    """Read the rows of `scan` once, on as many connections as its size justifies. `stack` closes them."""
    count = min(resources.job_count, scan.block_count // _MIN_BLOCKS_PER_CONNECTION) * reads_block_ranges(plan, scan)
    scan, connections = select_scan(session, plan, scan, stack, connection_count=count, reads_repeatedly=False)
    return read_rows(connections, plan, scan, resources)


def build_neighborhood(plan: RunPlan) -> Neighborhood:
    threshold = plan.threshold
    tolerances = (0,) if plan.source.group_columns else ()
    time_tolerances = () if threshold.time_tolerance is None else (threshold.time_tolerance,)
    return Neighborhood(threshold.eps, threshold.minpoints, plan.metric.axis_pair, tolerances + time_tolerances)


def build_labels(plan: RunPlan, components: Components, is_usable: Flags) -> Labels:
    """Number the clusters, applying the plan's `border` and `min_cluster_size`."""
    threshold = plan.threshold
    return number_clusters(components, is_usable, border=threshold.border, min_cluster_size=threshold.min_cluster_size)


def find_point_components(
    connection: Connection, plan: RunPlan, points: PointSet, thread_pool: ThreadPool
) -> Components:
    """Run the grid engine on `points`. The server evaluates the pairs that its bounds cannot decide."""

    def query_pairs(pairs: Floats) -> Flags:
        return decode_array(execute(connection, plan.threshold.pair_query, *pairs.T)[0][0], np.bool_)

    if not len(points.coordinates):
        return _NO_COMPONENTS
    predicate = build_coordinate_predicate(points.coordinates, query_pairs, is_planar=not plan.metric.semi_axes)
    return run_grid_engine(points, build_neighborhood(plan), predicate, thread_pool)


def _read_and_run_grid_engine(
    session: Session, plan: RunPlan, scan: ScanSpec, resources: Resources, thread_pool: ThreadPool, stack: ExitStack
) -> EngineOutput:
    rows, points, _, checksum = read_points(session, plan, scan, resources, stack)
    resources.report_progress(Progress("clustering"))
    components = find_point_components(session.connection, plan, points, thread_pool)
    return EngineOutput("grid", rows, points, components, checksum)


def _read_and_run_index_engine(
    session: Session, plan: RunPlan, scan: ScanSpec, resources: Resources, thread_pool: ThreadPool, stack: ExitStack
) -> EngineOutput:
    # Lookups fetch rows by ctid, and for points they need an index. Otherwise they use a copy.
    has_addresses = scan.is_table and scan.duplicates == "keep"
    original_scan = replace(scan, is_indexed=has_addresses and has_spatial_index(session.connection, plan, scan))
    needs_copy = not has_addresses or (scan.expects_points and not original_scan.is_indexed)
    scan, connections = select_scan(
        session,
        plan,
        original_scan,
        stack,
        connection_count=resources.job_count,
        reads_repeatedly=True,
        needs_copy=needs_copy,
    )
    if scan is not original_scan:
        resources.report_progress(Progress("copying"))
    rows, points, addresses, checksum = read_rows(connections, plan, scan, resources, with_addresses=True)
    resources.report_progress(Progress("clustering"))
    if not len(points.coordinates):
        return EngineOutput("index", rows, points, _NO_COMPONENTS, checksum)
    if not (scan.is_indexed or points.has_non_points):
        scan = index_copy(session.connection, scan)
    for connection in connections:
        stack.enter_context(override_settings(connection, LOOKUP_SETTINGS))
    index = GistIndex(stack.enter_context(closing(ReaderPool(connections))), plan, scan, addresses)
    components = run_index_engine(points, build_neighborhood(plan), index, thread_pool, resources.report_progress)
    return EngineOutput("index", rows, points, components, checksum)
