"""Write the fixtures in `0.1.0/`. Run it with release 0.1.0 installed and PostgreSQL 15's pg_dump on PATH.

Usage: python generate_fixtures.py DSN, where DSN names an empty database and a superuser.

functions.sql   the install script; it serves both kinds of install, so the dumps omit the function bodies
plpython.sql    the PL/Python addition, with a placeholder for python_path
tables.sql      a dump of the schema public
tracking.sql    a dump of the rows of the tracking table
change_log.sql  a dump of the pending log entries, which the dump of an extension omits
"""

import re
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import psycopg

import pgdbscan

OUTPUT_DIRECTORY = Path(__file__).parent / "0.1.0"
# Four clusters of five rows, 1 km apart, then a noise row and a row without geometry.
CREATE_SOURCE = """
    CREATE TABLE {name} (id integer PRIMARY KEY, category text, geom geometry(Point, {srid}));
    INSERT INTO {name}
    SELECT id, CASE WHEN id < 13 THEN 'a' ELSE 'b' END,
        ST_Point(500000 + id / 5 * 1000 + id % 5 * 10, 8400000 + id % 2, {srid})
    FROM generate_series(0, 20) AS id;
    INSERT INTO {name} VALUES (21, 'b', NULL);
    CREATE INDEX ON {name} USING gist (geom)
"""
SOURCE_SRIDS = {"points": 32632, "mercator_points": 3857, "column_points": 32632, "tracked_points": 32632}
RUNS = [
    ("points", {"into": "plain_labels"}),
    (
        "points",
        {
            "into": "option_labels",
            "where": "id <> 7 AND category ~ '^\\w$'",
            "derive": {"upper_category": "upper(category)"},
            "group_by": "upper_category",
            "include": ["category", "geom"],
        },
    ),
    ("mercator_points", {"into": "mercator_labels"}),
    ("column_points", {"column": "cluster_with_kind", "kind_column": "kind"}),
    ("column_points", {"column": "cluster_without_kind"}),
    ("tracked_points", {"into": "tracked_labels"}),
]


def create_outputs(db):
    for name, srid in SOURCE_SRIDS.items():
        db.execute(CREATE_SOURCE.format(name=name, srid=srid))
    for source, options in RUNS:
        pgdbscan.cluster(db, source, 15, 3, **options)
    # Retire the first id and the last, so that the ids differ from a fresh numbering.
    for name in SOURCE_SRIDS:
        db.execute(f"DELETE FROM {name} WHERE id < 5 OR id BETWEEN 15 AND 19")
    for source, options in RUNS:
        pgdbscan.cluster(db, source, 15, 3, keep_ids=True, **options)

    pgdbscan.summarize(db, "plain_labels", into="summary", count_by="category")
    db.execute("""CREATE TABLE new_points AS
        SELECT id, ST_Point(500020 + id * 1000, 8400005, 32632) AS geom FROM generate_series(0, 2) AS id""")
    pgdbscan.assign(db, "plain_labels", "new_points", into="assignment")
    db.execute("CREATE VIEW live_labels AS SELECT * FROM pgdbscan.cluster('points', 15, 3)")
    assert pgdbscan.track(db, "tracked_labels").tracked
    db.execute("INSERT INTO tracked_points VALUES (30, 'b', ST_Point(501050, 8400000, 32632))")
    db.execute("DELETE FROM tracked_points WHERE id = 10")


def dump_database(dsn, *arguments):
    """Return a dump without psql commands, SQL comments or blank lines."""
    command = ["pg_dump", "--no-owner", "--column-inserts", "--rows-per-insert=100", *arguments, dsn]
    dump = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return re.sub(r"(?m)^(\\.*|--.*|CREATE SCHEMA public;|)\n", "", dump)


def write_fixtures(dsn):
    assert version("pgdbscan") == "0.1.0"
    with psycopg.connect(dsn, autocommit=True) as db, tempfile.TemporaryDirectory() as extension_directory:
        db.execute("CREATE EXTENSION postgis")
        script = pgdbscan.install(db)
        create_outputs(db)
        fixtures = {
            "functions.sql": pgdbscan.install(None, extension_dir=extension_directory),
            "pgdbscan.control": Path(extension_directory, "pgdbscan.control").read_text(),
            "plpython.sql": pgdbscan.install(None, plpython=True, python_path="PYTHON_PATH")[len(script) :],
            "tables.sql": dump_database(dsn, "--schema=public"),
            "tracking.sql": dump_database(dsn, "--data-only", "--table=pgdbscan._tracking"),
            "change_log.sql": dump_database(dsn, "--data-only", "--table=pgdbscan._changes"),
        }
    for name, text in fixtures.items():
        (OUTPUT_DIRECTORY / name).write_text(text)


if __name__ == "__main__":
    write_fixtures(sys.argv[1])
