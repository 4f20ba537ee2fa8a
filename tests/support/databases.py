"""Scratch databases, and the removal of a test's objects from them."""

import contextlib

import psycopg
from psycopg import sql
from psycopg.conninfo import make_conninfo

from support.helpers import TERMINATE_OTHER_CONNECTIONS, generate_unique_name
from support.interfaces import install_functions

# Returns statements that drop a test's objects. PostGIS's objects stay: recreating them takes 0.5 s.
CLEANUP_STATEMENTS_QUERY = """
    WITH created (class, id) AS (
        SELECT tableoid, oid FROM pg_namespace WHERE nspname !~ '^(pg_|public$|information_schema$)'
        UNION ALL
        SELECT tableoid, oid FROM pg_extension WHERE extname NOT IN ('plpgsql', 'postgis')
        UNION ALL
        SELECT tableoid, oid FROM pg_foreign_server
        UNION ALL
        SELECT tableoid, oid FROM pg_event_trigger
        UNION ALL
        SELECT classid, objid FROM pg_depend
        WHERE refclassid = 'pg_namespace'::regclass AND refobjid = 'public'::regnamespace
          AND classid NOT IN ('pg_extension'::regclass, 'pg_default_acl'::regclass)
        EXCEPT
        SELECT classid, objid FROM pg_depend WHERE deptype IN ('e', 'i') AND objsubid = 0
    )
    SELECT format('DROP %s IF EXISTS %s CASCADE', replace(type, ' object', ''), identity)
    FROM created, pg_identify_object(class, id, 0)
"""
# Its result changes if a test replaces or drops an installed function, or writes to an installed table.
INSTALLATION_STATE_QUERY = """
    SELECT oid, xmin::text FROM pg_proc WHERE pronamespace = to_regnamespace('pgdbscan')
    UNION ALL
    SELECT oid, xmin || ' ' || pg_relation_size(oid) FROM pg_class WHERE relnamespace = to_regnamespace('pgdbscan')
"""


@contextlib.contextmanager
def create_scratch_database(server_dsn):
    name = generate_unique_name()
    create = sql.SQL("CREATE DATABASE {} TEMPLATE template0 ENCODING 'UTF8'")
    with psycopg.connect(server_dsn, autocommit=True) as connection:
        connection.execute(create.format(sql.Identifier(name)))
        # JIT takes 0.3 s for each query of the oracle. The setting jit stays on, so tests can detect a leaked change.
        connection.execute(sql.SQL("ALTER DATABASE {} SET jit_above_cost = -1").format(sql.Identifier(name)))
    try:
        yield make_conninfo(server_dsn, dbname=name)
    finally:
        with psycopg.connect(server_dsn, autocommit=True) as connection:
            connection.execute(sql.SQL("DROP DATABASE {} WITH (FORCE)").format(sql.Identifier(name)))


@contextlib.contextmanager
def create_postgis_database(server_dsn):
    with create_scratch_database(server_dsn) as dsn:
        with psycopg.connect(dsn, autocommit=True) as connection:
            connection.execute("CREATE EXTENSION postgis")
        yield dsn


def drop_test_objects(connection, skipped_statements=()):
    connection.execute(TERMINATE_OTHER_CONNECTIONS)
    for (statement,) in connection.execute(CLEANUP_STATEMENTS_QUERY).fetchall():
        if statement not in skipped_statements:
            connection.execute(statement)


class InstalledDatabase:
    """A database with the stored functions, and a connection that consecutive tests share.

    An installation takes longer than most tests, and each backend needs a second to import the kernels.
    """

    def __init__(self, dsn, language):
        self.dsn, self._language = dsn, language
        self._connect()
        self._install()

    def reset(self):
        """Undo a test. Reconnect if it left the connection closed or in a transaction."""
        try:
            self.connection.execute("DISCARD ALL")
        except psycopg.Error:
            self.close()
            self._connect()
        drop_test_objects(self.connection, self._uninstall_statements)
        if set(self.connection.execute(INSTALLATION_STATE_QUERY)) != self._installation_state:
            drop_test_objects(self.connection)
            self._install()

    def close(self):
        self.connection.close()

    def _connect(self):
        # DISCARD ALL would remove the statements that psycopg has prepared.
        self.connection = psycopg.connect(self.dsn, autocommit=True, prepare_threshold=None)

    def _install(self):
        install_functions(self.connection, plpython=self._language == "plpython")
        self._installation_state = set(self.connection.execute(INSTALLATION_STATE_QUERY))
        self._uninstall_statements = {statement for (statement,) in self.connection.execute(CLEANUP_STATEMENTS_QUERY)}
