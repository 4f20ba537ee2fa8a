"""Conversion of any supported `db` argument to one connection in one transaction."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeAlias

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import PipelineStatus, TransactionStatus

from pgdbscan.common.errors import DatabaseError, InputError
from pgdbscan.postgres.errors import translate_driver_errors
from pgdbscan.postgres.statements import Connection, execute, override_settings

if TYPE_CHECKING:
    import sqlalchemy.orm

Database: TypeAlias = (
    "str | Connection | sqlalchemy.URL | sqlalchemy.Engine | sqlalchemy.Connection | sqlalchemy.orm.Session"
)

_logger = logging.getLogger("pgdbscan")

# PostGIS's declared costs trigger JIT compilation, which only slows these queries. Transactions are
# idle while the client computes. The plan carries floats as text, which must keep every digit.
SESSION_SETTINGS = {"jit": "off", "idle_in_transaction_session_timeout": "0", "extra_float_digits": "1"}

# Cancels the statement soon after the client is killed. Servers on some platforms reject the setting.
ENABLE_CLIENT_CHECK = """
    DO $$ BEGIN PERFORM set_config('client_connection_check_interval', '1s', true);
    EXCEPTION WHEN invalid_parameter_value THEN END $$
"""

# No row if the timeout is disabled, or before PostgreSQL 17.
_TRANSACTION_TIMEOUT = """
    SELECT timeout, extract(epoch FROM now() + timeout::interval - clock_timestamp())::float8
    FROM current_setting('transaction_timeout', true) AS timeout WHERE timeout <> '0'
"""


@dataclass(frozen=True)
class Session:
    connection: Connection
    owns_transaction: bool
    keeps_snapshot: bool  # whether every statement sees the same rows
    parameters: dict[str, Any] | None  # libpq parameters for additional connections; None if there can be none
    snapshot: str | None = None  # the exported snapshot that additional connections import
    search_path: str = ""
    source: Any = None  # the source argument, with a SQLAlchemy db's schema translation and loader criteria


@contextmanager
def open_session(db: Database, *, writes: bool, source: object = None, rolls_back: bool = False) -> Iterator[Session]:
    """Open a transaction, or a savepoint in the caller's transaction. An exception or `rolls_back` undoes it.

    `source` selects the bind of a SQLAlchemy session. Plan with `Session.source`, not with the argument.
    """
    with translate_driver_errors(), ExitStack() as stack:
        parameters, is_two_phase = _parse_parameters(db), False
        if parameters is None:
            connection, source, is_two_phase = _borrow_connection(db, source, stack)
        else:
            connection = stack.enter_context(closing(open_connection(parameters)))
        if connection.pgconn.pipeline_status != PipelineStatus.OFF:
            raise InputError(
                "the connection is in pipeline mode, which supports neither COPY nor streamed results",
                "Call pgdbscan outside the connection.pipeline() block, or pass another connection.",
            )
        if connection.info.transaction_status == TransactionStatus.INERROR:
            # Raise before transaction(): if SAVEPOINT fails, older psycopg versions then refuse rollback().
            execute(connection, "SELECT")
        owns_transaction = connection.info.transaction_status == TransactionStatus.IDLE
        stack.enter_context(connection.transaction(force_rollback=rolls_back))
        if owns_transaction:
            # A writer must see what was committed while it waited for its locks.
            execute(connection, f"SET TRANSACTION ISOLATION LEVEL {'READ COMMITTED' if writes else 'REPEATABLE READ'}")
            execute(connection, ENABLE_CLIENT_CHECK)
        if connection.info.encoding == "ascii":
            stack.enter_context(_use_utf8(connection))
            parameters = None if parameters is None else parameters | {"client_encoding": "UTF8"}
        stack.enter_context(_diagnose_transaction_timeout(connection))
        # psycopg has no public accessor for the state that tpc_begin() sets.
        two_phase_settings = {"pgdbscan.two_phase": "on"} if is_two_phase or connection._tpc else {}
        stack.enter_context(override_settings(connection, SESSION_SETTINGS | two_phase_settings))
        [(keeps_snapshot, backend_pid, search_path)] = execute(
            connection,
            "SELECT current_setting('transaction_isolation') !~ '^read', pg_backend_pid(),"
            " current_setting('search_path')",
        )
        info = connection.info
        _logger.debug(
            "connected to %s at %s:%s as %s, backend %d", info.dbname, info.host, info.port, info.user, backend_pid
        )
        if parameters is not None and backend_pid == info.backend_pid:
            # With several hosts, additional connections must use the same one.
            parameters |= {"host": info.host, "hostaddr": info.hostaddr or None, "port": info.port}
        else:
            parameters = None  # Behind a pooler, a second connection could wait indefinitely for the first.
        yield Session(connection, owns_transaction, keeps_snapshot, parameters, None, search_path, source)


@contextmanager
def _use_utf8(connection: Connection) -> Iterator[None]:
    """Replace client_encoding SQL_ASCII, under which psycopg returns text as bytes."""
    execute(connection, "SET LOCAL client_encoding = UTF8")
    yield
    execute(connection, "SET LOCAL client_encoding = SQL_ASCII")


@contextmanager
def _diagnose_transaction_timeout(connection: Connection) -> Iterator[None]:
    """Attribute a connection lost after transaction_timeout to it. The server's message may not arrive."""
    start_time, timeouts = monotonic(), execute(connection, _TRANSACTION_TIMEOUT)
    try:
        yield
        if timeouts:
            execute(connection, "SELECT 1")  # Detect an expired timeout here, not at COMMIT.
    except (psycopg.Error, DatabaseError) as error:
        for timeout, remaining_seconds in timeouts:
            if monotonic() - start_time >= remaining_seconds and _is_disconnected(connection):
                raise DatabaseError(
                    f"the server closed the connection after transaction_timeout ({timeout})",
                    "Raise transaction_timeout for this connection, or set it to 0.",
                ) from error
        raise


def _is_disconnected(connection: Connection) -> bool:
    with suppress(psycopg.Error):
        execute(connection, "SELECT 1")
    return connection.closed


def open_connection(parameters: dict[str, Any]) -> Connection:
    defaults: dict[str, Any] = {"fallback_application_name": "pgdbscan"}
    try:
        return psycopg.connect(**defaults | parameters, autocommit=True, prepare_threshold=None)
    except psycopg.Error as error:
        raise DatabaseError(
            str(error).strip(),
            "Check that the server is running, and the connection string (on the command line --dsn or "
            "PGDBSCAN_DSN). To use the embedded server instead, pass --local.",
        ) from None


def _parse_parameters(db: object) -> dict[str, Any] | None:
    """Return the libpq parameters of a connection string or a sqlalchemy.URL, otherwise None."""
    if isinstance(db, str):
        return _parse_dsn(db)
    if "sqlalchemy" not in sys.modules:  # Then db cannot be one of its objects, and the import is slow.
        return None
    from pgdbscan.postgres.sqlalchemy_adapter import parse_url

    return parse_url(db)


def _parse_dsn(dsn: str) -> dict[str, Any]:
    """Parse a connection string. Errors never include it, since it may contain a password."""
    url = re.sub(r"^postgres(ql)?\+\w+://", "postgresql://", dsn)
    try:
        parameters: dict[str, Any] | None = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        parameters = None
    if parameters is None or _has_unescaped_password(url, parameters):
        raise InputError(
            "the connection string is not valid",
            "Write postgresql://user:password@host:5432/database, with special characters percent-encoded "
            "(@ as %40), or host=... dbname=... user=...",
        )
    return parameters


def _has_unescaped_password(url: str, parameters: dict[str, Any]) -> bool:
    """Detect an unescaped @ or / in a URL's password, which libpq parses into the host, port or dbname."""
    if not re.match(r"postgres(ql)?://", url):
        return False
    has_invalid_port = re.search(r"[^\d,]", parameters.get("port", ""))
    return bool(has_invalid_port or re.match(r"\w+://([^/@]*@[^/?]*|[^/]*/[^?]*)@", url))


def _borrow_connection(db: object, source: object, stack: ExitStack) -> tuple[Connection, object, bool]:
    """Return the caller's connection, `source` bound to it, and whether its transaction is two-phase."""
    if isinstance(db, psycopg.Connection):
        return db, source, False
    if "psycopg2" in sys.modules and isinstance(db, sys.modules["psycopg2"].extensions.connection):
        from pgdbscan.postgres.psycopg2_adapter import clone_connection, is_idle

        return clone_connection(db, stack, in_transaction=not is_idle(db)), source, False
    if "sqlalchemy" in sys.modules:
        from pgdbscan.postgres.sqlalchemy_adapter import borrow_connection

        if borrowed := borrow_connection(db, source, stack):
            return borrowed
    raise InputError(
        f"db has an unsupported type, got {type(db).__module__}.{type(db).__qualname__}",
        "Pass a connection string, a psycopg 3 connection, or a SQLAlchemy URL, engine, connection or session.",
    )
