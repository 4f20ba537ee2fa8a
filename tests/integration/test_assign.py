import numpy as np
import pytest
from psycopg import sql
from support.helpers import create_pts_table, fetch_labels, fetch_value, format_wkt_points, snapshot_database

import pgdbscan

FIRST_CORE_NEIGHBOR_QUERY = """
    SELECT coalesce((
        SELECT cluster_id FROM pts AS old JOIN labels USING (id)
        WHERE kind = 'core' AND {} ORDER BY id LIMIT 1), -1)
    FROM (SELECT * FROM all_rows WHERE is_new) AS new ORDER BY id"""
PLANAR = "ST_Distance(old.geom, new.geom) <= 0.06"
SPHEROID = "ST_DWithin(old.geom::geography, new.geom::geography, 4000)"
CASES = {
    "planar": ("geometry(Point)", 0, 0.06, {}, PLANAR),
    "meters": ("geometry(Point,4326)", 4326, "4km", {}, SPHEROID),
    "geography": ("geography(Point,4326)", 4326, 4000, {}, SPHEROID),
    "untyped": ("geometry", 4326, "4km", {}, SPHEROID),
    "groups": (
        *("geometry", 0, 0.06, {"derive": {"part": "nullif(number % 2, 0)"}, "group_by": "part"}),
        f"{PLANAR} AND old.number % 2 = new.number % 2",
    ),
    "filter": ("geometry", 0, 0.06, {"where": "NOT is_new AND number % 7 > 0", "weight": "number"}, PLANAR),
    "time": (
        *("geometry", 0, 0.06, {"time": "seen", "time_eps": "3d"}),
        f"{PLANAR} AND abs(old.seen - new.seen) <= 3",
    ),
    "integer time": (
        *("geometry", 0, 0.06, {"time": "number", "time_eps": 3}),
        f"{PLANAR} AND abs(old.number - new.number) <= 3",
    ),
    "height": (
        *("geometry", 0, 0.06, {"derive": {"up": "number / 100.0"}, "z": "up"}),
        "ST_Distance(old.geom, new.geom) ^ 2 + ((old.number - new.number) / 100.0) ^ 2 <= 0.06 ^ 2",
    ),
}


@pytest.fixture
def new_rows(db, pts):
    """Cluster pts, and create new rows: near a core row, near a border row, and without a geometry."""
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    db.execute("""CREATE TABLE new_rows AS SELECT id, ST_Point(x, 5, 32632) AS geom
        FROM (VALUES (1, 12), (2, 13), (3, NULL)) AS given (id, x)""")


EXPECTED_ASSIGNMENT = [(1, 1, "border"), (2, None, "noise"), (3, None, "skipped")]


@pytest.mark.parametrize("has_index", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_each_row_gets_the_cluster_of_its_first_core_neighbor(db, case, has_index):
    column_type, srid, eps, options, predicate = CASES[case]
    rng, row_count = np.random.default_rng(5), 1500
    x, y = rng.uniform(-1, 1, (2, row_count))
    numbers = rng.integers(0, 10, row_count)
    create_pts_table(
        db,
        format_wkt_points(zip(x % 360 - 180 if srid else x, y + 60, strict=True)),
        type=column_type,
        srid=srid,
        number=("integer", numbers),
        seen=("date", [f"2020-01-1{number}" for number in numbers]),
        is_new=("boolean", np.arange(row_count) % 15 == 0),
    )
    db.execute("ALTER TABLE pts RENAME TO all_rows")
    db.execute("CREATE TABLE pts AS SELECT * FROM all_rows WHERE NOT is_new")
    if has_index:
        db.execute("CREATE INDEX ON pts USING gist (geom); ANALYZE pts")
    pgdbscan.cluster(db, "pts", eps, 3, into="labels", **options)
    before = snapshot_database(db)
    result = pgdbscan.assign(db, "labels", "all_rows", where="is_new")
    assert result.labels.tolist() == [label for (label,) in db.execute(FIRST_CORE_NEIGHBOR_QUERY.format(predicate))]
    assert 10 < result.assigned < result.rows == 100
    assert snapshot_database(db) == before


@pytest.mark.parametrize("time_eps", [0, 2.5])
def test_duplicates_with_neighbors_in_several_clusters(db, time_eps):
    """The clustered rows are at x = 0 and x = 0.1, and the new rows between them. Times have both signs."""
    db.execute("""SELECT setseed(0);
        CREATE TABLE all_rows AS
        SELECT id, id % 5 = 0 AS is_new, nullif(id % 3, 0) AS vehicle, floor(random() * 200 - 100) / 2 AS seen,
            ST_Point(CASE WHEN id % 5 = 0 THEN 0.05 ELSE id % 2 * 0.1 END, 0) AS geom
        FROM generate_series(1, 1500) AS id;
        CREATE TABLE pts AS SELECT * FROM all_rows WHERE NOT is_new;
        CREATE INDEX ON pts USING gist (geom)""")
    pgdbscan.cluster(db, "pts", 0.06, 2, into="labels", group_by="vehicle", time="seen", time_eps=time_eps)
    predicate = f"old.vehicle IS NOT DISTINCT FROM new.vehicle AND abs(old.seen - new.seen) <= {time_eps}"
    result = pgdbscan.assign(db, "labels", "all_rows", where="is_new")
    assert result.labels.tolist() == [label for (label,) in db.execute(FIRST_CORE_NEIGHBOR_QUERY.format(predicate))]
    assert result.assigned > 100


def test_new_times_without_a_time_zone_are_in_that_of_the_session(db):
    create_pts_table(db, ["POINT(0 0)"], seen=("timestamptz", ["2020-01-01 00:00Z"]))
    pgdbscan.cluster(db, "pts", 1, 1, into="labels", time="seen", time_eps="1min")
    db.execute("SET TimeZone = 'Asia/Tokyo'")
    query = sql.SQL("SELECT id, geom, timestamp '2020-01-01 09:00' AS seen FROM pts")
    assert pgdbscan.assign(db, "labels", query).assigned == 1


@pytest.mark.parametrize(("srid", "eps"), [(32632, 0.001), (4326, "110m")])
@pytest.mark.parametrize("target", [{"into": "labels"}, {"column": "c", "kind_column": "k"}])
def test_assign_uses_the_source_index(db, srid, eps, target):
    db.execute(f"""CREATE TABLE pts AS
        SELECT id, ST_Point(id / 2000.0, 0, {srid})::geometry(Point, {srid}) AS geom
        FROM generate_series(1, 5000) AS id;
        CREATE INDEX pts_gist ON pts USING gist (geom); ANALYZE pts""")
    labels = pgdbscan.cluster(db, "pts", eps, 3, **target).output
    with db.transaction():
        assert pgdbscan.assign(db, labels, "pts", where="id > 4990").assigned == 10
        assert fetch_value(db, "SELECT pg_stat_get_xact_numscans('pts_gist'::regclass)") >= 10


def test_output_is_a_label_table_that_is_rewritten(db, new_rows):
    for _ in range(2):
        result = pgdbscan.assign(db, "labels", "new_rows", into="assigned", include="geom")
    assert fetch_labels(db, "assigned") == EXPECTED_ASSIGNMENT
    assert fetch_value(db, "SELECT count(geom) FROM assigned") == 2
    assert (result.rows, result.assigned, result.noise, result.skipped) == (3, 1, 1, 1)


def test_new_rows_may_differ_in_key_type_srid_and_geometry_type(db, new_rows):
    query = "SELECT 'k' || id AS name, ST_Transform(ST_Buffer(geom, 0.5), 4326) AS area FROM new_rows"
    result = pgdbscan.assign(db, "labels", sql.SQL(query), key="name")
    assert (result.keys.tolist(), result.labels.tolist()) == (["k1", "k2", "k3"], [1, -1, -1])
    assert pgdbscan.assign(db, "labels", "new_rows", where="false").rows == 0


def test_clustered_row_is_assigned_to_its_own_cluster(db):
    create_pts_table(db, format_wkt_points(np.random.default_rng(1).uniform(0, 20, (600, 2))), index=True)
    query = sql.SQL("SELECT md5(id::text) AS id, geom FROM pts")
    result = pgdbscan.cluster(db, query, 1, 5, into="labels")
    assert pgdbscan.assign(db, "labels", query).labels.tolist() == result.labels.tolist()


@pytest.mark.parametrize(
    ("labels", "source", "options", "message"),
    [
        ("labels", "new_rows", {"into": "labels", "overwrite": True}, "is read by this run"),
        ("labels", "new_rows", {"into": "pts", "overwrite": True}, "is read by this run"),
        ("labels", "new_rows", {"into": "others"}, "holds the result of cluster"),
        ("labels", "new_rosw", {}, "Did you mean"),
        ("labels", sql.SQL("SELECT 1 AS id, geom FROM new_rows"), {"into": "assigned"}, "one of 3 with that key"),
        ("labels", sql.SQL("SELECT 1 AS id, ST_Point(0, 0) AS geom"), {}, "has SRID 0"),
        ("pts", "new_rows", {}, "kind_column"),
    ],
)
def test_invalid_input_changes_nothing(db, new_rows, labels, source, options, message):
    pgdbscan.cluster(db, "pts", 1, 3, into="others")
    pgdbscan.cluster(db, "pts", 1, 3, column="c")
    before = snapshot_database(db)
    with pytest.raises(pgdbscan.InputError, match=message):
        pgdbscan.assign(db, labels, source, **options)
    assert snapshot_database(db) == before


def test_sql_and_python_write_the_same_output(db, new_rows):
    pgdbscan.install(db)
    pgdbscan.assign(db, "labels", "new_rows", into="assigned")
    python_snapshot = snapshot_database(db)
    db.execute("DROP TABLE assigned; SET search_path = ''")
    call = "SELECT * FROM pgdbscan.assign('public.labels', 'public.new_rows', 'public.assigned')"
    assert db.execute(call).fetchall() == [(3, 1, 1, 1)]
    db.execute("RESET search_path")
    assert snapshot_database(db) == python_snapshot
