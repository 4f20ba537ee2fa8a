"""The bounds on lines and polygons agree with ST_DWithin where bounding boxes and GEOS's interiors do not help."""

import numpy as np
import pytest
import shapely
from support import oracle
from support.helpers import create_pts_table
from support.interfaces import cluster_in_python

import pgdbscan

SLANTED_TEMPLATES = [
    "LINESTRING({}, {})",
    "LINESTRING({1}, {0})",
    "POLYGON(({0}, {1}, {2}, {0}))",
    "MULTILINESTRING(({1}, {2}), ({0}, {1}))",
]
SHELL = [(0, 0), (9, 0), (9, 9), (0, 9)]
INNER_RING = [(2, 2), (7, 2), (7, 7), (2, 7)]
INVALID_POLYGONS = {
    "nested_shell": [(SHELL, []), (INNER_RING, [])],
    "shell_in_hole_and_overlap": [(SHELL, [INNER_RING]), ([(4, 4), (12, 4), (12, 5)], [])],
    "self_intersection": [([(0, 0), (9, 9), (9, 0), (0, 9)], [])],
    "double_winding": [([*SHELL, (0, 0), *INNER_RING, (2, 2)], [])],
    "hole_outside_shell": [(INNER_RING, [[(9, 9), (12, 9), (12, 12), (9, 12)]])],
    "nested_holes": [([(-1, -1), (12, -1), (12, 12), (-1, 12)], [SHELL, INNER_RING])],
}


def generate_slanted_geometries(offsets, origin, unit):
    """Return parallel geometries of length 2,000, with random starts, at the perpendicular distances `offsets`."""
    starts = np.random.default_rng(0).uniform(0, 1000, len(offsets))
    rows = []
    for index, (start, offset) in enumerate(zip(starts, offsets, strict=True)):
        vertices = np.array([start, start + 2000, start + 2000 + 1j]) + 1j * offset
        vertices = (origin + vertices * np.exp(0.4j) * unit).tolist()
        template = SLANTED_TEMPLATES[index % len(SLANTED_TEMPLATES)]
        rows.append(template.format(*(f"{vertex.real!r} {vertex.imag!r}" for vertex in vertices)))
    return rows


@pytest.mark.parametrize(
    ("origin", "unit", "srid"), [(5e5 + 6e6j, 1, 0), (10 + 0j, 1e-5, 4326), (10 + 60j, 1e-5, 4326)]
)
def test_parallel_slanted_geometries(db, origin, unit, srid):
    offsets = np.cumsum(np.random.default_rng(1).choice([5, 8, 9.5, 10, 10.5, 11, 19], 80))
    create_pts_table(db, generate_slanted_geometries(offsets, origin, unit), srid=srid)
    expected = oracle.label_table(db, "pts", 10, 3, **({"predicate": oracle.SPHEROID} if srid else {}))
    assert len({cluster_id for _, cluster_id, _ in expected}) > 3
    assert cluster_in_python("index", db, "10m" if srid else 10, 3) == expected


def test_distant_slanted_geometries_need_no_predicate(db):
    create_pts_table(db, generate_slanted_geometries(19 * np.arange(200), 0j, 1))
    result = pgdbscan.cluster(db, "pts", 10, 2)
    assert (result.clusters, result.lookups) == (0, 0)


@pytest.mark.parametrize("name", INVALID_POLYGONS)
def test_invalid_polygon_on_the_spheroid(db, name):
    """The small geometries are beyond eps of each other, so each label is the result of one pair."""
    centers = [(x, y) for x in np.arange(-0.95, 13, 1.5) for y in np.arange(-0.95, 13, 1.5)]
    small = [shapely.box(x, y, x + 0.2, y + 0.2) if x < y else shapely.Point(x, y) for x, y in centers]
    geometries = shapely.transform([shapely.MultiPolygon(INVALID_POLYGONS[name]), *small], lambda xy: 10 + xy / 1000)
    assert not geometries[0].is_valid
    create_pts_table(db, shapely.to_wkt(geometries).tolist(), srid=4326)
    expected = oracle.label_table(db, "pts", 55, 2, predicate=oracle.SPHEROID)
    assert {kind for *_, kind in expected} == {"core", "noise"}
    assert cluster_in_python("index", db, "55m", 2) == expected
