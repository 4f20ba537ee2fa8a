"""The scripts in examples/, run as a user would run them."""

import json
import os
import runpy
import subprocess
import sys
import sysconfig

import pytest
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import URL, NullPool, create_engine
from support.helpers import REPOSITORY_ROOT, fetch_labels, fetch_value

EXAMPLES = REPOSITORY_ROOT / "examples"

# Each is 136 m from the next. WEST has the smaller keys, so without keep_ids it would take id 0 from EAST.
EAST = [(4, 13.5, 52.52), (5, 13.502, 52.52), (6, 13.504, 52.52)]
WEST = [(1, 13.4, 52.52), (2, 13.402, 52.52), (3, 13.404, 52.52)]
EAST_LABELS = [(4, 0, "border"), (5, 0, "core"), (6, 0, "border")]
WEST_LABELS = [(1, 1, "border"), (2, 1, "core"), (3, 1, "border")]


# The first write to the labels fails with an error that a retry can overcome. A sequence survives the rollback.
FAIL_ONCE = """
    CREATE SEQUENCE attempt;
    CREATE FUNCTION fail_once() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
        IF nextval('public.attempt') = 1 THEN RAISE serialization_failure; END IF;
        RETURN NULL;
    END$$;
    CREATE TRIGGER fail_once BEFORE INSERT OR UPDATE OR DELETE ON anchorages EXECUTE FUNCTION fail_once()"""


def run_nightly(dsn, directory, rows):
    """Return the exit status and the report's entries."""
    positions, report = directory / "positions.csv", directory / "report.jsonl"
    positions.write_text("".join(f"{mmsi},{lon},{lat}\n" for mmsi, lon, lat in [("mmsi", "lon", "lat"), *rows]))
    report.write_text("")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PGDBSCAN_DSN": dsn, "PAUSE": "0"}
    process = subprocess.run([EXAMPLES / "nightly.sh", positions, report], env=environment)
    return process.returncode, [json.loads(line) for line in report.read_text().splitlines()]


def test_nightly_survives_a_bad_row_an_empty_load_and_a_retry(db, dsn, tmp_path):
    summary = "SELECT cluster_id, ships, round(ST_X(center)::numeric, 1)::float8 FROM anchorage_summary ORDER BY 1"
    status, (_, clustered, _) = run_nightly(dsn, tmp_path, [*EAST, (9, 181, 91)])
    assert (status, clustered["invalid_rows"]) == (0, {"out_of_range": 1})

    status, [failure] = run_nightly(dsn, tmp_path, [])
    assert (status, failure["exit_status"], db.execute(summary).fetchall()) == (2, 2, [(0, 3, 13.5)])

    db.execute(FAIL_ONCE)
    other_ships = [(70, lon + 0.0001, lat) for _, lon, lat in EAST]
    status, (_, failure, clustered, _) = run_nightly(dsn, tmp_path, [*WEST, *other_ships])
    assert (status, failure["exit_status"], clustered["born"]) == (0, 1, [1])
    assert db.execute(summary).fetchall() == [(0, 1, 13.5), (1, 3, 13.4)]


def test_year_on_year_compares_and_draws(db, dsn, tmp_path):
    db.execute("CREATE TABLE crimes (id serial PRIMARY KEY, year integer, geom geography(Point))")
    rows = [(year, lon, lat) for year, hotspots in ((2013, EAST), (2014, EAST + WEST)) for _, lon, lat in hotspots]
    db.cursor().executemany("INSERT INTO crimes (year, geom) VALUES (%s, ST_Point(%s, %s, 4326))", rows)
    compare_years = runpy.run_path(str(EXAMPLES / "year_on_year.py"))["compare_years"]
    changes = compare_years(dsn, 2013, 2014, tmp_path / "map.png").changes
    assert sorted(change["change"] for change in changes) == ["born", "persisted"]
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


def test_pipeline_writes_rows_and_labels_atomically(db, dsn):
    script, url = EXAMPLES / "pipeline.py", URL.create("postgresql+psycopg", query=conninfo_to_dict(dsn))
    lines = "".join(",".join(map(str, row)) + "\n" for row in EAST)
    subprocess.run([sys.executable, script, url.render_as_string()], input=lines, text=True, check=True)
    assert fetch_labels(db, "sighting_labels") == EAST_LABELS

    append_and_cluster = runpy.run_path(str(script))["append_and_cluster"]
    engine = create_engine(url, poolclass=NullPool)
    with pytest.raises(ValueError, match="valid location"):
        append_and_cluster(engine, [*WEST, (7, "NaN", "NaN")])
    assert fetch_value(db, "SELECT count(*) FROM sightings") == len(EAST)
    assert fetch_labels(db, "sighting_labels") == EAST_LABELS

    assert append_and_cluster(engine, WEST).born == [1]
    assert fetch_labels(db, "sighting_labels") == WEST_LABELS + EAST_LABELS
