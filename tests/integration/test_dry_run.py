"""A dry run predicts the real run, and leaves nothing behind."""

from contextlib import nullcontext
from functools import partial

import psycopg
import pytest
from support.helpers import call_at_step, fetch_value, force_tiling, snapshot_database

import pgdbscan

RUNS = {
    "cluster": partial(pgdbscan.cluster, source="pts", eps="0.001km", minpoints=3),
    "hdbscan": partial(pgdbscan.hdbscan, source="pts", min_cluster_size=3),
    "optics": partial(pgdbscan.optics, source="pts", minpoints=3, eps=1),
}
MOVE_SECOND_CLUSTER = """DELETE FROM pts WHERE id BETWEEN 4 AND 6;
    INSERT INTO pts SELECT id, ST_Point(id, 5, 32632) FROM generate_series(100, 102) AS id"""


def snapshot_state(db):
    """Return the tables, the id counters and the change log."""
    sequences = db.execute("SELECT sequencename, start_value, last_value FROM pg_sequences ORDER BY 1").fetchall()
    has_log = fetch_value(db, "SELECT to_regclass('pgdbscan.changes')")
    tracking = has_log and [db.execute(f"TABLE pgdbscan.{name}").fetchall() for name in ("changes", "tracking")]
    return snapshot_database(db), sequences, tracking


@pytest.mark.parametrize(
    ("algorithm", "target"),
    [("cluster", {"column": "label"}), *((algorithm, {"into": "labels"}) for algorithm in RUNS)],
)
def test_dry_run_predicts_the_ids_inside_a_transaction(db, pts, algorithm, target):
    run, initial_state = partial(RUNS[algorithm], db, keep_ids=True, **target), snapshot_state(db)
    assert run(dry_run=True).output is None
    assert snapshot_state(db) == initial_state
    run()
    with db.transaction():
        db.execute(MOVE_SECOND_CLUSTER)
        expected_state = snapshot_state(db)
        prediction = run(dry_run=True)
        assert snapshot_state(db) == expected_state
    result = run()
    assert prediction.born == result.born == [2]
    assert (prediction.retired, prediction.labels.tolist()) == (result.retired, result.labels.tolist())
    assert (prediction.dry_run.algorithm, prediction.dry_run.target) == (
        algorithm.replace("cluster", "dbscan"),
        result.output,
    )


def test_dry_run_reports_the_plan(db, dsn, pts):
    result = RUNS["cluster"](dsn, into="labels", dry_run=True)
    plan = result.as_dict()["dry_run"]
    assert 200e6 < plan.pop("memory_bytes") < 250e6
    assert plan == {
        "source": "public.pts", "key": ["id"], "algorithm": "dbscan", "measure": "planar", "eps": 1,
        "unit": "coordinate units", "engine": "grid", "tiles": 1, "target": "public.labels", "rows": 8,
    }  # fmt: skip
    assert "Nothing was written\nDry run:\n  source    public.pts" in str(result)
    with force_tiling(3):
        assert RUNS["cluster"](dsn, into="labels", dry_run=True).dry_run.tiles > 1
    assert fetch_value(db, "SELECT to_regclass('labels')") is None


@pytest.mark.parametrize("is_incremental", [True, False])
def test_dry_refresh_keeps_the_log_and_the_triggers(db, pts, is_incremental):
    RUNS["cluster"](db, into="labels")
    pgdbscan.track(db, "labels")
    db.execute(MOVE_SECOND_CLUSTER + ("" if is_incremental else "; ALTER TABLE pts DISABLE TRIGGER ALL"))
    expected_state = snapshot_state(db)
    prediction = pgdbscan.refresh(db, "labels", dry_run=True)
    assert "was not changed" in str(prediction)
    with db.transaction(force_rollback=True):  # the dry run of SQL
        assert fetch_value(db, "SELECT changes->'born' FROM pgdbscan.refresh('labels')") == [2]
    assert snapshot_state(db) == expected_state
    for result in (prediction, pgdbscan.refresh(db, "labels")):
        assert (result.born, result.retired, result.incremental) == ([2], [1], is_incremental)


@pytest.mark.parametrize("target", [{"into": "labels", "include": "geom"}, {"column": "label"}])
@pytest.mark.parametrize("has_open_reader", [True, False])
def test_dry_run_neither_blocks_nor_waits_for_readers(db, dsn, pts, target, has_open_reader):
    RUNS["cluster"](db, into="labels")
    db.execute("SET lock_timeout = '5s'")
    with psycopg.connect(dsn, autocommit=True) as reader, reader.transaction() if has_open_reader else nullcontext():
        read_tables = partial(reader.execute, "SET lock_timeout = '5s'; TABLE labels; TABLE pts")
        read_tables()
        progress = call_at_step("finishing", read_tables)
        assert RUNS["cluster"](db, overwrite=True, dry_run=True, progress=progress, **target).clusters == 2
