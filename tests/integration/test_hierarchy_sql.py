"""The stored functions of HDBSCAN and OPTICS. Each connection loads the kernels, so a test covers several cases."""

import json
import math
import shlex

import psycopg
import pytest
from support.helpers import fetch_value, quote_identifier, snapshot_database
from support.hierarchy_tables import create_points_table, fetch_label_rows, list_expected_rows, run_on_array
from support.interfaces import call_sql_function
from typer.testing import CliRunner

import pgdbscan
from pgdbscan.cli import app

needs_plpython = pytest.mark.installed("plpython")


@pytest.fixture
def plpython(db):
    create_points_table(db)
    db.execute("SET statement_timeout = '300s'")


def test_without_plpython_the_error_has_a_command_that_runs(db, dsn):
    pgdbscan.install(db)
    create_points_table(db)
    db.execute('ALTER TABLE pts RENAME TO "it\'s $HOME"')
    table, condition = quote_identifier("it's $HOME"), "parity <> 'a\\b \"c\"'\nAND id > 0"
    for call, output, expected in [
        (
            lambda: call_sql_function(db, "optics", table, 10, eps=0.009, unit="km", where=condition),
            ("optics", "optics_labels"),
            run_on_array("optics", 10, eps=9),
        ),
        (
            lambda: call_sql_function(
                db, "hdbscan_into", None, "labels", 10, query=f"TABLE {table}", key="id", include=["mass", "geom"],
                minpoints=3, allow_single_cluster=True, memory_limit="1GB",
            ),
            ("hdbscan", "labels"),
            run_on_array("hdbscan", 10, minpoints=3, allow_single_cluster=True),
        ),
    ]:  # fmt: skip
        with pytest.raises(psycopg.errors.FeatureNotSupported, match="pgdbscan install --plpython") as error:
            call()
        program, *arguments = shlex.split(error.value.diag.message_hint.split("\n", 1)[1])
        result = CliRunner().invoke(app, [*arguments, "--dsn", dsn], catch_exceptions=False)
        assert (program, result.exit_code) == ("pgdbscan", 0), result.output
        assert fetch_label_rows(db, *output) == list_expected_rows(expected)
    assert pgdbscan.read_metadata(db, "optics_labels")["parameters"]["filter"] == condition


@needs_plpython
def test_returned_rows_equal_the_array_functions(db, plpython, role):
    db.execute(f"GRANT SELECT ON pts TO {role}; SET ROLE {role}")
    for algorithm, options in [
        ("hdbscan", {}),
        ("hdbscan", {"minpoints": 3, "selection": "leaf", "selection_eps": 12, "resolution": 2.5}),
        ("optics", {"xi": 0.2, "min_cluster_size": 20, "max_eps": 90}),
        ("optics", {"eps": 9, "max_eps": math.inf}),
    ]:
        expected = list_expected_rows(run_on_array(algorithm, 10, **options))
        assert call_sql_function(db, algorithm, "pts", 10, **options) == expected
        query = "SELECT id, geom FROM pts ORDER BY id DESC"
        assert call_sql_function(db, algorithm, None, 10, query=query, **options) == expected[::-1]
    for algorithm in ("hdbscan", "optics"):
        rows = db.execute(f"SELECT * FROM pgdbscan.{algorithm}('pts'::regclass, 10)").fetchall()
        assert rows == list_expected_rows(run_on_array(algorithm, 10))
        assert call_sql_function(db, algorithm, "pts", 10, where="false") == []


@needs_plpython
def test_outputs_and_metadata_equal_those_of_python(db, plpython):
    db.execute("ALTER TABLE pts ALTER geom TYPE geometry(Point, 4326) USING ST_Transform(geom, 4326)")
    grouped = {"key": ["parity", "id"], "group_by": "parity", "weight": "mass", "z": "height", "include": "geom"}
    for algorithm, into, python_options, sql_options in [
        ("hdbscan", "labels", {"selection_eps": "0.01km"}, {"selection_eps": 0.01, "unit": "km"}),
        ("optics", "labels", grouped, grouped),
        ("optics", "labels", {"where": "false"}, {"where": "false"}),
        ("hdbscan", None, {"column": "label"}, {"column": "label"}),
    ]:
        outputs = []
        for uses_sql in (False, True):
            with db.transaction(force_rollback=True):
                for count in (20, 5):  # The second run keeps ids, and updates the output in place.
                    if uses_sql:
                        [row] = call_sql_function(
                            db, f"{algorithm}_into", "pts", into, count, keep_ids=True, **sql_options
                        )
                        counts = (*row[:4], row[4]["born"])
                    else:
                        result = getattr(pgdbscan, algorithm)(
                            db, "pts", count, into=into, keep_ids=True, **python_options
                        )
                        counts = result.rows, result.clusters, result.noise, result.skipped, result.born
                    outputs.append((counts, snapshot_database(db)))
        assert outputs[:2] == outputs[2:]
    for algorithm in ("hdbscan", "optics"):
        db.execute(f"SELECT pgdbscan.{algorithm}_into('pts'::regclass, 'labels', 10, overwrite => true)")
        assert fetch_label_rows(db, algorithm) == list_expected_rows(getattr(pgdbscan, algorithm)(db, "pts", 10))
        assert pgdbscan.refresh(db, "labels").born == []


@needs_plpython
def test_invalid_calls_are_refused(db, plpython):
    db.execute("CREATE TABLE big AS SELECT id, ST_Point(id, 0) AS geom FROM generate_series(1, 150000) AS id")
    unreadable = "'pts', filter => '1 / (id - 100) < 9'"  # Reading all rows divides by zero.
    for call, message in [
        (f"hdbscan({unreadable})", "min_cluster_size must not be NULL"),
        (f"hdbscan({unreadable}, min_cluster_size => 1)", "min_cluster_size must be from 2"),
        (f"hdbscan({unreadable}, min_cluster_size => 5, resolution => 'NaN')", "resolution must be a distance"),
        (f"optics({unreadable}, minpoints => 5, xi => 'Infinity')", "xi must be above 0"),
        ("optics('pts', 5, unit => 'm')", "unit needs a distance"),
        ("optics('pts', 5, key => '{parity,id}')", "use pgdbscan.optics_into"),
        ("optics(NULL, 5, query => 'SELECT id, ST_Expand(geom, 1) AS geom FROM pts')", "for points only"),
        ("optics(NULL, 5, query => 'TABLE pts UNION ALL SELECT 0, 0, 0, '''', ST_Expand(geom, 1) FROM pts"
            " WHERE id = 1')", "is a POLYGON"),
        ("hdbscan('big', 5, memory_limit => '250MB')", "hdbscan on 150,000 rows needs about"),
    ]:  # fmt: skip
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=message):
            db.execute(f"SELECT * FROM pgdbscan.{call}")
    db.execute("ANALYZE big")
    db.execute("SET pgdbscan.error_context = on")  # The context shows which step refused the rows.
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=r"(?s)150,000 rows needs about.*_check_hierarchy"):
        db.execute("SELECT * FROM pgdbscan.optics('big', 5, memory_limit => '250MB')")


@needs_plpython
def test_internal_function_validates_its_arguments(db, plpython):
    def call_function(settings=None, semi_axes=None, y="{0,1,2}", weight=None, group=None):
        hierarchy = {"algorithm": "optics", "settings": {"minpoints": 2} | (settings or {})}
        plan = {"hierarchy": hierarchy, "semi_axes": semi_axes, "value_columns": [], "memory_limit": None}
        query = """SELECT ((pgdbscan._label_hierarchy(
            %s, array_send('{1,2,3}'::int8[]), array_send('{0,0,0}'::float8[]),
            array_send(%s::float8[]), NULL, array_send(%s::float8[]), array_send(%s::int8[]))).labels).skipped"""
        return fetch_value(db, query, json.dumps(plan), y, weight, group)

    assert call_function() == 0
    for arguments in [
        {"settings": {"minpoints": 0}}, {"settings": {"minpoints": 1.5}}, {"settings": {"minpoints": None}},
        {"semi_axes": [0, "NaN"]}, {"y": None}, {"y": "{0,1,1e300}"}, {"weight": "{1,-1,1}"}, {"weight": "{1,NaN,1}"},
        {"group": "{0,-1,1}"},
    ]:  # fmt: skip
        with pytest.raises(psycopg.errors.InvalidParameterValue):
            call_function(**arguments)
    with pytest.raises(psycopg.errors.ExternalRoutineException, match="cannot reshape"):
        call_function(y="{0,1}")


@needs_plpython
def test_a_cancel_request_stops_the_algorithm(db, plpython):
    before = snapshot_database(db)
    db.execute("""DO LANGUAGE plpython3u $$
import os, signal, pgdbscan.plpython.hierarchy as module
def cancel_and_run(*arguments, module=module, run=module.run_algorithm):
    module.run_algorithm = run  # The next test reuses this backend.
    os.kill(os.getpid(), signal.SIGINT)  # as pg_cancel_backend and statement_timeout do
    return run(*arguments)
module.run_algorithm = cancel_and_run
$$""")
    db.execute("SET pgdbscan.error_context = on")  # The context shows where the request took effect.
    with pytest.raises(psycopg.errors.QueryCanceled, match="check_interrupts"):
        db.execute("SELECT pgdbscan.hdbscan_into('pts', 'labels', 10)")
    assert snapshot_database(db) == before
