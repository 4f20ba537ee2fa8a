"""DBSCAN through the PL/Python functions. The conformance tests check its labels."""

import json

import pytest
from psycopg import errors
from support.helpers import create_pts_table, fetch_value, format_wkt_points
from support.interfaces import call_sql_function

pytestmark = pytest.mark.installed("plpython")

# No two vertices are within 1, so only the server can decide that the first two rows are neighbors.
LINES = ["LINESTRING(0 0,9 0)", "LINESTRING(4 1,5 1)", "LINESTRING(20 0,30 0)"]
POINTS = format_wkt_points([(0, 0), (0, 1), (20, 0)])
EXPECTED_ROWS = [(1, 0, "core"), (2, 0, "core"), (3, None, "noise")]


def cluster_and_list_kernel_calls(db):
    """Return the sorted labels of pts, and the names of the PL/Python functions that computed them."""
    query = """SELECT funcname, calls FROM pg_stat_xact_user_functions
        WHERE funcname IN ('_label_with_kernels', '_label_geometries')"""
    with db.transaction():
        db.execute("SET LOCAL track_functions = pl")
        earlier_calls = set(db.execute(query))  # The backend may not have flushed those of earlier transactions.
        rows = sorted(call_sql_function(db, "cluster", "pts", 1, 2))
        return rows, [name for name, _ in set(db.execute(query)) - earlier_calls]


@pytest.mark.parametrize(
    ("geometries", "function"),
    [(POINTS, "_label_with_kernels"), (LINES, "_label_geometries"), (["POINT(4 2)", *LINES[1:]], "_label_geometries")],
)
def test_kernels_cluster_any_geometry_type_in_a_read_only_transaction(db, geometries, function):
    create_pts_table(db, geometries)
    db.execute("SET default_transaction_read_only = on")
    assert cluster_and_list_kernel_calls(db) == (EXPECTED_ROWS, [function])


@pytest.mark.parametrize("function", ["_label_geometries", "_label_with_kernels"])
def test_lines_use_plpgsql_if_a_function_is_missing(db, function):
    create_pts_table(db, LINES)
    db.execute(f"DROP FUNCTION pgdbscan.{function}")
    assert cluster_and_list_kernel_calls(db) == (EXPECTED_ROWS, [])


@pytest.mark.parametrize(
    ("geometries", "row_estimate", "limits", "is_clustered"),
    [
        (LINES, None, "3, 1000", True), (LINES, None, "2, 1000", False), (LINES, None, "3, 200", False),
        (POINTS, None, "3, 0", True), (POINTS, None, "2, 0", False), (POINTS, 4, "3, 0", False),
    ],
)  # fmt: skip
def test_source_above_a_limit_is_left_to_plpgsql(db, geometries, row_estimate, limits, is_clustered):
    create_pts_table(db, geometries)
    query = f"""SELECT (pgdbscan._label_rows_with_kernels(pgdbscan._number_rows(
        pgdbscan._plan_request(%s, 'public')) || %s, NULL, {limits})).labels IS DISTINCT FROM NULL"""
    request = {"source": "pts", "eps": 1, "minpoints": 2}
    assert fetch_value(db, query, json.dumps(request), json.dumps({"expected_rows": row_estimate})) == is_clustered


def test_geometry_that_the_wkb_parser_of_postgis_rejects(db):
    unclosed_ring = "01030000000100000003000000" + "".join(
        fetch_value(db, "SELECT substr(ST_Point(%s, %s)::text, 11)", *vertex) for vertex in [(0, 0), (9, 0), (0, -9)]
    )
    create_pts_table(db, [unclosed_ring, *LINES[1:]])
    with pytest.raises(errors.InternalError_, match="four points"):
        db.execute("SELECT ST_GeomFromEWKB(ST_AsEWKB(geom)) FROM pts")
    assert sorted(call_sql_function(db, "cluster", "pts", 1, 2)) == EXPECTED_ROWS


def test_prefilter_and_postgis_use_their_own_geos(db):
    """The ring is in enough pairs for every test of the prefilter, and only it can connect the points."""
    create_pts_table(db, format_wkt_points((x, y) for x in range(-70, 71, 2) for y in range(-70, 71, 2)))
    ring = fetch_value(db, "SELECT ST_Difference(ST_Buffer(ST_Point(0, 0), 70), ST_Buffer(ST_Point(0, 0), 50))")
    db.execute("INSERT INTO pts VALUES (0, %s)", [ring])
    expected_keys = db.execute("SELECT id FROM pts WHERE ST_DWithin(geom, %s::geometry, 1) ORDER BY 1", [ring])
    rows = sorted(call_sql_function(db, "cluster", "pts", 1, 2))
    assert [(key,) for key, cluster_id, _ in rows if cluster_id == 0] == expected_keys.fetchall()


def test_internal_function_validates_its_arguments(db):
    def call_function(wkt="LINESTRING(0 0,1 1)", suffix=b"", sizes="{41}", weight=None, time=None, **plan_values):
        plan = {
            "name": "pts", "eps": 1, "options": {"minpoints": 1}, "has_z": False, "group_order": None,
            "geometry_pair_query": "SELECT",
        }  # fmt: skip
        query = """SELECT (pgdbscan._label_geometries(%s, array_send('{1}'::int8[]), ST_AsEWKB(%s::geometry) || %s,
            array_send(%s::int4[]), array_send(%s::float8[]), array_send(%s::int8[]), NULL)).clusters"""
        return fetch_value(db, query, json.dumps(plan | plan_values), wkt, suffix, sizes, weight, time)

    assert call_function() == call_function(semi_axes=[2, 1]) == 1
    for arguments in [
        {"sizes": "{40}"}, {"sizes": "{1,40}"}, {"weight": "{-1}"}, {"weight": "{NaN}"}, {"time": "{0}"},
        {"tolerance": 1}, {"eps": -1}, {"options": {"minpoints": 0}}, {"semi_axes": [0, 0]},
        {"semi_axes": [2, 1], "has_z": True}, {"semi_axes": [2, 1], "wkt": "LINESTRING(999 0,1 1)"},
    ]:  # fmt: skip
        with pytest.raises(errors.InvalidParameterValue, match="is internal"):
            call_function(**arguments)
    for arguments in [{"suffix": b"\0", "sizes": "{42}"}, {"weight": "{1,1}"}]:
        with pytest.raises(errors.ExternalRoutineException, match="malformed"):
            call_function(**arguments)


@pytest.mark.parametrize("geometry", ["ST_Point(id, 0)", "ST_MakeLine(ST_Point(id, 0), ST_Point(id, 1))"])
def test_a_cancel_request_takes_effect_between_two_slices_of_a_kernel(db, geometry):
    db.execute("""DO LANGUAGE plpython3u $$
import os, signal
from unittest import mock
def cancel_statement(*_):
    os.kill(os.getpid(), signal.SIGINT)  # as pg_cancel_backend and statement_timeout do
GD["patch"] = mock.patch("pgdbscan.algorithms.dbscan.solver.gather_rows", side_effect=cancel_statement)
GD["kernel"] = GD["patch"].start()
$$""")
    try:
        with pytest.raises(errors.QueryCanceled):
            call_sql_function(db, "cluster_query", f"SELECT id, {geometry} FROM generate_series(1, 40000) id", 2, 2)
    finally:
        db.execute("DO LANGUAGE plpython3u $$GD['patch'].stop()$$")
    db.execute("DO LANGUAGE plpython3u $$GD['kernel'].assert_called_once()$$")
