"""A source without a key is clustered into a self-contained output."""

import csv
from functools import partial

import numpy as np
import pytest
from psycopg import sql
from support import oracle
from support.helpers import call_at_step, fetch_columns, fetch_value, force_tiling, snapshot_database
from support.interfaces import call_sql_function

import pgdbscan

OUTPUT_COLUMNS = ["pgdbscan_rank", "cluster_id", "kind", "ship", "day", "note", "geom"]


@pytest.fixture
def log(db):
    """A partitioned table of 120 rows on a grid, with exact duplicates and a column that has no sort order."""
    db.execute("""
        CREATE TABLE log (ship text, day int, note json, geom geometry(Point, 32631)) PARTITION BY LIST (day);
        CREATE TABLE log_1 PARTITION OF log FOR VALUES IN (1);
        CREATE TABLE log_other PARTITION OF log DEFAULT""")
    columns = np.random.default_rng(1).integers((0, 1, 0, 0), (3, 3, 16, 16), (110, 4))[np.arange(120) % 110].T
    db.execute(
        """INSERT INTO log SELECT 'ship ' || ship, day, to_json(ship), ST_Point(x, y, 32631)
        FROM unnest(%s::int[], %s::int[], %s::int[], %s::int[]) AS given (ship, day, x, y)""",
        columns.tolist(),
    )


def fetch_rows(db, table, columns="*"):
    return db.execute(
        f"SELECT ROW({columns.replace('*', 'whole.*')})::text FROM {table} AS whole ORDER BY 1"
    ).fetchall()


def fetch_column_names(db, table="labels"):
    return [column.split()[0] for column in fetch_columns(db, table)]


def cluster_in_tiles(db, source, **options):
    with force_tiling(40):
        assert pgdbscan.cluster(db, source, 1, 4, **options).tiles > 1


def cluster_in_sql(db, source, into, **options):
    call_sql_function(db, "cluster_into", source, into, 1, 4, **options)


@pytest.mark.parametrize(
    "cluster",
    [
        partial(pgdbscan.cluster, eps=1, minpoints=4, engine="grid"),
        partial(pgdbscan.cluster, eps=1, minpoints=4, engine="index"),
        cluster_in_tiles,
        pytest.param(cluster_in_sql, marks=pytest.mark.installed("plpgsql")),
    ],
)
def test_labels_match_the_oracle_in_any_row_order(db, log, cluster):
    cluster(db, "log", into="labels")
    assert fetch_column_names(db) == OUTPUT_COLUMNS
    assert fetch_rows(db, "labels", "ship, day, note, geom") == fetch_rows(db, "log")
    expected = oracle.label_table(db, "(SELECT pgdbscan_rank AS id, geom FROM labels) AS ranked", 1, 4)
    assert {kind for _, _, kind in expected} == {"core", "border", "noise"}
    assert db.execute("SELECT pgdbscan_rank, cluster_id, kind FROM labels ORDER BY 1").fetchall() == expected

    db.execute("CREATE VIEW shuffled AS SELECT * FROM log ORDER BY random()")
    cluster(db, "shuffled", into="shuffled_labels")
    assert fetch_rows(db, "shuffled_labels") == fetch_rows(db, "labels")


def test_include_adds_the_inputs_and_changes_no_label(db, log):
    options = {"derive": {"w": "day * 2"}, "weight": "w", "group_by": "ship", "where": "ST_X(geom) > 1"}
    pgdbscan.cluster(db, "log", 2, 8, into="all_columns", **options)
    pgdbscan.cluster(db, "log", 2, 8, into="labels", include="day", **options)
    columns = ["pgdbscan_rank", "ship", "cluster_id", "kind", "day", "geom", "w"]
    assert fetch_column_names(db) == columns
    assert fetch_rows(db, "labels") == fetch_rows(db, "all_columns", ", ".join(columns))
    assert len(fetch_rows(db, "labels")) == fetch_value(db, "SELECT count(*) FROM log WHERE ST_X(geom) > 1")


@pytest.mark.parametrize("run", [partial(pgdbscan.cluster, eps=1, minpoints=4), partial(pgdbscan.optics, minpoints=4)])
def test_later_calls_need_no_source(db, log, run, tmp_path):
    result = run(db, "log", into="labels")
    db.execute("DROP TABLE log")
    summary = pgdbscan.summarize(db, "labels", count_by="ship", into="summary")
    assert summary.warnings == []
    assert fetch_value(db, "SELECT sum(size) FROM summary") == result.rows - result.noise
    pgdbscan.plot(db, "labels", tmp_path / "map.html")
    pgdbscan.export(db, "labels", tmp_path / "rows.csv")
    with (tmp_path / "rows.csv").open(encoding="utf-8-sig") as file:
        assert [int(row["cluster_id"] or -1) for row in csv.DictReader(file)] == result.labels.tolist()

    db.execute("CREATE TABLE new_rows AS SELECT cluster_id AS expected_id, geom FROM labels WHERE kind = 'core'")
    pgdbscan.assign(db, "labels", "new_rows", into="assigned")
    assert fetch_value(db, "SELECT bool_and(cluster_id IS NOT DISTINCT FROM expected_id) FROM assigned")


def test_refresh_keeps_ids_by_location_despite_a_concurrent_insert(db, dsn, log):
    ids_query = "SELECT DISTINCT ST_AsText(geom), cluster_id FROM labels WHERE ST_X(geom) >= 0 ORDER BY 1"
    insert_cluster = "INSERT INTO log SELECT 'new', 3, NULL, ST_Point({}, 0, 32631) FROM generate_series(1, 60)"
    cluster_count = pgdbscan.cluster(db, "log", 1, 4, into="labels").clusters
    expected = db.execute(ids_query).fetchall()
    db.execute(insert_cluster.format(-50))
    progress = call_at_step("writing", lambda: db.execute(insert_cluster.format(-90)))
    result = pgdbscan.refresh(dsn, "labels", progress=progress)
    assert (result.incremental, result.reclustered, result.born, result.retired) == (False, 180, [cluster_count], [])
    assert db.execute(ids_query).fetchall() == expected

    db.execute("ALTER TABLE log ADD COLUMN id int")
    assert pgdbscan.refresh(db, "labels").born == [cluster_count + 1]
    assert db.execute(ids_query).fetchall() == expected
    assert fetch_column_names(db) == OUTPUT_COLUMNS


def test_keyless_overrides_a_column_id_that_is_not_unique(db, log):
    source = sql.SQL("SELECT ship AS id, geom FROM log")
    with pytest.raises(pgdbscan.InputError, match="with that key") as exc_info:
        pgdbscan.hdbscan(db, source, 4, into="labels")
    assert "keyless" in exc_info.value.hint
    assert pgdbscan.hdbscan(db, source, 4, into="labels", keyless=True).rows == 120
    assert pgdbscan.suggest(db, source, 4, keyless=True).sweep == pgdbscan.suggest(db, "log", 4).sweep


@pytest.mark.parametrize(
    ("options", "message", "hint"),
    [
        ({}, "need the option into", "option key"),
        ({"column": "cluster_id"}, "a label column needs a key", "into"),
        ({"into": "labels", "keep_ids": True}, "keep_ids cannot match", "location"),
        ({"into": "labels", "keyless": True, "key": "ship"}, "key and keyless", "omit key"),
        ({"into": "labels", "derive": {"kind": "1"}}, '"kind" cannot be copied', "include"),
        ({"into": "labels", "derive": {"pgdbscan_rank": "1"}}, '"pgdbscan_rank" cannot be copied', "include"),
    ],
)
def test_refusals_change_nothing(db, log, options, message, hint):
    before = snapshot_database(db)
    with pytest.raises(pgdbscan.InputError, match=message) as exc_info:
        pgdbscan.cluster(db, "log", 1, 4, **options)
    assert hint in exc_info.value.hint
    assert snapshot_database(db) == before


def test_track_is_refused(db, log):
    pgdbscan.cluster(db, "log", 1, 4, into="labels")
    with pytest.raises(pgdbscan.InputError, match="track needs a key") as exc_info:
        pgdbscan.track(db, "labels")
    assert "refresh" in exc_info.value.hint
