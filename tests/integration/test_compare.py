"""Comparing the clusters of two runs or groups."""

import json

import numpy as np
import pyproj
import pytest
from sklearn.metrics import adjusted_rand_score
from support.helpers import create_pts_table, fetch_value, format_wkt_points, snapshot_database
from support.interfaces import call_sql_function
from typer.testing import CliRunner

import pgdbscan
from pgdbscan.cli import app

X_BY_YEAR = {
    2013: [*range(3), *range(6, 13), *range(100, 103), *range(200, 211)],
    2014: [*range(13), *range(200, 203), *range(206, 211), *range(300, 303)],
}
COLUMNS = "old_id, new_id, old_size, new_size, shift, change, ST_X(old_center), ST_X(new_center)"
EXPECTED_ROWS = [
    (0, 0, 3, 13, 5, "merged", 1, 6),
    (1, 0, 7, 13, 3, "persisted", 9, 6),
    (2, None, 3, None, None, "retired", 101, None),
    (3, 1, 11, 3, 4, "split", 205, 201),
    (3, 2, 11, 5, 3, "persisted", 205, 208),
    (None, 3, None, 3, None, "born", None, 301),
]
EXPECTED_COUNTS = {"persisted": 2, "born": 1, "retired": 1, "split": 1, "merged": 1}


@pytest.fixture
def yearly_labels(db):
    years, points = zip(*((year, (x, 0)) for year, xs in X_BY_YEAR.items() for x in xs), strict=True)
    create_pts_table(db, format_wkt_points(points), srid=32632, year=("integer", years))
    for year in X_BY_YEAR:
        pgdbscan.cluster(db, "pts", 1, 2, where=f"year = {year}", into=f"labels_{year}")


def fetch_changes(db):
    return db.execute(f"SELECT {COLUMNS} FROM differences ORDER BY 1, 2").fetchall()


@pytest.mark.usefixtures("yearly_labels")
def test_every_change_is_written_listed_and_exported(db, dsn, tmp_path):
    result = pgdbscan.compare_runs(db, "labels_2013", "labels_2014", into="differences")
    assert fetch_changes(db) == EXPECTED_ROWS
    assert (result.counts, result.adjusted_rand_index, result.changed_kind) == (EXPECTED_COUNTS, None, None)
    assert result.changes[0]["new_center"].coords[0] == (6, 0)
    frame = result.to_frame()
    assert (frame.crs.to_epsg(), frame["old_id"].count(), frame["old_center"][2].x) == (32632, 5, 101)

    command = ["compare", "labels_2013", "labels_2014", "--into", "differences", "--json", "--dsn", dsn]
    assert json.loads(CliRunner().invoke(app, command).stdout)["changes"][2]["old_center"] == [101, 0]
    assert fetch_changes(db) == EXPECTED_ROWS
    metadata = pgdbscan.read_metadata(db, "differences")
    assert metadata["run"]["algorithm"] == "compare"
    assert [metadata["parameters"][name] for name in ("old_labels", "new_labels")] == [
        "public.labels_2013",
        "public.labels_2014",
    ]
    assert pgdbscan.get_status(db, "differences").stale is False

    pgdbscan.export(db, "differences", tmp_path / "changes.geojson")
    features = json.loads((tmp_path / "changes.geojson").read_text())["features"]
    assert [(feature["properties"]["change"], feature["geometry"]["type"]) for feature in features] == [
        (row[5], "Point") for row in EXPECTED_ROWS
    ]


@pytest.mark.installed("plpgsql")
@pytest.mark.usefixtures("yearly_labels")
def test_stored_function_compares_runs_and_groups(db):
    expected = [(*EXPECTED_COUNTS.values(), None, None)]
    assert call_sql_function(db, "compare_runs", "labels_2013", "labels_2014", "differences") == expected
    assert fetch_changes(db) == EXPECTED_ROWS
    pgdbscan.cluster(db, "pts", 1, 2, group_by="year", column="cluster_id")
    groups = {"old_group": '{"year": 2013}', "new_group": '{"year": 2014}'}
    assert call_sql_function(db, "compare_runs", "pts", into="by_group", **groups) == expected


def test_other_group_columns_must_be_equal(db):
    columns = {"year": ("integer", [1, 1, 1, 1, 2, 2]), "category": ("text", ["a", "a", None, None, None, None])}
    create_pts_table(db, ["POINT(0 0)"] * 6, **columns)
    pgdbscan.cluster(db, "pts", 1, 2, group_by=["year", "category"], into="labels")
    before = snapshot_database(db)
    result = pgdbscan.compare_runs(db, "labels", old_group={"year": 1}, new_group={"year": 2})
    assert [(change["old_id"], change["new_id"]) for change in result.changes] == [(0, None), (1, 2)]
    assert snapshot_database(db) == before


def test_agreement_equals_scikit_learn(db):
    points = np.random.default_rng(0).uniform(0, 20, (400, 2))
    create_pts_table(db, [*format_wkt_points(points), None])
    old = pgdbscan.cluster(db, "pts", 1, 4, into="labels")
    new = pgdbscan.hdbscan(db, "pts", 8, column="cluster_id", kind_column="kind")
    result = pgdbscan.compare_runs(db, "labels", "pts")
    assert result.adjusted_rand_index == pytest.approx(adjusted_rand_score(old.labels, new.labels), abs=1e-12)
    query = "SELECT count(*) FROM labels JOIN pts USING (id) WHERE labels.kind <> pts.kind"
    assert result.changed_kind == fetch_value(db, query) > 0


def test_shift_is_in_meters_across_the_antimeridian(db):
    create_pts_table(db, format_wkt_points([(179.9999, 10)] * 2 + [(-179.9999, 10)] * 2), srid=4326)
    pgdbscan.cluster(db, "pts", "0.001deg", 2, where="id <= 2", into="east")
    pgdbscan.cluster(db, "pts", "100m", 2, where="id > 2", into="west")
    result = pgdbscan.compare_runs(db, "east", "west")
    [change] = result.changes
    assert change["shift"] == pytest.approx(pyproj.Geod(ellps="WGS84").inv(179.9999, 10, -179.9999, 10)[2])
    assert result.adjusted_rand_index is None


def test_run_without_rows_retires_every_cluster(db, pts):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    pgdbscan.cluster(db, "pts", 1, 3, where="false", into="empty")
    assert [change["change"] for change in pgdbscan.compare_runs(db, "labels", "empty").changes] == ["retired"] * 2


def test_invalid_arguments_change_nothing(db):
    create_pts_table(db, ["POINT(0 0)"] * 2, srid=32632, year=("integer", [1, 1]))
    pgdbscan.cluster(db, "pts", 1, 2, group_by="year", into="labels")
    pgdbscan.cluster(db, "pts", 1, 2, derive={"moved": "ST_SetSRID(geom, 32633)"}, geom="moved", into="moved")
    before = snapshot_database(db)
    for options, message in [
        ({}, "nothing to compare labels with"),
        ({"new_labels": "moved"}, "has SRID 32632, but"),
        ({"old_group": {"id": 1}, "new_group": {"year": 1}}, "old_group must map group_by columns"),
        ({"old_group": {"year": 1}, "new_group": {"year": 2}}, "has no rows in the group"),
        ({"new_labels": "labels", "into": "labels", "overwrite": True}, "is read by this run"),
    ]:
        with pytest.raises(pgdbscan.InputError, match=message):
            pgdbscan.compare_runs(db, "labels", **options)
    assert snapshot_database(db) == before
