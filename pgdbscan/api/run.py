"""One run of any algorithm on a source: plan, cluster, write, and build the result."""

import logging
from functools import partial
from time import perf_counter
from typing import TypeVar

from pgdbscan.api.cluster_result import RunResult
from pgdbscan.api.dry_run import DryRun
from pgdbscan.common.parameters import Request
from pgdbscan.common.progress import Progress
from pgdbscan.common.resources import Resources
from pgdbscan.execution.diagnostics import count_labels, list_warnings
from pgdbscan.execution.runner import cluster_source
from pgdbscan.postgres.label_writer import KeptIds, write_labels
from pgdbscan.postgres.plan import RunPlan
from pgdbscan.postgres.planning import Source, open_planned_session
from pgdbscan.postgres.reading.keys import decode_keys
from pgdbscan.postgres.session import Database
from pgdbscan.postgres.steps import call_step

_Result = TypeVar("_Result", bound=RunResult)

_logger = logging.getLogger("pgdbscan")


def run_clustering(
    db: Database, source: Source, request: Request, resources: Resources, result_class: type[_Result]
) -> _Result:
    start_time, kept_ids = perf_counter(), KeptIds()
    writes_output = "into" in request or "column" in request

    resources.report_progress(Progress("planning"))
    planned_session = open_planned_session(
        db, RunPlan, "_plan_run", request, writes=writes_output, source=source, rolls_back=resources.is_dry_run
    )
    with planned_session as (session, plan):
        output = cluster_source(session, plan, resources)
        counts = count_labels(output, plan.source)
        warnings = list_warnings(output, counts, plan)
        if plan.output:
            kept_ids = write_labels(session, plan, output, counts, resources)
            if plan.output.has_metadata and not resources.is_dry_run:
                warnings += call_step(session.connection, "_list_summary_warnings", plan.state)
        elif not session.owns_transaction:
            call_step(session.connection, "_drop_temporary_tables", plan.state)
        encoding = session.connection.info.encoding

    result = result_class(
        kept_ids.born, kept_ids.merged, kept_ids.split, kept_ids.retired,
        rows=output.row_count, clusters=output.cluster_count,
        noise=counts.noise_count, skipped=counts.skipped_count, measure=plan.metric.measure,
        invalid_rows=plan.source.invalid_row_counts,
        seconds=perf_counter() - start_time, warnings=warnings,
        output=plan.output.name if plan.output and not resources.is_dry_run else None,
        dry_run=DryRun.build(plan, output, resources) if resources.is_dry_run else None,
        _plan=plan, _chunks=output.chunks, _kept_ids=kept_ids.ids, _key_names=plan.source.key_names,
        _decode_keys=partial(decode_keys, plan.source.key_columns, encoding),
        **result_class._select_own_fields(plan, output),
    )  # fmt: skip
    _logger.info("clustered %s. %s", plan.source.name, str(result).replace("\n", ". "))
    return result
