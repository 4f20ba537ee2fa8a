"""Inspect the installed schema, and run programs on the test server."""

from psycopg import sql

CATALOG_QUERY = """
    SELECT pg_get_functiondef(oid) || coalesce(obj_description(oid, 'pg_proc'), '') FROM pg_proc
    WHERE pronamespace = 'pgdbscan'::regnamespace
    UNION ALL
    SELECT format('%s %s %s %s', relname, attnum, attname, atttypid::regtype)
    FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid WHERE relnamespace = 'pgdbscan'::regnamespace
    UNION ALL
    SELECT pg_get_ruledef(pg_rewrite.oid) FROM pg_rewrite JOIN pg_class ON ev_class = pg_class.oid
    WHERE relnamespace = 'pgdbscan'::regnamespace
    UNION ALL
    SELECT concat_ws(' ', name, grantee::regrole, privilege_type) FROM (
        SELECT relname, relacl FROM pg_class WHERE relnamespace = 'pgdbscan'::regnamespace
        UNION ALL SELECT proname, proacl FROM pg_proc WHERE pronamespace = 'pgdbscan'::regnamespace
        UNION ALL SELECT typname, typacl FROM pg_type WHERE typnamespace = 'pgdbscan'::regnamespace
    ) AS objects (name, acl), aclexplode(acl) WHERE grantee <> current_user::regrole AND (
        grantee <> 0 OR privilege_type NOT IN ('EXECUTE', 'USAGE'))
    ORDER BY 1
"""


def snapshot_catalog(db):
    return db.execute(CATALOG_QUERY).fetchall()


def run_server_command(db, shell_command):
    db.execute(sql.SQL("COPY (SELECT WHERE false) TO PROGRAM {}").format(shell_command))
