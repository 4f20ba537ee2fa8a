"""Choosing the execution strategy of a full run."""

from contextlib import suppress

from pgdbscan.common.memory import MemoryLimitError
from pgdbscan.common.resources import Resources
from pgdbscan.execution.engines import build_labels, run_engine
from pgdbscan.execution.hierarchy import cluster_hierarchically
from pgdbscan.execution.tiled.runner import cluster_in_tiles
from pgdbscan.postgres.clustering_output import ClusteringOutput, LabelChunk
from pgdbscan.postgres.plan import RunPlan
from pgdbscan.postgres.reading.rows import identify_invalid_row
from pgdbscan.postgres.session import Session
from pgdbscan.postgres.snapshots import export_snapshot


def cluster_source(session: Session, plan: RunPlan, resources: Resources) -> ClusteringOutput:
    """Run the plan's algorithm. DBSCAN runs in tiles if the rows exceed memory_budget_bytes or there is an executor."""
    with identify_invalid_row(session.connection, plan):
        if plan.hierarchy:
            return cluster_hierarchically(session, plan, plan.hierarchy, resources)
        if resources.executor is None:
            session = export_snapshot(session)
            with suppress(MemoryLimitError):
                return _cluster_in_memory(session, plan, resources)
        return cluster_in_tiles(session, plan, resources)


def _cluster_in_memory(session: Session, plan: RunPlan, resources: Resources) -> ClusteringOutput:
    engine, rows, points, components, checksum = run_engine(session, plan, plan.scan, resources)
    labels = build_labels(plan, components, rows.is_usable)
    return ClusteringOutput(
        [LabelChunk(rows, labels)], len(rows.ranks), labels.cluster_count, engine, components.lookup_count,
        len(points.find_zero_coordinate_indexes()), checksum,
    )  # fmt: skip
