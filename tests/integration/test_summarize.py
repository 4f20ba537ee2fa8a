import json
import math
from datetime import date

import numpy as np
import pytest
import shapely
from psycopg import sql
from support.helpers import (
    create_pts_table,
    fetch_columns,
    fetch_value,
    format_wkt_points,
    make_role_dsn,
    snapshot_database,
)

import pgdbscan

UNCOVERED_COUNT_QUERY = """SELECT count(*) FROM pts JOIN labels USING (id) JOIN summary USING (cluster_id)
    WHERE NOT (ST_IsValid(outline) AND ST_Covers(outline, ST_MakeValid(geom::geometry)))"""
GRID = [(x, y) for x in range(-10, 11) for y in range(-10, 11)]


def generate_circle(radius, row_count=200):
    angles = np.linspace(0, 2 * math.pi, row_count, endpoint=False)
    return radius * np.column_stack([np.cos(angles), np.sin(angles)])


def summarize_single_cluster(db, eps, minpoints=1, *, outline="close", **options):
    """Return the summary row of the only cluster, after checking that its outline is valid and covers it."""
    pgdbscan.cluster(db, "pts", eps, minpoints, into="labels", **options)
    (cluster,) = pgdbscan.summarize(db, "labels", into="summary", outline=outline).clusters
    assert fetch_value(db, UNCOVERED_COUNT_QUERY) == 0
    assert cluster["outline"].geom_type == "MultiPolygon"
    return cluster


def test_one_typed_and_indexed_row_for_each_cluster(db, pts):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    summary = pgdbscan.summarize(db, "labels", into="summary")
    assert [(row["size"], row["core_size"], row["center"]) for row in summary.clusters] == [
        (3, 1, shapely.Point(1, 5)),
        (3, 1, shapely.Point(11, 5)),
    ]
    assert fetch_columns(db, "summary") == [
        *("cluster_id integer", "size bigint", "core_size bigint", "center geometry(Point,32632)"),
        *("outline geometry(MultiPolygon,32632)", "area double precision"),
    ]
    assert fetch_value(db, "SELECT count(*) FROM pg_indexes WHERE tablename = 'summary'") == 3
    assert summary.clusters[0]["area"] == pytest.approx(summary.clusters[0]["outline"].area)


def test_recorded_options_and_additional_aggregates(db):
    create_pts_table(
        db,
        format_wkt_points([(0, 0)] * 5),
        weight=("real", [1, 2, 0.5, 4, 9]),
        kind=("text", ["a", "a", None, "b'%s", "a"]),
        seen=("date", ["2020-01-01", "2020-01-03", "2020-01-02", "2021-01-01", "2020-01-01"]),
    )
    options = {"weight": "weight", "time": "seen", "time_eps": "2d", "where": "id % 5 <> 0"}
    derive = {"year": "extract(year FROM seen)::int"}
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", derive=derive, group_by="year", **options)
    with db.transaction():
        db.execute("SET TRANSACTION READ ONLY")
        summary = pgdbscan.summarize(db, "labels", count_by="kind", aggregates={"Top": "max(pts.weight) -- kg"})
    names = "year", "total_weight", "first_time", "last_time", "kind_counts", "Top"
    assert [tuple(row[name] for name in names) for row in summary.clusters] == [
        (2020, 3.5, date(2020, 1, 1), date(2020, 1, 3), {"a": 2, "NULL": 1}, 2),
        (2021, 4, date(2021, 1, 1), date(2021, 1, 1), {"b'%s": 1}, 4),
    ]


def test_ring_keeps_its_hole_unless_the_outline_is_convex(db):
    create_pts_table(db, format_wkt_points(generate_circle(20)), type="geometry(Point)")
    close_summary = summarize_single_cluster(db, 1)
    assert [len(part.interiors) for part in close_summary["outline"].geoms] == [1]
    assert close_summary["area"] < 0.1 * math.pi * 20**2
    assert summarize_single_cluster(db, 1, outline="convex")["area"] == pytest.approx(math.pi * 20**2, rel=0.03)


@pytest.mark.parametrize("row_count", [1, 70])
def test_outline_of_crossing_lines_is_their_closing(db, row_count):
    vertices = np.random.default_rng(3).uniform(0, 700, (141, 2))
    step = 140 // row_count
    lines = [shapely.LineString(vertices[start : start + step + 1]) for start in range(0, 140, step)]
    create_pts_table(db, [line.wkt for line in lines])
    outline = summarize_single_cluster(db, 10)["outline"]
    expected = shapely.union_all(shapely.buffer(lines, 10)).buffer(-8)
    assert len(outline.geoms[0].interiors) > 64
    assert outline.symmetric_difference(expected).area < 0.02 * expected.area


def test_outline_of_a_large_lattice_keeps_every_hole(db):
    locations = [(x, y) for x in range(81) for y in range(81) if x % 8 == 0 or y % 8 == 0]
    create_pts_table(db, format_wkt_points(locations), type="geometry(Point)")
    pgdbscan.cluster(db, "pts", 1, 1, into="labels")
    (cluster,) = pgdbscan.summarize(db, "labels").clusters
    assert [len(part.interiors) for part in cluster["outline"].geoms] == [100]
    assert cluster["outline"].covers(shapely.MultiPoint(locations))


@pytest.mark.parametrize("outline", ["close", "convex"])
@pytest.mark.parametrize("column_type", ["geometry(Point,4326)", "geography"])
def test_across_the_antimeridian(db, column_type, outline):
    create_pts_table(
        db, format_wkt_points(((x / 1000) % 360 - 180, 60 + y / 2000) for x, y in GRID), type=column_type, srid=4326
    )
    cluster = summarize_single_cluster(db, "80m", outline=outline)
    assert abs(cluster["center"].x) == pytest.approx(180)
    assert cluster["center"].y == pytest.approx(60)
    assert len(cluster["outline"].geoms) == 2
    assert cluster["area"] == pytest.approx((1115 + 32) ** 2, rel=0.02)


@pytest.mark.parametrize("hemisphere_sign", [1, -1])
def test_at_a_pole(db, hemisphere_sign):
    disc = [(math.degrees(math.atan2(y, x)), hemisphere_sign * (90 - math.hypot(x, y) / 1000)) for x, y in GRID]
    create_pts_table(db, format_wkt_points(disc), type="geometry(Point,4326)", srid=4326)
    cluster = summarize_single_cluster(db, "150m")
    assert cluster["center"].y == pytest.approx(hemisphere_sign * 90)
    assert cluster["area"] == pytest.approx((2234 + 60) ** 2, rel=0.1)

    create_pts_table(db, format_wkt_points((lon, hemisphere_sign * 89) for lon in range(-180, 180)), srid=4326)
    pole = shapely.Point(0, hemisphere_sign * 90)
    assert not summarize_single_cluster(db, "3km")["outline"].intersects(pole)
    assert summarize_single_cluster(db, "3km", outline="convex")["outline"].intersects(pole)


@pytest.mark.parametrize(
    ("location", "srid", "eps"),
    [
        ((0.1, 0.7), 0, 0),
        ((0, 0), 0, 0),
        ((-3.4e38, -3.4e38), 0, 1),
        ((5e5, 5e6), 32632, 1e-12),
        ((180, 90), 4326, "1m"),
        ((-180, 0.1), 4326, "0m"),
        ((180, -90), 4326, "1deg"),
        ((9.1, 47.3), 4326, "30000km"),
    ],
)
def test_cluster_of_duplicates(db, location, srid, eps):
    create_pts_table(db, format_wkt_points([location] * 3), srid=srid)
    cluster = summarize_single_cluster(db, eps)
    assert cluster["center"] == shapely.Point(location)
    assert not cluster["outline"].is_empty


@pytest.mark.parametrize(
    ("srid", "longitude", "eps", "options"),
    [
        (3857, 10, "150m", {}),
        (3857, 180, "150m", {}),
        (3857, 10, 200, {"measure": "planar"}),
        (3832, -30, "150m", {}),  # this map's edge
        (2263, -74, "150m", {}),
        (32632, 9, "150m", {"measure": "spheroid"}),
        (4326, 9, "0.0015deg", {}),
    ],
)
def test_area_is_in_square_meters(db, srid, longitude, eps, options):
    locations = [((longitude + x / 1000 + 180.0005) % 360 - 180, 41 + y / 1000) for x, y in GRID]
    create_pts_table(db, format_wkt_points(locations), srid=4326)
    db.execute(f"ALTER TABLE pts ALTER geom TYPE geometry(Point, {srid}) USING {build_projection_sql(srid)}")
    assert summarize_single_cluster(db, eps, **options)["area"] == pytest.approx((1682 + 60) * (2221 + 60), rel=0.02)


def build_projection_sql(srid):
    """Return SQL that projects from the SRID's own datum, as a datum shift would need grid files."""
    return f"ST_Transform(ST_SetSRID(geom, {4269 if srid == 2263 else 4326}), {srid})"


@pytest.mark.parametrize("outline", ["close", "convex"])
@pytest.mark.parametrize(("srid", "eps"), [(0, 0.5), (4326, "50km")])
def test_outline_covers_every_geometry_type(db, srid, eps, outline):
    geometries = [
        "POLYGON((0 0, 4 4, 4 0, 0 4, 0 0))",
        "LINESTRING Z(4 0 1, 9 0 1)",
        "LINESTRING(9 0, 9 0)",
        f"LINESTRING(9 0{', 9 5' * 200})",
        "MULTIPOINT(9 0.1, 20 20)",
        "GEOMETRYCOLLECTION(POINT(9.1 0), POLYGON((9 0, 9.1 0, 9 -0.1, 9 0)))",
        "POINT(9.2 0)",
        "POINT EMPTY",
    ]
    create_pts_table(db, geometries, srid=srid)
    pgdbscan.cluster(db, "pts", eps, 1, into="labels")
    (cluster,) = pgdbscan.summarize(db, "labels", outline=outline).clusters
    assert cluster["outline"].is_valid
    parts = shapely.get_parts(shapely.make_valid(shapely.from_wkt(geometries[:-1])))
    assert shapely.covers(cluster["outline"], parts).all()


@pytest.mark.parametrize(("column_type", "point"), [("PointZ", "POINT Z(1 2 3)"), ("PointM", "POINT M(1 2 3)")])
@pytest.mark.parametrize("eps", ["1m", "1deg"])
def test_outlines_are_two_dimensional(db, column_type, point, eps):
    create_pts_table(db, [point] * 2, type=f"geometry({column_type},4326)", srid=4326, area=("text", ["north"] * 2))
    cluster = summarize_single_cluster(db, eps, group_by="area")
    assert (cluster["center"], cluster["area_group"]) == (shapely.Point(1, 2), "north")


def test_line_across_the_antimeridian_follows_the_shorter_arc(db):
    create_pts_table(db, ["LINESTRING(179 10, -179 10)"], type="geography", srid=4326)
    pgdbscan.cluster(db, "pts", 1000, 1, into="labels")
    (cluster,) = pgdbscan.summarize(db, "labels").clusters
    assert abs(cluster["center"].x) == pytest.approx(180)
    assert cluster["area"] == pytest.approx(219_300 * 400, rel=0.1)


def test_labels_in_a_column_and_from_a_query(db, pts):
    written = pgdbscan.cluster(db, "pts", 1, 3, column="c").output
    assert [(row["size"], row["core_size"]) for row in pgdbscan.summarize(db, "pts").clusters] == [(3, None)] * 2
    pgdbscan.cluster(db, "pts", 9, 3, column="d", kind_column="kind")
    with pytest.raises(pgdbscan.InputError, match="several label columns: c, d"):
        pgdbscan.summarize(db, "pts")
    assert len(pgdbscan.summarize(db, written).clusters) == 2
    assert pgdbscan.summarize(db, "pts", column="d").clusters[0]["core_size"] == 6

    query = sql.SQL("SELECT 'k' || id AS name, id % 2 AS half, geom FROM pts")
    pgdbscan.cluster(db, query, 1, 3, key=["name", "half"], into="labels")
    assert [row["size"] for row in pgdbscan.summarize(db, "labels", into="summary").clusters] == [3, 3]


def test_no_clusters_yield_an_empty_table(db, pts):
    for where in ("true", "false"):
        pgdbscan.cluster(db, sql.SQL(f"SELECT * FROM pts WHERE {where}"), 1, 9, into="labels", overwrite=True)
        assert "no clusters" in str(pgdbscan.summarize(db, "labels", into="summary", overwrite=True))


def test_only_differences_are_rewritten(db, pts):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    pgdbscan.summarize(db, "labels", into="summary")
    db.execute("CREATE VIEW versions AS SELECT cluster_id, size, xmin::text AS version FROM summary")
    before = db.execute("TABLE versions ORDER BY 1").fetchall()
    db.execute("UPDATE pts SET geom = ST_Point(12, 5.5, 32632) WHERE id = 7")
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    pgdbscan.summarize(db, "labels", into="summary")
    first, second = db.execute("TABLE versions ORDER BY 1")
    assert (first, second[1]) == (before[0], 4)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ("lables", {}, "Did you mean public.labels"),
        ("pts", {}, "holds no labels"),
        ("summary", {}, "holds the result of summarize"),
        (None, {}, "labels must be"),
        ("labels", {"into": "unmanaged"}, "was not written by"),
        ("labels", {"into": "labels", "overwrite": True}, "is read by this run"),
        ("labels", {"into": "pts", "overwrite": True}, "is read by this run"),
        ("labels", {"into": "summary", "count_by": "id"}, "has the columns"),
        ("labels", {"count_by": "idd"}, "given as count_by"),
        ("labels", {"aggregates": {"size": "max(id)"}}, 'two columns named "size"'),
        ("labels", {"aggregates": {"top": "id"}}, "one SQL aggregate"),
        ("labels", {"outline": "round"}, "close or convex"),
    ],
)
def test_invalid_input_changes_nothing(db, pts, labels, options, message):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    pgdbscan.summarize(db, "labels", into="summary")
    db.execute("CREATE TABLE unmanaged AS SELECT 1 AS one")
    before = snapshot_database(db)
    with pytest.raises(pgdbscan.InputError, match=message):
        pgdbscan.summarize(db, labels, **options)
    assert snapshot_database(db) == before


@pytest.mark.parametrize("source", ["pts", sql.SQL("SELECT * FROM pts")])
def test_dropped_source_is_reported(db, pts, source):
    pgdbscan.cluster(db, source, 1, 3, into="labels")
    db.execute("DROP TABLE pts")
    with pytest.raises(pgdbscan.InputError, match=r"(?s)public.labels.*pts.*cluster it again"):
        pgdbscan.summarize(db, "labels")


def test_changed_source_metric_is_rejected(db, pts):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    db.execute("ALTER TABLE pts ALTER geom TYPE geography USING ST_SetSRID(geom, 4326)")
    with pytest.raises(pgdbscan.InputError, match=r"(?s)planar.*spheroid.*Cluster again"):
        pgdbscan.summarize(db, "labels")


def test_another_roles_sql_runs_only_if_trusted(db, dsn, pts, role):
    db.execute(f"GRANT SELECT ON pts TO {role}; GRANT CREATE ON SCHEMA public TO {role}")
    pgdbscan.cluster(make_role_dsn(dsn, role), "pts", 1, 3, into="plain")
    pgdbscan.cluster(make_role_dsn(dsn, role), "pts", 1, 3, into="labels", where="id < 4")
    with pytest.raises(pgdbscan.InputError, match=r"(?s)id < 4.*trust"):
        pgdbscan.summarize(db, "labels")
    assert len(pgdbscan.summarize(db, "labels", trust=True).clusters) == 1
    assert len(pgdbscan.summarize(make_role_dsn(dsn, role), "labels").clusters) == 1
    assert len(pgdbscan.summarize(db, "plain").clusters) == 2


def test_sql_and_python_write_the_same_output(db, pts):
    pgdbscan.install(db)
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    aggregates = {"last": "max(id)"}
    pgdbscan.summarize(db, "labels", into="summary", count_by="id", aggregates=aggregates)
    python_snapshot = snapshot_database(db)
    db.execute("DROP TABLE summary; SET search_path = ''")
    call = "SELECT pgdbscan.summarize('public.labels', %s, count_by => '{id}', aggregates => %s)"
    assert fetch_value(db, call, "public.summary", json.dumps(aggregates)) == 2
    db.execute("RESET search_path")
    assert snapshot_database(db) == python_snapshot


@pytest.mark.parametrize(("eps", "measure"), [("150m", None), (150, "planar")])
@pytest.mark.parametrize(("srid", "longitude"), [(3832, 180), (3832, 0), (3857, 179.9999), (3857, 10)])
def test_area_on_a_world_projection_is_correct_at_any_longitude(db, srid, longitude, eps, measure):
    db.execute(f"""CREATE TABLE pts AS
        SELECT id, ST_Transform(ST_Point({longitude}, id * 0.001, 4326), {srid}) AS geom
        FROM generate_series(1, 10) AS id""")
    pgdbscan.cluster(db, "pts", eps, 2, into="labels", measure=measure)
    pgdbscan.summarize(db, "labels", into="summary")
    assert 40_000 < db.execute("SELECT area FROM summary").fetchone()[0] < 70_000


def test_repeated_group_column_is_deduplicated(db, pts):
    pgdbscan.cluster(db, "pts", 1, 3, derive={"g": "id > 3"}, group_by=["g", "g"], into="labels")
    pgdbscan.summarize(db, "labels", into="summary")
    assert db.execute("SELECT g FROM summary ORDER BY cluster_id").fetchall() == [(False,), (True,)]
