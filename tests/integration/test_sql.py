"""Behavior of the stored functions other than their labels, which the conformance tests check."""

from datetime import timedelta

import psycopg
import pytest
from psycopg import errors
from support.helpers import (
    PTS_EXPECTED_ROWS,
    create_pts_table,
    fetch_columns,
    fetch_labels,
    fetch_value,
    snapshot_database,
)
from support.interfaces import LANGUAGES, call_sql_function

import pgdbscan

LINES = ["LINESTRING(0 0,5 0)", "LINESTRING(5 1,9 1)", "LINESTRING(20 0,30 0)"]
LINES_EXPECTED_ROWS = [(1, 0, "core"), (2, 0, "core"), (3, None, "noise")]


@pytest.fixture(autouse=True, params=[pytest.param(name, marks=pytest.mark.installed(name)) for name in LANGUAGES])
def installed_language(request):
    return request.param


def test_table_by_name_or_regclass_and_a_query_agree(db, pts):
    for call in ("cluster('pts'", "cluster('pts'::regclass", "cluster_query('SELECT id, geom FROM pts;'"):
        assert db.execute(f"SELECT * FROM pgdbscan.{call}, eps => 1, minpoints => 3)").fetchall() == PTS_EXPECTED_ROWS


def test_points_use_the_kernels_only_if_plpython_is_installed(db, pts, installed_language):
    with db.transaction():
        db.execute("SET LOCAL track_functions = pl")
        call_sql_function(db, "cluster", "pts", 1, 3)
        called_functions = {name for (name,) in db.execute("SELECT funcname FROM pg_stat_xact_user_functions")}
    assert called_functions & {"_cluster_band", "_label_with_kernels"} == {
        "_label_with_kernels" if installed_language == "plpython" else "_cluster_band"
    }


def test_empty_table_is_no_error(db):
    create_pts_table(db, [])
    assert call_sql_function(db, "cluster", "pts", 1, 3) == []
    assert call_sql_function(db, "cluster_into", "pts", "labels", 1, 3) == [(0, 0, 0, 0, None)]
    assert fetch_labels(db) == []


def test_cluster_into_returns_the_counts(db, pts):
    cursor = db.execute("SELECT * FROM pgdbscan.cluster_into('pts'::regclass, 'labels', 1, 3)")
    assert [column.name for column in cursor.description] == [
        "rows",
        "clusters",
        "noise",
        "skipped",
        "changes",
    ]
    assert cursor.fetchall() == [(8, 2, 1, 1, None)]
    assert fetch_labels(db) == PTS_EXPECTED_ROWS


@pytest.mark.parametrize(
    "options",
    [
        {"into": "labels"},
        {"into": "labels", "key": ["name", "code"], "include": ["geom"], "where": "id <> 4"},
        {"into": "labels", "key": ["code"], "group_by": ["odd"], "border": False},
        {"column": "cluster_id", "kind_column": "kind", "where": "id > 1"},
        {"column": "cluster_id", "key": ["name"], "group_by": ["odd"]},
    ],
)
def test_sql_and_python_write_and_rewrite_the_same_output(db, pts, options):
    db.execute("""CREATE TABLE wide AS
        SELECT id, chr(122 - id::int) AS name, md5(id::text)::uuid AS code, id % 2 = 1 AS odd, geom
        FROM pts""")

    def cluster_in_sql():
        other_options = {name: value for name, value in options.items() if name != "into"}
        call_sql_function(db, "cluster_into", "wide", options.get("into"), 2, 2, **other_options)

    cluster_in_sql()
    expected = snapshot_database(db)
    pgdbscan.cluster(db, "wide", 2, 2, **options)
    assert snapshot_database(db) == expected
    pgdbscan.cluster(db, "wide", 0.5, 2, **options)
    assert snapshot_database(db) != expected
    cluster_in_sql()
    assert snapshot_database(db) == expected


def test_cluster_into_takes_a_query(db, pts):
    call_sql_function(db, "cluster_into", None, "labels", 1, 3, query="SELECT id::smallint, geom FROM pts")
    assert fetch_labels(db) == PTS_EXPECTED_ROWS
    assert fetch_columns(db, "labels") == ["id smallint", "cluster_id integer", "kind text"]


@pytest.mark.parametrize("time_eps", ["'2min'", "interval '2 minutes'", "%s"])
def test_time_eps_is_text_or_an_interval(db, time_eps):
    create_pts_table(db, ["POINT(0 0)"] * 3, t=("timestamp", ["2024-01-01 00:00", "2024-01-01 00:02", "2024-01-02"]))
    call = f"SELECT kind FROM pgdbscan.cluster('pts', 1, 2, time_column => 't', time_eps => {time_eps})"
    rows = db.execute(call, [timedelta(minutes=2)] if time_eps == "%s" else None)
    assert [kind for (kind,) in rows] == ["core", "core", "noise"]


@pytest.mark.parametrize("geometries", [LINES, ["POINT(5 0)", "POINT(5 1)", "POINT(20 0)"]])
def test_calls_can_share_a_statement_without_side_effects(db, geometries):
    create_pts_table(db, geometries, name=("text", "abc"))
    settings = "SELECT array_agg(setting ORDER BY name) FROM pg_settings WHERE name NOT LIKE '%.%'"
    with db.transaction():
        before = fetch_value(db, settings)
        cursor = db.execute("""SELECT id, near.cluster_id, far.cluster_id
            FROM pgdbscan.cluster('pts', 1, 2) AS near JOIN pgdbscan.cluster('pts', 99, 2) AS far USING (id)
            ORDER BY id""")
        assert cursor.fetchall() == [(1, 0, 0), (2, 0, 0), (3, None, 0)]
        for _ in range(2):
            call_sql_function(db, "cluster_into", "pts", "labels", 1, 2, key="name", include="geom")
        assert snapshot_database(db).keys() == {"pts", "labels"}
        assert fetch_value(db, settings) == before


def test_source_is_read_once(db):
    """This query gives other rows each time, as a table might from one statement to the next."""
    db.execute("CREATE SEQUENCE counter")
    query = """SELECT id, ST_Point(id, 0)::geometry(Point) AS geom
        FROM (SELECT nextval('counter') AS id FROM generate_series(1, 3)) AS rows"""
    rows = call_sql_function(db, "cluster_query", query, 1, 3)
    assert [(key - rows[0][0], kind) for key, _, kind in rows] == [(0, "border"), (1, "core"), (2, "border")]


def test_read_only_transaction_allows_any_geometry_but_no_output(db, pts):
    db.execute("SET default_transaction_read_only = on")
    assert call_sql_function(db, "cluster", "pts", 1, 3) == PTS_EXPECTED_ROWS
    polygons = "SELECT id, ST_Expand(geom, 0.01) AS geom FROM pts"
    assert call_sql_function(db, "cluster_query", polygons, 1, 3) == PTS_EXPECTED_ROWS
    with pytest.raises(errors.ReadOnlySqlTransaction, match="nothing can be written"):
        call_sql_function(db, "cluster_into", "pts", "labels", 1, 3)


def test_statement_timeout_cancels_the_call_and_writes_nothing(db):
    db.execute("CREATE TABLE pts AS SELECT id, ST_Point(id % 600, id / 600) FROM generate_series(1, 300000) id")
    db.execute("SET statement_timeout = '150ms'")
    with pytest.raises(errors.QueryCanceled):
        call_sql_function(db, "cluster_into", "pts", "labels", 30, 5000)
    db.execute("RESET statement_timeout")
    assert fetch_value(db, "SELECT to_regclass('labels')") is None


def test_functions_run_with_the_callers_privileges(db, pts, role):
    db.execute(f"SET ROLE {role}")
    with pytest.raises(errors.InsufficientPrivilege, match="pts"):
        call_sql_function(db, "cluster", "pts", 1, 3)
    db.execute(f"""RESET ROLE; GRANT SELECT ON pts TO {role}; ALTER TABLE pts ENABLE ROW LEVEL SECURITY;
        CREATE POLICY first_rows ON pts USING (id <= 3); SET ROLE {role}""")
    assert call_sql_function(db, "cluster", "pts", 1, 3) == PTS_EXPECTED_ROWS[:3]
    db.execute("RESET ROLE")


@pytest.mark.parametrize(
    ("call", "message", "hint"),
    [
        ("cluster('ptz', 1, 3)", "no table or view named ptz", "public.pts"),
        ("cluster(NULL, 1, 3)", "a table or a query", "exactly one of source and query"),
        ("cluster('pts', NULL, 3)", "eps must be", "radius"),
        ("cluster('pts', 'NaN', 3)", "got NaN", "radius"),
        ("cluster('pts', -1, 3)", "got -1", "radius"),
        ("cluster('pts', 1, NULL)", "minpoints must be", "itself"),
        ("cluster('pts', 1, 0)", "got 0", "itself"),
        ("cluster('pts', 1, 3, unit => 'yd')", "unknown unit", "km"),
        (
            "cluster_query('SELECT 1 id, ST_Point(0, 0)', 1, 3, 'm')",
            "no known coordinate system",
            "ST_SetSRID",
        ),
        ("cluster('pts', 1, 3, geom => 'gem')", 'no column "gem"', "geom"),
        ("cluster('pts', 1, 3, key => '{NULL}')", "no column", "id"),
        ("cluster('pts', 1, 3, geom => 'geom); DROP TABLE pts; --')", "no column", "geom"),
        ("cluster('pts', 1, 3, filter => 'nope')", "nope", "filter"),
        ("cluster('pts', 1, 3, time_eps => 5)", "needs a time column", "column"),
        ("cluster_query('SELECT id::text, geom FROM pts', 1, 3)", "one integer", "cluster_into"),
        ("cluster_query('SELECT 1 AS id, geom FROM pts', 1, 3)", "is one of 8", "unique"),
        ("cluster_query('SELECT nullif(id, 2) AS id, geom FROM pts', 1, 3)", "NULL in its key", "Set a value"),
        ("cluster_query('SELECT id, ST_SetSRID(geom, 4326) FROM pts', 1, 3)", "needs a unit", "unit => 'm'"),
        (
            "cluster_query('SELECT id, ST_SetSRID(geom, 3857 * (id / 3)::int) FROM pts', 1, 3)",
            "(3) has SRID",
            "SRID",
        ),
        ("cluster_query('SELECT 7 id, ST_Point(0, 91, 4326)', 1, 3, 'm')", "(7) is out of range", "Flip"),
        ("cluster_query('SELECT *, -id AS w FROM pts', 1, 3, weight => 'w')", "has weight -1", "at least 0"),
        ("cluster('pts', 1, 3, use_z => true)", "has no Z", "use_z"),
        ("cluster_into('pts', NULL, 1, 3)", "no label table or column", "label table"),
        ("cluster_into('pts', 'pts', 1, 3, overwrite => true)", "read by this run", "another table"),
        ("cluster_into('pts', 'spatial_ref_sys', 1, 3)", "not written by", "overwrite"),
    ],
)
def test_invalid_argument_raises_22023_with_a_hint(db, pts, call, message, hint):
    before = snapshot_database(db)
    with pytest.raises(psycopg.Error) as exc_info:
        db.execute(f"SELECT * FROM pgdbscan.{call}")
    assert exc_info.value.sqlstate == "22023"
    assert message in exc_info.value.diag.message_primary
    assert hint in exc_info.value.diag.message_hint
    assert snapshot_database(db) == before


def test_materialized_view_of_polygons_is_created_and_refreshed(db, pts):
    db.execute("CREATE TABLE polygons AS SELECT id, ST_Expand(geom, 0.01) AS geom FROM pts")
    db.execute("CREATE MATERIALIZED VIEW labels AS SELECT * FROM pgdbscan.cluster('polygons', 1, 3)")
    assert fetch_labels(db) == PTS_EXPECTED_ROWS
    db.execute("DELETE FROM polygons WHERE id > 3; REFRESH MATERIALIZED VIEW labels")
    assert fetch_labels(db) == PTS_EXPECTED_ROWS[:3]


@pytest.mark.parametrize(
    ("geometry", "arguments", "expected"),
    [
        ("ST_Point(id, 5)", "1, 3", ["one cluster holds 100% of the rows"]),
        ("ST_Expand(ST_Point(id, 5), 0.1)", "1, 3", ["one cluster holds 100% of the rows"]),
        ("ST_Point(id, 5)", "2, 3, group_by => '{parity}'", ["one cluster per group holds 100% of the rows"]),
        ("ST_Point(id, 5)", "0.5, 3", ["every row is noise"]),
        ("NULL::geometry", "1, 3", ["every row was skipped"]),
        ("ST_Point(id / 10, 0)", "0.5, 3", ["9 rows lie at (0 0), which often means a missing position"]),
        ("ST_Point(id / 10, 5)", "0.5, 3", []),
    ],
)
def test_diagnostics_are_notices(db, geometry, arguments, expected):
    db.execute(f"CREATE TABLE pts AS SELECT id, id % 2 AS parity, {geometry} AS geom FROM generate_series(1, 60) AS id")
    notices = []

    def collect_notice(notice):
        notices.append(notice.message_primary)

    db.add_notice_handler(collect_notice)
    try:
        db.execute(f"SELECT count(*) FROM pgdbscan.cluster('pts', {arguments})")
    finally:
        db.remove_notice_handler(collect_notice)
    assert notices == expected


CREATE_SHADOWING_OBJECTS = """
    CREATE SCHEMA shadowing;
    CREATE FUNCTION shadowing.raise_error() RETURNS boolean LANGUAGE plpgsql
        AS $$ BEGIN RAISE 'shadowing object was called'; END $$;
    DO $$ DECLARE
        signature text; operator text; pair text[];
        pairs text[] := '{{float8,integer},{integer,integer},{varchar,varchar},{jsonb,jsonb}}';
        create_template text :=
            'CREATE FUNCTION shadowing.%s RETURNS boolean LANGUAGE sql RETURN shadowing.raise_error()';
    BEGIN
        FOREACH signature IN ARRAY ARRAY[
            'st_x(geometry)', 'st_srid(geometry)', 'st_isempty(geometry)', 'st_geometrytype(geometry)',
            '_st_dwithin(geometry, geometry, float8)', 'st_xmin(geometry)', 'unnest(bigint[])',
            'unnest(integer[])', 'format(text, text)', 'cardinality(bigint[])', 'array_agg(float8)',
            'array_agg(bigint)', 'count(bigint)', 'to_jsonb(oid)', 'current_setting(text)',
            'set_config(text, text, boolean)', 'to_regclass(text)'
        ] LOOP
            EXECUTE format(create_template, signature);
        END LOOP;
        FOREACH pair SLICE 1 IN ARRAY pairs LOOP
            EXECUTE format(create_template, format('op(%s, %s)', VARIADIC pair));
            FOREACH operator IN ARRAY ARRAY['=', '<>', '*', '<', '||'] LOOP
                EXECUTE format('CREATE OPERATOR shadowing.%s (function=shadowing.op, leftarg=%s, rightarg=%s)',
                    operator, pair[1], pair[2]);
            END LOOP;
        END LOOP;
    END $$;
    CREATE TABLE shadowing.spatial_ref_sys ();
    CREATE TEMPORARY TABLE spatial_ref_sys ();
    CREATE TEMPORARY TABLE pg_class ();
    CREATE TEMPORARY TABLE pg_extension ();
    CREATE TEMPORARY TABLE geometry ();
    CREATE TEMPORARY TABLE jsonb ();
    CREATE TEMPORARY TABLE text ();
"""


@pytest.mark.parametrize("path", ["shadowing, public", "pg_temp, shadowing, public, pg_catalog"])
@pytest.mark.parametrize("geometries", [LINES, ["POINT(5 0)", "POINT(5 1)", "POINT(20 0)"]])
def test_nothing_shadowing_on_the_search_path_is_picked_up(db, geometries, path):
    create_pts_table(
        db, geometries, srid=4326, name=("varchar", "abc"), w=("real", [1] * 3), t=("date", ["2024-01-01"] * 3)
    )
    options = {"unit": "km", "weight": "w", "time": "t", "time_eps": "1d"}
    db.execute(CREATE_SHADOWING_OBJECTS)
    db.execute(f"SET search_path = {path}")
    assert call_sql_function(db, "cluster", "pts", 111, 2, **options) == LINES_EXPECTED_ROWS
    for eps in (1, 111):
        call_sql_function(db, "cluster_into", "pts", "public.labels", eps, 2, key="name", include="id", **options)
        call_sql_function(db, "cluster_into", "pts", None, eps, 2, key="name", column="found", **options)
    assert fetch_labels(db) == LINES_EXPECTED_ROWS
    assert db.execute("SELECT found FROM pts ORDER BY id").fetchall() == [(0,), (0,), (None,)]


def test_query_and_the_filter_see_the_callers_search_path(db, pts):
    db.execute("""CREATE SCHEMA user_schema;
        CREATE TABLE user_schema."Odd %s.name" AS SELECT id AS "a""b", geom FROM pts;
        CREATE FUNCTION user_schema.early(id bigint) RETURNS boolean LANGUAGE sql RETURN id <= 3;
        SET search_path = user_schema""")
    options = {"key": 'a"b', "where": 'early("a""b") -- the first three'}
    assert call_sql_function(db, "cluster", '"Odd %s.name"', 1, 3, **options) == PTS_EXPECTED_ROWS[:3]
    assert call_sql_function(db, "cluster_query", 'TABLE "Odd %s.name"', 1, 3, **options) == PTS_EXPECTED_ROWS[:3]
