"""summarize, assign, plot and export on the outputs of HDBSCAN and OPTICS."""

import csv
import json
import math
import sys

import numpy as np
import pyogrio
import pytest
import shapely
from support.helpers import create_pts_table, fetch_labels, fetch_value, format_wkt_points, snapshot_database

import pgdbscan
from pgdbscan.cli import main

ALGORITHMS = {"hdbscan": pgdbscan.hdbscan, "optics": pgdbscan.optics}
GRID = np.array([(x, y) for x in range(6) for y in range(6)], float)
TOWNS = np.vstack([10 * GRID, 10 * GRID + (1e6, 0)])  # two squares with a side of 50
UNCOVERED_COUNT_QUERY = """SELECT count(*) FROM pts JOIN labels USING (id) JOIN summary USING (cluster_id)
    WHERE (ST_IsValid(outline) AND ST_Covers(outline, geom::geometry)) IS NOT TRUE"""


def generate_blobs(rng, row_count, dimension_count=2):
    """Return points within about -1 and 1, in blobs of different densities."""
    centers, blobs = rng.uniform(-0.9, 0.9, (8, dimension_count)), rng.integers(0, 8, row_count)
    return centers[blobs] + rng.normal(0, 0.01, (row_count, dimension_count)) * (blobs[:, None] + 1)


def convert_to_geocentric(points):
    """Return the WGS 84 coordinates of rows of longitude, latitude and optionally height."""
    lon, lat, height = *np.radians(points[:, :2].T), points[:, 2:].sum(axis=1)
    squared_eccentricity = 6.69437999014e-3
    radius = 6378137 / np.sqrt(1 - squared_eccentricity * np.sin(lat) ** 2)
    horizontal, z = (radius + height) * np.cos(lat), (radius * (1 - squared_eccentricity) + height) * np.sin(lat)
    return np.column_stack([horizontal * np.cos(lon), horizontal * np.sin(lon), z])


def assign_by_brute_force(result, old_points, new_points, is_candidate=True):
    distances = np.where(is_candidate, np.sqrt(((new_points[:, None] - old_points) ** 2).sum(axis=2)), np.inf)
    labels = result.labels[distances.argmin(axis=1)]
    return np.where(distances.min(axis=1) <= np.append(result.max_eps, -1)[labels], labels, -1).tolist()


def create_new_rows(db, points, **options):
    create_pts_table(db, format_wkt_points(points), **options)
    db.execute("ALTER TABLE pts RENAME TO new_rows")


@pytest.fixture
def towns(db):
    """TOWNS in the table pts, and a row without a geometry."""
    create_pts_table(db, [*format_wkt_points(TOWNS), None], type="geometry(Point, 32632)", srid=32632)
    db.execute("ALTER TABLE pts ADD PRIMARY KEY (id)")


@pytest.mark.parametrize(
    ("algorithm", "srid", "transform"),
    [
        ("hdbscan", 0, lambda points: np.round(points[:, :2] * 30)),  # ties and duplicates
        ("optics", 0, lambda points: np.round(points[:, :2] * 30) / 10),  # ties that depend on rounding
        ("hdbscan", 0, lambda points: np.round(points * 15)),
        ("hdbscan", 4326, lambda points: (points[:, :2] + (0, 240)) % 360 - 180),
        ("optics", 4326, lambda points: points[:, :2] * (130, 0.5) + (0, 89.3)),
        ("hdbscan", 4326, lambda points: points * (0.01, 0.01, 1000)),
    ],
    ids=["lattice", "decimal lattice", "3-D", "antimeridian", "pole", "heights"],
)
def test_a_new_row_gets_the_cluster_of_its_nearest_row(db, algorithm, srid, transform):
    rng = np.random.default_rng(3)
    points = generate_blobs(rng, 900, 3)
    points[800:] = rng.uniform(-1.1, 1.1, (100, 3))
    old_points, new_points = transform(points[:500]), transform(points[500:] + rng.normal(0, 0.05, (400, 3)))
    create_new_rows(db, new_points, srid=srid)
    create_pts_table(db, format_wkt_points(old_points), srid=srid)
    result = ALGORITHMS[algorithm](db, "pts", 6, use_z=old_points.shape[1] == 3, into="labels")
    if srid:
        old_points, new_points = convert_to_geocentric(old_points), convert_to_geocentric(new_points)
    expected = assign_by_brute_force(result, old_points, new_points)
    assert len(set(expected)) > 4 and -1 in expected
    assert pgdbscan.assign(db, "labels", "new_rows").labels.tolist() == expected


@pytest.mark.parametrize("dimension_count", [2, 3])
def test_assign_searches_only_the_usable_rows_of_the_same_group(db, dimension_count):
    rng = np.random.default_rng(4)
    old_points, new_points = np.split(generate_blobs(rng, 1200, dimension_count), [900])
    old_groups, new_groups = rng.choice([None, "a", "b"], 900), rng.choice([None, "a", "b", "unknown"], 300)
    weights = rng.choice([None, 0, 1, 2.5], 900)
    create_new_rows(db, new_points, part=("varchar", new_groups))
    create_pts_table(db, format_wkt_points(old_points), part=("text", old_groups), mass=("real", weights))
    db.execute("ALTER TABLE pts ADD PRIMARY KEY (id)")
    result = pgdbscan.hdbscan(db, "pts", 6, group_by="part", weight="mass", use_z=dimension_count == 3, column="zone")
    is_candidate = (new_groups[:, None] == old_groups) & np.not_equal(weights, None)
    expected = assign_by_brute_force(result, old_points, new_points, is_candidate)
    assert pgdbscan.assign(db, "pts", "new_rows").labels.tolist() == expected


def test_assign_includes_max_eps_and_accepts_extreme_coordinates(db, towns):
    pgdbscan.optics(db, "pts", 3, eps=10, into="labels")
    new_points = [(-10, 0), (-10.000001, 0), (1e-300, 1e-300), (1e300, -1e300), (math.nan, 0)]
    db.execute("CREATE TABLE new_rows (id serial, geom geometry)")
    for x, y in new_points:
        db.execute("INSERT INTO new_rows (geom) VALUES (ST_Point(%s, %s, 32632))", [x, y])
    pgdbscan.assign(db, "labels", "new_rows", into="assigned")
    assert [row[1:] for row in fetch_labels(db, "assigned")] == [
        *((0, "border"), (None, "noise"), (0, "border"), (None, "noise"), (None, "skipped"))
    ]
    db.execute("INSERT INTO new_rows (geom) VALUES ('SRID=32632;LINESTRING(0 0, 1 1)')")
    before = snapshot_database(db)
    with pytest.raises(pgdbscan.InputError, match="LINESTRING"):
        pgdbscan.assign(db, "labels", "new_rows")
    assert snapshot_database(db) == before


def test_assigning_the_clustered_rows_reproduces_their_labels(db):
    points = generate_blobs(np.random.default_rng(5), 600).round(2) + np.array([10, 50])
    create_pts_table(db, [*format_wkt_points(points), None], type="geography", srid=4326)
    result = pgdbscan.hdbscan(db, "pts", 5, into="labels")
    assignment = pgdbscan.assign(db, "labels", "pts")
    assert (assignment.labels.tolist(), assignment.skipped) == (result.labels.tolist(), 1)


@pytest.mark.parametrize(
    ("algorithm", "outline", "names"),
    [("hdbscan", "close", ["stability", "min_eps", "max_eps"]), ("optics", "convex", ["min_eps", "max_eps"])],
)
def test_summary_has_the_statistics_and_outlines_cover_the_members(db, algorithm, outline, names):
    points = np.vstack([generate_blobs(np.random.default_rng(6), 500), [(3, 3)] * 20]) + np.array([0, 60])
    create_pts_table(db, format_wkt_points(points), srid=4326)
    result = ALGORITHMS[algorithm](db, "pts", 8, derive={"max_eps": "1"}, group_by="max_eps", into="labels")
    clusters = pgdbscan.summarize(db, "labels", into="summary", outline=outline).clusters
    assert list(clusters[0]) == [
        "cluster_id",
        "max_eps_group",
        "size",
        "core_size",
        *names,
        "center",
        "outline",
        "area",
    ]
    assert [cluster["size"] for cluster in clusters] == np.bincount(result.labels + 1)[1:].tolist()
    for name in names:
        expected = getattr(result, "stabilities" if name == "stability" else name)
        assert [cluster[name] for cluster in clusters] == expected.tolist()
    assert fetch_value(db, UNCOVERED_COUNT_QUERY) == 0


@pytest.mark.parametrize("longitude", [None, 10, 179.9998])
def test_the_outline_of_a_remote_cluster_is_about_as_large_as_the_cluster(db, longitude):
    points = TOWNS if longitude is None else (TOWNS / 111_000 + (longitude + 180, 180)) % 360 - 180
    create_pts_table(db, format_wkt_points(points), srid=0 if longitude is None else 4326)
    pgdbscan.hdbscan(db, "pts", 20, minpoints=3, into="labels")
    clusters = pgdbscan.summarize(db, "labels", into="summary").clusters
    assert [(cluster["max_eps"] > 9e5, 50**2 < cluster["area"] < 60**2) for cluster in clusters] == [(True, True)] * 2
    assert fetch_value(db, UNCOVERED_COUNT_QUERY) == 0


def test_each_outline_has_the_resolution_of_its_own_cluster(db):
    angles = np.linspace(0, 2 * math.pi, 100, endpoint=False)
    ring = np.column_stack([np.cos(angles), np.sin(angles)])
    create_pts_table(db, format_wkt_points([*ring, *(1000 * ring)]), part=("integer", [0] * 100 + [1] * 100))
    pgdbscan.hdbscan(
        db, "pts", 60, minpoints=3, allow_single_cluster=True, selection_eps=100, group_by="part", into="labels"
    )
    small, large = (cluster["outline"] for cluster in pgdbscan.summarize(db, "labels").clusters)
    assert [shapely.get_num_interior_rings(outline.geoms).tolist() for outline in (small, large)] == [[1], [1]]
    assert (small.bounds[2], large.bounds[2]) == pytest.approx((1 + math.sqrt(8) / 4 / 5, 1000 + 100 / 5), rel=0.01)


def test_sql_functions_use_kept_ids_and_refuse_stale_labels(db, towns):
    pgdbscan.install(db)
    pgdbscan.hdbscan(db, "pts", 20, minpoints=3, column="zone")
    db.execute("INSERT INTO pts SELECT -id, ST_Translate(geom, 0, 500) FROM pts WHERE id <= 36")
    pgdbscan.hdbscan(db, "pts", 20, minpoints=3, column="zone", keep_ids=True)
    assert fetch_value(db, "SELECT pgdbscan.summarize('pts', 'summary')") == 3
    assert db.execute("SELECT cluster_id, max_eps FROM summary ORDER BY 1").fetchall() == [
        (0, 450),
        (1, 999_950),
        (2, 450),
    ]
    db.execute("CREATE TABLE new_rows AS SELECT id, ST_Translate(geom, 0, -5000) AS geom FROM pts WHERE id IN (1, 37)")
    db.execute("SELECT pgdbscan.assign('pts', 'new_rows', 'assigned')")
    assert fetch_labels(db, "assigned") == [(1, None, "noise"), (37, 1, "border")]
    db.execute("DELETE FROM pts WHERE id = 2")
    for call in (pgdbscan.summarize, lambda *arguments: pgdbscan.assign(*arguments, "new_rows")):
        with pytest.raises(pgdbscan.InputError, match="is stale"):
            call(db, "pts")


def test_outputs_without_clusters(db, towns):
    pgdbscan.hdbscan(db, "pts", 100, into="labels")
    assert pgdbscan.summarize(db, "labels").clusters == []
    assert pgdbscan.assign(db, "labels", "pts").noise == len(TOWNS)


def test_map_names_the_algorithm_and_shows_its_statistics(db, dsn, towns, tmp_path, monkeypatch):
    pgdbscan.hdbscan(db, "pts", 20, minpoints=3, selection_eps="0.1km", into="labels")
    monkeypatch.setattr(sys, "argv", ["pgdbscan", "plot", "labels", str(tmp_path / "map.html"), "--dsn", dsn])
    with pytest.raises(SystemExit, check=lambda exit_info: exit_info.code == 0):
        main()
    html = (tmp_path / "map.html").read_text()
    assert "HDBSCAN, min_cluster_size 20, minpoints 3, selection eom, selection_eps 0.1km<" in html
    assert "stability: " in html and "max_eps: 999,950" in html


@pytest.mark.parametrize("reads_label_copy", [False, True])
def test_export_adds_the_columns_of_the_label_table(db, towns, tmp_path, reads_label_copy):
    result = pgdbscan.hdbscan(db, "pts", 20, minpoints=4, include="geom", into="labels")
    if reads_label_copy:
        db.execute("DROP TABLE pts")
    assert pgdbscan.export(db, "labels", tmp_path / "rows.csv").clusters == 2
    with (tmp_path / "rows.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["id", "cluster_id", "kind", "probability", "outlier_score", "x", "y", "wkt"]
    for name, expected in (("probability", result.probabilities), ("outlier_score", result.outlier_scores)):
        np.testing.assert_array_equal([float(row[name] or "nan") for row in rows], expected)


@pytest.mark.parametrize(("suffix", "undefined"), [("gpkg", np.inf), ("geojson", np.nan), ("shp", np.nan)])
def test_an_undefined_reachability_is_null_in_formats_without_infinity(db, towns, tmp_path, suffix, undefined):
    db.execute("ALTER TABLE pts ADD ordering text DEFAULT 'source value'")
    result = pgdbscan.optics(db, "pts", 3, max_eps=100, into="labels")
    exported = pgdbscan.export(db, "labels", tmp_path / f"rows.{suffix}")
    metadata, _, _, arrays = pyogrio.raw.read(exported.path)
    assert metadata["fields"].tolist()[:5] == ["id", "ordering_2", "cluster_id", "kind", "ordering"]
    assert arrays[4][result.ordering].tolist() == list(range(len(TOWNS)))
    np.testing.assert_array_equal(arrays[5], np.where(np.isinf(result.reachability), undefined, result.reachability))
    assert "Infinity" not in json.dumps(exported.warnings)
