"""Each query in the migration guide returns the rows of the ST_ClusterDBSCAN query that it replaces."""

from collections import defaultdict

from support.helpers import REPOSITORY_ROOT
from support.manual import CODE_BLOCK_PATTERN

import pgdbscan

CREATE_TABLES = """
    CREATE TABLE crimes (id integer PRIMARY KEY, reference text UNIQUE, type text, year integer,
        geom geometry(Point, 32632));
    CREATE TABLE stops (id integer PRIMARY KEY, geom geometry(Point, 4326));
    INSERT INTO crimes
    SELECT id, md5(id::text), (ARRAY['theft', 'assault'])[id % 2 + 1], 2023 + id / 2 % 2, ST_Point(
        5e5 + (hashint4(id) & 1023) * 2.1, 53e5 + (hashint4(-id - 9999) & 1023) * 2.1, 32632)
    FROM generate_series(1, 400) AS id;
    INSERT INTO stops SELECT id, ST_Transform(geom, 4326) FROM crimes WHERE id <= 250"""


def run_example(db, code):
    """Return the last statement's rows. If they have a cluster_id, return the set of rows for each, and the noise."""
    with db.transaction(force_rollback=True):
        cursor = db.execute(code)
        while cursor.nextset():
            pass
        column_names, rows = [column.name for column in cursor.description], cursor.fetchall()
    if column_names[-1] != "cluster_id":
        return column_names, sorted(rows)
    clusters = defaultdict(list)
    for *values, cluster_id in sorted(rows, key=lambda row: row[:-1]):
        partition = values[0] if column_names[0] == "year" else None
        clusters[None if cluster_id is None else (partition, cluster_id)].append(values)
    assert len(clusters) > 2
    return column_names, clusters.pop(None), sorted(clusters.values())


def test_each_replacement_returns_the_same_rows(db, role):
    pgdbscan.install(db)
    db.execute(f"GRANT CREATE ON SCHEMA public TO {role}; SET ROLE {role}; {CREATE_TABLES}")
    page = (REPOSITORY_ROOT / "docs" / "from-st-clusterdbscan.md").read_text("utf-8")
    blocks = [code for _, code in CODE_BLOCK_PATTERN.findall(page)]
    assert blocks
    for before, after in zip(blocks[::2], blocks[1::2], strict=True):
        assert before.startswith("-- Before")
        assert after.startswith("-- After")
        assert run_example(db, after) == run_example(db, before), after
