"""`list_outputs`, `get_status` and `drop_output`. The work is in `sql/output/`."""

import json
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from pgdbscan.api.results import BaseResult
from pgdbscan.common.formatting import format_count, format_label_counts, format_value
from pgdbscan.common.parameters import LabelParameters
from pgdbscan.postgres.locks import retry_on_lock_timeout
from pgdbscan.postgres.plan import StatusPlan
from pgdbscan.postgres.planning import create_plan_state, open_planned_session
from pgdbscan.postgres.session import Database, open_session
from pgdbscan.postgres.steps import call_step


@dataclass(frozen=True)
class _OutputDescription(BaseResult):
    output: str
    algorithm: str | None
    source: str | None
    labels: list[str]
    rows: int | None
    finished_at: str | None


@dataclass(frozen=True)
class Output(_OutputDescription):
    """A label table, label column, summary, assignment or comparison.

    Attributes
    ----------
    output
        The name, which other calls accept as `labels`.
    algorithm
        "dbscan", "hdbscan", "optics", "summarize", "assign" or "compare".
    source
        The table that was read, or None for a query.
    labels
        The labels that a summary, an assignment or a comparison was computed from.
    rows, finished_at
        The row count, and the end of the last run in ISO 8601. None for an output of release 0.1.0.
    error
        Why the run metadata cannot be read, if it cannot.
    """

    error: str | None


@dataclass(frozen=True)
class Status(_OutputDescription):
    """The state of an output. It has the attributes of `Output` except `error`. An unknown value is None.

    Attributes
    ----------
    parameters, seconds
        The recorded options and the duration of the last run.
    clusters, noise, skipped
        The counts of the whole output.
    stale, reason
        Whether the output no longer matches its source or its labels. Unless that is False, `reason` says why.
    tracked, backlog
        Whether triggers log the source, and the number of entries in the log.
    backlog_is_complete
        False if a marker stands for further changes, so that the next refresh runs in full.
    summaries
        The summaries of these labels that the role may read.
    """

    parameters: dict[str, Any]
    seconds: float | None
    clusters: int | None
    noise: int | None
    skipped: int | None
    stale: bool | None
    reason: str | None
    tracked: bool | None
    backlog: int | None
    backlog_is_complete: bool | None
    summaries: list[str]

    def __str__(self) -> str:
        state = {True: "is stale", False: "is up to date", None: "may be stale"}[self.stale]
        lines = [
            ": ".join(filter(None, (f"{self.output} {state}", self.reason))),
            f"Run: {self.algorithm}"
            + (f", finished at {self.finished_at} after {self.seconds} s" if self.finished_at else ""),
            f"Parameters: {json.dumps(self.parameters, ensure_ascii=False)}",
            f"Counts: {format_label_counts(self.as_dict())}",
            f"Tracked: {self._format_tracking()}",
            *(f"Summary: {name}" for name in self.summaries),
        ]
        return "\n".join(map(format_value, lines))

    def _format_tracking(self) -> str:
        if self.backlog is None:
            return "only the owner can tell" if self.tracked is None else "no"
        backlog = format_count(self.backlog, "logged change")
        return f"yes, with {backlog}" if self.backlog_is_complete else "yes, and the next refresh runs in full"


def list_outputs(db: Database) -> list[Output]:
    """List the outputs that the role may read, in all schemas. It reads only the catalog and the run metadata.

    Parameters
    ----------
    db
        A connection string, a psycopg 3 connection, or a SQLAlchemy URL, engine, connection or session.

    Returns
    -------
    list of Output
        Ordered by name.

    Raises
    ------
    DatabaseError
        If the connection or the server fails.

    Examples
    --------
    >>> [entry.output for entry in pgdbscan.list_outputs(db)]
    """
    with open_session(db, writes=False) as session:
        entries = call_step(session.connection, "_list_readable_outputs")
    return [Output(*(entry[field.name] for field in fields(Output))) for entry in entries]


def get_status(db: Database, output: str, *, column: str | None = None, trust: bool = False) -> Status:
    """Report the parameters, run time, counts and tracking backlog of an output, and whether it is stale.

    For labels, this scans the source. It writes nothing.

    Parameters
    ----------
    db
        A connection string, a psycopg 3 connection, or a SQLAlchemy URL, engine, connection or session.
    output
        A table that pgdbscan wrote, or a source table with a label column.
    column
        The label column, if the table has several.
    trust
        Follow the run metadata of another role, even if that runs its SQL with the caller's privileges.

    Returns
    -------
    Status
        Its `stale` is None if the check is not possible, for example without `trust`.

    Raises
    ------
    InputError
        If `output` is not an output, or the role may not read it.
    DatabaseError
        If the connection or the server fails.

    Examples
    --------
    >>> pgdbscan.get_status(db, "crime_labels").stale
    """
    request = LabelParameters(labels=output, column=column, trust=trust).build_request()
    with open_planned_session(db, StatusPlan, "_plan_status", request) as (_, plan):
        return Status(**plan.status)


def drop_output(
    db: Database, output: str, *, column: str | None = None, summaries: bool = False, force: bool = False
) -> list[str]:
    """Drop an output with its run metadata and its tracking, in one transaction.

    Parameters
    ----------
    db
        A connection string, a psycopg 3 connection, or a SQLAlchemy URL, engine, connection or session.
    output
        A table that pgdbscan wrote, or a label column as schema.table.column.
    column
        The label column of the table `output`. It is dropped with its kind column, and the table remains.
    summaries
        Also drop the summaries of these labels.
    force
        Drop labels that have summaries, and keep those.

    Returns
    -------
    list of str
        The names of the dropped outputs.

    Raises
    ------
    InputError
        If `output` is not an output, the role does not own it, or a summary or a view depends on it.
    DatabaseError
        If the connection or the server fails.

    Examples
    --------
    >>> pgdbscan.drop_output(db, "crime_labels", summaries=True)
    """
    request = LabelParameters(labels=output, column=column, summaries=summaries, force=force).build_request()
    with open_session(db, writes=True) as session:
        drop_outputs = partial(call_step, session.connection, "_drop_outputs", create_plan_state(session, request))
        return list(retry_on_lock_timeout(session.connection, drop_outputs))
