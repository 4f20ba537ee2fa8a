"""With use_z, a vertex at the mean of a face's vertices, where ST_3DDWithin is undefined."""

import pytest
from support.helpers import create_pts_table

import pgdbscan

SQUARE_RING = "(0 0 0,10 0 0,10 10 0,0 10 0,0 0 0)"
SQUARE = f"POLYGON Z({SQUARE_RING})"
SQUARE_WITH_HOLE = f"POLYGON Z({SQUARE_RING},(3 3 0,3 7 0,7 7 0,7 3 0,3 3 0))"
CENTER = "POINT Z(5 5 0)"


@pytest.mark.parametrize(
    ("face", "other", "eps", "is_neighbor"),
    [
        (SQUARE, CENTER, 1, True),
        (SQUARE, CENTER, 0, True),
        (SQUARE, "POINT Z(5 5 1)", 1, True),
        (SQUARE, "POINT Z(5 5 1.0000000000001)", 1, False),
        (SQUARE, "LINESTRING Z(5 5 0,5 5 9)", 1, True),
        (SQUARE, "POLYGON Z((5 5 0,5 4 9,5 6 9,5 5 0))", 1, True),
        (f"MULTIPOLYGON Z(({SQUARE_RING}))", "MULTIPOINT Z(5 5 0,50 50 0)", 1, True),
        ("TRIANGLE Z((0 0 0,15 0 0,0 15 0,0 0 0))", CENTER, 1, True),
        ("POLYGON Z((0 5 -5,10 5 -5,10 5 5,0 5 5,0 5 -5))", CENTER, 1, True),
        (SQUARE_WITH_HOLE, CENTER, 1.9, False),
        (SQUARE_WITH_HOLE, CENTER, 2, True),
    ],
)
def test_vertex_at_the_center_of_a_face(db, interface, face, other, eps, is_neighbor):
    create_pts_table(db, [face, other, other, face], index=True, pair=("integer", [0, 0, 1, 1]))
    db.execute("UPDATE pts SET geom = ST_Translate(geom, 500000, 5000000, 0) WHERE pair = 1")
    kinds = [kind for _, _, kind in interface(db, eps, 2, use_z=True)]
    assert kinds == ["core" if is_neighbor else "noise"] * 4


def test_assign_finds_a_face_from_its_center(db):
    create_pts_table(db, [SQUARE], index=True)
    pgdbscan.cluster(db, "pts", 1, 1, use_z=True, into="labels")
    db.execute(f"CREATE TABLE new_rows AS SELECT 1 AS id, '{CENTER}'::geometry(PointZ) AS geom")
    assert pgdbscan.assign(db, "labels", "new_rows").assigned == 1
