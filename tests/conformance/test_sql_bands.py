"""The dense, sparse and parallel paths of the PL/pgSQL engine, on inputs large enough for each, against Python."""

import numpy as np
import pytest
from support.helpers import create_pts_table, fetch_labels, fetch_value, format_wkt_points
from support.interfaces import call_sql_function

import pgdbscan

pytestmark = pytest.mark.installed("plpgsql")


def generate_points(distribution, row_count=1500):
    """Return points for an eps of 1."""
    rng = np.random.default_rng(0)
    if distribution == "lattice":  # Duplicates, and pairs at exactly eps.
        return rng.integers(0, 14, (row_count, 2)).astype(float)
    if distribution == "sparse":
        return rng.uniform(0, 35, (row_count, 2))
    centers, radii = rng.uniform(0, 30, (25, 2)), rng.lognormal(-1, 0.8, (25, 1))
    blobs = rng.integers(0, 25, row_count)
    return centers[blobs] + radii[blobs] * rng.normal(size=(row_count, 2))


def assert_sql_matches_python(db, eps, minpoints, *, partition_rows, worker_count=0, **options):
    expected = pgdbscan.cluster(db, "pts", eps, minpoints, into="expected", **options)
    assert expected.clusters > 1
    with db.transaction():
        db.execute(f"SET LOCAL pgdbscan.partition_rows = {partition_rows}")
        db.execute(f"SET LOCAL max_parallel_workers = {worker_count}")
        [counts] = call_sql_function(db, "cluster_into", "pts", "labels", eps, minpoints, **options)
    assert fetch_labels(db) == fetch_labels(db, "expected")
    assert counts == (expected.rows, expected.clusters, expected.noise, expected.skipped, None)
    checksums = {pgdbscan.read_metadata(db, name)["run"]["checksum"] for name in ("labels", "expected")}
    assert len(checksums) == 1


@pytest.mark.parametrize("distribution", ["sparse", "blobs", "lattice"])
@pytest.mark.parametrize(
    ("srid", "geometry", "options"),
    [
        (0, "geom", {}),
        (0, "geom", {"weight": "number", "min_cluster_size": 8}),
        (0, "geom", {"group_by": "parity", "border": False}),
        (0, "geom", {"time": "number", "time_eps": 1}),
        (0, "geom", {"z": "number"}),
        (4326, "ST_Point(179.9 + ST_X(geom) / 100 - 360 * (ST_X(geom) > 10)::int, ST_Y(geom) / 100)", {}),
        (0, "ST_MakeLine(geom, ST_Translate(geom, number / 9.0, 0.1))", {"group_by": "parity", "weight": "number"}),
        (4326, "ST_Expand(ST_Scale(geom, 0.01, 0.01), 1e-4)", {}),
    ],
)
def test_partitions_and_bands_give_the_labels_of_python(db, distribution, srid, geometry, options):
    points = format_wkt_points(generate_points(distribution, 500 if geometry.startswith("ST_Expand") else 1500))
    numbers = np.random.default_rng(1).integers(0, 4, len(points))
    create_pts_table(db, points, number=("integer", numbers), parity=("integer", np.arange(len(points)) % 2))
    db.execute(f"UPDATE pts SET geom = CASE WHEN id % 100 > 0 THEN ST_SetSRID({geometry}, {srid}) END")
    eps = "1km" if srid else 0.99 if distribution == "lattice" and "z" not in options else 1
    minpoints = 3 if distribution == "sparse" or "z" in options else 6
    if distribution == "lattice" and "z" in options:
        minpoints = 16
    assert_sql_matches_python(db, eps, minpoints, partition_rows=600, **options)


@pytest.mark.parametrize("geometry", ["geom", "ST_Expand(geom, 0.05)"])
def test_parallel_workers_share_the_bands(db, geometry):
    create_pts_table(db, format_wkt_points(generate_points("blobs")))
    db.execute(f"UPDATE pts SET geom = {geometry}")
    assert_sql_matches_python(db, 1, 10, partition_rows=5000, worker_count=2)
    if db.info.server_version >= 180000:
        launched = "SELECT parallel_workers_launched FROM pg_stat_database WHERE datname = current_database()"
        db.execute("SELECT pg_stat_force_next_flush()")
        assert fetch_value(db, launched) > 0


@pytest.mark.parametrize(("gap", "cluster_count"), [(10.00005, 2), (9.99999, 1)])
@pytest.mark.parametrize("shape", ["rows", "rings"])
def test_dense_near_misses(db, shape, gap, cluster_count):
    steps = np.linspace(0, 1, 1000)
    if shape == "rows":
        first = np.column_stack([steps, steps]) * 20
        second = first + np.array([1, -1]) * gap / 2**0.5
    else:
        directions = np.column_stack([np.cos(steps * 6), np.sin(steps * 6)])
        first, second = 5 * directions, (5 + gap) * directions
    create_pts_table(db, format_wkt_points(np.vstack([first, second])))
    rows = call_sql_function(db, "cluster", "pts", 10, 5)
    assert [cluster_id for _, cluster_id, _ in sorted(rows)] == [0] * 1000 + [cluster_count - 1] * 1000


def test_one_close_pair_connects_two_dense_cells(db):
    """Neither point of the pair is the last of its cell, so the search has to find them."""
    rng = np.random.default_rng(0)
    left, right = rng.uniform(0, 0.1, (300, 2)), rng.uniform(0, 0.1, (300, 2)) + np.array([1.2, 0])
    create_pts_table(db, format_wkt_points([*left[:150], (0.15, 0.05), *left[150:], (1.149, 0.05), *right]))
    assert {cluster_id for _, cluster_id, _ in call_sql_function(db, "cluster", "pts", 1, 5)} == {0}


@pytest.mark.parametrize(
    ("first_geometry", "options"), [("POINT(0 0)", {}), ("POINT(0 0)", {"z": "z"}), ("LINESTRING(0 0,1 0)", {})]
)
def test_distances_to_huge_coordinates_do_not_overflow(db, first_geometry, options):
    huge = -np.finfo(float).max
    outliers = [(huge, huge), (huge, huge), (-1e300, -1e300), (huge, 0), (huge, 0.5), (huge, 2), (-huge, 0)]
    points = np.vstack([outliers, np.random.default_rng(0).uniform(0, 1, (200, 2))])
    create_pts_table(db, [first_geometry, *format_wkt_points(points)], z=("float8", [0.0, *points[:, 0].tolist()]))
    cluster_ids = [cluster_id for _, cluster_id, _ in sorted(call_sql_function(db, "cluster", "pts", 1, 2, **options))]
    assert cluster_ids == [0, 1, 1, None, 2, 2, None, None] + [0] * 200


def test_invalid_row_in_a_later_partition_is_named(db):
    create_pts_table(db, format_wkt_points(generate_points("sparse", 100)), weight=("integer", [1] * 99 + [-1]))
    with pytest.raises(Exception, match=r"\(100\) has weight -1"), db.transaction():
        db.execute("SET LOCAL pgdbscan.partition_rows = 20")
        call_sql_function(db, "cluster", "pts", 1, 3, weight="weight")
