"""Distances and areas in world projections, custom SRIDs, geocentric SRIDs and on other celestial bodies."""

import math

import numpy as np
import pytest
import shapely
from support.helpers import create_pts_table, fetch_value, format_wkt_points

import pgdbscan

CUSTOM_SRID = 990001
MARS_AXES = (3396190, 3376200)


@pytest.fixture
def define_srid(db):
    """A function that defines CUSTOM_SRID by a proj4text alone."""
    insert = "INSERT INTO spatial_ref_sys (srid, proj4text) VALUES (%s, %s)"
    yield lambda proj4text: db.execute(insert, [CUSTOM_SRID, proj4text])
    db.execute("DELETE FROM spatial_ref_sys WHERE srid = %s", [CUSTOM_SRID])


def get_cluster_ids(interface, db, eps, **options):
    return [cluster_id for _, cluster_id, _ in interface(db, eps, 2, **options)]


@pytest.mark.parametrize("srid", [3857, 3395, 4087, 6933, 54009])
def test_unitless_eps_on_a_world_projection_is_rejected(db, srid):
    create_pts_table(db, ["POINT(0 0)"], srid=srid)
    with pytest.raises(pgdbscan.InputError, match=r'(?s)needs a unit.*150m.*measure="planar"'):
        pgdbscan.cluster(db, "pts", 150, 2)


def test_unit_or_measure_selects_the_distance_on_web_mercator(db, interface):
    create_pts_table(db, ["POINT(0 8400000)", "POINT(200 8400000)"], srid=3857)  # 100 m apart at 60 N
    assert get_cluster_ids(interface, db, "150m") == [0, 0]
    assert get_cluster_ids(interface, db, 150, measure="planar") == [None, None]


@pytest.mark.parametrize("measure", [None, "planar"])
def test_suggested_eps_on_web_mercator_is_accepted_by_cluster(db, measure):
    create_pts_table(db, format_wkt_points(np.random.default_rng(0).normal(8.4e6, 500, (60, 2))), srid=3857)
    suggestion = pgdbscan.suggest(db, "pts", 4, measure=measure)
    [trial] = [trial for trial in suggestion.sweep if trial.eps == suggestion.eps]
    assert suggestion.unit == "m"
    assert pgdbscan.cluster(db, "pts", suggestion.eps, 4, measure=measure).noise == round(60 * trial.noise_share)


@pytest.mark.parametrize(
    "unit_parameter",
    [
        *(f"+units={name}" for name in ("mm", "cm", "dm", "m", "km", "kmi", "in", "ft", "yd", "mi", "fath")),
        *(f"+units={name}" for name in ("ch", "link", "us-in", "us-ft", "us-yd", "us-ch", "us-mi")),
        *(f"+units={name}" for name in ("ind-ft", "ind-yd", "ind-ch")),
        *("+to_meter=2.5", "+to_meter=1e-3", ""),
    ],
)
def test_proj4text_units_match_proj(db, define_srid, unit_parameter):
    define_srid(f"+proj=utm +zone=32 +datum=WGS84 {unit_parameter}")
    create_pts_table(db, ["POINT(500000 5000000)", "POINT(501000 5000000)"], srid=32632)
    db.execute(f"UPDATE pts SET geom = ST_Transform(geom, {CUSTOM_SRID})")
    assert pgdbscan.cluster(db, "pts", "1000.0001m", 2).clusters == 1
    assert pgdbscan.cluster(db, "pts", "999.9999m", 2).clusters == 0


@pytest.mark.parametrize(
    ("proj4text", "unit_meters"), [("+proj=utm +zone=32 +to_meter=1/4", 0.25), ("+init=epsg:2222", 0.3048)]
)
def test_proj4text_with_a_fraction_or_a_reference(db, define_srid, proj4text, unit_meters):
    define_srid(proj4text)
    create_pts_table(db, ["POINT(0 0)", "POINT(1 0)", "POINT(2.001 0)"], srid=CUSTOM_SRID)
    assert pgdbscan.cluster(db, "pts", f"{unit_meters}m", 2).labels.tolist() == [0, 0, -1]


@pytest.mark.parametrize("unit_parameter", ["+units=furlong", "+to_meter=0", "+to_meter=abc"])
def test_unknown_proj4text_unit_is_rejected(db, define_srid, unit_parameter):
    define_srid(f"+proj=utm +zone=32 {unit_parameter}")
    create_pts_table(db, ["POINT(0 0)"], srid=CUSTOM_SRID)
    with pytest.raises(pgdbscan.InputError, match=rf"unknown linear unit: \{unit_parameter}"):
        pgdbscan.cluster(db, "pts", "1m", 2)


@pytest.mark.parametrize("srid", [4978, CUSTOM_SRID])
def test_geocentric_coordinates_need_all_three_axes(db, define_srid, interface, srid):
    define_srid("+proj=geocent +datum=WGS84 +units=m")
    create_pts_table(db, ["POINT Z(9 45 0)", "POINT Z(9 45.001 0)", "POINT Z(9 -45 0)"], srid=4979)
    db.execute(f"UPDATE pts SET geom = ST_Transform(geom, {srid})")
    with pytest.raises(pgdbscan.InputError, match=r"(?s)geocentric.*use_z"):
        pgdbscan.cluster(db, "pts", "150m", 2)
    assert get_cluster_ids(interface, db, "150m", use_z=True) == [0, 0, None]
    assert get_cluster_ids(interface, db, "150m", measure="spheroid") == [0, 0, None]


@pytest.mark.parametrize(
    ("srid", "semi_axes", "eps"),
    [
        (104905, MARS_AXES, "0.01deg"),
        (104905, MARS_AXES, "600m"),
        (104903, (1737400, 1737400), "300m"),
        (CUSTOM_SRID, MARS_AXES, "600m"),
        (4326, (6378137, 6356752.314), "0.01deg"),
    ],
)
def test_area_uses_the_ellipsoid_of_the_srid(db, define_srid, srid, semi_axes, eps):
    semi_major, semi_minor = semi_axes
    define_srid("+proj=cea +a={} +b={}".format(*MARS_AXES))
    units_per_degree = math.radians(semi_major) if srid == CUSTOM_SRID else 1
    create_pts_table(db, format_wkt_points(np.array([[10, 0], [10.005, 0], [10, 0.005]]) * units_per_degree), srid=srid)
    pgdbscan.cluster(db, "pts", eps, 2, into="labels")
    [cluster] = pgdbscan.summarize(db, "labels").clusters
    # At the equator, a square radian has the area semi_minor ** 2. The custom projection is equal-area.
    area_scale = 1 if srid == CUSTOM_SRID else math.radians(semi_minor) ** 2
    assert cluster["area"] == pytest.approx(cluster["outline"].area * area_scale, rel=1e-5)


@pytest.mark.parametrize("outline", ["close", "convex"])
@pytest.mark.parametrize("eps", [0.01, 5000])
@pytest.mark.parametrize(
    "template", ["CIRCULARSTRING({})", "CURVEPOLYGON(CIRCULARSTRING({}))", "MULTICURVE(CIRCULARSTRING({}))"]
)
def test_outline_covers_circular_arcs(db, template, eps, outline):
    create_pts_table(db, [template.format("1000 0, -1000 0, 1000 0")])
    pgdbscan.cluster(db, "pts", eps, 1, into="labels")
    pgdbscan.summarize(db, "labels", into="summary", outline=outline)
    polygon = shapely.from_wkt(fetch_value(db, "SELECT ST_AsText(outline) FROM summary"))
    angles = np.random.default_rng(0).uniform(0, 2 * math.pi, 500)
    assert shapely.intersects_xy(polygon, 1000 * np.cos(angles), 1000 * np.sin(angles)).all()
