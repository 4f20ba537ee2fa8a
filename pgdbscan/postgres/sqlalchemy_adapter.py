"""Conversion of SQLAlchemy connections and queries to psycopg connections and SQL text."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import psycopg
import sqlalchemy
from psycopg import sql
from sqlalchemy import event, orm
from sqlalchemy.exc import SQLAlchemyError, UnboundExecutionError

from pgdbscan.common.errors import DatabaseError, InputError
from pgdbscan.postgres.statements import Connection


@dataclass(frozen=True)
class BoundSource:
    """A table, mapped class or select, with the state that SQLAlchemy would apply when executing it."""

    target: Any  # the result of sqlalchemy.inspect(source)
    statement: Any  # the select after the session's do_orm_execute listeners
    parameters: Mapping[str, Any] = field(default_factory=dict)
    execution_options: Mapping[str, Any] = field(default_factory=dict)
    default_schema: str | None = None

    @property
    def schema_translate_map(self) -> Any:
        options = {**self.statement.get_execution_options(), **self.execution_options}
        return options.get("schema_translate_map")


class _ExecutionInterceptedError(Exception):
    """Aborts Session.execute after the last do_orm_execute listener."""


def parse_url(db: object) -> dict[str, Any] | None:
    """Return the libpq parameters of a sqlalchemy.URL, or None if `db` is not one."""
    if not isinstance(db, sqlalchemy.URL):
        return None
    if db.get_backend_name() not in ("postgresql", "postgres"):
        raise InputError(f"db is a URL for {db.get_backend_name()}", "Pass a postgresql:// URL.")
    try:
        _, arguments = _create_dialect().create_connect_args(db)
    except SQLAlchemyError as error:
        raise InputError(f"db is not a valid URL: {error.args[0]}", "Check its hosts and ports.") from None
    return {name: value for name, value in arguments.items() if name != "context"}


def borrow_connection(db: object, source: object, stack: ExitStack) -> tuple[Connection, object, bool] | None:
    """Return the psycopg connection of `db`, `source` bound to it, and whether its transaction is two-phase.

    For psycopg2, return a new connection with the same state. Return None if `db` is not a SQLAlchemy object.
    """
    if isinstance(db, orm.scoped_session):
        db = db()
    if not isinstance(db, sqlalchemy.Engine | sqlalchemy.Connection | orm.Session):
        return None
    with ExitStack() as borrowed:
        db, bound, in_transaction = _connect(db, _inspect_source(source), borrowed)
        if bound:
            options = {**db.get_execution_options(), **bound.execution_options}
            source = replace(bound, execution_options=options, default_schema=db.dialect.default_schema_name)
        connection: Any = db.connection.driver_connection
        if db.dialect.driver == "psycopg2":
            from pgdbscan.postgres.psycopg2_adapter import clone_connection, is_idle

            # In autocommit mode, a transaction of SQLAlchemy is not one on the server.
            in_transaction &= not (connection.autocommit and is_idle(connection))
            return clone_connection(connection, stack, in_transaction=in_transaction), source, False
        stack.enter_context(borrowed.pop_all())
    return connection, source, isinstance(db.get_transaction(), sqlalchemy.TwoPhaseTransaction)


def _connect(
    db: sqlalchemy.Engine | sqlalchemy.Connection | orm.Session, bound: BoundSource | None, stack: ExitStack
) -> tuple[sqlalchemy.Connection, BoundSource | None, bool]:
    """Return the connection for `bound`, its final statement, and whether the caller has a transaction."""
    try:
        if isinstance(db, orm.Session):
            db, bound, in_transaction = stack.enter_context(_connect_session(db, bound))
        else:
            in_transaction = isinstance(db, sqlalchemy.Connection) and db.in_transaction()
        if db.dialect.driver not in ("psycopg", "psycopg2") or db.dialect.is_async:
            raise InputError(
                f"SQLAlchemy is using {db.dialect.name}+{db.dialect.driver}, but pgdbscan needs psycopg 3 or psycopg2",
                "Create the engine with a URL that starts postgresql+psycopg://, or pass the URL itself.",
            )
        if isinstance(db, sqlalchemy.Engine):
            db = stack.enter_context(db.connect())
        if in_transaction and db.dialect.driver == "psycopg":
            # BEGIN is sent with the first statement. Without one, open_session would start and commit a transaction.
            db.exec_driver_sql("SELECT 1")
    except UnboundExecutionError:
        raise InputError(
            "the Session has no bind for this call",
            "Pass a source that is listed in its binds, or pass the engine or connection as db.",
        ) from None
    except SQLAlchemyError as error:
        raise DatabaseError(str(getattr(error, "orig", error)).strip(), "Check the engine or session.") from error
    return db, bound, in_transaction


@contextmanager
def _connect_session(
    session: orm.Session, bound: BoundSource | None
) -> Iterator[tuple[sqlalchemy.Connection, BoundSource | None, bool]]:
    """Yield the connection for `bound`, its final statement, and whether the caller has a transaction."""
    transaction = None if session.in_transaction() else session.begin()
    with ExitStack() as cleanup:
        if transaction:
            # Unlike rollback(), close() does not propagate to a transaction that the session only joined.
            cleanup.callback(transaction.close)
        session.flush()
        bind_arguments: dict[str, Any] = {}
        if bound:
            bound, bind_arguments = _apply_listeners(session, bound)
        bind = session.get_bind(**bind_arguments)
        is_joined = isinstance(bind, sqlalchemy.Connection) and bind.in_transaction()
        if is_joined and session.join_transaction_mode == "control_fully":
            transaction = None  # Ending the session's transaction would end the caller's.
            cleanup.pop_all()
        yield session.connection({"bind": bind}), bound, is_joined or not transaction
        if transaction:
            cleanup.pop_all()
            transaction.commit()


def _apply_listeners(session: orm.Session, bound: BoundSource) -> tuple[BoundSource, dict[str, Any]]:
    """Run the do_orm_execute listeners without executing the statement. Also return its bind arguments."""
    states: list[orm.ORMExecuteState] = []

    def intercept(state: orm.ORMExecuteState) -> None:
        if state.execution_options.get("pgdbscan_source"):  # A listener may run queries of its own.
            states.append(state)
            raise _ExecutionInterceptedError

    event.listen(session, "do_orm_execute", intercept)
    try:
        with suppress(_ExecutionInterceptedError):
            session.execute(bound.statement, execution_options={"pgdbscan_source": True})
    finally:
        event.remove(session, "do_orm_execute", intercept)
    if not states:
        raise InputError(
            "a do_orm_execute listener returned its own result for the source, so its SQL is unknown",
            "Disable that listener for this select, or pass the engine or connection as db.",
        )
    state: Any = states[0]
    final_source = BoundSource(bound.target, state.statement, state.parameters or {}, state.local_execution_options)
    return final_source, dict(state.bind_arguments)


def _inspect_source(source: object) -> BoundSource | None:
    target: Any = sqlalchemy.inspect(source, raiseerr=False)
    if isinstance(target, orm.Mapper | sqlalchemy.TableClause):
        return BoundSource(target, sqlalchemy.select(target))
    return BoundSource(target, target) if isinstance(target, sqlalchemy.SelectBase) else None


def describe_source(source: object, connection: Connection) -> dict[str, Any] | None:
    """Return the request fields for a table, a mapped class or a select, or None for any other `source`."""
    bound = source if isinstance(source, BoundSource) else _inspect_source(source)
    if bound is None:
        return None
    table, key, query = bound.target, None, _render_query(bound, connection)
    if isinstance(table, orm.Mapper):
        key = [column.name for column in table.primary_key]
        # With inheritance a class is only some rows of a table, or a join of several.
        table = None if table.inherits else table.local_table
    if isinstance(table, sqlalchemy.TableClause):
        key = [column.name for column in table.primary_key] or key
        unfiltered = sqlalchemy.select(bound.target).execution_options(schema_translate_map=bound.schema_translate_map)
        if query == _render_query(replace(bound, statement=unfiltered), connection):
            name = sql.Identifier(*filter(None, (_translate_schema(table, bound), table.name)))
            return {"source": name.as_string(connection), "key": key}
    return {"query": query, "key": key}


def _translate_schema(table: sqlalchemy.TableClause, bound: BoundSource) -> str | None:
    """Apply schema_translate_map, which SQLAlchemy defines for Table objects only."""
    if isinstance(table, sqlalchemy.Table) and table.schema in (bound.schema_translate_map or {}):
        schema: str | None = bound.schema_translate_map[table.schema] or bound.default_schema
        return schema
    return table.schema


def _create_dialect() -> Any:
    return sqlalchemy.create_engine("postgresql+psycopg://").dialect


def _render_query(bound: BoundSource, connection: Connection) -> str:
    """Compile the statement to SQL text with its parameters inlined."""
    dialect = _create_dialect()
    # SQLAlchemy sets these two on an engine's first connection, and has no public parameter for either.
    dialect._backslash_escapes = connection.info.parameter_status("standard_conforming_strings") == "off"
    dialect.default_schema_name = bound.default_schema or "public"
    # At the top level GeoAlchemy2 would turn each geometry into bytes.
    wrapped = sqlalchemy.select(sqlalchemy.text("*")).select_from(bound.statement.subquery())
    # Loader criteria take effect only on the top-level statement.
    criteria = [option for option in bound.statement._with_options if isinstance(option, orm.LoaderCriteriaOption)]
    try:
        compiled = wrapped.options(*criteria).compile(
            dialect=dialect,
            schema_translate_map=bound.schema_translate_map,
            render_schema_translate=bool(bound.schema_translate_map),
        )
        state = compiled.construct_expanded_state(dict(bound.parameters))
    except SQLAlchemyError as error:
        raise InputError(
            f"the select cannot be compiled: {error.args[0]}",
            "Write it for PostgreSQL, and give every parameter a value.",
        ) from None
    processors = {
        name: bind.type.dialect_impl(dialect).bind_processor(dialect) for bind, name in compiled.bind_names.items()
    } | dict(state.processors)
    values = {
        name: process(value) if (process := processors.get(name)) else value for name, value in state.parameters.items()
    }
    return psycopg.ClientCursor(connection).mogrify(state.statement, values)
