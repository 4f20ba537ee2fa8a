"""Lock acquisition on users' tables that does not abort or stall their transactions."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

import psycopg

from pgdbscan.postgres.statements import Connection, execute, override_settings

_Result = TypeVar("_Result")

_RETRY_DELAYS_SECONDS = (0.1, 0.2, 0.5, 1, 2, 4, 8)


def retry_on_lock_timeout(connection: Connection, operation: Callable[[], _Result]) -> _Result:
    """Run `operation` with a short lock_timeout. On a timeout, release its locks, sleep and retry.

    In a deadlock the server aborts the transaction that waited last, and a pending lock request blocks all later
    requests for that table. The waits and delays together stay within the session's lock_timeout.
    """
    attempt_timeout_ms = _get_timeout_ms(connection, "deadlock_timeout") // 2 + 1
    remaining_ms = _get_timeout_ms(connection, "lock_timeout") or math.inf

    def run_attempt(timeout_ms: float) -> _Result:
        with override_settings(connection, {"lock_timeout": str(0 if timeout_ms == math.inf else timeout_ms)}):
            return operation()

    for delay_seconds in _RETRY_DELAYS_SECONDS:
        retry_cost_ms = attempt_timeout_ms + round(1000 * delay_seconds)
        if retry_cost_ms >= remaining_ms:
            break
        try:
            with connection.transaction():
                return run_attempt(attempt_timeout_ms)
        except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
            time.sleep(delay_seconds)
            remaining_ms -= retry_cost_ms
    return run_attempt(remaining_ms)


def _get_timeout_ms(connection: Connection, name: str) -> int:
    return int(execute(connection, "SELECT setting FROM pg_settings WHERE name = $1", name)[0][0])
