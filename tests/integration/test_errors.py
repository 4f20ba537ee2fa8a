"""Invalid input raises one error that names the value and has a hint. Nothing is written."""

from datetime import timedelta

import psycopg
import pytest
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from support.helpers import create_pts_table, make_role_dsn, snapshot_database

import pgdbscan

TWO_POINTS = ["POINT(0 0)", "POINT(1 0)"]


def assert_rejected(db, message, hint, source="pts", eps=1, minpoints=2, **options):
    before = snapshot_database(db)
    with pytest.raises(pgdbscan.InputError) as exc_info:
        pgdbscan.cluster(db, source, eps, minpoints, **{"into": "labels"} | options)
    assert message in exc_info.value.message
    assert hint in exc_info.value.hint
    assert snapshot_database(db) == before


@pytest.mark.parametrize(
    ("options", "message", "hint"),
    [
        ({"source": "places"}, "no table or view named places", "Check the name"),
        ({"source": "ptss"}, "ptss", "Did you mean public.pts?"),
        ({"source": "a.b.c.d"}, "a.b.c.d", "Check the name"),
        ({"source": 'un"closed'}, 'un"closed', "Check the name"),
        ({"source": "SELECT * FROM pts"}, "no table", "--query"),
        ({"source": ""}, "table", "Check the name"),
        ({"source": 5}, "5", "table name"),
        ({"source": sql.SQL("SELEC 1")}, "syntax error", "Check the SQL"),
        ({"source": sql.SQL("SELECT id, id, geom FROM pts")}, 'two columns named "id"', "distinct name"),
        ({"source": sql.SQL("SELECT id FROM pts")}, "no geometry", "ST_Point"),
        ({"source": sql.SQL("SELECT geom FROM pts"), "into": None}, "no primary key", "option key"),
        ({"source": sql.SQL("SELECT *, geom AS other FROM pts")}, "geom, other", "option geom"),
        ({"geom": "goem"}, '"goem"', "geom"),
        ({"geom": "id"}, "integer, not geometry", "spatial column"),
        ({"key": "ID"}, '"ID"', 'Did you mean "id"?'),
        *(({name: "absent"}, '"absent"', "Its columns are") for name in ("group_by", "weight", "z", "include")),
        ({"key": "j"}, "json", "key"),
        ({"group_by": "j"}, "json", "group_by"),
        ({"where": "id >"}, "syntax error", "Check the SQL"),
        ({"where": "true) OR (true"}, "syntax error", "Check the SQL"),
        ({"where": "absent"}, "absent", "Check the SQL"),
        ({"where": "id = 'one'"}, "one", "Check the SQL"),
        ({"where": "1 / (id - 2) < 9"}, "division by zero", "Check the"),
        ({"derive": {"id": "1"}}, 'two columns named "id"', "distinct name"),
        ({"derive": ["id"]}, "derive must map", "extract"),
        *(
            ({"eps": eps}, "eps must be", "150")
            for eps in (-1, 1e39, "-1m", float("nan"), float("inf"), "1,5km", None, True)
        ),
        ({"eps": "5yards"}, '"yards"', "km"),
        *(({"minpoints": count}, f"got {count}", "counts the row itself") for count in (0, -3, 2**31)),
        *(({"minpoints": count}, "an integer", "int") for count in (2.5, "3", None, float("nan"))),
        ({"min_cluster_size": 0}, "at least 1", "Omit it"),
        ({"measure": "sphere"}, '"sphere"', "spheroid"),
        ({"engine": "fast"}, "'fast'", "grid"),
        ({"jobs": 0}, "jobs", "Omit it"),
        ({"progress": True}, "progress", "function"),
        ({"border": "no"}, "'no'", "bool"),
        ({"time": "seen"}, "needs time_eps", "10min"),
        ({"time_eps": "1h"}, "needs a time column", "Name"),
        ({"time": "name", "time_eps": "1h"}, "is text", "name::timestamptz"),
        ({"time": "seen", "time_eps": 10}, "needs a unit", "10min"),
        ({"time": "id", "time_eps": "1h"}, "plain number", "unit of that column"),
        *(
            ({"time": "seen", "time_eps": duration}, "months", "30d")
            for duration in ("1 month", "1y", "P1M", "0.5 mon")
        ),
        ({"time": "seen", "time_eps": "soon"}, "not a duration", "10min"),
        ({"time": "seen", "time_eps": "infinity"}, "not a duration", "10min"),
        ({"time": "seen", "time_eps": timedelta(seconds=-1)}, "negative", "maximum time difference"),
        ({"time": "id", "time_eps": -0.5}, "negative", "maximum time difference"),
        ({"weight": "name"}, "not a number", "name::float8"),
        ({"z": "name"}, "does not hold numbers", "name::float8"),
        ({"z": "id", "use_z": True}, "both", "either"),
        ({"column": "c"}, "both", "either"),
        ({"into": None, "include": "geom"}, "needs into", "Name"),
        ({"kind_column": "k"}, "needs column", "Name"),
        ({"into": None, "column": "c", "kind_column": "c"}, "both", "different"),
        ({"into": "absent.labels"}, "no schema", "CREATE SCHEMA"),
        ({"into": "two words"}, "not a valid name", '"two words"'),
        ({"into": " "}, "blank", "Pass a str"),
    ],
    ids=lambda value: str(value)[:40] if isinstance(value, dict) else "",
)
def test_invalid_argument(db, options, message, hint):
    create_pts_table(db, TWO_POINTS, name=("text", "ab"), seen=("timestamptz", ["2024-01-01"] * 2), j=("json", "12"))
    assert_rejected(db, message, hint, **options)


@pytest.mark.parametrize(
    ("column_type", "srid", "options", "message", "hint"),
    [
        ("geometry", 4326, {"eps": 150}, "needs a unit", "150m"),
        ("geometry", 4326, {"eps": 150}, "needs a unit", "150deg"),
        ("geometry", 4326, {"eps": "1m", "measure": "planar"}, "is incompatible", "Omit measure"),
        ("geometry", 0, {"eps": "1m"}, "SRID 0", "ST_SetSRID"),
        ("geometry", 0, {"eps": "1deg"}, "SRID 0", "ST_SetSRID"),
        ("geometry", 0, {"measure": "spheroid"}, "SRID 0", "ST_SetSRID"),
        ("geography", 4326, {"eps": "1deg"}, "geography", "km"),
        ("geometry", 32632, {"eps": "1deg"}, "projected", "km"),
        ("geometry", 3857, {"eps": "1deg"}, "projected", "km"),
    ],
)
def test_invalid_unit(db, column_type, srid, options, message, hint):
    create_pts_table(db, TWO_POINTS, type=column_type, srid=srid)
    assert_rejected(db, message, hint, **options)


@pytest.mark.parametrize(
    ("assignment", "options", "message", "hint"),
    [
        ("id = 1", {}, "(id) = (1) is one of 2", "unique"),
        ("id = NULL", {}, "(NULL) has NULL in its key", "Set a value"),
        ("name = 'a'", {"key": "name"}, "(name) = (a) is one of 2", "unique"),
        ("name = NULL", {"key": ["id", "name"]}, "(2,) has NULL in its key", "Set a value"),
        ("geom = ST_SetSRID(geom, 3857)", {}, "(2) has SRID 3857", "ST_Transform"),
        ("geom = ST_SetSRID(geom, 0)", {"eps": "1deg"}, "(2) has SRID 0", "ST_Transform"),
        ("geom = ST_Point(0, 91, 4326)", {}, "(2) is out of range", "ST_FlipCoordinates"),
        ("geom = ST_Point(181, 0, 4326)", {"eps": "1deg"}, "(2) is out of range", "ST_FlipCoordinates"),
        *(
            (f"w = '{weight}'", {"weight": "w"}, f"(2) has weight {weight}", "at least 0")
            for weight in ("-1", "NaN", "Infinity", "-Infinity")
        ),
        ("geom = ST_Force2D(geom)", {"use_z": True}, "(2) has no Z", "Omit use_z"),
        ("geom = 'SRID=4326;LINESTRING(0 0 0,1 1 1)'", {"use_z": True}, "(2) is a LINESTRING", "ST_Centroid"),
        (
            "geom = 'SRID=4326;LINESTRING(0 0,1 1)'",
            {"z": "w", "eps": "1deg"},
            "(2) is a LINESTRING",
            "ST_Centroid",
        ),
        ("t = 2 ^ 62", {"time": "t", "time_eps": 1}, "(2) has a time too large", "coarser"),
    ],
)
def test_invalid_row_is_reported(db, engine, assignment, options, message, hint):
    columns = {"name": ("text", "ab"), "w": ("float8", [1, 1]), "t": ("bigint", [1, 1])}
    create_pts_table(db, ["POINT(0 0 0)", "POINT(1 0 0)"], srid=4326, **columns)
    db.execute(f"UPDATE pts SET {assignment} WHERE id = 2")
    assert_rejected(db, message, hint, engine=engine, **{"eps": "1m"} | options)


def test_mixed_srids_are_detected_before_a_transform(db, engine):
    create_pts_table(db, TWO_POINTS, srid=3857)
    db.execute("UPDATE pts SET geom = ST_SetSRID(geom, 4326) WHERE id = 2")
    assert_rejected(db, "(2) has SRID 4326", "ST_Transform", eps="1m", engine=engine)


@pytest.mark.parametrize("rows", [["LINESTRING(0 0,1 1)"], ["POINT(0 0)", "LINESTRING(0 0,1 1)"]])
def test_grid_engine_rejects_non_point_geometries(db, rows):
    create_pts_table(db, rows)
    assert_rejected(db, "for points", "index engine", engine="grid")


@pytest.mark.parametrize(
    ("geometry", "srid", "options", "message", "hint"),
    [
        ("CIRCULARSTRING(0 0 0,1 1 0,2 0 0)", 4326, {"eps": "20km"}, "CircularString", "ST_CurveToLine"),
        ("CIRCULARSTRING(0 0 0,1 1 0,2 0 0)", 0, {"use_z": True}, "CircularString", "ST_CurveToLine"),
        ("LINESTRING(0 0,180 0)", 4326, {"eps": "20km"}, "Antipodal", "ST_Segmentize"),
        ("POINT(1e9 1e9)", 54009, {"eps": "20km"}, "transform", "SRID"),
    ],
)
def test_geometry_unsupported_by_postgis_is_rejected(db, geometry, srid, options, message, hint):
    create_pts_table(db, [geometry, "POINT(1.5 0.5 0)"], srid=srid)
    assert_rejected(db, message, hint, **options)


def test_postgis_is_missing(create_database):
    with psycopg.connect(create_database(), autocommit=True) as db:
        assert_rejected(db, "PostGIS is not installed", "CREATE EXTENSION postgis")


def test_missing_select_privilege_is_reported(dsn, pts, role):
    with pytest.raises(pgdbscan.InputError, match=f"permission denied.*pts\n.*{role}"):
        pgdbscan.cluster(make_role_dsn(dsn, role), "pts", 1, 3)


def test_statement_timeout_is_a_database_error(db, pts):
    db.execute("SET statement_timeout = '300ms'")
    with pytest.raises(pgdbscan.DatabaseError, match="timeout"):
        pgdbscan.cluster(db, "pts", 1, 3, where="pg_sleep(id * 600) IS NULL")


def test_password_is_absent_from_result_log_and_run_metadata(db, dsn, pts, caplog):
    password = conninfo_to_dict(dsn).get("password", "hunter2")
    with caplog.at_level("DEBUG", "pgdbscan"):
        result = pgdbscan.cluster(make_conninfo(dsn, password=password), "pts", 1, 3, into="labels")
    assert "clustered" in caplog.text
    assert password not in f"{result} {result!r} {caplog.text} {snapshot_database(db)}"


def test_time_eps_with_a_decimal_comma_is_refused(db):
    db.execute("CREATE TABLE timed AS SELECT 1 AS id, now() AS seen, ST_Point(0, 0) AS geom")
    with pytest.raises(pgdbscan.InputError, match="not a duration"):
        pgdbscan.cluster(db, "timed", 1, 2, time="seen", time_eps="1,5h")
