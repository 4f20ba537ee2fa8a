import numpy as np
import pytest
from support.helpers import create_pts_table, format_wkt_points, snapshot_database

import pgdbscan

# For each row, the distance at which its neighbors' weights reach 6.
K_DISTANCES_QUERY = """
    SELECT (SELECT coalesce(min(distance), 'Infinity') FROM (
        SELECT distance, sum({weight}) OVER (ORDER BY distance) AS reached
        FROM pts AS b, LATERAL (SELECT {distance} AS distance) AS measured WHERE {condition}) AS sums
        WHERE reached >= 6)
    FROM pts AS a ORDER BY 1"""


def create_blobs_table(db, *, srid=0, scale=1):
    """Create pts with three blobs of 60 rows, and 20 rows of noise."""
    rng = np.random.default_rng(0)
    centers = np.repeat([(10, 10), (50, 20), (30, 60)], 60, axis=0)
    points = np.vstack([centers + rng.normal(size=centers.shape), rng.uniform(0, 70, (20, 2))])
    create_pts_table(db, format_wkt_points(points * scale), srid=srid, number=("integer", rng.integers(0, 4, 200)))


def test_suggested_eps_separates_blobs_and_nothing_is_written(db):
    create_blobs_table(db)
    before = snapshot_database(db)
    suggestion = pgdbscan.suggest(db, "pts", 6)
    assert snapshot_database(db) == before
    assert 8 <= len(suggestion.sweep) <= 13
    result = pgdbscan.cluster(db, "pts", suggestion.eps, 6)
    assert result.clusters == 3
    assert 15 <= result.noise <= 30


def test_suggested_eps_avoids_a_dominant_cluster(db):
    rng = np.random.default_rng(0)
    centers = rng.normal(0, 1000, (150, 2))
    points = np.vstack([np.repeat(centers, 20, axis=0) + rng.normal(0, 25, (3000, 2)), centers.repeat(10, 0)])
    points[3000:] = rng.normal(0, 1200, (1500, 2))
    create_pts_table(db, format_wkt_points(points))
    suggestion = pgdbscan.suggest(db, "pts", 10)
    (suggested_trial,) = (trial for trial in suggestion.sweep if trial.eps == suggestion.eps)
    assert suggested_trial.clusters > 50
    assert suggested_trial.largest_share < 0.15 < suggestion.sweep[-1].largest_share


@pytest.mark.parametrize(
    ("srid", "options", "query"),
    [
        (0, {}, {}),
        (0, {"engine": "index", "border": False, "min_cluster_size": 9}, {}),
        (0, {"weight": "number"}, {"weight": "b.number"}),
        (0, {"group_by": "number"}, {"condition": "a.number = b.number"}),
        (0, {"time": "number", "time_eps": 1}, {"condition": "abs(a.number - b.number) <= 1"}),
        (
            0,
            {"z": "number"},
            {"distance": "|/ (ST_Distance(a.geom, b.geom) ^ 2 + (a.number - b.number) ^ 2)"},
        ),
        (2263, {}, {"distance": "ST_Distance(a.geom, b.geom) * 0.3048"}),
        (4326, {}, {"distance": "ST_Distance(a.geom::geography, b.geom::geography)"}),
        (4326, {"unit": "deg"}, {}),
    ],
)
def test_curve_and_sweep_match_brute_force(db, srid, options, query):
    create_blobs_table(db, srid=srid)
    suggestion = pgdbscan.suggest(db, "pts", 6, **options)
    query_parts = {"weight": "1", "distance": "ST_Distance(a.geom, b.geom)", "condition": "true"} | query
    assert suggestion.curve == pytest.approx(
        [row[0] for row in db.execute(K_DISTANCES_QUERY.format(**query_parts))], 1e-3
    )
    options = {name: value for name, value in options.items() if name != "unit"}
    groups = np.ravel(db.execute(f"SELECT {options.get('group_by', '0')} FROM pts ORDER BY id").fetchall())
    for trial in suggestion.sweep[::4]:
        result = pgdbscan.cluster(db, "pts", trial.eps, 6, **options)
        largest = sum(np.bincount(result.labels[groups == group] + 1, minlength=2)[1:].max() for group in set(groups))
        assert trial[1:] == (result.clusters, result.noise / 200, largest / 200)


@pytest.mark.parametrize(
    ("srid", "scale", "options"),
    [
        (0, 1, {}),
        (0, 1, {"border": False, "min_cluster_size": 9}),
        (0, 1, {"weight": "number", "min_cluster_size": 20}),
        (0, 1, {"group_by": "number"}),
        (0, 1, {"z": "number"}),
        (4326, 1, {}),
        (4326, 1e-4, {"z": "number"}),
    ],
)
@pytest.mark.parametrize("grid_size", [0, 0.5])
def test_sweep_from_the_spanning_tree_equals_separate_runs(db, monkeypatch, srid, scale, options, grid_size):
    """Snapping to a grid creates duplicates, and on the plane distances that equal a candidate eps."""
    monkeypatch.setattr("pgdbscan.execution.eps_sweep._MIN_TREE_ROW_COUNT", 1)
    create_blobs_table(db, srid=srid, scale=scale)
    db.execute("UPDATE pts SET geom = ST_SnapToGrid(geom, %s)", [grid_size * scale])
    steps = []
    from_tree = pgdbscan.suggest(db, "pts", 6, progress=lambda progress: steps.append(progress.step), **options)
    assert "connecting" in steps
    assert from_tree.sweep == pgdbscan.suggest(db, "pts", 6, engine="grid", **options).sweep


def test_polygons_after_a_first_point(db):
    create_blobs_table(db)
    db.execute("UPDATE pts SET geom = ST_Expand(geom, 0.1) WHERE id > 1")
    assert pgdbscan.cluster(db, "pts", pgdbscan.suggest(db, "pts", 6).eps, 6).clusters == 3


@pytest.mark.parametrize(("engine", "bytes_per_row"), [("grid", 100), ("index", 180)])
def test_rows_above_the_memory_budget_are_rejected(db, monkeypatch, engine, bytes_per_row):
    """At 180 bytes per row, the first read is within the budget but the index engine's read is not."""
    create_blobs_table(db)
    monkeypatch.setattr("pgdbscan.common.resources.compute_memory_budget", lambda limit: 200 * bytes_per_row)
    with pytest.raises(pgdbscan.InputError, match="do not fit"):
        pgdbscan.suggest(db, "pts", 6, engine=engine)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minpoints": 9}, "smaller minpoints"),
        ({"minpoints": 1}, "core at any eps"),
        ({"minpoints": 0}, "minpoints must be"),
        ({"minpoints": 3, "where": "false"}, "no row that can be clustered"),
        ({"minpoints": 3, "unit": "yd"}, "unknown unit"),
        ({"minpoints": 3, "derive": {"one": "1"}, "key": "one"}, "with that key"),
    ],
)
def test_invalid_input(db, pts, options, message):
    with pytest.raises(pgdbscan.InputError, match=message):
        pgdbscan.suggest(db, "pts", **options)
