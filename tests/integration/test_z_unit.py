"""`z_unit` converts the column `z` to the unit of the measure."""

import json

import pytest
from support.helpers import fetch_labels, fetch_value
from typer.testing import CliRunner

import pgdbscan
from pgdbscan.cli import app

DEPTHS_KM = [0, 0.09, 0.2, 0.29, 5]  # Consecutive gaps of 90, 110 and 90 m.
EXPECTED_ROWS = [(1, 0, "core"), (2, 0, "core"), (3, 1, "core"), (4, 1, "core"), (5, None, "noise")]
EXPECTED_LABELS = [0, 0, 1, 1, -1]
KILOMETERS = {"z": "depth_km", "z_unit": "km"}


def create_quakes(db, srid=4326):
    db.execute(
        "CREATE TABLE quakes AS SELECT id, depth_km, depth_km * 1000 AS depth_m, depth_km / 0.0003048 AS depth_ft,"
        f" ST_Point(10, 40, {srid}) AS geom FROM unnest(%s::float8[]) WITH ORDINALITY AS depths (depth_km, id)",
        [[float(depth) for depth in DEPTHS_KM]],
    )
    db.execute("ALTER TABLE quakes ADD PRIMARY KEY (id); CREATE INDEX ON quakes USING gist (geom)")


@pytest.mark.parametrize("srid", [4326, 3857, 32632, 2263], ids=["lonlat", "mercator", "meters", "us_feet"])
def test_heights_are_converted_to_the_unit_of_the_measure(db, srid):
    create_quakes(db, srid)
    for engine, unit in [("grid", "KM"), ("index", "ft"), ("grid", "m")]:
        result = pgdbscan.cluster(db, "quakes", "100m", 2, z=f"depth_{unit.lower()}", z_unit=unit, engine=engine)
        assert result.labels.tolist() == EXPECTED_LABELS
    default_column = "depth_ft" if srid == 2263 else "depth_m"
    assert pgdbscan.cluster(db, "quakes", "100m", 2, z=default_column).labels.tolist() == EXPECTED_LABELS


def test_hierarchies_and_suggest(db):
    create_quakes(db)
    distances = pgdbscan.optics(db, "quakes", 2, **KILOMETERS).core_distances
    assert distances == pytest.approx([90, 90, 90, 90, 4710])
    assert pgdbscan.hdbscan(db, "quakes", 2, **KILOMETERS).min_eps == pytest.approx([90, 90])
    assert pgdbscan.suggest(db, "quakes", 2, **KILOMETERS).curve == pytest.approx([90, 90, 90, 90, 4710])


@pytest.mark.parametrize("command", ["cluster --eps 100m --minpoints 2", "hdbscan --min-cluster-size 2"])
def test_command_line(db, dsn, command):
    create_quakes(db)
    arguments = [*command.split(), "quakes", "--z", "depth_km", "--z-unit", "km", "--into", "labels", "--json"]
    assert json.loads(CliRunner().invoke(app, [*arguments, "--dsn", dsn]).stdout)["clusters"] == 2
    assert pgdbscan.read_metadata(db, "labels")["parameters"]["z_unit"] == "km"


def test_later_calls_use_the_stored_unit(db):
    create_quakes(db, 32632)
    pgdbscan.cluster(db, "quakes", "100m", 2, into="labels", include="geom", **KILOMETERS)
    db.execute("CREATE TABLE new_quakes AS SELECT id, depth_km + 0.095 AS depth_km, geom FROM quakes WHERE id > 3")
    assert pgdbscan.assign(db, "labels", "new_quakes").labels.tolist() == [1, -1]
    assert [cluster["size"] for cluster in pgdbscan.summarize(db, "labels").clusters] == [2, 2]

    db.execute("UPDATE quakes SET depth_km = 0.38 WHERE id = 5")
    assert "source has changed" in pgdbscan.summarize(db, "labels").warnings[0]
    with pytest.raises(pgdbscan.InputError, match="changed"):
        pgdbscan.assign(db, "labels", "new_quakes")
    pgdbscan.refresh(db, "labels")
    assert fetch_labels(db) == [*EXPECTED_ROWS[:4], (5, 1, "core")]


@pytest.mark.installed("plpgsql")
def test_sql_functions_and_incremental_refresh(db):
    create_quakes(db, 2263)
    options = "z => 'depth_km', z_unit => 'KM'"
    arrays = ", ".join(f"ARRAY(SELECT {name} FROM quakes ORDER BY id)" for name in ("id", "geom"))
    for call in (
        f"cluster('quakes'::regclass, '100m', 2, {options})",
        f"cluster_query('TABLE quakes', 100, 2, 'm', {options})",
        f"cluster_array({arrays}, '100m', 2, heights => ARRAY{DEPTHS_KM}, z_unit => 'km')",
    ):
        assert sorted(db.execute(f"SELECT * FROM pgdbscan.{call}")) == EXPECTED_ROWS
    sweep = pgdbscan.suggest(db, "quakes", 2, **KILOMETERS).sweep
    rows = db.execute(f"SELECT eps, clusters FROM pgdbscan.suggest('quakes'::regclass, 2, {options})").fetchall()
    assert rows == [(trial.eps, trial.clusters) for trial in sweep]

    db.execute(f"SELECT pgdbscan.cluster_into('quakes'::regclass, 'labels', '100m', 2, {options})")
    assert fetch_value(db, "SELECT pgdbscan.read_metadata('labels')#>>'{parameters,z_unit}'") == "km"
    db.execute("INSERT INTO quakes (id, geom) SELECT i, ST_Point(1e4 * i, 0, 2263) FROM generate_series(6, 200) AS i")
    pgdbscan.track(db, "labels")
    db.execute("UPDATE quakes SET depth_km = 0.38 WHERE id = 5")
    assert pgdbscan.refresh(db, "labels").incremental
    assert fetch_labels(db)[:5] == [*EXPECTED_ROWS[:4], (5, 1, "core")]


@pytest.mark.installed("plpgsql")
@pytest.mark.parametrize("function", ["hdbscan", "optics", "hdbscan_into", "optics_into"])
def test_sql_hierarchy_functions_pass_the_unit(db, function):
    """Without PL/Python, the hint shows the parsed options."""
    create_quakes(db)
    arguments = "'labels', 2" if function.endswith("into") else "2"
    with pytest.raises(Exception, match="--z depth_km --z-unit km"):
        db.execute(f"SELECT pgdbscan.{function}('quakes'::regclass, {arguments}, z => 'depth_km', z_unit => 'km')")


@pytest.mark.parametrize(
    ("srid", "eps", "options", "message"),
    [
        (0, 100, KILOMETERS, r"no known coordinate system \(SRID 0\)"),
        (4326, "1deg", KILOMETERS, "cannot be converted to planar degrees"),
        (4326, "1m", {"z": "depth_km", "z_unit": "deg"}, 'unknown z_unit "deg"'),
        (4326, "1m", {"use_z": True, "z_unit": "km"}, "z_unit needs z"),
    ],
)
def test_unit_without_a_meaning_is_refused(db, srid, eps, options, message):
    create_quakes(db, srid)
    with pytest.raises(pgdbscan.InputError, match=message):
        pgdbscan.cluster(db, "quakes", eps, 2, **options)
