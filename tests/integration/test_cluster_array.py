"""pgdbscan.cluster_array gives the labels and the errors of pgdbscan.cluster, with keys of any type."""

import psycopg
import pytest
from support.helpers import PTS_EXPECTED_ROWS, fetch_value

import pgdbscan

TWO_POINTS = "ARRAY[ST_Point(0, 0), ST_Point(1, 0)]"


@pytest.fixture(autouse=True)
def installed_functions(db, pts):
    pgdbscan.install(db)


def cluster_pts(db, key="id", arguments="1, 3", geometry="geom"):
    """Return the labels of pts by its id, after a join on `key`."""
    return db.execute(f"""
        SELECT keyed.id, cluster_id, kind
        FROM (SELECT array_agg({key}) AS keys, array_agg({geometry}) AS geometries, array_agg(id) AS ids
            FROM pts) AS arrays,
            pgdbscan.cluster_array(keys, geometries, {arguments}) AS labels
            JOIN (SELECT id, {key} AS key FROM pts) AS keyed ON key = labels.id
        ORDER BY 1""").fetchall()


def test_keys_of_any_sortable_type_number_the_clusters(db):
    db.execute("""CREATE TYPE pair AS (number integer, name text); CREATE DOMAIN code AS text;
        CREATE COLLATION ignore_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false)""")
    reversed_rows = [(key, None if label is None else 1 - label, kind) for key, label, kind in PTS_EXPECTED_ROWS]
    descending_text = "(ARRAY['a', 'b', 'c', 'D', 'E', 'F', 'G', 'H'])[id]"  # in the collation C
    for key in (
        "-id::smallint",
        "-id / 7.0",
        "date '2024-01-01' - id",
        "lpad((9 - id)::text, 32, '0')::uuid",
        "(-id / 4, nullif(id, 1)::text)::pair",
        "jsonb_build_array(-id / 4, id)",
        descending_text,
        f"{descending_text}::varchar(3)",
        f"{descending_text}::code",
        f"{descending_text} COLLATE ignore_case",
    ):
        assert cluster_pts(db, key, "1, 3, 'm', measure => 'planar'") == reversed_rows, key
    assert cluster_pts(db, "(pts.*)::pts") == PTS_EXPECTED_ROWS


def test_times_of_any_type_and_every_overload(db):
    db.execute("CREATE DOMAIN day AS date")
    expected = [(key, None, "skipped" if key == 8 else "noise") for key in range(1, 9)]
    for geometry in ("geom", "ST_Transform(geom, 4326)::geography"):
        for time, too_short, long_enough in [
            ("(date '2024-01-01' + i)::day", "'23h'", "'1d'"),
            ("to_timestamp(i)", "interval '0.999999 s'", "interval '1 s'"),
            ("i", "0", "1"),
            ("(i / 10.0)::real", "0.09", "0.1"),
        ]:
            times = f"times => ARRAY(SELECT {time} FROM unnest(ids) AS i)"
            db.execute("SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kolkata'; SET extra_float_digits = -15")
            assert cluster_pts(db, "id", f"1.5, 3, {times}, time_eps => {too_short}", geometry) == expected
            assert (
                cluster_pts(db, "id", f"'1.5m', 3, {times}, time_eps => {long_enough}", geometry) == PTS_EXPECTED_ROWS
            )


def test_array_shapes_and_a_read_only_transaction(db):
    db.execute("SET default_transaction_read_only = on")
    assert cluster_pts(db) == PTS_EXPECTED_ROWS
    for arguments in (
        "NULL::text[], NULL::geometry[], 1, 2",
        "'{}'::uuid[], '{}'::geography[], '1m', 2, weights => '{}'",
        "NULL::int[], NULL::geometry[], '1m', 2, times => NULL::date[], time_eps => '1d'",
    ):
        assert db.execute(f"SELECT * FROM pgdbscan.cluster_array({arguments})").fetchall() == []
    rows = db.execute("""SELECT * FROM pgdbscan.cluster_array('[-1:1]={z,y,x}'::text[],
        '[5:7]={POINT(0 0):POINT(1 0):POINT(9 0)}'::geometry[], 1, 3,
        weights => '[0:2]={1,2,1}', times => '[3:5]={1,1,1}'::int[], time_eps => 0)""")
    assert rows.fetchall() == [("z", 0, "core"), ("y", 0, "core"), ("x", None, "noise")]
    assert (
        fetch_value(db, "SELECT kind FROM pgdbscan.cluster_array(ARRAY[1], '{NULL}'::geometry[], '1m', 1)") == "skipped"
    )


def test_invalid_arguments_raise_22023_with_a_hint(db):
    for arguments, message in [
        (f"ARRAY[1], {TWO_POINTS}, 1, 2", "geometries has 2 elements, but keys has 1"),
        (f"NULL::int[], {TWO_POINTS}, 1, 2", "geometries has 2 elements, but keys has 0"),
        ("ARRAY[1], NULL::geometry[], 1, 2", "geometries has 0 elements, but keys has 1"),
        (f"ARRAY[1, 2], {TWO_POINTS}, 1, 2, weights => '{{}}'", "weights has 0 elements"),
        (f"ARRAY[1, 2], {TWO_POINTS}, 1, 2, heights => ARRAY[1]", "heights has 1 elements"),
        (f"ARRAY[1, 2], {TWO_POINTS}, 1, 2, times => ARRAY[1], time_eps => 1", "times has 1 elements"),
        (f"ARRAY[[1, 2]], {TWO_POINTS}, 1, 2", "keys must have one dimension, got 2"),
        (f"ARRAY[1, 2], ARRAY[{TWO_POINTS}], 1, 2", "geometries must have one dimension"),
        (f"ARRAY['a', NULL], {TWO_POINTS}, 1, 2", "has NULL in its key"),
        (f"ARRAY['$a', '$a'], {TWO_POINTS}, 1, 2", r"\(\$a\) is one of 2"),
        (f"ARRAY['1', '2']::json[], {TWO_POINTS}, 1, 2", "ordering operator for type json"),
        (f"ARRAY['a', 'b'], {TWO_POINTS}, 1, 2, weights => ARRAY[1, -1]", r"\(b\) has weight -1"),
        (f"ARRAY[1, 2], {TWO_POINTS}, 1, 2, use_z => true", "has no Z"),
        (f"ARRAY[1, 2], {TWO_POINTS}, 1, 2, times => ARRAY[1, 2]", "needs time_eps"),
        (f"ARRAY[1, 2], {TWO_POINTS}, 1, 2, times => ARRAY['a', 'b'], time_eps => 1", "is text, not a date"),
        (f"ARRAY[1, 2], {TWO_POINTS}, '1m', 2", "no known coordinate system"),
        ("ARRAY['a', 'b'], ARRAY[ST_Point(0, 0), ST_Point(0, 0, 4326)], 1, 2", r"\(b\) has SRID 4326"),
        ("ARRAY[7], ARRAY[ST_Point(0, 91, 4326)], '1m', 2", r"\(7\) is out of range"),
        ("ARRAY[7], ARRAY[ST_Point(0, 0, 4326)], 1, 2", "needs a unit"),
        ("NULL::int[], NULL::geometry[], 1, 0", "minpoints must be"),
    ]:
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=message) as exc_info:
            db.execute(f"SELECT * FROM pgdbscan.cluster_array({arguments})")
        assert exc_info.value.diag.message_hint
