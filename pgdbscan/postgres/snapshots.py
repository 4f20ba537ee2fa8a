"""Additional connections that read the snapshot of a session."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from queue import SimpleQueue
from time import sleep
from typing import Any, TypeVar

import psycopg
from psycopg import pq, sql

from pgdbscan.common.errors import DatabaseError
from pgdbscan.postgres.errors import translate_driver_errors
from pgdbscan.postgres.session import ENABLE_CLIENT_CHECK, SESSION_SETTINGS, Session, open_connection
from pgdbscan.postgres.statements import Connection, change_settings, execute, execute_script

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# Limits the connections used on a small server, whatever the client's CPU count.
_MAX_READER_COUNT = 8

_SHARED_SETTINGS = ["role", "search_path", "TimeZone", "DateStyle", "client_encoding"]  # These affect query results.

# 10 seconds, or the connection's own lock_timeout if that is shorter. Zero means no timeout.
_LIMIT_LOCK_TIMEOUT = """
    SELECT set_config(name, least(nullif(setting::integer, 0), 10000)::text, true)
    FROM pg_settings WHERE name = 'lock_timeout'
"""

_logger = logging.getLogger("pgdbscan")


class ReaderPool:
    """A thread pool in which each task runs on an idle connection."""

    def __init__(self, connections: list[Connection]) -> None:
        self.connections = connections
        self._idle_connections: SimpleQueue[Connection] = SimpleQueue()
        self._pending_tasks: deque[Future[Any]] = deque()
        self._pool = ThreadPoolExecutor(len(connections), thread_name_prefix="pgdbscan-reader")
        for connection in connections:
            self._idle_connections.put(connection)

    def map(self, function: Callable[[Connection, _Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        """Yield `function(connection, item)` in item order. At most two tasks per connection are submitted ahead."""
        for item in items:
            self._pending_tasks.append(self._pool.submit(self._run_task, function, item))
            if len(self._pending_tasks) > 2 * len(self.connections):
                yield self._wait_for_next_result()
        while self._pending_tasks:
            yield self._wait_for_next_result()

    def _wait_for_next_result(self) -> Any:
        result = self._pending_tasks[0].result()
        self._pending_tasks.popleft()
        return result

    def _run_task(self, function: Callable[[Connection, _Item], _Result], item: _Item) -> _Result:
        connection = self._idle_connections.get()
        try:
            return function(connection, item)
        finally:
            self._idle_connections.put(connection)

    def close(self) -> None:
        """Cancel the running statements. A cancel request can arrive between statements, so repeat it."""
        self._pool.shutdown(wait=False, cancel_futures=True)
        # An interrupt during `submit` leaves a task that is not listed, but holds a connection.
        while self._idle_connections.qsize() < len(self.connections) or not all(
            task.done() for task in self._pending_tasks
        ):
            for connection in self.connections:
                with suppress(psycopg.Error):
                    connection.cancel_safe(timeout=2)
            sleep(0.02)


def export_snapshot(session: Session) -> Session:
    """Export the snapshot that additional connections will import. This fails inside a savepoint."""
    # A second export would make the server refuse COPY FREEZE.
    if session.parameters is None or session.snapshot is not None:
        return session
    return replace(session, snapshot=execute(session.connection, "SELECT pg_export_snapshot()")[0][0])


@contextmanager
def open_snapshot_connections(session: Session, table: str | None, max_count: int) -> Iterator[list[Connection]]:
    """Open up to `max_count` connections on the session's snapshot. If none opens, the session reads alone."""
    with ExitStack() as stack:
        connections: list[Connection] = []
        try:
            if session.parameters is not None and session.snapshot is not None:
                for _ in range(min(max_count, _MAX_READER_COUNT)):
                    connection = stack.enter_context(closing(open_connection(session.parameters)))
                    _import_snapshot(connection, session.snapshot, table)
                    connections.append(connection)
        except (DatabaseError, psycopg.errors.LockNotAvailable) as error:
            _logger.info("reading on %d additional connections: %s", len(connections), error)
        yield connections
        for connection in connections:
            execute(connection, "ROLLBACK")  # Release its locks before the session writes.


@dataclass(frozen=True)
class Snapshot:
    """What another process needs in order to read the same rows as a session."""

    name: str
    table: str | None
    settings: dict[str, str]
    parameters: dict[str, Any] = field(repr=False)  # with the password, unless omits_secrets
    omits_secrets: bool = False


def remove_secrets(snapshot: Snapshot) -> Snapshot:
    """Remove the parameters that libpq marks as secret, and the SCRAM keys, which it does not mark."""
    secret_names = {option.keyword.decode() for option in pq.Conninfo.parse(b"") if option.dispchar == b"*"}
    secret_names |= {"scram_client_key", "scram_server_key"}
    parameters = {name: value for name, value in snapshot.parameters.items() if name not in secret_names}
    return replace(snapshot, parameters=parameters, omits_secrets=True)


def describe_snapshot(session: Session, table: str | None) -> Snapshot:
    """Build a Snapshot, including parameters from libpq's environment and files, which a worker may not have."""
    assert session.parameters is not None and session.snapshot is not None
    info = session.connection.info
    parameters = info.get_parameters() | session.parameters | {"user": info.user, "dbname": info.dbname}
    parameters |= dict.fromkeys(("service", "passfile")) | {"password": info.password or None}
    query = "SELECT name, current_setting(name) FROM unnest($1::text[]) AS name"
    settings: dict[str, str] = dict(execute(session.connection, query, _SHARED_SETTINGS))
    return Snapshot(session.snapshot, table, settings, parameters)


@contextmanager
def open_snapshot_session(snapshot: Snapshot) -> Iterator[Session]:
    with translate_driver_errors(), closing(_open_snapshot_connection(snapshot)) as connection:
        _import_snapshot(connection, snapshot.name, snapshot.table)
        change_settings(connection, snapshot.settings)
        yield Session(connection, False, True, snapshot.parameters, snapshot.name)
        execute(connection, "ROLLBACK")


def _open_snapshot_connection(snapshot: Snapshot) -> Connection:
    try:
        return open_connection(snapshot.parameters)
    except DatabaseError as error:
        if not snapshot.omits_secrets:
            raise
        # A failed connection has no SQLSTATE and a localized message, so the hint covers both causes.
        raise DatabaseError(
            f"a worker could not connect: {error.message}",
            "Check that the workers can reach the server. They are not sent the password or other secrets: "
            "give each worker a passfile (~/.pgpass), PGPASSWORD or PGSERVICE, or on a trusted network set "
            "send_password=True (--send-password).",
        ) from None


def _import_snapshot(connection: Connection, snapshot: str, table: str | None) -> None:
    # NOWAIT: a reader queued behind DDL, which in turn waits for the session, would wait indefinitely.
    # A source that cannot be locked here, such as a query, relies on lock_timeout.
    lock = f"LOCK TABLE {table} IN ACCESS SHARE MODE NOWAIT;" if table else ""
    begin = f"BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT {sql.quote(snapshot)};"
    try:
        execute_script(connection, begin)
    except psycopg.Error as error:  # The server reports an invalid identifier, but this is not an InputError.
        raise DatabaseError(
            f"the run's snapshot no longer exists: {error.diag.message_primary or error}",
            "Its first connection was lost, or this one reached another server. Run it again.",
        ) from error
    execute_script(connection, lock + ENABLE_CLIENT_CHECK)
    change_settings(connection, SESSION_SETTINGS)
    execute(connection, _LIMIT_LOCK_TIMEOUT)
