"""Tiles on other processes: a real Dask scheduler with workers on loopback, and the standard pools."""

import json
import logging
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from unittest import mock

import distributed
import numpy as np
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from support import oracle
from support.helpers import (
    call_at_step,
    create_pts_table,
    fetch_labels,
    fetch_value,
    force_tiling,
    format_wkt_points,
    snapshot_database,
    wait_until,
)

import pgdbscan
from pgdbscan.postgres.session import open_session
from pgdbscan.postgres.snapshots import describe_snapshot, export_snapshot, open_snapshot_session

RANDOM_POINTS = format_wkt_points(np.random.default_rng(3).uniform(0, 12, (150, 2)))
PASSWORD = "hunter-2-secret"
# Blocks each reader while advisory lock 7 is held, so that a test can act while tiles are running.
CREATE_BLOCKING_VIEW = """
    CREATE FUNCTION wait_for_lock() RETURNS bool STABLE LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_lock_shared(7); RETURN pg_advisory_unlock_shared(7); END';
    CREATE VIEW blocking_view AS SELECT * FROM pts WHERE wait_for_lock()"""
IS_READER_BLOCKED = "EXISTS (SELECT FROM others WHERE wait_event = 'advisory')"


@pytest.fixture(scope="module")
def client():
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        yield client


class RemoteExecutor(Executor):
    """Runs pickled tasks in `pool`, and records them as a network would see them."""

    def __init__(self, pool):
        self.pool, self.payloads = pool, []

    def submit(self, function, *arguments):
        self.payloads.append(pickle.dumps(arguments))
        return self.pool.submit(function, *pickle.loads(self.payloads[-1]))


@pytest.fixture
def password_dsn(db, dsn, role):
    """The DSN of a role that can read pts, with a password and an sslpassword."""
    create_pts_table(db, RANDOM_POINTS)
    db.execute(f"ALTER ROLE {role} LOGIN PASSWORD '{PASSWORD}'; GRANT SELECT ON pts TO {role}")
    return make_conninfo(dsn, user=role, password=PASSWORD, sslpassword=PASSWORD + "-ssl")


def run_with_fault(db, dsn, executor, inject_fault):
    """Run cluster, and call `inject_fault` while workers are processing tiles."""
    db.execute(CREATE_BLOCKING_VIEW)
    block_readers = call_at_step("tiles", lambda: db.execute("SELECT pg_advisory_lock(7)"))
    with force_tiling(40), ThreadPoolExecutor(1) as background:
        options = {"into": "labels", "executor": executor, "progress": block_readers}
        future = background.submit(pgdbscan.cluster, dsn, "blocking_view", 1, 3, **options)
        try:
            wait_until(db, IS_READER_BLOCKED)
            inject_fault()
        finally:
            db.execute("SELECT pg_advisory_unlock(7)")
        return future.result()


def test_dask_survives_a_worker_failure_and_logs_no_password(db, dsn, client, role, caplog):
    """One test, since workers take seconds to start."""
    create_pts_table(db, RANDOM_POINTS)
    expected = oracle.label_table(db, "pts", 1, 3)

    def kill_busy_worker():
        busy_worker = next(worker for worker, tasks in client.processing().items() if tasks)
        os.kill(client.run(os.getpid)[busy_worker], signal.SIGKILL)

    assert run_with_fault(db, dsn, client.get_executor(), kill_busy_worker).tiles > 3
    assert fetch_labels(db) == expected

    command = ["cluster", "pts", "--eps=1", "--minpoints=3", "--into=again", "--json", "--dsn", dsn]
    command += ["--dask", client.scheduler.address]
    process = subprocess.run([sys.executable, "-m", "pgdbscan", *command], capture_output=True, check=True)
    assert json.loads(process.stdout)["rows"] == len(RANDOM_POINTS)
    assert fetch_labels(db, "again") == expected

    db.execute(f"ALTER ROLE {role} LOGIN PASSWORD '{PASSWORD}'; GRANT SELECT ON pts TO {role}")
    db.execute("UPDATE pts SET geom = ST_SetSRID(geom, 3857) WHERE id = 99")
    caplog.set_level(logging.DEBUG, "pgdbscan")
    with pytest.raises(pgdbscan.InputError, match="SRID 3857") as exc_info:
        login_dsn = make_conninfo(dsn, user=role, password=PASSWORD)
        pgdbscan.cluster(login_dsn, "pts", 1, 3, executor=client.get_executor(), send_password=True)
    history = client.run_on_scheduler(lambda dask_scheduler: str(dask_scheduler.transition_log))
    diagnostics = f"{client.get_worker_logs()} {client.get_scheduler_logs()} {history} {caplog.text} {exc_info.value}"
    assert "cluster_tile_on_worker" in diagnostics
    assert PASSWORD not in diagnostics


def test_tile_is_retried_after_connection_loss(db, dsn):
    create_pts_table(db, RANDOM_POINTS)
    terminate_blocked_readers = (
        "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    )
    with ThreadPoolExecutor(2) as pool:
        run_with_fault(db, dsn, pool, lambda: db.execute(terminate_blocked_readers))
    assert fetch_labels(db) == oracle.label_table(db, "pts", 1, 3)


def test_broken_pool_leaves_no_objects_or_sessions(db, dsn):
    create_pts_table(db, RANDOM_POINTS)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        worker = pool.submit(os.getpid).result()
        with pytest.raises(pgdbscan.Error, match="a worker failed, and nothing was written"):
            run_with_fault(db, dsn, pool, lambda: os.kill(worker, signal.SIGKILL))
    wait_until(db, "NOT EXISTS (TABLE others)")
    assert snapshot_database(db).keys() == {"pts"}


@pytest.mark.parametrize("geometry", ["geom", "ST_Expand(geom, 0.1)"])
@pytest.mark.parametrize("options", [{}, {"include": "geom", "key": "name"}, {"engine": "index"}], ids=str)
def test_workers_have_the_snapshot_and_the_role_of_the_run(db, dsn, role, geometry, options):
    create_pts_table(db, RANDOM_POINTS, name=("text", [f"{n:03}" for n in range(1, 151)]))
    db.execute(f"""UPDATE pts SET geom = {geometry}; ALTER TABLE pts ENABLE ROW LEVEL SECURITY;
        CREATE POLICY most ON pts USING (id % 4 > 0); GRANT SELECT ON pts TO {role};
        CREATE SCHEMA own AUTHORIZATION {role}; CREATE TABLE before AS TABLE pts""")
    expected = oracle.label_table(db, "pts", 1, 3, where="id % 4 > 0")
    move_rows = call_at_step("tiles", lambda: db.execute("UPDATE pts SET geom = ST_Point(0, 0)"))
    with force_tiling(40), ThreadPoolExecutor(2) as pool:
        role_dsn = make_conninfo(dsn, options=f"-c role={role}")
        pgdbscan.cluster(role_dsn, "pts", 1, 3, into="own.labels", executor=pool, progress=move_rows, **options)
    key = options.get("key", "id")
    assert fetch_labels(db, f"(SELECT {key}::int AS id, cluster_id, kind FROM own.labels) AS labels") == expected
    if "include" in options:
        assert fetch_value(db, "SELECT bool_and(a.geom = b.geom) FROM own.labels a JOIN before b USING (name)")


def test_rows_that_differ_from_worker_to_worker_are_rejected(db, dsn):
    create_pts_table(db, RANDOM_POINTS)
    db.execute("CREATE VIEW sampled AS SELECT * FROM pts WHERE random() < 0.5")
    with force_tiling(20), ThreadPoolExecutor(2) as pool:
        for source, where in [("pts", "now() > '2000-01-01'"), ("sampled", None)]:
            with pytest.raises(pgdbscan.InputError, match="constants"):
                pgdbscan.cluster(dsn, source, 1, 3, where=where, executor=pool)
        assert pgdbscan.cluster(dsn, "pts", 1, 3, where="to_timestamp(id) > 'epoch'", executor=pool).rows == 150


@pytest.mark.parametrize(
    ("source", "options", "expression"),
    [
        ("pts", {"where": "current_date > '2000-01-01'"}, "current_date"),
        ("pts", {"where": "to_timestamp(id) < 'now'"}, "'now'"),
        ("pts", {"where": "age(to_timestamp(id)) > '1 day'"}, "current_date"),
        ("pts", {"where": "id IN (SELECT id FROM recent)"}, "localtimestamp"),
        ("pts", {"derive": {"w": "random()"}, "weight": "w"}, "random()"),
        ("nested", {}, "localtimestamp"),
    ],
)
def test_volatile_expression_is_reported(db, dsn, pts, source, options, expression):
    db.execute("""CREATE VIEW recent AS SELECT * FROM pts WHERE to_timestamp(id) < localtimestamp;
        CREATE VIEW nested AS TABLE recent""")
    read_only_dsn = make_conninfo(dsn, options="-c default_transaction_read_only=on")
    with ThreadPoolExecutor(1) as pool, pytest.raises(pgdbscan.InputError) as exc_info:
        pgdbscan.cluster(read_only_dsn, source, 1, 3, executor=pool, **options)
    assert f"depend on {expression}," in exc_info.value.message


def test_literals_and_unused_columns_are_not_volatile(db, dsn, pts):
    db.execute("""ALTER TABLE pts ADD "CURRENT_DATE" text DEFAULT '';
        CREATE VIEW stamped AS SELECT *, now() AS read_at FROM pts""")
    where = """"CURRENT_DATE" NOT IN ('now', 'it''s random()')"""
    with ThreadPoolExecutor(1) as pool:
        assert pgdbscan.cluster(dsn, "stamped", 1, 3, where=where, executor=pool).clusters == 2


def test_values_from_an_opaque_volatile_function_are_rejected(db, dsn, pts):
    db.execute("CREATE FUNCTION get_weight() RETURNS float8 LANGUAGE plpgsql AS 'BEGIN RETURN random(); END'")
    with ThreadPoolExecutor(1) as pool, pytest.raises(pgdbscan.InputError, match="with a constant"):
        pgdbscan.cluster(dsn, "pts", 1, 3, derive={"w": "get_weight()"}, weight="w", executor=pool)


def test_secrets_are_not_sent_to_remote_workers(password_dsn, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    with ThreadPoolExecutor(1) as pool:
        executor = RemoteExecutor(pool)
        assert pgdbscan.cluster(password_dsn, "pts", 1, 3, executor=executor).rows == len(RANDOM_POINTS)
    assert conninfo_to_dict(password_dsn)["user"].encode() in executor.payloads[0]
    assert PASSWORD.encode() not in b"".join(executor.payloads)


def test_send_password_includes_the_secrets(password_dsn):
    with ThreadPoolExecutor(1) as pool:
        executor = RemoteExecutor(pool)
        with pytest.raises(pgdbscan.InputError, match="send_password"):
            pgdbscan.cluster(password_dsn, "pts", 1, 3, executor=executor, send_password="false")
        pgdbscan.cluster(password_dsn, "pts", 1, 3, executor=executor, send_password=True)
    parameters = pickle.loads(executor.payloads[0])[0].snapshot.parameters
    assert (parameters["password"], parameters["sslpassword"]) == (PASSWORD, PASSWORD + "-ssl")


def test_worker_login_failure_has_a_hint(db, password_dsn, role):
    disable_login = call_at_step("tiles", lambda: db.execute(f"ALTER ROLE {role} NOLOGIN"))
    with ThreadPoolExecutor(1) as pool, pytest.raises(pgdbscan.DatabaseError) as exc_info:
        pgdbscan.cluster(password_dsn, "pts", 1, 3, executor=RemoteExecutor(pool), progress=disable_login)
    assert "a worker could not connect" in exc_info.value.message
    assert "passfile" in exc_info.value.hint and "send_password" in exc_info.value.hint


def test_local_pools_receive_the_password(password_dsn):
    with ThreadPoolExecutor(1) as pool, mock.patch.object(pool, "submit", wraps=pool.submit) as submit:
        pgdbscan.cluster(password_dsn, "pts", 1, 3, executor=pool)
    assert PASSWORD.encode() in pickle.dumps(submit.call_args.args)


def test_canceled_tasks_raise_an_error(db, dsn, client):
    create_pts_table(db, RANDOM_POINTS)

    def cancel_dask_tasks():
        client.cancel([distributed.Future(key, client) for key in list(client.futures)], force=True)

    with pytest.raises(pgdbscan.Error, match="nothing was written"):
        run_with_fault(db, dsn, client.get_executor(), cancel_dask_tasks)
    assert "labels" not in snapshot_database(db)


def test_pool_shutdown_with_pending_tasks_raises_an_error(db, dsn):
    create_pts_table(db, RANDOM_POINTS)
    with ThreadPoolExecutor(1) as pool, pytest.raises(pgdbscan.Error, match="nothing was written"):
        run_with_fault(db, dsn, pool, lambda: pool.shutdown(wait=False, cancel_futures=True))


@pytest.mark.parametrize(("configured", "expected"), [("0", "10s"), ("250ms", "250ms"), ("1min", "10s")])
def test_reader_lock_timeout_never_exceeds_the_configured_one(dsn, configured, expected):
    with open_session(make_conninfo(dsn, options=f"-c lock_timeout={configured}"), writes=False) as session:
        snapshot = describe_snapshot(export_snapshot(session), None)
        with open_snapshot_session(snapshot) as reader:
            assert fetch_value(reader.connection, "SHOW lock_timeout") == expected


def test_executor_needs_a_connection_string(db, dsn, pts):
    with ThreadPoolExecutor(1) as pool, pytest.raises(pgdbscan.InputError, match="connection string"):
        pgdbscan.cluster(db, "pts", 1, 3, executor=pool)
    with pytest.raises(pgdbscan.InputError, match="get_executor"):
        pgdbscan.cluster(dsn, "pts", 1, 3, executor="tcp://scheduler:8786")
