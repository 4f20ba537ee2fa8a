"""Cluster ids that follow a location when the rows are replaced."""

import json

import pytest
from support.helpers import create_pts_table, fetch_value, force_tiling, get_metadata_table, snapshot_database
from support.interfaces import call_sql_function, refresh_in_sql
from typer.testing import CliRunner

import pgdbscan
from pgdbscan.cli import app

NO_CHANGES = {"born": [], "merged": [], "split": [], "retired": []}
LOCATION = {"into": "labels", "keep_ids": "location"}


def make_row(start, length=4, y=0):
    return [f"POINT({x} {y})" for x in range(start, start + length)]


def load_rows(db, *clusters):
    """Replace the rows of pts, whose keys are row numbers."""
    db.execute("CREATE TABLE IF NOT EXISTS pts (id integer PRIMARY KEY, geom geometry); TRUNCATE pts")
    geometries = [geometry for cluster in clusters for geometry in cluster]
    db.execute("INSERT INTO pts SELECT id, wkt FROM unnest(%s::text[]) WITH ORDINALITY AS r (wkt, id)", [geometries])


def fetch_ids(db, table="labels"):
    """Return the cluster ids in the order of their first rows."""
    query = f"SELECT cluster_id FROM {table} WHERE cluster_id IS NOT NULL GROUP BY 1 ORDER BY min(id)"
    return [cluster_id for (cluster_id,) in db.execute(query)]


def list_changes(result):
    return {name: value for name in NO_CHANGES if (value := getattr(result, name))}


def recluster(db, *clusters, eps=1, **options):
    load_rows(db, *clusters)
    return list_changes(pgdbscan.cluster(db, "pts", eps, 2, **LOCATION, **options)), fetch_ids(db)


@pytest.mark.installed("plpgsql")
@pytest.mark.parametrize("table", ["labels", "pts"])
@pytest.mark.parametrize("interface", ["python", "sql"])
def test_refresh_follows_locations_through_a_merge_and_a_split(db, interface, table):
    into, column = ("labels", None) if table == "labels" else (None, "cluster_id")
    load_rows(db, make_row(0), make_row(6, 8), make_row(100), make_row(200, 12))
    if interface == "sql":
        call_sql_function(db, "cluster_into", "pts", into, 1, 2, column=column, keep_ids_by="location")
    else:
        pgdbscan.cluster(db, "pts", 1, 2, into=into, column=column, keep_ids="location")
    refresh = refresh_in_sql if interface == "sql" else pgdbscan.refresh

    load_rows(db, make_row(300), make_row(200, 3), make_row(205, 7), make_row(0, 14))
    assert list_changes(refresh(db, table)) == {
        "born": [4, 5], "retired": [0, 2], "merged": [{"id": 0, "into": 1}], "split": [{"id": 5, "from": 3}],
    }  # fmt: skip
    assert fetch_ids(db, table) == [4, 5, 3, 1]

    load_rows(db, make_row(101), make_row(6, 8), make_row(0), make_row(205, 7), make_row(200, 3), make_row(300))
    assert list_changes(refresh(db, table)) == {"born": [0, 2], "split": [{"id": 0, "from": 1}]}
    assert fetch_ids(db, table) == [2, 1, 0, 3, 5, 4]


@pytest.mark.parametrize(("absence_count", "expected_id"), [(3, 0), (4, 2)])
def test_absent_cluster_expires_after_three_runs(db, absence_count, expected_id):
    recluster(db, make_row(0), make_row(100))
    for absence in range(absence_count):
        recluster(db, make_row(100, 5 + absence))
    assert recluster(db, make_row(100), make_row(0)) == ({"born": [expected_id]}, [1, expected_id])


def test_retries_and_failed_loads_expire_no_id(db):
    recluster(db, make_row(0, 10), make_row(100, 10))
    assert recluster(db) == ({"retired": [0, 1]}, [])
    for attempt in range(4):
        recluster(db, make_row(100 + attempt, 3))
    load_rows(db, make_row(100, 20))
    for _ in range(4):
        pgdbscan.refresh(db, "labels")
    assert recluster(db, make_row(100), make_row(0))[1] == [1, 0]


@pytest.mark.parametrize("step", [1, -1])
def test_tie_does_not_depend_on_keys_or_tiles(db, step):
    recluster(db, make_row(0, 10))
    with force_tiling(3):
        assert recluster(db, *[make_row(0), make_row(6)][::step])[1] == [0, 1][::step]


@pytest.mark.parametrize(
    ("srid", "old", "new", "old_eps", "new_eps"),
    [
        pytest.param(4326, "POINT(179.9999 0)", "POINT(-179.9999 0)", "100m", "100m", id="antimeridian"),
        pytest.param(4326, "POINT(0 89.9999)", "POINT(180 89.9999)", "100m", "100m", id="pole"),
        pytest.param(3857, "POINT(1000 1000)", "POINT(1010 1000)", "100m", "100m", id="transformed"),
        pytest.param(0, "POINT(-0.01 0)", "POINT(0.01 0)", 1, 1, id="cell edge"),
        pytest.param(0, "POINT(3 3)", "POINT(3 3)", 0, 0, id="eps 0"),
        pytest.param(0, "POINT(3 3)", "POINT(3.2 3)", 0.001, 2, id="larger eps"),
        pytest.param(0, "POINT(3 3)", "POINT(3.2 3)", 2, 0.001, id="smaller eps"),
        pytest.param(0, "LINESTRING(-9 0, 9 0)", "LINESTRING(1 -9, 1 9)", 0.1, 0.1, id="crossing lines"),
        pytest.param(0, "CURVEPOLYGON(CIRCULARSTRING(-9 0, 9 0, -9 0))", "POINT(1 1)", 0.1, 0.1, id="interior"),
        pytest.param(
            4326,
            "POLYGON((179 -1, -179 -1, -179 1, 179 1, 179 -1))",
            "POINT(180 0)",
            "1m",
            "1m",
            id="spheroid interior",
        ),
    ],
)
def test_footprints_match_only_at_the_same_location(db, srid, old, new, old_eps, new_eps):
    create_pts_table(db, [old, old], srid=srid)
    pgdbscan.cluster(db, "pts", old_eps, 2, **LOCATION)
    create_pts_table(db, ["POINT(0 -60)"] * 3 + [new, new, None], srid=srid)
    assert list_changes(pgdbscan.cluster(db, "pts", new_eps, 2, **LOCATION)) == {"born": [1]}
    assert fetch_ids(db) == [1, 0]


def test_groups_match_only_the_same_value(db):
    for years, expected_ids in [([2013, 2014], [0, 1]), ([2015, 2014], [2, 1])]:
        create_pts_table(db, make_row(0) * 2, year=("integer", [year for year in years for _ in range(4)]))
        pgdbscan.cluster(db, "pts", 1, 2, group_by="year", **LOCATION)
        assert fetch_ids(db) == expected_ids


def test_unchanged_clusters_at_one_location_keep_their_ids(db):
    create_pts_table(db, make_row(0) * 2, hour=("integer", [1] * 4 + [9] * 4))
    pgdbscan.cluster(db, "pts", 1, 2, time="hour", time_eps=1, where="hour = 9", **LOCATION)
    pgdbscan.cluster(db, "pts", 1, 2, time="hour", time_eps=1, **LOCATION)
    assert fetch_ids(db) == [1, 0]


@pytest.mark.parametrize(("algorithm", "options"), [("hdbscan", {}), ("optics", {"eps": 2})])
def test_hierarchies_keep_ids_by_location(db, algorithm, options):
    load_rows(db, make_row(0, 6), make_row(100, 6))
    getattr(pgdbscan, algorithm)(db, "pts", 4, **options, **LOCATION)
    load_rows(db, make_row(101, 6), make_row(1, 6))
    assert list_changes(pgdbscan.refresh(db, "labels")) == {}
    assert fetch_ids(db) == [1, 0]


def test_first_run_derives_footprints_from_the_recorded_rows(db, dsn):
    load_rows(db, make_row(0), make_row(100), make_row(101), make_row(1))
    pgdbscan.cluster(db, "pts", 1, 2, into="labels", where="id <= 8")
    db.execute("DELETE FROM pts WHERE id = 1")
    command = "cluster pts --eps 1 --minpoints 2 --into labels --keep-ids-by location --where id>8 --json --dsn"
    assert json.loads(CliRunner().invoke(app, [*command.split(), dsn]).stdout)["born"] == []
    assert fetch_ids(db) == [1, 0]


def test_first_run_refuses_to_derive_footprints_from_reassigned_keys(db):
    load_rows(db, make_row(0), make_row(100))
    pgdbscan.cluster(db, "pts", 1, 2, into="labels")
    with pytest.raises(pgdbscan.InputError, match="has no footprints yet"):
        recluster(db, make_row(100), make_row(0))
    assert recluster(db, make_row(100), make_row(0), force=True) == ({"born": [2, 3], "retired": [0, 1]}, [2, 3])


def test_other_space_or_mode_is_refused(db):
    recluster(db, make_row(0))
    db.execute("UPDATE pts SET geom = ST_SetSRID(geom, 32632)")
    before = snapshot_database(db)
    with pytest.raises(pgdbscan.InputError, match="on the plane of SRID 0, but this run measures on the plane of SRID"):
        pgdbscan.cluster(db, "pts", 1, 2, **LOCATION)
    with pytest.raises(pgdbscan.InputError, match='ids cannot be kept by "area"'):
        pgdbscan.cluster(db, "pts", 1, 2, into="labels", keep_ids="area")
    assert snapshot_database(db) == before


def test_only_the_owner_reads_footprints(db, role):
    load_rows(db, make_row(0))
    pgdbscan.cluster(db, "pts", 1, 2, into="labels")
    view = pgdbscan.read_metadata(db, "labels")["view"]
    # Like the view of an earlier release, this one hides no entry.
    db.execute(f"CREATE OR REPLACE VIEW {view} AS SELECT name, value FROM {get_metadata_table(db)}")
    pgdbscan.cluster(db, "pts", 1, 2, **LOCATION)
    query = f"SELECT count(*) FROM {pgdbscan.read_metadata(db, 'labels')['view']} WHERE name ~ '^footprints'"
    assert fetch_value(db, query) == 1
    db.execute(f"GRANT ALL ON labels TO {role}")
    with db.transaction():
        db.execute(f"SET LOCAL ROLE {role}")
        assert fetch_value(db, query) == 0


def test_run_without_location_deletes_the_footprints(db):
    recluster(db, make_row(0))
    pgdbscan.cluster(db, "pts", 1, 2, into="labels", keep_ids="rows")
    assert "footprints" not in pgdbscan.read_metadata(db, "labels")["run"]
    assert fetch_value(db, f"SELECT count(*) FROM {get_metadata_table(db)} WHERE name ~ '^footprints'") == 0


@pytest.mark.installed("plpgsql")
def test_track_explains_the_full_run(db):
    recluster(db, make_row(0))
    result = pgdbscan.track(db, "labels")
    assert not result.tracked
    assert "kept by location" in result.reason
