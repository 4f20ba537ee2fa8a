"""Every interface returns the output that the DBSCAN definition requires."""

import json
import math
import os
import re
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support import oracle, strategies
from support.helpers import create_pts_table, fetch_value, format_wkt_points
from support.interfaces import ALL_INTERFACES, mark_interfaces

CASES = json.loads(Path(__file__).with_name("cases.json").read_text())
CASE_COLUMNS = {"w": "float8", "g": "text", "t": "timestamptz"}

# Failures are not shrunk: with a server in the loop that takes minutes.
conformance_settings = settings(
    max_examples=int(os.environ.get("PGDBSCAN_TEST_EXAMPLES", "12")), phases=[Phase.generate]
)
with_arrays = pytest.mark.parametrize("interface", mark_interfaces(ALL_INTERFACES), indirect=True)
minpoints = st.sampled_from([3, 2, 4, 1, 6])
planar_lattices = st.sampled_from([(0, 0, 1), (0.2, -0.3, 0.1), (5e5, 6e6, 0.7), (-1e-3, 0, 1e-7), (1e15, 0, 3)])
lonlat_origins = st.sampled_from([(10, 60), (180, 0), (0, 90), (-180, -45), (0, -90), (0, 0), (77, 89.9)])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_reference_case(db, interface, case):
    columns = {name: (sql_type, case[name]) for name, sql_type in CASE_COLUMNS.items() if name in case}
    expected = list(zip(range(1, len(case["rows"]) + 1), case["cluster_id"], case["kind"], strict=True))
    for has_index in (False, True):
        create_pts_table(db, case["rows"], type=case["type"], srid=case["srid"], index=has_index, **columns)
        assert interface(db, case["eps"], case["minpoints"], **case["options"]) == expected


@conformance_settings
@given(
    st.data(), planar_lattices, st.sampled_from([1, 2, math.sqrt(2), 0, math.sqrt(5), 1.5]), minpoints, st.booleans()
)
def test_points_on_a_lattice(db, interface, data, plane, eps_in_steps, minpoints, has_index):
    rows = data.draw(
        strategies.row_lists(
            strategies.geometries(strategies.make_planar_lattice(*plane)),
            strategies.EMPTY_POINTS + strategies.NON_FINITE_POINTS,
        )
    )
    create_pts_table(db, rows, type=data.draw(st.sampled_from(["geometry", "geometry(Point)"])), index=has_index)
    eps = eps_in_steps * plane[2]
    assert interface(db, eps, minpoints) == oracle.label_table(db, "pts", eps, minpoints)


@conformance_settings
@given(st.data(), st.sampled_from([1, 0, 1e-30, 1e18, 1e30]), minpoints, st.booleans())
def test_points_of_any_magnitude(db, interface, data, eps, minpoints, has_index):
    coordinate = st.sampled_from([0, -0.0, 1, eps, -eps, 3.4e38, -3.5e38]) | st.floats(-1e100, 1e100)
    create_pts_table(
        db, format_wkt_points(data.draw(strategies.row_lists(st.tuples(coordinate, coordinate)))), index=has_index
    )
    assert interface(db, eps, minpoints) == oracle.label_table(db, "pts", eps, minpoints)


@with_arrays
@conformance_settings
@given(st.data(), planar_lattices, st.sampled_from([1, 0, 2, math.sqrt(2), 0.4]), minpoints, st.booleans())
def test_mixed_geometries(db, interface, data, plane, eps_in_steps, minpoints, has_index):
    templates = strategies.LINEAR_TEMPLATES + strategies.NESTED_TEMPLATES + strategies.LARGE_TEMPLATES
    geometry = strategies.geometries(strategies.make_planar_lattice(*plane), templates, span=14)
    create_pts_table(
        db,
        data.draw(
            strategies.row_lists(
                geometry, strategies.EMPTY_GEOMETRIES + strategies.NON_FINITE_GEOMETRIES, max_row_count=24
            )
        ),
        index=has_index,
    )
    eps = eps_in_steps * plane[2]
    assert interface(db, eps, minpoints) == oracle.label_table(db, "pts", eps, minpoints)


@conformance_settings
@given(st.data(), st.sampled_from([0.9, 0.3, 2.1]), minpoints, st.booleans())
def test_curves_and_triangles(db, interface, data, eps, minpoints, has_index):
    geometry = strategies.geometries(
        strategies.make_planar_lattice(0, 0, 1),
        strategies.CURVED_TEMPLATES + strategies.TRIANGLE_TEMPLATES + strategies.LINEAR_TEMPLATES[:2],
        span=8,
    )
    create_pts_table(db, data.draw(strategies.row_lists(geometry, max_row_count=20)), index=has_index)
    assert interface(db, eps, minpoints) == oracle.label_table(db, "pts", eps, minpoints)


@conformance_settings
@given(st.data(), st.sampled_from([1.1, 0.3, 2.1]), minpoints, st.booleans())
def test_shapes_in_3d(db, interface, data, eps, minpoints, has_index):
    geometry = strategies.geometries(
        strategies.make_planar_lattice(0, 0, 1),
        strategies.LINEAR_TEMPLATES + strategies.LARGE_TEMPLATES,
        span=8,
        heights=st.integers(0, 3),
    )
    create_pts_table(
        db, data.draw(strategies.row_lists(geometry, [None, "POINT(0 0 NaN)"], max_row_count=20)), index=has_index
    )
    expected = oracle.label_table(db, "pts", eps, minpoints, predicate=oracle.PLANAR_3D)
    assert interface(db, eps, minpoints, use_z=True) == expected


# WGS 84, Clarke 1866, a sphere, and Everest 1830.
@with_arrays
@conformance_settings
@given(
    st.data(), lonlat_origins, st.sampled_from([1e-3, 1e-9, 1, 20]), st.sampled_from([4326, 4267, 4047, 4240]),
    st.sampled_from(["geometry", "geography"]), minpoints, st.booleans(),
)  # fmt: skip
def test_points_on_the_spheroid(db, interface, data, origin, step, srid, column_type, minpoints, has_index):
    to_coordinates = strategies.make_lonlat_lattice(*origin, step)
    unusable = strategies.EMPTY_POINTS + strategies.NON_FINITE_POINTS * (column_type == "geometry")
    create_pts_table(
        db,
        data.draw(strategies.row_lists(strategies.geometries(to_coordinates), unusable)),
        type=column_type,
        srid=srid,
        index=has_index,
    )
    endpoints = [f"SRID={srid};{point}" for point in format_wkt_points([to_coordinates(0, 0), to_coordinates(1, 1)])]
    exact_distance = fetch_value(db, "SELECT _ST_DistanceUnCached(%s::geography, %s::geography)", *endpoints)
    eps = data.draw(
        st.sampled_from([exact_distance, exact_distance * 1.3, 111_000 * step, 0, 1e-7, 1.2e7, 2.0002e7, 1e9])
    )
    expected = oracle.label_table(db, "pts", eps, minpoints, predicate=oracle.SPHEROID)
    assert interface(db, f"{eps!r}m", minpoints) == expected


@conformance_settings
@given(
    st.data(), lonlat_origins, st.sampled_from([1e-3, 1e-5, 0.5]), st.sampled_from([1.1, 0.3, 2.2, 0]),
    st.sampled_from(["geometry", "geography"]), minpoints, st.booleans(),
)  # fmt: skip
def test_shapes_on_the_spheroid(db, interface, data, origin, step, eps_in_steps, column_type, minpoints, has_index):
    geometry = strategies.geometries(
        strategies.make_lonlat_lattice(*origin, step), strategies.LINEAR_TEMPLATES + strategies.LARGE_TEMPLATES, span=12
    )
    unusable = strategies.EMPTY_GEOMETRIES + strategies.NON_FINITE_GEOMETRIES * (column_type == "geometry")
    # PostGIS can put a polygon with a corner on a pole at distance 0 from one 86 km away.
    geometry = geometry.filter(lambda wkt: not ("POLYGON" in wkt and re.search(r" -?90\.0[,)]", wkt)))
    create_pts_table(
        db,
        data.draw(strategies.row_lists(geometry, unusable, max_row_count=16)),
        type=column_type,
        srid=4326,
        index=has_index,
    )
    eps = 111_000 * step * eps_in_steps
    expected = oracle.label_table(db, "pts", eps, minpoints, predicate=oracle.SPHEROID)
    assert interface(db, f"{eps!r}m", minpoints) == expected


@conformance_settings
@given(st.data(), st.sampled_from([(1e6, 8.4e6), (0, 0), (-2e7, -1.5e7)]), minpoints, st.booleans())
def test_web_mercator_in_meters(db, interface, data, corner, minpoints, has_index):
    templates, span = data.draw(
        st.sampled_from([(strategies.LINEAR_TEMPLATES[:1], 4), (strategies.LINEAR_TEMPLATES, 12)])
    )
    geometry = strategies.geometries(strategies.make_planar_lattice(*corner, 100), templates, span=span)
    rows = data.draw(
        strategies.row_lists(geometry, strategies.EMPTY_POINTS + strategies.NON_FINITE_POINTS, max_row_count=24)
    )
    create_pts_table(db, rows, srid=3857, index=has_index)
    expected = oracle.label_table(
        db, "pts", 110, minpoints, predicate=oracle.SPHEROID, transform="ST_Transform(geometry_value, 4326)"
    )
    assert interface(db, "110m", minpoints) == expected


START = datetime.fromisoformat("2024-03-31 00:58:00+00:00")
TIMES = {
    "timestamptz": ([START + timedelta(minutes=n, microseconds=n // 4) for n in range(6)], ["2min", "0s"]),
    "date": ([START.date() + timedelta(n) for n in range(4)], ["1d", "47h"]),
    "bigint": ([-(2**60), -1, 0, 1, 2, 2**60], [1, 0, 2**61]),
    "numeric": (["-0.1", "0.1", "0.2", "0.3", "0.400000001"], [0.1, 0.2, 0]),
}
GROUPS = {
    "text": ["a", "A", ""],
    "integer": [0, 1],
    "numeric": ["1", "1.0", "2"],
    "float8": [0.0, -0.0, "NaN"],
}
WEIGHTS = {
    "float8": [0, 0.1, 0.7, 1, 2.2, 1e300],
    "integer": [0, 1, 2],
    "real": [0.7, 0.3, 1],
    "numeric": [0, 1.5],
}
# (SRID, lattice, eps, measure, the oracle's eps, the oracle's lon/lat expression on the spheroid)
COORDINATE_SYSTEMS = [
    (0, strategies.make_planar_lattice(0, 0, 1), 2, None, 2, None),
    (2263, strategies.make_planar_lattice(1e6, 2e5, 100), "50m", None, 50 * 3937 / 1200, None),
    (4326, strategies.make_lonlat_lattice(180, 60, 1e-3), "0.13km", None, 130, "geometry_value"),
    (4326, strategies.make_planar_lattice(0, 0, 1), "2deg", None, 2, None),
    (3857, strategies.make_planar_lattice(1e6, 8e6, 100), "200m", "planar", 200, None),
    (32632, strategies.make_planar_lattice(5e5, 6e6, 100), 200, "spheroid", 200, "ST_Transform(geometry_value, 4326)"),
]


@with_arrays
@settings(conformance_settings, max_examples=4 * conformance_settings.max_examples)
@given(st.data(), st.sampled_from(COORDINATE_SYSTEMS), minpoints, st.booleans())
def test_any_combination_of_options(db, interface, data, coordinate_system, minpoints, has_index):
    def draw_optional(*values):
        return data.draw(st.sampled_from(values)) if data.draw(st.booleans()) else None

    srid, to_coordinates, eps, measure, oracle_eps, lonlat = coordinate_system
    z_option = draw_optional("use_z", "z")
    has_non_points = not (z_option == "z" or (z_option and lonlat)) and draw_optional(True)
    heights = [0, 1, 2] if oracle_eps == 2 else [0, 70, 150]
    geometry = strategies.geometries(
        to_coordinates,
        strategies.LINEAR_TEMPLATES if has_non_points else strategies.LINEAR_TEMPLATES[:1],
        span=8 if has_non_points else 2,
        heights=st.sampled_from(heights) if z_option == "use_z" or draw_optional(True) else None,
    )
    rows = data.draw(strategies.row_lists(geometry, [None], max_row_count=30))
    columns, shared_options, run_options, oracle_options = {}, {}, {}, {}

    def add_column(name, sql_type, values):
        """Add a column, and return its name or the name of a derived copy."""
        columns[name] = sql_type, data.draw(strategies.column_values([*values, *values, None], len(rows)))
        if draw_optional(True):
            run_options.setdefault("derive", {})[f"{name} again"] = f"coalesce({name}, {name})"
            return f"{name} again"
        return name

    for name in ("g", "h"):
        if sql_type := draw_optional(*GROUPS):
            run_options.setdefault("group_by", []).append(add_column(name, sql_type, GROUPS[sql_type]))
            oracle_options.setdefault("group_by", []).append(name)
    if sql_type := draw_optional(*WEIGHTS):
        run_options["weight"], oracle_options["weight"] = add_column("w", sql_type, WEIGHTS[sql_type]), "w"
    if sql_type := draw_optional(*TIMES):
        run_options["time"], oracle_options["time"] = add_column("t", sql_type, TIMES[sql_type][0]), "t"
        run_options["time_eps"] = oracle_options["time_eps"] = data.draw(st.sampled_from(TIMES[sql_type][1]))
        if sql_type == "date":
            oracle_options["time_eps"] = 1
    if lonlat:
        oracle_options |= {"predicate": oracle.SPHEROID, "transform": lonlat}
    if z_option:
        oracle_options["predicate"] = oracle.PLANAR_3D
        if lonlat:
            oracle_options["transform"] = f"ST_Transform(ST_SetSRID({lonlat}, 4979), 4978)"
    if z_option == "z":
        run_options["z"] = add_column("height", "integer", heights)
        oracle_options["geometry"] = f"ST_SetSRID(ST_MakePoint(ST_X(geom), ST_Y(geom), height), {srid})"
    if z_option == "use_z":
        run_options["use_z"] = True
    if measure:
        run_options["measure"] = measure
    for name, value in {
        "border": draw_optional(False),
        "min_cluster_size": draw_optional(2, 5),
        "where": draw_optional("id % 4 > 0"),
    }.items():
        if value is not None:
            shared_options[name] = value

    create_pts_table(db, rows, srid=srid, index=has_index, **columns)
    expected = oracle.label_table(db, "pts", oracle_eps, minpoints, **shared_options, **oracle_options)
    assert interface(db, eps, minpoints, **shared_options, **run_options) == expected


@conformance_settings
@given(st.data(), st.sampled_from([(strategies.LINEAR_TEMPLATES[:1], 4), (strategies.LINEAR_TEMPLATES, 14)]), minpoints)
def test_output_is_independent_of_row_order_and_jobs(db, interface, data, layout, minpoints):
    rows = data.draw(
        strategies.row_lists(strategies.geometries(strategies.make_planar_lattice(0, 0, 1), layout[0], span=layout[1]))
    )
    create_pts_table(db, rows)
    expected = interface(db, 1, minpoints, jobs=1)
    order = data.draw(st.permutations(range(len(rows))))
    create_pts_table(
        db, [rows[row_index] for row_index in order], id=("integer", [row_index + 1 for row_index in order])
    )
    assert interface(db, 1, minpoints, jobs=3) == expected


def generate_blobs(rng, centers, row_count, spread):
    return np.concatenate([center + rng.uniform(-spread, spread, (row_count, 2)) for center in np.array(centers)])


def generate_ring(row_count, radius):
    angles = np.linspace(0, math.tau, row_count, endpoint=False)
    return radius * np.column_stack([np.cos(angles), np.sin(angles)])


# Each function returns (points, minpoints) for eps 1.
DENSE_CASES = {
    "cells too large to scan": lambda rng: (
        np.vstack([generate_blobs(rng, [(0, 0), (0.9, 0), (1.8, 0), (5, 5)], 300, 0.06), rng.uniform(-1, 3, (100, 2))]),
        640,
    ),
    "dense cells just beyond eps": lambda rng: (generate_blobs(rng, [(0, 0), (1.03, 0), (0.5, 0.86)], 400, 0.01), 5),
    "dense cells connected by one pair": lambda rng: (
        np.vstack([generate_blobs(rng, [(-0.02, 0), (1.02, 0)], 500, 0.01), [(0, 0), (1, 0)]]),
        5,
    ),
    "sparse rows beside dense cells": lambda rng: (
        np.vstack([generate_blobs(rng, [(0, 0), (2.2, 0), (1, 3)], 200, 0.2), rng.uniform(-3, 5, (500, 2))]),
        150,
    ),
    "duplicates inside a ring of ties": lambda rng: (np.vstack([np.zeros((300, 2)), generate_ring(700, 1)]), 800),
    "duplicates on a lattice": lambda rng: (rng.integers(0, 12, (1200, 2)).astype(float), 42),
    "sentinels": lambda rng: (
        np.vstack([rng.uniform(0, 25, (900, 2)), [(-3.4e38, 0), (0, 1e30), (1e18, 1e18)] * 5]),
        5,
    ),
}


@pytest.mark.parametrize("dense_case", DENSE_CASES)
def test_dense_points(db, interface, dense_case):
    rng = np.random.default_rng(1)
    points, minpoints = DENSE_CASES[dense_case](rng)
    points = rng.permutation(points)
    create_pts_table(db, format_wkt_points(points), index=True)
    labels, is_core = oracle.label_array(points, 1, minpoints)
    rows = interface(db, 1, minpoints)
    assert [-1 if cluster is None else cluster for _, cluster, _ in rows] == labels
    assert [kind == "core" for _, _, kind in rows] == is_core


def test_dense_points_with_groups_times_and_weights(db, interface):
    rng = np.random.default_rng(2)
    points = np.vstack([generate_blobs(rng, [(0, 0), (1.5, 0)], 300, 0.2), rng.uniform(-3, 4, (400, 2))])
    columns = {
        name: ("integer", rng.integers(0, upper_bound, len(points)))
        for name, upper_bound in {"g": 3, "t": 40, "w": 3}.items()
    }
    create_pts_table(db, format_wkt_points(rng.permutation(points)), index=True, **columns)
    options = {"group_by": ["g"], "time": "t", "time_eps": 2, "weight": "w", "where": "id % 7 > 0"}
    assert interface(db, 1, 9, **options) == oracle.label_table(db, "pts", 1, 9, **options)


def test_dense_geometries(db, interface):
    rng = np.random.default_rng(3)
    starts = np.vstack([generate_blobs(rng, [(0, 0), (4, 0)], 200, 0.5), rng.uniform(-6, 10, (300, 2))])
    endpoints = starts + rng.normal(0, 0.7, starts.shape)
    lines = [f"LINESTRING({a} {b},{c} {d})" for a, b, c, d in rng.permutation(np.hstack([starts, endpoints]))]
    create_pts_table(db, [*lines, "POLYGON((-99 -99,99 -99,99 -5,-99 -5,-99 -99))"], index=True)
    for minpoints in (6, 170):
        assert interface(db, 0.5, minpoints) == oracle.label_table(db, "pts", 0.5, minpoints)


def test_global_extent_at_one_millimeter_with_groups_and_times(db, interface):
    rng = np.random.default_rng(4)
    points = generate_blobs(rng, rng.uniform((-179, -85), (179, 85), (25, 2)), 20, 1e-8)
    times = rng.choice([0, 2**40, 2**60], len(points)) + rng.integers(0, 3, len(points))
    groups = rng.integers(0, 2, len(points))
    create_pts_table(
        db, format_wkt_points(points), type="geography", srid=4326, index=True, g=("int", groups), t=("int8", times)
    )
    options = {"group_by": ["g"], "time": "t", "time_eps": 1}
    expected = oracle.label_table(db, "pts", 0.001, 3, predicate=oracle.SPHEROID, **options)
    assert {kind for _, _, kind in expected} == {"core", "border", "noise"}
    assert interface(db, "0.001m", 3, **options) == expected


@pytest.mark.parametrize("has_index", [False, True])
@pytest.mark.parametrize("has_lines", [False, True])
@pytest.mark.parametrize(("srid", "eps"), [(0, 0.001), (4326, "111m")])
def test_unusable_rows_do_not_affect_a_multi_page_index(db, interface, srid, eps, has_lines, has_index):
    rng = np.random.default_rng(5)
    points = rng.uniform(0, 0.04, (1500, 2))
    usable_rows = (
        [f"LINESTRING({x} {y},{x + 4e-4} {y + 4e-4})" for x, y in points] if has_lines else format_wkt_points(points)
    )
    unusable_rows = (
        strategies.EMPTY_POINTS + strategies.NON_FINITE_POINTS + strategies.NON_FINITE_GEOMETRIES * has_lines
    )
    order = rng.permutation(len(usable_rows) + 40 * len(unusable_rows))
    rows = usable_rows + 40 * unusable_rows
    create_pts_table(
        db, [rows[row_index] for row_index in order], srid=srid, index=has_index, id=("integer", order + 1)
    )
    actual = interface(db, eps, 4)
    db.execute("DELETE FROM pts WHERE id > %s", [len(usable_rows)])
    db.execute("REINDEX TABLE pts")
    assert actual[: len(usable_rows)] == interface(db, eps, 4)
    assert {kind for _, _, kind in actual[len(usable_rows) :]} == {"skipped"}


MANY_VERTICES = ",".join(f"{x / 100} 0" for x in range(200))
DEGENERATE_GEOMETRIES = {
    "a hole outside its polygon": "POLYGON((0 0,1 0,0 1,0 0),(5 5,6 5,5 6,5 5))",
    "a self-intersecting polygon": "POLYGON((0 0,4 4,4 0,0 4,0 0))",
    "a line of no length": "LINESTRING(2 2,2 2)",
    "a polygon of no area": "POLYGON((2 2,2 2,2 2,2 2))",
    "an empty part": "MULTIPOLYGON(((0 0,4 0,0 4,0 0)),EMPTY)",
    "a full circle": "CIRCULARSTRING(0 0,4 4,0 0)",
    "a straight arc": "CIRCULARSTRING(0 0,2 2,4 4)",
    "multi-curves": "MULTISURFACE(CURVEPOLYGON(CIRCULARSTRING(0 0,2 2,4 0,2 -2,0 0)),((5 5,6 5,5 6,5 5)))",
    "a surface": "POLYHEDRALSURFACE(((0 0 0,4 0 0,0 4 0,0 0 0)),((4 0 0,4 4 1,0 4 0,4 0 0)))",
    "a TIN": "TIN(((0 0 0,4 0 0,0 4 0,0 0 0)))",
    "Z and M": "LINESTRING ZM(0 0 9 9,4 4 9 9)",
    "a NaN in Z alone": "LINESTRING Z(0 0 NaN,4 4 0)",
    "a NaN in a large geometry": f"LINESTRING({MANY_VERTICES},NaN 1,3 3)",
    "infinity in a large geometry": f"LINESTRING({MANY_VERTICES},1e999 1,3 3)",
    "a large collection with an empty part": f"GEOMETRYCOLLECTION(LINESTRING({MANY_VERTICES}),POINT EMPTY)",
    "a large arc": f"COMPOUNDCURVE(({MANY_VERTICES},2 0),CIRCULARSTRING(2 0,1 4,3 0))",
    "a large polygon with a hole outside": f"POLYGON(({MANY_VERTICES},0 1,0 0),(5 5,6 5,5 6,5 5))",
}


@pytest.mark.parametrize("name", DEGENERATE_GEOMETRIES)
def test_degenerate_geometry_among_points(db, interface, name):
    create_pts_table(
        db,
        [DEGENERATE_GEOMETRIES[name], *format_wkt_points((x, y) for x in range(-2, 8) for y in range(-2, 8))],
        index=True,
    )
    assert interface(db, 0.6, 2) == oracle.label_table(db, "pts", 0.6, 2)


@pytest.mark.parametrize(
    ("geometry", "options"),
    [
        ("GEOMETRYCOLLECTION(POINT EMPTY,LINESTRING(0 0,9 0))", {}),
        (f"GEOMETRYCOLLECTION(POINT EMPTY,LINESTRING({MANY_VERTICES},9 0))", {}),
        ("LINESTRING(0 0 0,9 0 0)", {"use_z": True}),
    ],
    ids=["empty part first", "large with an empty part first", "line in 3-D"],
)
def test_row_is_its_own_neighbor_regardless_of_the_postgis_predicate(db, interface, geometry, options):
    create_pts_table(db, [geometry, *["POINT(5 0.1 7)"] * 20], index=True, w=("integer", [1] + [0] * 20))
    assert interface(db, 0.05, 1, weight="w", **options)[0] == (1, 0, "core")


def test_region_query_counts_the_row_itself_regardless_of_the_postgis_predicate(db, interface):
    points_in_bounding_box = format_wkt_points(
        (1 + x / 20, 0, 0) for x in range(50)
    )  # enough for a region query, too few to end it early
    rows = ["LINESTRING(0 0 0,9 0 9)", "POINT(0.5 0 0.51)", "POINT(8.5 0 8.51)", *points_in_bounding_box]
    create_pts_table(db, rows, index=True)
    assert interface(db, 0.04, 3, use_z=True)[:3] == [(1, 0, "core"), (2, 0, "border"), (3, 0, "border")]


@pytest.fixture(scope="module")
def oracle_cache():
    """Oracle results that are slow to compute, shared by all interfaces."""
    return {}


@pytest.mark.parametrize(
    ("corner", "unit", "eps"),
    [((5e5, 6e6), 1, 0.5), ((5e5, 6e6), 1, 0), ((10, 60), 1e-3, 41), ((179.99, -30), 1e-3, 55)],
)
@pytest.mark.parametrize("is_valid", [True, False])
def test_one_large_geometry_among_many_small_ones(
    db, interface, monkeypatch, oracle_cache, corner, unit, eps, is_valid
):
    monkeypatch.setattr("pgdbscan.algorithms.dbscan.prefilter._VERTEX_TEST_MIN_PAIRS", 100)  # exercises every prefilter

    def format_ring(points):
        vertices = [(corner[0] + x * unit, corner[1] + y * unit) for x, y in [*points, points[0]]]
        return "(" + ",".join(f"{x - 360 * (unit < 1 and x > 180)!r} {y!r}" for x, y in vertices) + ")"

    angles = np.linspace(0, 2 * np.pi * (1 if is_valid else 2), 151)[:-1]
    star = [(12 + r * math.cos(t), 12 + r * math.sin(t)) for t in angles.tolist() for r in [9 + 3 * math.sin(3.5 * t)]]
    large = f"POLYGON({format_ring(star)},{format_ring([(10, 10), (14, 10), (14, 14), (10, 14)])})"
    small = [
        f"POLYGON({format_ring([(x, y), (x + 0.5, y), (x, y + 0.5)])})" for x in range(0, 24) for y in range(0, 24, 2)
    ]
    create_pts_table(db, [*small, large], srid=4326 if unit < 1 else 0, index=True)
    oracle_options = {"predicate": oracle.SPHEROID} if unit < 1 else {}
    for minpoints in (2, 4):
        case = (corner, unit, eps, is_valid, minpoints)
        if case not in oracle_cache:
            oracle_cache[case] = oracle.label_table(db, "pts", eps, minpoints, **oracle_options)
        assert interface(db, f"{eps}m" if unit < 1 else eps, minpoints) == oracle_cache[case]
