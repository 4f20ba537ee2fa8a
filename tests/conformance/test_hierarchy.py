"""HDBSCAN and OPTICS on tables, through each interface, against the brute-force oracle."""

import contextlib
import os
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import hierarchy_cases as cases
from support import hierarchy_oracle as oracle
from support.helpers import create_pts_table, fetch_value, format_wkt_points
from support.interfaces import call_sql_function

import pgdbscan

CASE_COUNT = int(os.environ.get("PGDBSCAN_TEST_EXAMPLES", "5"))
DISTANCE_OPTIONS = {"selection_eps", "resolution", "max_eps", "eps"}
WGS84_SEMI_AXES = [6378137, 6356752.314245]

HDBSCAN = SimpleNamespace(
    name="hdbscan",
    count_option="min_cluster_size",
    fields=["probabilities", "outlier_scores"],
    columns="probability, outlier_score",
    generate_options=cases.generate_hdbscan_options,
    compute_expected=oracle.compute_hdbscan,
    assert_result_matches=cases.assert_hdbscan_matches,
    assert_rows_match=cases.assert_hdbscan_rows_match,
)
OPTICS = SimpleNamespace(
    name="optics",
    count_option="minpoints",
    fields=["positions", "reachability", "core_distances"],
    columns="ordering, reachability, core_distance",
    generate_options=cases.generate_optics_options,
    compute_expected=oracle.compute_optics,
    assert_result_matches=cases.assert_optics_matches,
    assert_rows_match=cases.assert_optics_rows_match,
)


def check_python_function(db, algorithm, expected, options, unit):
    """Check the result's arrays, and return the rows of the label table."""
    options = {
        name: f"{value!r}{unit}" if unit and name in DISTANCE_OPTIONS else value for name, value in options.items()
    }
    result = getattr(pgdbscan, algorithm.name)(db, "pts", into="labels", **options)
    algorithm.assert_result_matches(result, expected)
    rows = db.execute(f"SELECT id, cluster_id, kind, {algorithm.columns} FROM labels").fetchall()
    db.execute("DROP TABLE labels")
    return rows


def check_sql_function(db, algorithm, expected, options, unit):
    options = options | {"unit": unit}
    return call_sql_function(db, algorithm.name, "pts", options.pop(algorithm.count_option), **options)


@pytest.fixture(params=[HDBSCAN, OPTICS], ids=lambda algorithm: algorithm.name)
def algorithm(request):
    return request.param


@pytest.fixture(
    params=[
        pytest.param("python", marks=pytest.mark.installed("plpgsql")),  # Tests query the plan steps.
        pytest.param("plpython", marks=pytest.mark.installed("plpython")),
    ]
)
def check_function(request):
    return check_python_function if request.param == "python" else check_sql_function


def assert_label_rows_match(rows, algorithm, expected):
    _, cluster_ids, kinds, *columns = zip(*sorted(rows), strict=True)
    actual = SimpleNamespace(labels=[-1 if cluster_id is None else cluster_id for cluster_id in cluster_ids])
    for name, column in zip(algorithm.fields, columns, strict=True):
        setattr(actual, name, np.array(column, float))
    is_skipped = np.isnan(getattr(expected, algorithm.fields[-1]))
    for column in columns:
        assert [value is None for value in column] == is_skipped.tolist()
    if algorithm is OPTICS:
        actual.ordering = np.argsort(actual.positions)[: (~is_skipped).sum()]
        assert_array_equal(actual.positions[actual.ordering], range(len(actual.ordering)))
    algorithm.assert_rows_match(actual, expected)
    conditions = [is_skipped, expected.labels < 0, expected.is_core]
    assert_array_equal(kinds, np.select(conditions, ["skipped", "noise", "core"], "border"))


def create_random_table(db, rng, coordinates, **table_options):
    """Create pts with rows stored out of key order. Return the oracle's arguments and the function's options."""
    row_count, has_z = len(coordinates), coordinates.shape[1] == 3
    weights, groups = cases.generate_weights(rng, row_count), None
    options, columns = {}, {}
    if weights is not None:
        weights[rng.random(row_count) < 0.03] = np.nan
        options["weight"], columns["w"] = "w", ("float8", np.where(np.isnan(weights), None, weights))
    if rng.random() < 0.5:
        groups = rng.choice(np.array(["a", "b", None, "rare"]), row_count, p=[0.55, 0.25, 0.17, 0.03])
        options["group_by"], columns["g"] = "g", ("text", groups)
    if has_z and rng.random() < 0.5:
        heights = coordinates[:, 2]
        options["z"], columns["h"] = "h", ("float8", np.where(np.isfinite(heights), heights, None))
        coordinates = coordinates[:, :2]
    elif has_z:
        options["use_z"] = True
    geometries = [
        wkt if np.isfinite(point).all() else cases.choose_value(rng, None, "POINT EMPTY")
        for wkt, point in zip(format_wkt_points(coordinates), coordinates, strict=True)
    ]
    order = rng.permutation(row_count)
    columns["id"] = "integer", 3 * np.arange(row_count) - 20
    columns = {name: (sql_type, values[order]) for name, (sql_type, values) in columns.items()}
    create_pts_table(db, [geometries[row] for row in order], **table_options, **columns)
    return {"weights": weights, "groups": groups}, options


def check_random_tables(db, algorithm, check_function, generate_coordinates, *, semi_axes=None, **table_options):
    compared_count = 0
    for seed in range(CASE_COUNT):
        rng = np.random.default_rng([seed, *repr([algorithm.name, generate_coordinates.__name__]).encode()])
        layout = list(cases.LAYOUTS)[seed % len(cases.LAYOUTS)]
        coordinates = generate_coordinates(rng, layout)
        points = oracle.convert_to_geocentric(coordinates, *semi_axes) if semi_axes else coordinates
        options = algorithm.generate_options(rng, points)
        attributes, column_options = create_random_table(db, rng, coordinates, **table_options)
        print(f"seed {seed}, {layout}, shape {coordinates.shape}, {options}, {column_options}")
        with contextlib.suppress(oracle.UndecidableTieError):
            expected = algorithm.compute_expected(points, **options, **attributes)
            unit = "m" if semi_axes and DISTANCE_OPTIONS & options.keys() else None
            rows = check_function(db, algorithm, expected, options | column_options, unit)
            assert_label_rows_match(rows, algorithm, expected)
            compared_count += 1
    assert compared_count > CASE_COUNT / 2


def test_planar_points(db, algorithm, check_function):
    check_random_tables(db, algorithm, check_function, cases.generate_points)


def test_each_group_has_its_own_default_resolution(db):
    offsets, groups = [0, 0, 1, 1, 0, 0, 8, 8, 5, 5], [1, 1, 1, 1, 2, 2, 2, 2, 3, 3]
    create_pts_table(db, [f"POINT({x} 0)" for x in offsets], g=("integer", groups))
    result = pgdbscan.hdbscan(db, "pts", 2, selection="leaf", allow_single_cluster=True, group_by="g")
    assert result.min_eps.tolist() == [0.5, 0.5, 4, 4, 1]


def generate_offsets(rng, layout):
    """Return finite points, with the first at the origin, and x and y scaled to at most 64 degrees."""
    points = np.nan_to_num(cases.generate_points(rng, layout), posinf=0, neginf=0)
    points -= points[0]
    points[:, :2] /= 2 ** np.ceil(np.log2(max(abs(points).max(), 1))) * cases.choose_value(rng, 1 / 64, 1, 4096)
    points[:, 2:] = points[:, 2:].clip(-1000, 1000)
    return points


def generate_antimeridian_points(rng, layout):
    points = generate_offsets(rng, layout)
    is_west = (points[:, 0] > 0) | ((points[:, 0] == 0) & (rng.random(len(points)) < 0.5))
    points[:, 0] += np.where(is_west, -180, 180)
    points[:, 1] += cases.choose_value(rng, 0, -17)
    return points


def generate_polar_points(rng, layout):
    points = generate_offsets(rng, layout)
    points[rng.random(len(points)) < 0.05, :2] = 0
    x, y = points[:, :2].T.copy()
    points[:, 0] = np.where(np.hypot(x, y) == 0, rng.integers(-180, 181, len(x)), np.degrees(np.arctan2(y, x)))
    points[:, 1] = (90 - np.hypot(x, y)) * cases.choose_value(rng, 1, -1)
    return points


@pytest.mark.parametrize(
    ("generate_coordinates", "column_type"),
    [(generate_antimeridian_points, "geometry"), (generate_polar_points, "geography")],
)
def test_points_on_the_spheroid(db, algorithm, check_function, generate_coordinates, column_type):
    # The axes are measured on the server. Their last bits decide which distances are tied.
    query = """SELECT pgdbscan._compute_semi_axes('{"postgis_schema": "public", "lonlat_srid": 4326}')->'semi_axes'"""
    semi_axes = fetch_value(db, query)
    assert_allclose(semi_axes, WGS84_SEMI_AXES, rtol=1e-12)
    check_random_tables(
        db, algorithm, check_function, generate_coordinates, semi_axes=semi_axes, srid=4326, type=column_type
    )


def cut_tree(tree, eps):
    """Return the labels of the condensed tree's components at `eps`."""
    nodes = np.arange(len(tree.parent))
    for node in reversed(nodes.tolist()):  # parents before children
        if tree.parent[node] >= 0 and tree.max_eps[node] <= eps:
            nodes[node] = nodes[tree.parent[node]]
    return cases.renumber_by_first_row(np.where(tree.row_eps <= eps, nodes[tree.row_node], -1))


@pytest.mark.parametrize(("srid", "scale", "unit", "options"), [(0, 1, "", {"group_by": "g"}), (4326, 1e-5, "m", {})])
def test_cutting_the_tree_equals_dbscan_without_border_rows(db, srid, scale, unit, options):
    rng = np.random.default_rng(0)
    points = scale * cases.generate_blobs(rng, 2000, 2)
    create_pts_table(db, format_wkt_points(points), srid=srid, g=("integer", rng.integers(2, size=len(points))))
    tree = pgdbscan.hdbscan(db, "pts", 4, minpoints=6, **options)._output.tree
    for eps in (0.2, 0.7, 2):
        expected = pgdbscan.cluster(db, "pts", f"{eps}{unit}", 6, border=False, min_cluster_size=4, **options)
        assert expected.clusters > 1
        assert_array_equal(cut_tree(tree, eps), expected.labels)
