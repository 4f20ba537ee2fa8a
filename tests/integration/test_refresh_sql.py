"""The stored functions refresh, track and untrack. test_refresh_random.py compares their labels with the oracle."""

import shlex
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest
from support import oracle
from support.helpers import fetch_labels, fetch_value, make_role_dsn, snapshot_database, wait_until
from support.interfaces import SERVER_PYTHON_PATH, call_sql_function, install_functions, refresh_in_sql
from typer.testing import CliRunner

import pgdbscan
from pgdbscan.cli import app

INSERT_ROW = "INSERT INTO pts (id, geom) VALUES (20, ST_Point(3, 5, 32632))"
CHANGE_COUNT_QUERY = "SELECT count(*) FROM pgdbscan.changes"
TRIGGER_COUNT_QUERY = "SELECT count(*) FROM pg_trigger WHERE tgname ~ '^pgdbscan'"
IS_WAITING = "EXISTS (SELECT FROM others WHERE wait_event_type IN ('Lock', 'Timeout'))"
# A filter that blocks the read of row 1 while another session holds the advisory lock 1.
CREATE_BLOCKING_FILTER = """CREATE FUNCTION wait_for_lock(id integer) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$
    BEGIN IF id = 1 THEN PERFORM pg_advisory_xact_lock_shared(1); END IF; RETURN true; END $$"""


@pytest.fixture(autouse=True)
def functions(db, pts):
    pgdbscan.install(db)
    db.execute("SET statement_timeout = '60s'")


@pytest.fixture
def tracked_labels(db, functions):
    call_sql_function(db, "cluster_into", "pts", "labels", 1, 3)
    assert refresh_in_sql(db, "labels", "track").reason == "tracking has just begun"


def refresh_and_check(db, **options):
    before = fetch_labels(db)
    ids_used = pgdbscan.read_metadata(db, "labels")["run"]["ids_used"]
    result = refresh_in_sql(db, "labels", **options)
    assert fetch_labels(db) == oracle.keep_ids(before, oracle.label_table(db, "pts", 1, 3), ids_used)[0]
    return result


@contextmanager
def run_in_background(db, dsn, statement):
    """Start `statement`, enter the block when it waits, and require that it succeeds afterwards."""
    with psycopg.connect(dsn, autocommit=True) as connection, ThreadPoolExecutor(1) as pool:
        connection.execute("SET statement_timeout = '60s'")
        future = pool.submit(connection.execute, statement)
        wait_until(db, IS_WAITING)
        yield
        future.result()


@contextmanager
def pause_during_read(db, dsn, statement):
    db.execute("SELECT pg_advisory_lock(1)")
    with run_in_background(db, dsn, statement):
        yield
        db.execute("SELECT pg_advisory_unlock(1)")


def test_owner_without_superuser_tracks_refreshes_and_untracks(db, role):
    db.execute(f"GRANT CREATE ON SCHEMA public TO {role}; ALTER TABLE pts OWNER TO {role}; SET ROLE {role}")
    call_sql_function(db, "cluster_into", "pts", "labels", 1, 3)
    assert refresh_and_check(db).reason == "the labels are not tracked"
    with db.transaction():
        before = snapshot_database(db)
        assert refresh_in_sql(db, "labels", "track").tracked
        assert snapshot_database(db) == before
        db.execute(f"{INSERT_ROW}; DELETE FROM pts WHERE id = 4")
        result = refresh_and_check(db)
        assert (result.output, result.incremental, result.reason) == ("public.labels", True, None)
        assert (result.changed, result.reclustered, result.retired) == (2, 6, [1])
        assert snapshot_database(db).keys() == before.keys()
    assert fetch_value(db, CHANGE_COUNT_QUERY) == 0
    assert [fetch_value(db, "SELECT pgdbscan.untrack('labels')") for _ in range(2)] == [True, False]
    assert fetch_value(db, TRIGGER_COUNT_QUERY) == 0


def test_invalidated_log_forces_one_full_refresh(db, tracked_labels):
    for statement, reason in [
        ("DELETE FROM labels WHERE id = 1", "labels were edited"),
        ("ALTER TABLE pts DISABLE TRIGGER USER; DELETE FROM pts WHERE id = 1", "trigger was missing"),
    ]:
        db.execute(statement)
        assert reason in refresh_and_check(db).reason
        assert refresh_and_check(db).incremental
    db.execute(INSERT_ROW)
    assert refresh_and_check(db).changed == 1


def test_guards_refuse_and_preserve_the_log(db, dsn, tracked_labels, role):
    db.execute("DELETE FROM pts")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="are missing"):
        refresh_in_sql(db, "labels")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="memory_limit applies to HDBSCAN"):
        refresh_in_sql(db, "labels", memory_limit="1GB")
    assert refresh_and_check(db, force=True).changed == 8

    db.execute(f"{INSERT_ROW}; GRANT CREATE ON SCHEMA public TO {role}; GRANT SELECT ON pts TO {role}")
    with psycopg.connect(make_role_dsn(dsn, role), autocommit=True) as other:
        call_sql_function(other, "cluster_into", "pts", "theirs", 1, 3, where="id > 0")
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="may create triggers"):
            refresh_in_sql(other, "theirs", "track")
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="would run with your privileges"):
        refresh_in_sql(db, "theirs")
    assert refresh_in_sql(db, "theirs", trust=True).reclustered == 1


def test_invalid_row_is_reported_and_stays_in_the_log(db):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", derive={"mass": "sign(id)"}, weight="mass")
    refresh_in_sql(db, "labels", "track")
    db.execute("UPDATE pts SET id = -1 WHERE id = 1")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=r"public.pts with \(id\) = \(-1\) has weight -1"):
        refresh_in_sql(db, "labels")
    db.execute("DELETE FROM pts WHERE id = -1")
    assert refresh_and_check(db).changed == 2


@pytest.mark.parametrize(
    ("write", "is_incremental"),
    [(INSERT_ROW, False), ("UPDATE pts SET note = 'new'", False), ("UPDATE pts SET note = note", True)],
)
def test_track_does_not_block_writers_while_it_clusters(db, dsn, write, is_incremental):
    db.execute(f"{CREATE_BLOCKING_FILTER}; ALTER TABLE pts ADD note text")
    call_sql_function(db, "cluster_into", "pts", "labels", 1, 3, where="wait_for_lock(id)", include="note")
    with pause_during_read(db, dsn, "SELECT pgdbscan.track('labels')"):
        db.execute(write)
    assert refresh_and_check(db).incremental == is_incremental
    assert not db.execute("SELECT id, note FROM pts EXCEPT SELECT id, note FROM labels").fetchall()


def test_track_waits_for_an_open_writer_and_yields_to_new_ones(db, dsn):
    call_sql_function(db, "cluster_into", "pts", "labels", 1, 3)
    with psycopg.connect(dsn) as writer:
        writer.execute(INSERT_ROW)
        db.execute("SET lock_timeout = '50ms'")
        with pytest.raises(psycopg.errors.LockNotAvailable):
            refresh_in_sql(db, "labels", "track")
        db.execute("RESET lock_timeout")
        with run_in_background(db, dsn, "SELECT pgdbscan.track('labels')"):
            db.execute("SET statement_timeout = '10s'; DELETE FROM pts WHERE id = 4")
            writer.commit()
    assert refresh_and_check(db).tracked


def test_track_on_an_older_snapshot_forces_a_full_refresh(db, dsn):
    call_sql_function(db, "cluster_into", "pts", "labels", 1, 3)
    with psycopg.connect(dsn) as connection:
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        db.execute(INSERT_ROW)
        refresh_in_sql(connection, "labels", "track")
    assert not refresh_and_check(db).incremental


def test_full_run_drains_only_the_changes_that_it_reads(db, dsn):
    db.execute(CREATE_BLOCKING_FILTER)
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", where="wait_for_lock(id)")
    pgdbscan.track(db, "labels")
    db.execute("DELETE FROM pts WHERE id = 4")
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", where="wait_for_lock(id)")
    assert fetch_value(db, CHANGE_COUNT_QUERY) == 0

    db.execute("DELETE FROM pts WHERE id = 5")
    with psycopg.connect(dsn) as late_writer:
        late_writer.execute("DELETE FROM pts WHERE id = 7")
        run = "SELECT pgdbscan.cluster_into('pts', 'labels', 1, 3, filter => 'wait_for_lock(id)')"
        with pause_during_read(db, dsn, run):
            db.execute(INSERT_ROW)
    assert db.execute("SELECT key FROM pgdbscan.changes ORDER BY key").fetchall() == [(["20"],), (["7"],)]
    assert refresh_and_check(db).changed == 2


def test_hdbscan_labels_need_plpython(db, dsn):
    pgdbscan.hdbscan(db, "pts", 2, into="labels", selection_eps="1m")
    db.execute(INSERT_ROW)
    with pytest.raises(psycopg.errors.FeatureNotSupported, match=r"pgdbscan\.hdbscan needs the PL/Python") as error:
        refresh_in_sql(db, "labels", force=True)
    _, *arguments = shlex.split(error.value.diag.message_hint.split("\n", 1)[1])
    assert arguments == ["refresh", "public.labels", "--force"]
    assert CliRunner().invoke(app, [*arguments, "--dsn", dsn]).exit_code == 0
    assert fetch_labels(db)[-1][0] == 20


@pytest.mark.skipif(not SERVER_PYTHON_PATH, reason="needs PGDBSCAN_TEST_PYTHON_PATH")
def test_hdbscan_labels_refresh_in_full_through_plpython(db):
    install_functions(db, plpython=True)
    db.execute("SET statement_timeout = '300s'")
    for output in ("labels", "expected"):
        pgdbscan.hdbscan(db, "pts", 2, into=output, selection_eps="1m")
    db.execute(INSERT_ROW)
    with pytest.raises(psycopg.errors.Error, match="memory"):
        refresh_in_sql(db, "labels", memory_limit="10B")
    result = refresh_in_sql(db, "labels", "track")
    assert (result.tracked, result.reason) == (False, pgdbscan.refresh(db, "expected").reason)
    assert db.execute("TABLE labels ORDER BY id").fetchall() == db.execute("TABLE expected ORDER BY id").fetchall()
