"""Distances as text, and the errors that the public functions raise."""

from decimal import Decimal

import psycopg
import pytest
from support.helpers import PTS_EXPECTED_ROWS, REPOSITORY_ROOT, create_pts_table, fetch_value
from support.interfaces import call_sql_function

import pgdbscan
from pgdbscan.postgres.installer import Release


@pytest.fixture(autouse=True)
def installed_functions(db, pts):
    pgdbscan.install(db)


def catch_error(db, call):
    with pytest.raises(psycopg.Error) as exc_info:
        db.execute(f"SELECT * FROM pgdbscan.{call}")
    return exc_info.value.diag


def test_eps_is_a_number_or_text_with_a_unit(db):
    for source in ("cluster('pts'", "cluster('pts'::regclass", "cluster_query('TABLE pts'"):
        for eps in ("'1m'", "' 1e-3 KM '::varchar", "'1'", "'1m', unit => 'M'", "'.001', unit => 'km'", "1::real"):
            rows = db.execute(f"SELECT * FROM pgdbscan.{source}, minpoints => 3, eps => {eps})")
            assert sorted(rows) == PTS_EXPECTED_ROWS
    for eps in (1, 1.0, Decimal(1), "1", "4ft"):
        assert sorted(call_sql_function(db, "cluster", "pts", eps, 3)) == PTS_EXPECTED_ROWS
    call_sql_function(db, "cluster_into", "pts", "from_sql", "0.0010km", 3)
    pgdbscan.cluster(db, "pts", "0.0010km", 3, into="from_python")
    from_sql, from_python = (pgdbscan.read_metadata(db, name)["parameters"] for name in ("from_sql", "from_python"))
    assert from_sql == from_python


def test_eps_keeps_every_digit(db):
    create_pts_table(db, ["POINT(0 0)", "POINT(0.30000000000000004 0)"])
    db.execute("SET extra_float_digits = -15")
    for eps, kind in [(0.1 + 0.2, "core"), ("0.30000000000000004", "core"), (0.3, "noise")]:
        assert call_sql_function(db, "cluster", "pts", eps, 2)[0][2] == kind


def test_invalid_distance_is_refused(db):
    for eps, message in [
        ("'1km', 3, 'm'", 'eps 1km conflicts with unit "m"'),
        ("'1,5m', 3", "eps must be a finite distance, got '1,5m'"),
        ("'m', 3", "eps must be a finite distance, got 'm'"),
        ("'1e999m', 3", "eps must be a finite distance, got '1e999m'"),
        ("'1yd', 3", 'unknown unit "yd"'),
    ]:
        error = catch_error(db, f"cluster('pts', {eps})")
        assert (error.sqlstate, error.message_primary) == ("22023", message)


def test_distances_of_hdbscan_and_optics_have_their_own_units(db):
    """Without PL/Python, the hint shows the parsed options."""
    db.execute("SET extra_float_digits = -15")
    for call, flags in [
        ("hdbscan('pts', 5, selection_eps => '1km', resolution => '2')", "--resolution 2 --selection-eps 1km"),
        ("hdbscan('pts'::regclass, 5, resolution => '2', selection_eps => '1m', unit => 'm')", "--resolution 2m"),
        ("hdbscan_into('pts', 'labels', 5, resolution => 0.1::float8 + 0.2)", "--resolution 0.30000000000000004"),
        ("optics('pts', 5, '1km', eps => '5m')", "--eps 5m --into optics_labels --max-eps 1km"),
        ("optics_into('pts', 'labels', 5, 'inf', eps => '5ft')", "--eps 5ft --into labels --minpoints"),
    ]:
        assert flags in catch_error(db, call).message_hint


def test_errors_keep_their_fields_and_have_one_line_of_context(db):
    db.execute("""CREATE FUNCTION raise_error(fields text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
        EXECUTE format('DO $do$ BEGIN RAISE USING ERRCODE = ''ZZ001'', MESSAGE = ''100%%'' %s; END $do$', fields);
        END $$""")
    for fields, expected in [
        ("", (None, None, None)),
        (", DETAIL = 1", ("1", None, None)),
        (", HINT = 2", (None, "2", None)),
        (", DETAIL = 1, HINT = 2", ("1", "2", None)),
        (", SCHEMA = 3, CONSTRAINT = 4", (None, None, "4")),
    ]:
        error = catch_error(db, f"cluster('pts', 1, 3, filter => $$raise_error('{fields}')$$)")
        assert (error.sqlstate, error.message_primary) == ("ZZ001", "100%")
        assert (error.message_detail, error.message_hint, error.constraint_name) == expected
        assert ("\n" in error.context) == ("SCHEMA" in fields)

    unwrapped_functions = """SELECT array_agg(DISTINCT proname::text) FROM pg_proc
        WHERE pronamespace = 'pgdbscan'::regnamespace AND proname !~ '^_' AND prosrc !~ 'query_canceled'"""
    assert fetch_value(db, unwrapped_functions) == ["version"]
    assert "\n" not in catch_error(db, "summarize('missing', 'summary')").context
    db.execute("SET pgdbscan.error_context = on")
    assert "_find_source" in catch_error(db, "cluster('missing', 1, 3)").context


def test_timeout_ends_the_call_with_one_line_of_context(db):
    db.execute("SET statement_timeout = '100ms'")
    error = catch_error(db, "cluster('pts', 1, 3, filter => 'pg_sleep(5) IS NULL')")
    assert error.sqlstate == "57014"
    assert "\n" not in error.context


def test_view_survives_the_migration_that_replaces_its_function(db):
    db.execute("CREATE VIEW hotspots AS SELECT * FROM pgdbscan.hdbscan('pts', 5, resolution => 2.5, unit => 'm')")
    [migration] = REPOSITORY_ROOT.glob("migrations/*_text_distances.sql")
    db.execute(migration.read_text("utf-8"))
    pgdbscan.install(db)
    with pytest.raises(psycopg.errors.FeatureNotSupported, match=r"--min-cluster-size 5 --resolution 2\.5m"):
        db.execute("TABLE hotspots")
    db.execute("DROP VIEW hotspots")
    db.execute(Release.load_current().build_uninstall_script())
    assert fetch_value(db, "SELECT to_regnamespace('pgdbscan')") is None
