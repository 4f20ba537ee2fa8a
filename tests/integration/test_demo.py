import re
import shlex
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

import pgdbscan
import pgdbscan.local
from pgdbscan.cli.demo_data import load_places

CLI_PATH = str(Path(sys.executable).with_name("pgdbscan"))
CLUSTER_ID_QUERY = "SELECT cluster_id FROM places JOIN place_labels USING (id) WHERE name = %s AND country = %s"


def run_command(*command):
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_demo_clusters_the_places_and_suggests_a_command_that_works():
    output = run_command(CLI_PATH, "demo")
    assert "GeoNames" in output
    assert "CC BY 4.0" in output
    assert "Paris, FR" in output
    image_path = Path(re.search("The map is in (.*)", output)[1])
    assert image_path.read_bytes().startswith(b"\x89PNG")
    assert image_path.with_suffix(".html").as_uri() in output
    with psycopg.connect(pgdbscan.local.url(), autocommit=True) as db:
        (paris,) = db.execute(CLUSTER_ID_QUERY, ["Paris", "FR"]).fetchone()
        (new_york,) = db.execute(CLUSTER_ID_QUERY, ["New York City", "US"]).fetchone()
        assert None not in (paris, new_york)
        assert paris != new_york
        assert db.execute(CLUSTER_ID_QUERY, ["Versailles", "FR"]).fetchone() == (paris,)
        assert db.execute(CLUSTER_ID_QUERY, ["Longyearbyen", "SJ"]).fetchone() == (None,)

        clustered_count_query = "SELECT count(cluster_id) FROM place_labels"
        before = db.execute(clustered_count_query).fetchone()
        suggestion = next(line for line in output.splitlines() if "--local" in line)
        run_command(CLI_PATH, *shlex.split(suggestion)[1:])
        assert db.execute(clustered_count_query).fetchone() != before


def test_places_are_loaded_once(db, dsn):
    load_places(dsn)
    deleted_count = db.execute("DELETE FROM places WHERE country <> 'LI'").rowcount
    load_places(dsn)
    assert deleted_count > 200_000
    assert db.execute("SELECT DISTINCT country, ST_SRID(geom) FROM places").fetchall() == [("LI", 4326)]


def test_existing_places_table_is_preserved(db, dsn):
    db.execute("CREATE TABLE places AS SELECT 'existing' AS name")
    with pytest.raises(pgdbscan.InputError, match="RENAME"):
        load_places(dsn)
    assert db.execute("TABLE places").fetchall() == [("existing",)]
