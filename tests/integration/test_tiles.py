"""Tiled execution: when it is selected, its memory use, and cases beyond the conformance suite."""

import json
import pickle
import re
import subprocess
import sys
from unittest import mock

import numpy as np
import psycopg
import pytest
from psycopg.conninfo import make_conninfo
from support import oracle
from support.helpers import (
    PTS_EXPECTED_ROWS,
    PTS_LABELS,
    call_at_step,
    create_pts_table,
    fetch_labels,
    fetch_value,
    force_tiling,
    format_wkt_points,
    snapshot_database,
)

import pgdbscan

RANDOM_POINTS = format_wkt_points(np.random.default_rng(3).uniform(0, 12, (150, 2)))
PEAK_MEMORY_SCRIPT = """import re, runpy, atexit, sys
peak = lambda: re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda: print(peak(), file=sys.stderr))
runpy.run_module("pgdbscan", run_name="__main__")"""


def limit_memory_budget(row_count):
    return mock.patch("pgdbscan.common.resources.compute_memory_budget", return_value=row_count * 170)


def generate_spiral(arm_count):
    """Points a step apart along a square spiral, whose arms are three steps apart."""
    steps = [(1, 0), (0, 1), (-1, 0), (0, -1)]
    return np.cumsum([steps[arm % 4] for arm in range(arm_count) for _ in range(3 * (arm // 2 + 1))], axis=0)


def test_cluster_spans_many_tiles(db):
    points = np.random.default_rng(0).permutation(generate_spiral(24))
    create_pts_table(db, format_wkt_points(points), type="geometry(Point)")
    with force_tiling(25):
        result = pgdbscan.cluster(db, "pts", 1, 3, into="labels", min_cluster_size=len(points))
    assert result.tiles > 20
    assert (result.clusters, result.noise, result.is_core.sum()) == (1, 0, len(points) - 2)


@pytest.mark.parametrize("first", ["west", "east"])
def test_shared_border_row_on_a_tile_boundary_joins_the_smaller_key(db, first):
    """Each core row is core only because of rows at 2 * eps from the border row."""
    west, east = [(-1, 0), (-2, 0), (-2, 0)], [(1, 0), (2, 0), (2, 0)]
    create_pts_table(db, format_wkt_points([*(west + east if first == "west" else east + west), (0, 0)]))
    with force_tiling(1):
        result = pgdbscan.cluster(db, "pts", 1, 4)
    assert (result.tiles, result.labels.tolist()) == (5, [0, 0, 0, 1, 1, 1, 0])


@pytest.mark.parametrize("column_type", ["geometry", "geometry(Point)"])
def test_outer_tiles_cover_every_coordinate(db, column_type):
    create_pts_table(
        db,
        [*RANDOM_POINTS, *format_wkt_points([(1.7e308, 0), (0, -1.7e308)] * 3), "POINT EMPTY", None],
        type=column_type,
    )
    db.execute("INSERT INTO pts VALUES (200, ST_Point('inf', 1)), (201, ST_Point(1, 'nan'))")
    pgdbscan.cluster(db, "pts", 1, 3, into="whole")
    with force_tiling(40):
        assert pgdbscan.cluster(db, "pts", 1, 3, into="labels").tiles > 3
    assert fetch_labels(db) == fetch_labels(db, "whole")
    assert [kind for _, _, kind in fetch_labels(db)[-10:]] == ["core"] * 6 + ["skipped"] * 4


def test_long_line_counts_neighbors_in_tiles_far_apart(db):
    distant_points = [f"POINT({x} {y})" for x in range(0, 400, 10) for y in (20, 30)]
    create_pts_table(db, ["LINESTRING(0 0,400 0)", "POINT(0 1)", "POINT(200 1)", "POINT(400 1)", *distant_points])
    for minpoints in (4, 5):
        with force_tiling(5):
            result = pgdbscan.cluster(db, "pts", 1, minpoints, into="labels")
        assert (result.tiles > 1, result.clusters) == (True, 5 - minpoints)
        assert fetch_labels(db) == oracle.label_table(db, "pts", 1, minpoints)


def test_long_lines_do_not_expand_every_halo(db):
    points = format_wkt_points((x, y) for x in range(0, 60, 3) for y in range(0, 60, 3))
    create_pts_table(db, [*points, *(f"LINESTRING(0 {y},57 {y})" for y in (0, 27, 57))])
    with limit_memory_budget(1000):
        result = pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    assert (result.tiles > 1, result.clusters) == (True, 3)
    assert fetch_labels(db) == oracle.label_table(db, "pts", 1, 3)


def test_geometry_whose_halo_exceeds_the_budget_is_reported(db):
    points = format_wkt_points((x, y) for x in range(0, 60, 3) for y in range(0, 60, 3))
    create_pts_table(db, [*points, "LINESTRING(-5 60,-5 -5,60 -5)"])
    with limit_memory_budget(1000), pytest.raises(pgdbscan.InputError, match="large geometries"):
        pgdbscan.cluster(db, "pts", 1, 3)


def test_tiled_result_is_picklable(db, pts):
    with force_tiling(3):
        result = pgdbscan.cluster(db, "pts", 1, 3)
    received = pickle.loads(pickle.dumps(result))
    assert (received.keys.tolist(), received.labels.tolist()) == ([*range(1, 9)], PTS_LABELS)


def test_tiles_follow_the_density(db):
    dense_points = np.random.default_rng(1).normal((10, 50), 0.05, (2000, 2))
    create_pts_table(db, format_wkt_points([*dense_points, (-170, -80), (179, 89)]), type="geometry(Point)", srid=4326)
    with limit_memory_budget(800):
        result = pgdbscan.cluster(db, "pts", "100m", 3)
    assert 4 <= result.tiles <= 7
    assert result.labels.tolist() == pgdbscan.cluster(db, "pts", "100m", 3).labels.tolist()


@pytest.mark.parametrize("connection_kind", ["string", "connection", "read-only"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"key": "name"},
        {"key": ["g", "id"], "group_by": "g"},
        {"where": "id % 50 > 0"},
        {"source": "source_view"},
    ],
    ids=["plain", "text key", "groups", "filter", "view"],
)
def test_any_source_and_key_give_the_untiled_result(db, dsn, connection_kind, options):
    names, groups = [f"n{n * 7 % 151}" for n in range(151)], [n % 2 for n in range(151)]
    create_pts_table(db, [*RANDOM_POINTS, None], name=("text", names), g=("numeric", groups))
    db.execute("CREATE VIEW source_view AS TABLE pts")
    read_only_dsn = make_conninfo(dsn, options="-c default_transaction_read_only=on")
    database = {"string": dsn, "connection": db, "read-only": read_only_dsn}[connection_kind]
    arguments = {"source": "pts", "eps": 1, "minpoints": 3} | options
    with limit_memory_budget(130):
        tiled = pgdbscan.cluster(database, **arguments)
    in_memory = pgdbscan.cluster(database, **arguments)
    assert (tiled.tiles > 1, in_memory.tiles) == (True, 1)
    for name in ("keys", "labels", "is_core"):
        assert getattr(tiled, name).tolist() == getattr(in_memory, name).tolist()
    assert (tiled.rows, tiled.noise, tiled.skipped) == (in_memory.rows, in_memory.noise, in_memory.skipped)


@pytest.mark.parametrize(
    "output",
    [
        {"into": "labels"},
        {"into": "labels", "include": "geom"},
        {"column": "cluster_id", "kind_column": "kind"},
    ],
)
def test_all_tiles_read_one_snapshot(db, dsn, output):
    create_pts_table(db, RANDOM_POINTS, type="geometry(Point)")
    expected = oracle.label_table(db, "pts", 1, 3)
    move_rows = call_at_step("tiles", lambda: db.execute("UPDATE pts SET geom = ST_Point(0, 0)"))
    with force_tiling(40):
        pgdbscan.cluster(dsn, "pts", 1, 3, progress=move_rows, **output)
    assert fetch_labels(db, output.get("into", "pts")) == expected


def test_ids_are_kept_and_progress_is_by_tile(db, dsn, pts):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", where="id > 3")
    reports = []
    with force_tiling(3):
        result = pgdbscan.cluster(dsn, "pts", 1, 3, into="labels", keep_ids=True, progress=reports.append)
    assert result.labels.tolist() == [1, 1, 1, 0, 0, 0, -1, -1]
    assert [progress[1:] for progress in reports if progress.step == "tiles"] == [
        (n, result.tiles) for n in range(result.tiles + 1)
    ]


@pytest.mark.parametrize("geometry", ["POINT(0 0)", "LINESTRING(0 0,0.1 0)"])
@pytest.mark.parametrize(
    "options",
    [{}, {"weight": "w", "group_by": ["g"]}, {"min_cluster_size": 300}, {"engine": "index"}],
    ids=str,
)
def test_duplicates_are_collapsed(db, dsn, geometry, options):
    geometries = [geometry] * 400 + format_wkt_points((n * 0.9, 0) for n in range(1, 9)) + ["POINT(0 -0.95)"]
    weights, groups = [(0.01, 0.02, None)[n % 3] for n in range(409)], [n % 5 == 0 for n in range(409)]
    create_pts_table(db, geometries, w=("float8", weights), g=("bool", groups))
    with limit_memory_budget(150):
        result = pgdbscan.cluster(dsn, "pts", 1, 3, into="labels", **options)
    oracle_options = {name: value for name, value in options.items() if name != "engine"}
    assert fetch_labels(db) == oracle.label_table(db, "pts", 1, 3, **oracle_options)
    assert ("lie at (0 0)" in str(result)) == geometry.startswith("POINT")


def test_dense_cell_above_the_budget_is_rejected_with_a_sufficient_limit(db, dsn):
    db.execute("CREATE TABLE pts AS SELECT id, ST_Point(id / 1e6, 0) AS geom FROM generate_series(1, 2000) AS id")
    with limit_memory_budget(100), pytest.raises(pgdbscan.InputError, match="2,000 distinct rows") as exc_info:
        pgdbscan.cluster(dsn, "pts", 1, 3, into="labels")
    assert snapshot_database(db).keys() == {"pts"}
    limit = re.search(r"memory_limit to (\w+)", exc_info.value.hint)[1]
    assert pgdbscan.cluster(dsn, "pts", 1, 3, memory_limit=limit).clusters == 1


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("UPDATE pts SET id = 1 WHERE id = 7", "one of 2 with that key"),
        ("UPDATE pts SET id = NULL WHERE id = 7", "NULL in its key"),
        ("UPDATE pts SET geom = ST_Point(700, 0, 4326) WHERE id = 7", "out of range"),
        ("UPDATE pts SET geom = ST_SetSRID(geom, 3857) WHERE id = 7", "has SRID 3857"),
    ],
)
def test_invalid_row_is_reported(db, dsn, statement, message):
    create_pts_table(db, RANDOM_POINTS, srid=4326)
    db.execute(statement)
    with force_tiling(40), pytest.raises(pgdbscan.InputError, match=message):
        pgdbscan.cluster(dsn, "pts", "100km", 3, into="labels")
    assert snapshot_database(db).keys() == {"pts"}


def test_filter_is_evaluated_once(db, dsn):
    create_pts_table(db, RANDOM_POINTS)
    with force_tiling(20):
        pgdbscan.cluster(dsn, "pts", 1, 3, into="labels", where="random() < 0.7")
    assert fetch_labels(db) == oracle.label_table(db, "pts", 1, 3, where="id IN (SELECT id FROM labels)")


def test_run_in_the_callers_transaction_leaves_no_table(db, pts):
    with db.transaction(), force_tiling(3):
        pgdbscan.cluster(db, "pts", 1, 3, into="labels", engine="index")
        assert fetch_value(db, "SELECT count(*) FROM pg_class WHERE relnamespace = pg_my_temp_schema()") == 0
    assert fetch_labels(db) == PTS_EXPECTED_ROWS


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_limit_caps_the_peak_memory(db, dsn):
    db.execute("""CREATE TABLE pts AS
        SELECT id, ST_Point(id % 1100, id / 1100)::geometry(Point) AS geom
        FROM generate_series(0, 1209999) AS id""")
    with force_tiling(2000):  # so that the command need not compile
        pgdbscan.cluster(db, "pts", 1, 5, where="id < 5000")
    arguments = ["cluster", "pts", "--eps=1", "--minpoints=5", "--memory-limit=280MB", "--json", "--dsn", dsn]
    process = subprocess.run(
        [sys.executable, "-c", PEAK_MEMORY_SCRIPT, *arguments], capture_output=True, text=True, check=True
    )
    assert json.loads(process.stdout).items() >= {"rows": 1_210_000, "clusters": 1, "noise": 4}.items()
    assert int(process.stderr.split()[-1]) * 1024 < 280e6


def test_run_without_a_stable_snapshot_is_rejected_with_a_hint(db, dsn, pts, role):
    db.execute(f"""GRANT SELECT ON pts TO {role}; REVOKE TEMPORARY ON DATABASE {db.info.dbname} FROM PUBLIC""")
    try:
        with (
            psycopg.connect(dsn) as connection,
            force_tiling(3),
            pytest.raises(pgdbscan.InputError, match="REPEATABLE READ"),
        ):
            connection.execute(f"SET ROLE {role}")
            pgdbscan.cluster(connection, "pts", 1, 3)
    finally:
        db.execute(f"GRANT TEMPORARY ON DATABASE {db.info.dbname} TO PUBLIC")
