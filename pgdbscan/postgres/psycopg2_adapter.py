"""Opening a psycopg 3 connection that has the parameters, role and settings of a psycopg2 connection."""

from contextlib import ExitStack, closing
from typing import Any

import psycopg
import psycopg2.extensions
from psycopg.conninfo import conninfo_to_dict

from pgdbscan.common.errors import DatabaseError, InputError
from pgdbscan.postgres.statements import Connection, execute

# The settings, in the order in which to apply them: the role is last, since it may not be allowed to set the others.
# pg_settings omits custom settings such as app.tenant, so their names come from the definitions that can read them.
# 2077 and 3294 are the fixed oids of current_setting.
_SETTINGS_QUERY = r"""
    WITH definitions (definition) AS (
        SELECT concat(pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid)) FROM pg_policy
        WHERE concat(polqual, polwithcheck) ~ ':funcid (2077|3294) '
        UNION ALL SELECT pg_get_ruledef(oid) FROM pg_rewrite WHERE oid >= 16384 AND ev_action ~ ':funcid (2077|3294) '
        UNION ALL SELECT pg_get_functiondef(oid) FROM pg_proc
        WHERE oid >= 16384 AND concat(prosrc, prosqlbody) ~* 'current_setting|:funcid (2077|3294) '
    ), settings (position, name, value) AS (
        SELECT DISTINCT 1, parts[1], current_setting(parts[1], true)
        FROM definitions, regexp_matches(definition, E'''(\\w+(?:\\.\\w+)+)''', 'g') AS parts
        WHERE lower(parts[1]) NOT IN (SELECT lower(name) FROM pg_settings)
        UNION ALL SELECT 1, name, current_setting(name) FROM pg_settings
        WHERE source = 'session' AND name !~ '^transaction_(isolation|read_only|deferrable)$'
        UNION ALL VALUES
            (2, 'default_transaction_read_only', current_setting('transaction_read_only')),
            (3, 'session_authorization', session_user::text),
            (4, 'role', current_setting('role'))
    )
    SELECT name::text, value FROM settings WHERE value IS NOT NULL ORDER BY position
"""
_APPLY_SETTING = "SELECT set_config($1, $2, false) WHERE current_setting($1, true) IS DISTINCT FROM $2"
_SHADOWING_TABLES_QUERY = """
    SELECT relname FROM pg_class WHERE relnamespace = pg_my_temp_schema() AND relkind IN ('r', 'p', 'v')
    INTERSECT SELECT relname FROM pg_class
    WHERE relnamespace IN (SELECT oid FROM pg_namespace WHERE nspname = ANY (current_schemas(false)))
        AND relpersistence <> 't'
"""


def is_idle(original: Any) -> bool:
    return bool(original.closed or original.info.transaction_status == psycopg2.extensions.TRANSACTION_STATUS_IDLE)


def clone_connection(original: Any, stack: ExitStack, *, in_transaction: bool) -> Connection:
    """Open a connection like `original`, which `stack` closes. `in_transaction` is whether the caller has begun one."""
    if in_transaction:
        raise InputError(
            "db is in a psycopg2 transaction, which pgdbscan cannot join",
            "Commit or roll back first, or pass the engine. To run inside the transaction, use psycopg 3: "
            "postgresql+psycopg:// in SQLAlchemy.",
        )
    try:
        settings, shadowing_tables = _run_queries(original, _SETTINGS_QUERY, _SHADOWING_TABLES_QUERY)
    except psycopg2.Error as error:
        raise DatabaseError(str(error).strip(), "Check the psycopg2 connection.") from error
    if shadowing_tables:
        raise InputError(
            f'db has a temporary table "{shadowing_tables[0][0]}", but pgdbscan would read the permanent one',
            "Drop or rename the temporary table, or use psycopg 3 instead of psycopg2.",
        )
    # The dsn has every argument that reached libpq, from a URL, connect_args or a creator, but masks the password.
    parameters: dict[str, Any] = conninfo_to_dict(original.dsn) | {"password": original.info.password}
    connection = stack.enter_context(closing(psycopg.connect(**parameters, autocommit=True, prepare_threshold=None)))
    for name, value in settings:
        execute(connection, _APPLY_SETTING, name, value)
    return connection


def _run_queries(original: Any, *queries: str) -> list[list[tuple[Any, ...]]]:
    """Return the rows of each query. Afterward `original` has its previous transaction status, and no new locks."""
    was_idle, results = is_idle(original), []
    with original.cursor(cursor_factory=psycopg2.extensions.cursor) as cursor:
        if not was_idle:  # A listener of SQLAlchemy has run a statement, such as SET LOCAL.
            cursor.execute("SAVEPOINT pgdbscan")
        try:
            for query in queries:
                cursor.execute(query)
                results.append(cursor.fetchall())
        finally:
            if was_idle:
                original.rollback()
            else:
                cursor.execute("ROLLBACK TO SAVEPOINT pgdbscan; RELEASE SAVEPOINT pgdbscan")
    return results
