"""The index engine's use of GiST indexes, and tables large enough for several readers and threads."""

import json

import numpy as np
import pytest
from psycopg.conninfo import make_conninfo
from support import oracle
from support.helpers import (
    PTS_LABELS,
    call_at_step,
    create_pts_table,
    fetch_labels,
    fetch_value,
    format_wkt_points,
    make_role_dsn,
    snapshot_database,
)

import pgdbscan

POINTS = format_wkt_points(np.random.default_rng(1).uniform(0, 1, (200, 2)))
READER_COUNT_QUERY = """SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = 'pgdbscan'"""


def explain_region_queries(db, eps):
    """Run cluster, and return the query plan of each region query."""
    notices = []
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    db.execute("""
        LOAD 'auto_explain'; SET auto_explain.log_min_duration = 0;
        SET auto_explain.log_level = notice; SET auto_explain.log_format = json""")
    assert pgdbscan.cluster(db, "pts", eps, 3, engine="index").lookups > 0
    explained = [json.loads(text.partition("plan:")[2]) for text in notices if "plan:" in text]
    return [
        entry["Plan"] for entry in explained if "&&" in entry["Query Text"] and "EXPLAIN" not in entry["Query Text"]
    ]


def collect_scans(node):
    own_scans = [node] if "Relation Name" in node else []
    return own_scans + [scan for child in node.get("Plans", ()) for scan in collect_scans(child)]


@pytest.mark.parametrize(
    ("column_type", "eps", "index_expression", "table"),
    [
        ("geometry", "0.05deg", "geom", "pts"),
        ("geography", "5km", "geom", "pts"),
        ("geometry", "5km", "(geom::geography)", "pts"),
        ("geometry", "5km", "geom", "pgdbscan_rows"),
        ("geometry", "0.05deg", None, "pgdbscan_rows"),
    ],
)
def test_region_query_uses_a_gist_index(db, column_type, eps, index_expression, table):
    create_pts_table(db, POINTS, type=column_type, srid=4326)
    if index_expression:
        db.execute(f"CREATE INDEX ON pts USING gist ({index_expression})")
    plans = explain_region_queries(db, eps)
    assert plans
    for plan in plans:
        seed, lookup = collect_scans(plan)
        assert (seed["Node Type"], lookup["Node Type"]) == ("Tid Scan", "Index Scan")
        assert "&&" in lookup["Index Cond"]
        assert lookup["Relation Name"].startswith(table)
    assert fetch_value(db, "SELECT count(*) FROM pg_indexes WHERE tablename = 'pts'") == bool(index_expression)


@pytest.mark.parametrize(("srid", "eps"), [(0, 0.05), (4326, "5km"), (3857, "0.05m")])
def test_read_only_run_suggests_a_usable_index(db, dsn, srid, eps):
    create_pts_table(db, POINTS, srid=srid)
    read_only_dsn = make_conninfo(dsn, options="-c default_transaction_read_only=on")
    with pytest.raises(pgdbscan.InputError, match="CREATE INDEX") as exc_info:
        pgdbscan.cluster(read_only_dsn, "pts", eps, 3, engine="index", jobs=1)
    db.execute("CREATE INDEX" + exc_info.value.hint.partition("CREATE INDEX")[2].partition(";")[0])
    result = pgdbscan.cluster(read_only_dsn, "pts", eps, 3, engine="index", jobs=1)
    assert result.labels.tolist() == pgdbscan.cluster(db, "pts", eps, 3).labels.tolist()


def test_role_with_a_connection_limit_uses_one_reader(db, dsn, pts, role):
    db.execute(f"ALTER ROLE {role} LOGIN CONNECTION LIMIT 1 PASSWORD 'one'; GRANT SELECT ON pts TO {role}")
    assert pgdbscan.cluster(make_conninfo(dsn, user=role, password="one"), "pts", 1, 3, engine="index").clusters == 2


def test_role_that_may_only_select_uses_the_index(db, dsn, pts, role):
    db.execute(f"GRANT SELECT ON pts TO {role}")
    steps = set()
    pgdbscan.cluster(
        make_role_dsn(dsn, role), "pts", 1, 3, engine="index", progress=lambda progress: steps.add(progress.step)
    )
    assert steps == {"planning", "reading", "clustering"}


@pytest.fixture(scope="module")
def large_dataset():
    rng = np.random.default_rng(2)
    points = rng.permutation(np.vstack([rng.uniform(0, 150, (11_000, 2)), rng.normal(70, 3, (1000, 2))]))
    return points, oracle.label_array(points, 1, 3)


def test_several_readers_and_threads_see_one_snapshot(db, dsn, engine, large_dataset):
    points, (labels, is_core) = large_dataset
    create_pts_table(db, format_wkt_points(points), type="geometry(Point)", padding=("text", ["." * 200] * len(points)))
    db.execute("ALTER TABLE pts SET (fillfactor = 10)")
    db.execute("VACUUM FULL pts")
    db.execute("CREATE INDEX ON pts USING gist (geom)")
    assert fetch_value(db, "SELECT pg_relation_size('pts') / 8192") > 3000
    reader_counts = []

    def modify_source():
        reader_counts.append(fetch_value(db, READER_COUNT_QUERY))
        db.execute("UPDATE pts SET geom = ST_Point(0, 0) WHERE id % 9 = 0; DELETE FROM pts WHERE id % 9 = 1")

    result = pgdbscan.cluster(
        dsn, "pts", 1, 3, into="labels", engine=engine, jobs=3, progress=call_at_step("reading", modify_source)
    )
    assert reader_counts[0] >= 3
    assert (result.labels.tolist(), result.is_core.tolist()) == (labels, is_core)
    assert [-1 if label is None else label for _, label, _ in fetch_labels(db)] == labels


def test_many_chunks_of_text_keys_and_groups(db):
    db.execute("""
        CREATE TABLE pts AS
        SELECT md5(n::text) AS id, 'group ' || n % 3 AS g, n, ST_Point(n / 6 * 10, 0) AS geom
        FROM generate_series(0, 35999) AS n""")
    result = pgdbscan.cluster(db, "pts", 1, 2, group_by="g", into="labels", jobs=2)
    assert result.keys.tolist() == sorted(result.keys)
    assert result.clusters == 18_000
    pair_count_query = "SELECT count(DISTINCT (cluster_id, n / 6, g)) FROM pts JOIN labels USING (id, g)"
    assert fetch_value(db, pair_count_query) == 18_000


def test_invalid_row_in_a_late_chunk_is_reported(db, dsn, engine):
    db.execute("""
        CREATE TABLE pts WITH (fillfactor = 10) AS
        SELECT id, ST_Point(0, CASE id WHEN 3000 THEN 91 ELSE 0 END, 4326) AS geom, repeat('.', 500)
        FROM generate_series(1, 3200) AS id;
        CREATE INDEX ON pts USING gist (geom)""")
    with pytest.raises(pgdbscan.InputError, match=r"\(3000\) is out of range"):
        pgdbscan.cluster(dsn, "pts", "1deg", 3, into="labels", engine=engine, jobs=2)
    assert snapshot_database(db).keys() == {"pts"}


def test_late_non_point_geometry_switches_to_the_index_engine(db, dsn):
    create_pts_table(db, ["POINT(0 0)", "POINT(9 0)", "LINESTRING(1 0,8 0)"])
    for options in ({}, {"into": "labels"}, {"into": "layer", "include": "geom"}):
        result = pgdbscan.cluster(dsn, "pts", 1, 2, **options)
        assert (result.engine, result.labels.tolist()) == ("index", [0, 0, 0])


def test_heights_from_a_column_use_the_index_of_the_source(db, dsn, pts):
    db.execute("ALTER TABLE pts ADD height float8 DEFAULT 0")
    read_only_dsn = make_conninfo(dsn, options="-c default_transaction_read_only=on")
    assert pgdbscan.cluster(read_only_dsn, "pts", 1, 3, z="height", engine="index").labels.tolist() == PTS_LABELS
