"""Relabeling only the rows that the logged changes can affect, or else running in full."""

from dataclasses import replace

import numpy as np
import psycopg

from pgdbscan.algorithms.dbscan.neighborhood import Components
from pgdbscan.common.memory import MemoryLimitError
from pgdbscan.common.progress import Progress
from pgdbscan.common.resources import Resources
from pgdbscan.execution.engines import build_labels, run_engine
from pgdbscan.execution.runner import cluster_source
from pgdbscan.kernels.components import NONE
from pgdbscan.postgres.binary_format import decode_array
from pgdbscan.postgres.clustering_output import ClusteringOutput, LabelChunk
from pgdbscan.postgres.plan import RefreshRunPlan
from pgdbscan.postgres.reading.copy import build_copy_scan
from pgdbscan.postgres.reading.rows import InvalidRowError
from pgdbscan.postgres.session import Session
from pgdbscan.postgres.statements import execute


def recluster_source(
    session: Session, plan: RefreshRunPlan, resources: Resources
) -> tuple[RefreshRunPlan, ClusteringOutput]:
    """Return the plan that writes the refreshed labels, and those labels."""
    if plan.refresh.full_run_reason is None:
        try:
            with session.connection.transaction() as savepoint:
                resources.report_progress(Progress("gathering"))
                incremental_plan = plan.run_step(session.connection, "_collect_changes")
                if (reason := incremental_plan.refresh.full_run_reason) is None:
                    return incremental_plan, _relabel_affected_rows(session, incremental_plan, resources)
                raise psycopg.Rollback(savepoint)
        except (InvalidRowError, psycopg.errors.InvalidParameterValue, psycopg.errors.InternalError_):
            reason = "a row in the log could not be measured"  # If it still exists, the full run names it.
        except MemoryLimitError:
            reason = "the affected rows do not fit in memory"
        plan = replace(plan, refresh=replace(plan.refresh, full_run_reason=reason))
    if plan.refresh.is_tracked:
        plan.run_step(session.connection, "_reset_tracking")
    return plan, cluster_source(session, plan, resources)


def _relabel_affected_rows(session: Session, plan: RefreshRunPlan, resources: Resources) -> ClusteringOutput:
    """Cluster the rows that _collect_changes copied, and keep the labels of those with complete context."""
    table = plan.source.copy_table
    scan = build_copy_scan(session.connection, plan, replace(plan.scan, has_known_cores=True), table)
    engine, rows, _, (is_core, component, lookup_count), _ = run_engine(session, plan, scan, resources)
    query = f"SELECT array_send(array_agg(is_relabeled ORDER BY {plan.source.key_order_sql})) FROM {table}"
    is_relabeled = decode_array(execute(session.connection, query)[0][0], np.bool_)
    is_counted = is_relabeled[rows.is_usable]
    components = Components(is_core & is_counted, np.where(is_counted, component, NONE))
    labels = build_labels(plan, components, rows.is_usable)
    chunk = LabelChunk(rows.select(is_relabeled), labels.select(is_relabeled))
    return ClusteringOutput([chunk], len(chunk.rows.ranks), labels.cluster_count, engine, lookup_count)
