"""Create test tables, and inspect the database after a run."""

import os
import secrets
import stat
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from psycopg import sql
from psycopg.conninfo import make_conninfo

from pgdbscan.common.memory import MemoryLimitError

REPOSITORY_ROOT = Path(__file__).parents[2]
TERMINATE_OTHER_CONNECTIONS = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
"""
# The x coordinates of the `pts` fixture, and its expected output at eps 1 and minpoints 3.
PTS_X = [0, 1, 2, 10, 11, 12, 50, None]
PTS_LABELS = [0, 0, 0, 1, 1, 1, -1, -1]
PTS_KINDS = ["border", "core", "border", "border", "core", "border", "noise", "skipped"]
PTS_EXPECTED_ROWS = [
    (key, None if label < 0 else label, kind)
    for key, (label, kind) in enumerate(zip(PTS_LABELS, PTS_KINDS, strict=True), 1)
]
METADATA_TABLES_QUERY = """
    SELECT refobjid::regclass::text, data.oid::regclass::text
    FROM pg_depend JOIN pg_class AS marker ON marker.oid = objid AND classid = marker.tableoid
        JOIN pg_class AS data ON data.relname = regexp_replace(marker.relname, '_(table|column)$', '_data')
    WHERE deptype = 'a' AND marker.relkind = 'S' AND data.relkind = 'r'
        AND has_table_privilege(data.oid, 'SELECT') ORDER BY 2"""


def create_pts_table(db, geometries, *, type="geometry", srid=0, index=False, **columns):
    """Create the table pts: id from 1, geom from WKT, and additional columns given as (SQL type, values)."""
    columns = {"id": ("integer", range(1, len(geometries) + 1))} | columns
    casts = "".join(f"{name}::{sql_type} AS {name}, " for name, (sql_type, _) in columns.items())
    values = [geometries, *(values for _, values in columns.values())]
    arrays = [[None if value is None else str(value) for value in column] for column in values]
    db.execute("DROP TABLE IF EXISTS pts")
    db.execute(
        f"""CREATE TABLE pts AS SELECT {casts} ST_SetSRID(wkt::geometry, {srid})::{type} AS geom
        FROM unnest({", ".join(["%s::text[]"] * len(arrays))}) AS given (wkt, {", ".join(columns)})""",
        arrays,
    )
    if index:
        db.execute("CREATE INDEX ON pts USING gist (geom)")


def format_wkt_points(points):
    return [f"POINT({' '.join(repr(float(value)) for value in point)})" for point in points]


def fetch_labels(db, table="labels"):
    return db.execute(f"SELECT id, cluster_id, kind FROM {table} ORDER BY id").fetchall()


def fetch_value(db, query, *parameters):
    return db.execute(query, parameters or None).fetchone()[0]


def fetch_columns(db, table):
    query = """SELECT attname || ' ' || format_type(atttypid, atttypmod) FROM pg_attribute
        WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
    return [column for (column,) in db.execute(query, [table])]


def snapshot_database(db):
    """Return the columns, comment and rows of every user table, including temporary ones."""
    tables = db.execute("""
        SELECT oid::regclass::text, obj_description(oid, 'pg_class'), relpersistence = 't' FROM pg_class
        WHERE relkind = 'r' AND relname <> 'spatial_ref_sys'
            AND (relname !~ '^_pgdbscan_' OR has_table_privilege(oid, 'SELECT'))
            AND relnamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema', 'pgdbscan')
        """).fetchall()
    contents = {
        name: is_temporary
        or (comment, fetch_columns(db, name), sorted(db.execute(f"SELECT whole::text FROM {name} AS whole")))
        for name, comment, is_temporary in tables
    }
    for output, metadata_table in db.execute(METADATA_TABLES_QUERY).fetchall():  # listed as part of their output
        del contents[metadata_table]
        entries = f"""SELECT name, CASE name WHEN 'run' THEN value - 'finished_at' - 'seconds' - 'label_runs'
            ELSE value END
            FROM {metadata_table} WHERE name !~ '^unclustered' ORDER BY 1"""
        contents[output] = contents[output], db.execute(entries).fetchall()
    return contents


def get_metadata_table(db, output="labels"):
    return dict(db.execute(METADATA_TABLES_QUERY).fetchall())[output]


def make_role_dsn(dsn, role):
    return make_conninfo(dsn, options=f"-c role={role}")


def quote_identifier(*names):
    return sql.Identifier(*names).as_string()


@contextmanager
def force_tiling(max_tile_rows):
    """Force tiled execution within this block, with about `max_tile_rows` rows per tile."""
    with (
        mock.patch("pgdbscan.execution.runner._cluster_in_memory", side_effect=MemoryLimitError),
        mock.patch("pgdbscan.execution.tiled.sizing.MAX_TILE_ROWS", max_tile_rows),
    ):
        yield


def call_at_step(step, action):
    """A progress callback that calls `action` when the run first reaches `step`."""
    pending = [action]

    def on_progress(progress):
        if progress.step == step and pending:
            pending.pop()()

    return on_progress


def wait_until(db, condition):
    """Wait for an SQL condition on `others`, the other sessions of this database."""
    query = f"""WITH others AS (
        SELECT * FROM pg_stat_activity
        WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid())
        SELECT {condition}"""
    deadline = time.monotonic() + 120
    while not fetch_value(db, query):
        assert time.monotonic() < deadline, f"timed out waiting for: {condition}"
        time.sleep(0.02)


def generate_unique_name():
    return f"pgdbscan_test_{secrets.token_hex(6)}"


def run_python(code, *arguments, directory=None, **environment):
    inherited_environment = {name: value for name, value in os.environ.items() if not (directory and "CACHE" in name)}
    command = [sys.executable, "-c", code, *arguments]
    process = subprocess.run(
        command, cwd=directory, env=inherited_environment | environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.strip(), process.stderr.splitlines()


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)
