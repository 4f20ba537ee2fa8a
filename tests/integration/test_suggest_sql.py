"""The stored function suggest. test_suggest.py compares the sweep of Python with brute force."""

import json

import numpy as np
import psycopg
import pytest
from support.helpers import create_pts_table, fetch_value, format_wkt_points
from support.interfaces import call_sql_function

import pgdbscan

# The curve of the stored function, which is not part of its result.
CURVE_QUERY = """
    SELECT ARRAY(SELECT unnest(pgdbscan._compute_k_distances(plan, pgdbscan._read_usable_rows(plan)))
        / (plan->>'eps')::float8 ORDER BY 1)
    FROM pgdbscan._plan_suggestion(jsonb_build_object('search_path', 'public', 'options', %s::jsonb)) AS plan"""


@pytest.fixture(autouse=True)
def functions(db):
    pgdbscan.install(db)
    db.execute("SET statement_timeout = '60s'")


def create_blobs_table(db, row_count, *, srid=0, geometry_sql="geom"):
    """Create pts with three blobs, noise and skipped rows. Its rows are stored in neither key's order."""
    rng = np.random.default_rng(0)
    points = rng.choice([(1, 1), (5, 2), (3, 6)], row_count) + rng.normal(0, 0.1, (row_count, 2))
    points[::5] = rng.uniform(0, 7, (len(points[::5]), 2))
    create_pts_table(
        db, format_wkt_points(points), srid=srid, id=("integer", rng.permutation(row_count)),
        name=("text", rng.permutation(row_count)), number=("float8", rng.choice([0, 0.7, 1, 2, None], row_count)),
    )  # fmt: skip
    db.execute(f"UPDATE pts SET geom = CASE WHEN id % 50 > 0 THEN {geometry_sql} END")


@pytest.mark.parametrize(
    ("row_count", "table_options", "options"),
    [
        (1100, {}, {"key": ["name"]}),
        (200, {"geometry_sql": "ST_SnapToGrid(geom, 0.1)"}, {"border": False, "min_cluster_size": 9}),
        (200, {"srid": 2263}, {"weight": "number", "unit": "ft"}),
        (300, {}, {"group_by": ["number"], "time": "id", "time_eps": 100}),
        (300, {}, {"group_by": ["number"], "time": "id", "time_eps": 30}),
        (200, {"srid": 4326}, {"time": "number", "time_eps": 0.3}),
        (200, {"srid": 4326}, {"z": "number"}),
        (100, {"srid": 4326, "geometry_sql": "CASE WHEN id % 7 = 3 THEN ST_Expand(geom, 0.02) ELSE geom END"}, {}),
    ],
)
def test_curve_sweep_and_suggestion_equal_those_of_python(db, row_count, table_options, options):
    create_blobs_table(db, row_count, **table_options)
    expected = pgdbscan.suggest(db, "pts", 6, **options)
    request = {"source": "pts", "eps": 1, "minpoints": 6} | options
    assert fetch_value(db, CURVE_QUERY, json.dumps(request)) == pytest.approx(expected.curve.tolist())
    rows = call_sql_function(db, "suggest", "pts", 6, **options)
    assert [row[:4] for row in rows] == [(str(trial.eps), *trial[1:]) for trial in expected.sweep]
    assert [(eps, reason) for eps, *_, is_suggested, reason in rows if is_suggested or reason] == [
        (str(expected.eps), expected.reason)
    ]


def test_reader_suggests_in_a_read_only_transaction(db, role):
    create_blobs_table(db, 200, srid=32632)
    db.execute(f"GRANT SELECT ON pts TO {role}; SET ROLE {role}; SET default_transaction_read_only = on")
    rows = db.execute("SELECT * FROM pgdbscan.suggest('pts'::regclass, 6)").fetchall()
    assert rows == call_sql_function(db, "suggest", query="TABLE pts", minpoints=6)
    counts = db.execute("""SELECT clusters, count(DISTINCT cluster_id)
        FROM pgdbscan.suggest('pts', 6), pgdbscan.cluster('pts', eps, 6) WHERE is_suggested GROUP BY clusters""")
    assert counts.fetchall() == [(3, 3)]


def test_materialized_view_stores_a_sweep(db, pts):
    db.execute("CREATE MATERIALIZED VIEW sweep AS SELECT * FROM pgdbscan.suggest('pts', 3)")
    assert db.execute("TABLE sweep").fetchall() == call_sql_function(db, "suggest", "pts", 3)


def test_invalid_input(db, pts):
    for options, message in [
        ({"source": "pts", "minpoints": 9}, "no eps gives"),
        ({"source": "pts", "minpoints": 1}, "core at any eps"),
        ({"source": "pts"}, "minpoints must be"),
        ({"source": "pts", "minpoints": 3, "where": "false"}, "no row that can be clustered"),
        ({"query": "SELECT 1 AS id, geom FROM pts", "minpoints": 3}, "with that key"),
    ]:
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=message):
            call_sql_function(db, "suggest", **options)
