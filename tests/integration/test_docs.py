"""The examples in the manual run unmodified."""

import re
import shlex

import numpy as np
import pytest
from support.helpers import fetch_value
from support.manual import CODE_BLOCK_PATTERN, MANUAL_PAGES, get_page_name
from typer.testing import CliRunner

import pgdbscan
from pgdbscan.cli import app

# Commands and Python blocks that contain one of these strings are not run, for the given reason.
EXCLUDED_EXAMPLES = {
    "make demo": "installs packages; test_demo.py runs the demo",
    "make test": "is this suite",
    "make benchmark": "installs packages",
    "python -m benchmarks": "takes minutes",
    "pip install": "installs packages",
    "install --plpython": "needs PL/Python, and the package where the server finds it",
    "FROM pgdbscan.hdbscan": "needs PL/Python; test_hierarchy_sql.py calls those functions",
    "docker compose": "needs Docker",
    "@task": "needs Airflow",
    "tcp://scheduler": "needs a Dask scheduler; test_executors.py starts one",
    "pgdbscan local ": "starts or stops a server; test_local.py does that",
    "pgdbscan.local.start": "the same",
}
# test_recipes.py and test_migration_guide.py run these pages, and check their results.
SEPARATELY_TESTED_PAGES = ("recipes.md", "from-st-clusterdbscan.md")
# DSNs in the examples, which are replaced by the scratch database.
DATABASES = ("postgresql:///city", "postgresql://owner@host/database")

# Two clusters of 40 rows, and one row far from both. Each table has every column that some example uses.
TABLES = ("crimes", "todays_crimes", "quakes", "ships", "places", "buildings", "pings")
ROWS_QUERY = """
    SELECT id, 'assault' AS type, 'AU' AS country, id / 10.0 AS mag, 2024 AS year, date '2024-01-01' + id AS seen,
        ST_Point(11 + (id - 1) / 40 * 0.2 + id % 7 * 2e-5, 48 + id % 11 * 2e-5, 4326) AS geom
    FROM generate_series(1, 81) AS id"""
FILES = ("stops.csv", "shops.csv")


def extract_examples(page):
    """Yield (language, code) for each command of an sh block, and for each Python or SQL block."""
    for language, block in CODE_BLOCK_PATTERN.findall(page.read_text("utf-8")):
        assert language in ("sh", "python", "sql", "json", ""), f"no test would run a block of {language}"
        for code in block.replace("\\\n", "").splitlines() if language == "sh" else [block]:
            if language not in ("json", "") and not any(marker in code for marker in EXCLUDED_EXAMPLES):
                yield language, code


@pytest.fixture
def example_runner(db, dsn, monkeypatch, tmp_path):
    """Create the tables and files that the manual assumes, and return a function that runs an example."""
    for table in TABLES:
        db.execute(f"CREATE TABLE {table} AS {ROWS_QUERY}")
        db.execute(f"ALTER TABLE {table} ADD PRIMARY KEY (id); CREATE INDEX ON {table} USING gist (geom)")
    db.execute("CREATE INDEX ON ships USING gist ((geom::geography))")  # for track
    db.execute("CREATE TABLE positions AS SELECT seen, geom FROM ships")
    pgdbscan.install(db)
    db.execute("SELECT pgdbscan.cluster_into('quakes', 'quake_labels', 1, 10, 'km')")
    points = db.execute("SELECT ST_X(geom), ST_Y(geom) FROM crimes").fetchall()
    for name in FILES:
        np.savetxt(tmp_path / name, points, "%.5f,%.5f,7E2", header="lon,lat,plot", comments="")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PGDBSCAN_DSN", dsn)
    monkeypatch.setattr("pgdbscan.cli.database.start_local", lambda: dsn)
    namespace = {"pgdbscan": pgdbscan, "db": dsn, "xy": np.array(points)}

    def run_example(language, code):
        assert set(re.findall(r"\w+://[^\s\"']*", code)) <= set(DATABASES), "the example names an unknown server"
        if language == "sh":
            program, *tokens = shlex.split(code, comments=True)
            assert program == "pgdbscan", "add it to EXCLUDED_EXAMPLES, with the reason"
            arguments = [dsn if token in DATABASES else token for token in tokens]
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert result.exit_code == 0, result.output
        elif language == "python":
            for database in DATABASES:
                code = code.replace(f'"{database}"', "db")
            exec(code, namespace)
        elif job := re.fullmatch(r"SELECT cron\.schedule\(.*\$\$(.*)\$\$\);\s*", code):
            assert db.execute(job[1]).fetchall()  # The test servers have no pg_cron, so the job runs now.
        else:
            assert db.execute(code).fetchall()

    return run_example


@pytest.mark.parametrize(
    "page",
    [page for page in MANUAL_PAGES if page.name not in SEPARATELY_TESTED_PAGES and any(extract_examples(page))],
    ids=get_page_name,
)
def test_examples_run_in_page_order(page, example_runner, db):
    for language, code in extract_examples(page):
        print(code)  # so that a failure shows which
        example_runner(language, code)

    outputs = "SELECT attrelid::regclass::text FROM pg_attribute WHERE attname = 'cluster_id'"
    for (table,) in db.execute(f"{outputs} INTERSECT SELECT tablename::text FROM pg_tables").fetchall():
        assert fetch_value(db, f"SELECT count(DISTINCT cluster_id) FROM {table}") == 2, table
