"""Runs with concurrent writers, and interrupted runs."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from support.helpers import PTS_EXPECTED_ROWS, call_at_step, fetch_labels, fetch_value, snapshot_database, wait_until

import pgdbscan

pytestmark = pytest.mark.usefixtures("pts")

COLUMN_OUTPUT = {"column": "cluster_id", "kind_column": "kind"}
parametrize_outputs = pytest.mark.parametrize(
    ("output", "table"), [({"into": "labels"}, "labels"), (COLUMN_OUTPUT, "pts")], ids=["table", "columns"]
)
IS_WAITING_FOR_LOCK = "EXISTS (SELECT FROM others WHERE wait_event_type = 'Lock')"
IS_SLEEPING = "EXISTS (SELECT FROM others WHERE wait_event = 'PgSleep')"
HAS_NO_OTHER_SESSIONS = "NOT EXISTS (TABLE others)"


@parametrize_outputs
def test_concurrent_runs_are_serialized(db, dsn, output, table):
    with ThreadPoolExecutor(1) as pool:
        futures = []

        def start_second():
            futures.append(pool.submit(pgdbscan.cluster, dsn, "pts", 1, 3, **output))
            wait_until(db, IS_WAITING_FOR_LOCK)

        assert (
            pgdbscan.cluster(dsn, "pts", 100, 3, progress=call_at_step("clustering", start_second), **output).clusters
            == 1
        )
        assert futures[0].result().clusters == 2
    assert fetch_labels(db, table) == PTS_EXPECTED_ROWS


@parametrize_outputs
@pytest.mark.parametrize("has_caller_connection", [False, True])
def test_source_writers_are_not_blocked(db, dsn, engine, output, table, has_caller_connection):
    def write():
        db.execute("""
            SET lock_timeout = '20s';
            UPDATE pts SET geom = ST_Point(id * 99, 0, 32632); DELETE FROM pts WHERE id = 8;
            INSERT INTO pts VALUES (9, ST_Point(1, 5, 32632))""")
        db.execute("VACUUM pts")

    with psycopg.connect(dsn) as connection:
        database = connection if has_caller_connection else dsn
        pgdbscan.cluster(
            database, "pts", 1, 3, engine=engine, jobs=1, progress=call_at_step("clustering", write), **output
        )
    assert fetch_labels(db, table) == (
        PTS_EXPECTED_ROWS if table == "labels" else [*PTS_EXPECTED_ROWS[:7], (9, None, None)]
    )


def test_run_waits_for_a_row_that_is_being_updated(db, dsn):
    pgdbscan.cluster(db, "pts", 100, 3, **COLUMN_OUTPUT)
    with ThreadPoolExecutor(1) as pool, psycopg.connect(dsn) as writer:
        writer.execute("UPDATE pts SET geom = ST_Point(77, 5, 32632) WHERE id = 5")
        running_call = pool.submit(pgdbscan.cluster, dsn, "pts", 1, 3, **COLUMN_OUTPUT)
        wait_until(db, IS_WAITING_FOR_LOCK)
        writer.commit()
        running_call.result()
    assert fetch_labels(db, "pts") == PTS_EXPECTED_ROWS
    assert fetch_value(db, "SELECT ST_X(geom) FROM pts WHERE id = 5") == 77


@parametrize_outputs
@pytest.mark.parametrize("step", ["reading", "clustering", "writing", "finishing"])
def test_interrupt_at_any_step_changes_nothing(db, engine, output, table, step):
    before = snapshot_database(db)
    interrupt = call_at_step(step, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        pgdbscan.cluster(db, "pts", 1, 3, engine=engine, progress=interrupt, **output)
    assert snapshot_database(db) == before


@pytest.mark.parametrize("step", ["reading", "clustering", "writing", "finishing"])
def test_lost_connection_changes_nothing(db, dsn, engine, step):
    def disconnect():
        wait_until(db, "(SELECT count(pg_terminate_backend(pid)) = 0 FROM others)")

    pgdbscan.cluster(db, "pts", 100, 3, into="labels")
    before = snapshot_database(db)
    with pytest.raises(pgdbscan.DatabaseError):
        pgdbscan.cluster(
            dsn, "pts", 1, 3, into="labels", engine=engine, jobs=1, progress=call_at_step(step, disconnect)
        )
    assert snapshot_database(db) == before


BLOCKING_FLAGS = {
    "reading": ["--where", "pg_sleep(id / 5 * 600) IS NOT NULL", "--engine", "grid"],
    "reading in a thread": [
        "--derive",
        "w=length(pg_sleep(id / 5 * 600)::text)",
        "--weight",
        "w",
        "--engine",
        "index",
    ],
    "writing": [],
}


@pytest.mark.parametrize(
    ("blocked_step", "signal_number"),
    [*((blocked_step, signal.SIGINT) for blocked_step in BLOCKING_FLAGS), ("writing", signal.SIGKILL)],
)
def test_signal_cancels_the_server_statement_and_changes_nothing(db, dsn, blocked_step, signal_number):
    pgdbscan.cluster(db, "pts", 100, 3, into="labels")
    db.execute("""
        CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(600); RETURN NULL; END';
        CREATE TRIGGER stall AFTER UPDATE ON labels EXECUTE FUNCTION stall()""")
    before = snapshot_database(db)
    arguments = [
        "cluster",
        "pts",
        "--eps=1",
        "--minpoints=3",
        "--into=labels",
        "--dsn",
        dsn,
        *BLOCKING_FLAGS[blocked_step],
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "pgdbscan", *arguments], stderr=subprocess.PIPE, text=True
    ) as running_call:
        try:
            wait_until(db, IS_SLEEPING)
            running_call.send_signal(signal_number)
            _, stderr = running_call.communicate(timeout=60)
        finally:
            running_call.kill()
    assert running_call.returncode not in (0, 2)
    assert "Traceback" not in stderr
    assert signal_number == signal.SIGKILL or not fetch_value(
        db,
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'",
    )
    wait_until(db, HAS_NO_OTHER_SESSIONS)
    assert snapshot_database(db) == before
