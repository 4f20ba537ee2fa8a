"""Opening a session together with its plan, on a snapshot that is not older than the plan's locks."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from types import EllipsisType
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import psycopg
from psycopg import sql

from pgdbscan.common.errors import InputError
from pgdbscan.common.parameters import Request, is_storable
from pgdbscan.postgres.plan import Plan
from pgdbscan.postgres.session import Database, Session, open_session
from pgdbscan.postgres.statements import override_settings
from pgdbscan.postgres.steps import call_step, serialize_json

if TYPE_CHECKING:
    import sqlalchemy

Source: TypeAlias = "str | sql.Composable | sqlalchemy.SelectBase | sqlalchemy.TableClause | type"
_Plan = TypeVar("_Plan", bound=Plan)

_MAX_ATTEMPTS = 10
_VERSION = version("pgdbscan")


class _RestartTransactionError(Exception):
    """The snapshot was taken before a writer that the plan waited for had committed."""


@contextmanager
def open_planned_session(
    db: Database, plan_class: type[_Plan], step: str, request: Request, *, writes: bool = False,
    source: "Source | EllipsisType" = ..., work_mem: str | None = None, rolls_back: bool = False,
) -> Iterator[tuple[Session, _Plan]]:  # fmt: skip
    """Run the plan step `step` for `request`, and for `source` if the call has one.

    Labels that the step verified are verified again at the end, unless all statements shared one snapshot.
    """
    for attempt in range(1, _MAX_ATTEMPTS + 1):
        with (
            suppress(_RestartTransactionError),
            open_session(db, writes=writes, source=source, rolls_back=rolls_back) as session,
            override_settings(session.connection, {"work_mem": work_mem} if work_mem else {}),
        ):
            options = request if source is ... else _describe_source(session) | request
            if "keyless" in request and "key" not in request:  # A mapped class must declare a primary key.
                options.pop("key", None)
            can_restart = session.owns_transaction and session.keeps_snapshot and attempt < _MAX_ATTEMPTS
            state = create_plan_state(session, options | {"can_restart": True} if can_restart else options, rolls_back)
            try:
                plan = plan_class.build(session.connection, step, state)
            except psycopg.errors.SerializationFailure:
                if can_restart:
                    raise _RestartTransactionError from None
                raise
            yield session, plan
            if plan.verification.is_enabled and not session.keeps_snapshot:
                call_step(session.connection, "_verify_labels", plan.state)
            return


def create_plan_state(session: Session, request: Request, is_dry_run: bool = False) -> str:
    """Return the argument of the first plan step of a call."""
    state = {"options": request, "search_path": session.search_path, "version": _VERSION}
    return serialize_json(state | {"is_dry_run": True} if is_dry_run else state)


def _describe_source(session: Session) -> Request:
    source = session.source
    if isinstance(source, str) and is_storable(source):
        return {"source": source}
    if isinstance(source, sql.Composable):
        with suppress(UnicodeError):
            if is_storable(text := source.as_string(session.connection)):
                return {"source" if isinstance(source, sql.Identifier) else "query": text}
    if "sqlalchemy" in sys.modules:
        from pgdbscan.postgres.sqlalchemy_adapter import describe_source

        if options := describe_source(source, session.connection):
            return {name: value for name, value in options.items() if value}
    raise InputError(
        f"source must be a relation name or a query, got {source!r}",
        "Pass a table name, a psycopg.sql query, or a SQLAlchemy select, table or mapped class.",
    )
