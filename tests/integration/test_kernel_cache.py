"""A second run loads its kernels from the cache."""

from support.helpers import run_python

import pgdbscan


def test_second_run_does_not_initialize_the_compiler(db, dsn, pts):
    db.execute("CREATE TABLE polygons AS SELECT id::text, ST_Buffer(geom, 0.1) AS geom FROM pts")
    runs = (
        "import sys, pgdbscan\n"
        "for table in 'pts', 'polygons': pgdbscan.cluster(sys.argv[1], table, 1, 3, key='id')\n"
        "print('numba.np.linalg' in sys.modules)"
    )
    for table in "pts", "polygons":
        pgdbscan.cluster(dsn, table, 1, 3, key="id")
    assert run_python(runs, dsn) == ("False", [])
