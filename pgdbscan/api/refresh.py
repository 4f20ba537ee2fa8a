"""`refresh`, `track` and `untrack`."""

import logging
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from time import perf_counter
from typing import Any

from pgdbscan.api.dry_run import DryRun
from pgdbscan.api.results import IdChanges, list_label_warnings
from pgdbscan.common.errors import Error, InputError
from pgdbscan.common.formatting import append_warnings, format_count, format_label_counts, list_invalid_row_warnings
from pgdbscan.common.parameters import LabelParameters, Request
from pgdbscan.common.progress import Progress, ProgressCallback
from pgdbscan.common.resources import Engine, Resources, parse_resources
from pgdbscan.execution.diagnostics import count_labels, list_warnings
from pgdbscan.execution.incremental.runner import recluster_source
from pgdbscan.postgres.clustering_output import ClusteringOutput, LabelCounts
from pgdbscan.postgres.installer import Release
from pgdbscan.postgres.label_writer import write_labels
from pgdbscan.postgres.locks import retry_on_lock_timeout
from pgdbscan.postgres.plan import RefreshRunPlan, SummaryPlan
from pgdbscan.postgres.planning import create_plan_state
from pgdbscan.postgres.session import Database, Session, open_session
from pgdbscan.postgres.statements import Connection, execute, execute_script, override_settings
from pgdbscan.postgres.steps import call_step

_logger = logging.getLogger("pgdbscan")
_SUMMARY_WORK_MEM = {"work_mem": "256MB"}


@dataclass(frozen=True, eq=False, kw_only=True)
class Refresh(IdChanges):
    """What a refresh did.

    Attributes
    ----------
    incremental
        Whether only the rows near logged changes were clustered.
    reason
        Why the refresh ran in full, if it did.
    changed
        The number of changed rows in the log, if the refresh was incremental.
    reclustered
        The number of rows that were labeled again.
    invalid_rows
        With `on_invalid="skip"`, the number of invalid rows in the whole source, by reason.
    rows, clusters, noise, skipped
        The counts of the whole output, as in `Status`.
    summaries
        The summaries that were refreshed.
    warnings
        Invalid rows, summaries that are now stale, and after a full run the warnings of `cluster`.
    tracking_limitation
        Why a change log cannot follow the source, if it cannot.
    """

    output: str
    tracked: bool
    incremental: bool
    reason: str | None
    changed: int | None
    reclustered: int
    seconds: float
    invalid_rows: dict[str, int] = field(default_factory=dict)
    rows: int | None = None
    clusters: int | None = None
    noise: int | None = None
    skipped: int | None = None
    summaries: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    tracking_limitation: str | None = None

    def __str__(self) -> str:
        rows = format_count(self.reclustered, "row")
        work = f"Ran in full, on {rows}: {self.reason}"
        if self.changed is not None:
            work = f"{format_count(self.changed, 'changed row')} affected {rows}"
        progress = "was not changed, and is" if self.dry_run else "is up to date and"
        state = f"{self.output} {progress} {'' if self.tracked else 'not '}tracked"
        lines = [f"{state}, after {self.seconds:.2f} s", work, f"Counts: {format_label_counts(self.as_dict())}"]
        if self.output in self.summaries:
            lines = [f"{self.output} is up to date, after {self.seconds:.2f} s", lines[-1]]
        elif self.summaries:
            lines.append(f"Refreshed the summaries {', '.join(self.summaries)}")
        return append_warnings("\n".join(lines + self._format_id_changes()), self.warnings)


def refresh(
    db: Database,
    labels: str,
    *,
    column: str | None = None,
    trust: bool = False,
    force: bool = False,
    summaries: bool = False,
    allow_stale: bool = False,
    engine: Engine = "auto",
    jobs: int | None = None,
    memory_limit: int | str | None = None,
    executor: Executor | None = None,
    send_password: bool = False,
    progress: ProgressCallback | None = None,
    dry_run: bool = False,
) -> Refresh:
    """Write the labels that `cluster`, `hdbscan` or `optics` would, with the recorded parameters and `keep_ids`.

    If the labels are tracked, only the rows that the logged changes can affect are clustered again. HDBSCAN and OPTICS
    always run in full and in memory, and refuse `engine`, `executor` and `send_password`.

    If `labels` names a summary, it is computed again with its recorded options.

    Parameters
    ----------
    db
        A connection string, a psycopg 3 connection, or a SQLAlchemy URL, engine, connection or session.
    labels
        A label table, a source table with a label column, or a summary.
    column
        The label column, if the table has several.
    trust
        Follow the run metadata of another role, even if that runs its SQL with the caller's privileges.
    force
        Keep ids even if most rows were deleted, or most keys have another geometry.
    summaries
        Also refresh the summaries of these labels, in the same transaction.
    allow_stale
        Compute a summary even if clustered rows have changed since its labels were written.
    engine
        "auto", "index" or "grid". All give the same labels.
    jobs
        The number of threads and reading connections. Default: one per processor.
    memory_limit
        A size such as "2GB". Rows that need more are clustered in tiles. Default: half of the free memory.
    executor
        Runs the tiles, for example on Dask workers.
    send_password
        Include the connection's secrets in tasks for remote workers.
    progress
        A function that is called with each `Progress`.
    dry_run
        Cluster the rows and match their ids, but write nothing. The result's `dry_run` has the plan.

    Returns
    -------
    Refresh
        The changes to the ids, and how the refresh ran.

    Raises
    ------
    InputError
        If an argument, a privilege or the data is wrong.
    DatabaseError
        If the connection or the server fails.

    Examples
    --------
    >>> pgdbscan.refresh(db, "crime_labels").retired
    """
    parameters = LabelParameters(
        labels=labels, column=column, trust=trust, force=force, summaries=summaries, allow_stale=allow_stale
    )
    resources = parse_resources(engine, jobs, progress, memory_limit, executor, send_password, dry_run)
    return _refresh_labels(db, parameters.build_request(), resources)


def track(
    db: Database,
    labels: str,
    *,
    column: str | None = None,
    trust: bool = False,
    force: bool = False,
    engine: Engine = "auto",
    jobs: int | None = None,
    memory_limit: int | str | None = None,
    executor: Executor | None = None,
    send_password: bool = False,
    progress: ProgressCallback | None = None,
) -> Refresh:
    """Create triggers that log changes to the source, and refresh the labels.

    This installs the schema `pgdbscan` if it is missing. The labels of HDBSCAN and OPTICS cannot be tracked.

    Parameters
    ----------
    db
        A connection string, a psycopg 3 connection, or a SQLAlchemy URL, engine, connection or session.
    labels
        A label table, or a source table with a label column.
    column
        The label column, if the table has several.
    trust
        Follow the run metadata of another role, even if that runs its SQL with the caller's privileges.
    force
        Keep ids even if most rows were deleted, or most keys have another geometry.
    engine
        "auto", "index" or "grid". All give the same labels.
    jobs
        The number of threads and reading connections. Default: one per processor.
    memory_limit
        A size such as "2GB". Rows that need more are clustered in tiles. Default: half of the free memory.
    executor
        Runs the tiles, for example on Dask workers.
    send_password
        Include the connection's secrets in tasks for remote workers.
    progress
        A function that is called with each `Progress`.

    Returns
    -------
    Refresh
        Its `tracked` is false if a log cannot follow this source, and `reason` says why.

    Raises
    ------
    InputError
        If an argument, a privilege or the data is wrong.
    DatabaseError
        If the connection or the server fails.

    Examples
    --------
    >>> pgdbscan.track(db, "crime_labels").tracked
    """
    parameters = LabelParameters(labels=labels, column=column, trust=trust, force=force, track=True)
    resources = parse_resources(engine, jobs, progress, memory_limit, executor, send_password)
    return _refresh_labels(db, parameters.build_request(), resources)


def untrack(db: Database, labels: str, *, column: str | None = None) -> bool:
    """Remove the triggers and the change log, even if the labels or the source were dropped.

    Parameters
    ----------
    db
        A connection string, a psycopg 3 connection, or a SQLAlchemy URL, engine, connection or session.
    labels
        A label table, or a source table with a label column.
    column
        The label column, if the table has several.

    Returns
    -------
    bool
        Whether the labels were tracked.

    Raises
    ------
    InputError
        If an argument, a privilege or the data is wrong.
    DatabaseError
        If the connection or the server fails.

    Examples
    --------
    >>> pgdbscan.untrack(db, "crime_labels")
    """
    request = LabelParameters(labels=labels, column=column).build_request()
    with open_session(db, writes=True) as session:
        remove_tracking = partial(call_step, session.connection, "_untrack", create_plan_state(session, request))
        return bool(retry_on_lock_timeout(session.connection, remove_tracking))


def _refresh_summary(session: Session, plan_state: str, start_time: float) -> Refresh:
    with override_settings(session.connection, _SUMMARY_WORK_MEM):
        plan = SummaryPlan.build(session.connection, "_refresh_summary", plan_state)
    counts = call_step(session.connection, "_count_named_output", plan_state)
    assert plan.target_table is not None
    return Refresh(
        None, None, None, None, output=plan.target_table, tracked=False, incremental=False, reason="it is a summary",
        changed=None, reclustered=0, seconds=perf_counter() - start_time, summaries=[plan.target_table],
        warnings=list_label_warnings(plan.verification), **counts,
    )  # fmt: skip


def _refresh_labels(db: Database, request: Request, resources: Resources, trigger_reason: str | None = None) -> Refresh:
    """`trigger_reason` says why the triggers were created just before this call."""
    start_time = perf_counter()
    resources.report_progress(Progress("planning"))
    is_dry_run = resources.is_dry_run
    with open_session(db, writes=True, rolls_back=is_dry_run) as session:
        plan_state = create_plan_state(session, request, is_dry_run)
        if "track" not in request and call_step(session.connection, "_is_summary", plan_state):
            if is_dry_run:
                raise InputError("the refresh of a summary has no dry run", "Run summarize without into, or status.")
            return _refresh_summary(session, plan_state, start_time)
        plan = RefreshRunPlan.build(session.connection, "_plan_refresh", plan_state)
        if creates_triggers := plan.refresh.needs_triggers and not (trigger_reason or is_dry_run):
            _create_triggers(session.connection, plan)
        else:
            plan, output = recluster_source(session, plan, resources)
            # An incremental refresh has just read the rows to write, so fetching them again beats any scan.
            settings = {} if plan.refresh.full_run_reason else {"random_page_cost": "0.1"}
            counts = count_labels(output, plan.source)
            with override_settings(session.connection, settings):
                kept = write_labels(session, plan, output, counts, resources)
            report: dict[str, Any] = {"warnings": list_invalid_row_warnings(plan.source.invalid_row_counts)}
            if plan.refresh.full_run_reason:
                report = _describe_full_run(plan, output, counts)
            if not is_dry_run:
                report = _complete_refresh(session, plan, request, report)
    state = plan.refresh
    if creates_triggers:  # They have their own transaction, because it blocks writes to the source.
        try:
            reason = state.full_run_reason if state.is_tracked else "tracking has just begun"
            result = _refresh_labels(db, request, resources, reason)
        except BaseException as error:
            if not state.is_tracked:
                _undo_tracking(db, state.labels_name, error)
            raise
        return replace(result, seconds=perf_counter() - start_time)
    result = Refresh(
        kept.born, kept.merged, kept.split, kept.retired,
        output=state.labels_name, tracked=state.is_tracked, incremental=state.full_run_reason is None,
        reason=state.full_run_reason and (trigger_reason or state.full_run_reason),
        invalid_rows=plan.source.invalid_row_counts,
        changed=state.changed_row_count, reclustered=output.row_count, seconds=perf_counter() - start_time,
        dry_run=DryRun.build(plan, output, resources) if is_dry_run else None,
        tracking_limitation=state.tracking_limitation, **report,
    )  # fmt: skip
    _logger.info("%s", str(result).replace("\n", ". "))
    return result


def _describe_full_run(plan: RefreshRunPlan, output: ClusteringOutput, counts: LabelCounts) -> dict[str, Any]:
    return {
        "rows": output.row_count, "clusters": output.cluster_count, "noise": counts.noise_count,
        "skipped": counts.skipped_count, "warnings": list_warnings(output, counts, plan),
    }  # fmt: skip


def _complete_refresh(
    session: Session, plan: RefreshRunPlan, request: Request, report: dict[str, Any]
) -> dict[str, Any]:
    """Refresh the summaries if `request` has that option. Return the fields of `Refresh` in `report`, completed."""
    connection = session.connection
    report = report | {"warnings": report["warnings"] + call_step(connection, "_list_summary_warnings", plan.state)}
    if plan.refresh.full_run_reason is None:
        report |= call_step(connection, "_count_named_output", create_plan_state(session, request))
    if "summaries" in request:
        with override_settings(connection, _SUMMARY_WORK_MEM):
            report["summaries"] = call_step(connection, "_refresh_own_summaries", plan.state)
    return report


def _undo_tracking(db: Database, labels_name: str, track_error: BaseException) -> None:
    """Remove the triggers, index and log of a `track` call whose first refresh raised `track_error`."""
    try:
        untrack(db, labels_name)
    except Error as error:
        track_error.add_note(f"{labels_name} is still tracked, because untrack failed: {error.message}")


def _create_triggers(connection: Connection, plan: RefreshRunPlan) -> None:
    if execute(connection, "SELECT 1 WHERE to_regclass('pgdbscan.tracking') IS NULL"):
        execute_script(connection, Release.load_current().build_install_script())
    retry_on_lock_timeout(connection, partial(call_step, connection, "_create_triggers", plan.state))
    call_step(connection, "_drop_temporary_tables", plan.state)
