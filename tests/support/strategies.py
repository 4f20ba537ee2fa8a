"""Hypothesis strategies for rows. Most lie on a lattice, so that duplicates and exact ties are common."""

import math

from hypothesis import strategies as st

# 1e999 is read as infinity.
NON_FINITE_POINTS = ["POINT(NaN 1)", "POINT(1 NaN)", "POINT(1e999 1)", "POINT(1 -1e999)"]
NON_FINITE_GEOMETRIES = ["LINESTRING(0 0,NaN 1,2 2)", "LINESTRING(0 0,1 1e999)", "MULTIPOINT(0 0,1 NaN)"]
EMPTY_POINTS = [None, "POINT EMPTY"]
EMPTY_GEOMETRIES = [None, "POINT EMPTY", "POLYGON EMPTY", "GEOMETRYCOLLECTION(POINT EMPTY,LINESTRING EMPTY)"]

# (WKT template, vertices). Each vertex is an offset in lattice steps from the geometry's origin.
LINEAR_TEMPLATES = [
    ("POINT({})", [(0, 0)]),
    ("LINESTRING({},{})", [(0, 0), (3, 0)]),
    ("LINESTRING({},{},{})", [(0, 0), (2, 5), (-1, 3)]),
    ("LINESTRING({},{})", [(-9, -7), (9, 8)]),
    ("POLYGON(({0},{1},{2},{0}))", [(0, 0), (1, 0), (0, 1)]),
    ("POLYGON(({0},{1},{2},{3},{0}))", [(-3, -3), (3, -3), (3, 3), (-3, 3)]),
    (
        "POLYGON(({0},{1},{2},{3},{0}),({4},{5},{6},{7},{4}))",
        [(-5, -5), (5, -5), (5, 5), (-5, 5), (-4, -4), (-4, 4), (4, 4), (4, -4)],
    ),
    ("MULTIPOINT({},{})", [(0, 0), (7, -6)]),
    ("MULTILINESTRING(({},{}),({},{}))", [(0, 0), (0, 1), (6, 6), (7, 5)]),
    (
        "MULTIPOLYGON((({0},{1},{2},{0})),(({3},{4},{5},{3})))",
        [(0, 0), (1, 0), (0, 1), (5, 5), (7, 5), (5, 7)],
    ),
    ("GEOMETRYCOLLECTION(POINT({}),LINESTRING({},{}))", [(0, 0), (-4, 2), (-4, 4)]),
]
# With no empty part: against another collection, PostGIS 3.3 stops measuring at one.
NESTED_TEMPLATES = [("GEOMETRYCOLLECTION(GEOMETRYCOLLECTION(POINT({})),POINT({}))", [(0, 0), (1, 0)])]
# Not to be mixed with polygons: PostGIS can give 0 for their distance when they are apart.
TRIANGLE_TEMPLATES = [("TRIANGLE(({0},{1},{2},{0}))", [(0, 0), (4, 0), (0, 4)])]
CURVED_TEMPLATES = [
    ("CIRCULARSTRING({},{},{})", [(0, 0), (2, 2), (4, 0)]),
    ("CIRCULARSTRING({},{},{})", [(0, 0), (1, 1), (1, -1)]),
    ("CIRCULARSTRING({},{},{})", [(0, 0), (-1, 1), (1, 0)]),
    ("COMPOUNDCURVE(({0},{1}),CIRCULARSTRING({1},{2},{3}))", [(0, 0), (2, 0), (3, 1), (2, 2)]),
    ("CURVEPOLYGON(CIRCULARSTRING({0},{1},{2},{3},{0}))", [(0, 0), (2, 2), (4, 0), (2, -2)]),
]
_RING = [(3 * math.cos(step * math.tau / 140), 3 * math.sin(step * math.tau / 140)) for step in range(140)]
_VERTICES = ",".join(f"{{{vertex}}}" for vertex in range(len(_RING)))
LARGE_TEMPLATES = [(f"LINESTRING({_VERTICES})", _RING), (f"POLYGON(({_VERTICES},{{0}}))", _RING)]


def make_planar_lattice(x, y, step):
    """Return a function that maps lattice indexes to planar coordinates."""
    return lambda i, j: (x + i * step, y + j * step)


def make_lonlat_lattice(lon, lat, step):
    """Return a function that maps lattice indexes to lon/lat, across the antimeridian and the poles."""

    def to_coordinates(i, j):
        x, y = lon + i * step, lat + j * step
        if abs(lat) == 90:
            x, y = 15.0 * i, math.copysign(90 - abs(j) * step, lat)
        return (x if abs(x) <= 180 else (x + 180) % 360 - 180), max(-90.0, min(y, 90.0))

    return to_coordinates


def geometries(to_coordinates, templates=LINEAR_TEMPLATES[:1], *, span=4, heights=None):
    @st.composite
    def geometry(draw):
        template, offsets = draw(st.sampled_from(templates))
        i, j = draw(st.integers(-span, span)), draw(st.integers(-span, span))
        z = [] if heights is None else [draw(heights)]
        return template.format(*(" ".join(map(repr, [*to_coordinates(i + di, j + dj), *z])) for di, dj in offsets))

    return geometry()


@st.composite
def row_lists(draw, geometry, unusable=(), *, max_row_count=40):
    """Draw a list from `geometry`, with up to three values from `unusable` inserted."""
    row_count = draw(st.sampled_from([max_row_count // 2, max_row_count, 3]))
    rows = draw(st.lists(geometry, min_size=row_count, max_size=row_count))
    for unusable_row in draw(st.lists(st.sampled_from(unusable), max_size=3)) if unusable else ():
        rows.insert(draw(st.integers(0, row_count)), unusable_row)
    return rows


def column_values(values, row_count):
    return st.lists(st.sampled_from(values), min_size=row_count, max_size=row_count)


def concatenations(fragments):
    return st.lists(st.sampled_from(fragments), max_size=5).map("".join)
