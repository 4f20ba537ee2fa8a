"""on_invalid="skip": an invalid row is labeled like a row without a geometry, and counted by reason."""

import json

import numpy as np
import pytest
from psycopg import sql
from support import oracle
from support.helpers import create_pts_table, fetch_labels, fetch_value, format_wkt_points, snapshot_database
from support.interfaces import call_sql_function, refresh_in_sql

import pgdbscan

# Rows 1 to 4 are invalid, and row 1 would set the SRID. Row 2 would wrap around to a neighbor of the valid rows.
INVALID_COUNTS = {"other_srid": 1, "out_of_range": 1, "invalid_weight": 2}
VALID_GEOMETRY = "CASE WHEN ST_SRID(geom) = 4326 AND abs(ST_X(geom)) <= 180 AND w BETWEEN 0 AND 9 THEN geom END"
OPTIONS = {"weight": "w", "on_invalid": "skip"}


@pytest.fixture
def positions(db):
    points = np.random.default_rng(0).uniform((-179.02, 0), (-178.98, 0.04), (60, 2))
    points[1, 0] = 181
    weights = [9, 9, -1, "NaN", None] + [1] * 55
    create_pts_table(db, format_wkt_points(points), srid=4326, index=True, w=("float8", weights))
    db.execute("UPDATE pts SET geom = ST_SetSRID(geom, 4269) WHERE id = 1")
    db.execute("ALTER TABLE pts ADD PRIMARY KEY (id); CLUSTER pts USING pts_pkey")


def compute_expected_labels(db):
    return oracle.label_table(db, "pts", 500, 4, predicate=oracle.SPHEROID, geometry=VALID_GEOMETRY, weight="w")


def test_labels_match_the_oracle(db, positions, interface):
    expected = compute_expected_labels(db)
    assert {kind for _, _, kind in expected} == {"core", "border", "noise", "skipped"}
    assert interface(db, "500m", 4, **OPTIONS) == expected


def test_missing_z_and_large_times_are_skipped(db, interface):
    geometries = ["POINT(0 0)", "POINT Z(0 0 0)", "POINT Z(1 0 0)", "LINESTRING Z(2 0 0,3 0 0)", "POINT Z(1 0 0)"]
    create_pts_table(db, geometries, index=True, t=("bigint", [0, 0, 0, 0, 2**62]))
    options = {"time": "t", "time_eps": 1}
    valid_geometry = "CASE WHEN id NOT IN (1, 5) THEN geom END"
    expected = oracle.label_table(db, "pts", 1, 3, predicate=oracle.PLANAR_3D, geometry=valid_geometry, **options)
    assert interface(db, 1, 3, use_z=True, on_invalid="skip", **options) == expected


def test_the_default_is_an_error_that_names_the_option(db, positions):
    with pytest.raises(pgdbscan.InputError, match="out of range") as exc_info:
        pgdbscan.cluster(db, "pts", "500m", 4, where="id > 1")
    assert "on_invalid" in exc_info.value.hint
    with pytest.raises(pgdbscan.InputError, match='unknown on_invalid "ignore"'):
        pgdbscan.cluster(db, "pts", "500m", 4, on_invalid="ignore")


@pytest.mark.parametrize(("key_sql", "message"), [("nullif(id, 2)", "NULL in its key"), ("id / 4", "with that key")])
def test_an_invalid_key_stays_an_error(db, positions, key_sql, message):
    before = snapshot_database(db)
    with pytest.raises(pgdbscan.InputError, match=message) as exc_info:
        pgdbscan.cluster(db, "pts", "500m", 4, derive={"k": key_sql}, key="k", into="labels", **OPTIONS)
    assert "on_invalid" not in exc_info.value.hint
    assert snapshot_database(db) == before


@pytest.mark.parametrize("function", [pgdbscan.hdbscan, pgdbscan.optics])
def test_hierarchies_match_a_run_on_null_geometries(db, positions, function):
    valid_rows = sql.SQL(f"SELECT id, abs(nullif(w, 'NaN')) AS w, {VALID_GEOMETRY} AS geom FROM pts")
    expected = function(db, valid_rows, 4, weight="w")
    db.execute("INSERT INTO pts VALUES (0, 1, 'SRID=4326;LINESTRING(0 0,1 1)')")
    result = function(db, sql.SQL("SELECT * FROM pts ORDER BY id"), 4, **OPTIONS)
    assert result.labels.tolist() == [-1, *expected.labels]
    assert result.invalid_rows == INVALID_COUNTS | {"not_a_point": 1}


def test_suggest_ignores_invalid_rows(db, positions):
    suggestion = pgdbscan.suggest(db, "pts", 4, **OPTIONS)
    assert suggestion.sweep == pgdbscan.suggest(db, "pts", 4, weight="w", where="id > 4").sweep
    assert suggestion.invalid_rows == INVALID_COUNTS


@pytest.mark.parametrize("output", [{"into": "labels"}, {"column": "cluster_id"}])
def test_later_calls_skip_the_same_rows(db, positions, output, tmp_path):
    labels, expected = output.get("into", "pts"), compute_expected_labels(db)
    result = pgdbscan.cluster(db, "pts", "500m", 4, **OPTIONS, **output)
    assert (result.skipped, result.as_dict()["invalid_rows"]) == (5, INVALID_COUNTS)
    assert "skipped 4 invalid rows: 2 invalid_weight, 1 other_srid, 1 out_of_range" in result.warnings
    assert pgdbscan.read_metadata(db, labels)["run"]["invalid_rows"] == INVALID_COUNTS

    pgdbscan.summarize(db, labels, into="summary")
    assert fetch_value(db, "SELECT sum(size) FROM summary") == sum(row[1] is not None for row in expected)
    pgdbscan.plot(db, labels, tmp_path / "map.html")
    pgdbscan.export(db, labels, tmp_path / "rows.geojson")
    features = json.loads((tmp_path / "rows.geojson").read_text())["features"]
    assert [feature["geometry"] is None for feature in features] == [True] * 2 + [False] * 58

    db.execute("UPDATE pts SET geom = ST_Point(-179, 0, 4326) WHERE id = 2")
    with pytest.raises(pgdbscan.InputError, match="stale"):
        pgdbscan.summarize(db, labels)


@pytest.mark.parametrize("eps", ["500m", None])
@pytest.mark.parametrize("srid", [4326, 32601])
def test_assign_skips_invalid_new_rows(db, positions, eps, srid):
    if srid != 4326:
        db.execute(f"UPDATE pts SET geom = ST_Transform(geom, {srid}) WHERE id > 2")
    if eps:
        pgdbscan.cluster(db, "pts", eps, 4, into="labels", **OPTIONS)
    else:
        pgdbscan.hdbscan(db, "pts", 4, into="labels", **OPTIONS)
    key, cluster_id, _ = next(row for row in fetch_labels(db) if row[2] == "core")
    new_rows = sql.SQL(f"""VALUES (1, 'POINT(0 0)'::geometry), (2, ST_Point(181, 91, 4326)),
        (3, (SELECT ST_Transform(geom, 4326) FROM pts WHERE id = {key}))""")
    result = pgdbscan.assign(db, "labels", new_rows, key="column1", on_invalid="skip")
    assert result.labels.tolist() == [-1, -1, cluster_id]
    assert (result.skipped, result.invalid_rows) == (2, {"other_srid": 1, "out_of_range": 1})
    with pytest.raises(pgdbscan.InputError, match="SRID"):
        pgdbscan.assign(db, "labels", new_rows, key="column1")


@pytest.mark.installed("plpgsql")
@pytest.mark.parametrize("refresh", [pgdbscan.refresh, refresh_in_sql])
def test_incremental_refresh_remembers_the_option(db, positions, refresh):
    db.execute("DELETE FROM pts WHERE id = 1; ALTER TABLE pts ALTER geom TYPE geometry(Point, 4326)")
    notices = []
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    call_sql_function(db, "cluster_into", "pts", "labels", "500m", 4, **OPTIONS)
    assert "invalid rows are skipped: 2 invalid_weight, 1 out_of_range" in notices
    assert pgdbscan.track(db, "labels").invalid_rows == {"invalid_weight": 2, "out_of_range": 1}
    old_labels, ids_used = fetch_labels(db), pgdbscan.read_metadata(db, "labels")["run"]["ids_used"]

    db.execute("UPDATE pts SET geom = ST_Point(181, 91, 4326) WHERE id BETWEEN 10 AND 15")
    db.execute("UPDATE pts SET w = 2 WHERE id = 3")
    assert refresh(db, "labels").incremental
    assert fetch_labels(db) == oracle.keep_ids(old_labels, compute_expected_labels(db), ids_used)[0]
    assert pgdbscan.read_metadata(db, "labels")["run"]["invalid_rows"] == {"invalid_weight": 1, "out_of_range": 7}
