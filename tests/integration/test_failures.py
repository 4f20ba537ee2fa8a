"""An interrupted or rejected run raises an error with a hint, and changes nothing."""

from unittest import mock

import psycopg
import pytest
from psycopg.conninfo import make_conninfo
from support.helpers import call_at_step, create_pts_table, force_tiling, make_role_dsn, snapshot_database, wait_until

import pgdbscan
from pgdbscan.postgres.snapshots import export_snapshot

TERMINATE_OTHERS_AND_WAIT = """SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()"""


@pytest.mark.parametrize("step", ["sampling", "tiles", "writing", "finishing"])
def test_connection_loss_in_a_tiled_run_changes_nothing(db, dsn, pts, step):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    before, disconnect = snapshot_database(db), call_at_step(step, lambda: db.execute(TERMINATE_OTHERS_AND_WAIT))
    with force_tiling(3), pytest.raises(pgdbscan.DatabaseError, match="Run it again"):
        pgdbscan.cluster(dsn, "pts", 100, 3, into="labels", progress=disconnect)
    wait_until(db, "NOT EXISTS (TABLE others)")
    assert snapshot_database(db) == before


def test_lost_snapshot_is_a_database_error(db, dsn, pts):
    """A scheduler does not retry after an InputError."""

    def export_and_disconnect(*arguments):
        session = export_snapshot(*arguments)
        db.execute(TERMINATE_OTHERS_AND_WAIT)
        return session

    with (
        mock.patch("pgdbscan.execution.runner.export_snapshot", export_and_disconnect),
        force_tiling(3),
        pytest.raises(pgdbscan.DatabaseError, match="Run it again"),
    ):
        pgdbscan.cluster(dsn, "pts", 1, 3, into="labels")


@pytest.mark.parametrize("setting", ["statement_timeout", "lock_timeout"])
def test_timeout_is_reported(db, dsn, pts, setting):
    with db.transaction(), pytest.raises(pgdbscan.DatabaseError, match=f"raise {setting}"):
        db.execute("LOCK TABLE pts")
        pgdbscan.cluster(make_conninfo(dsn, options=f"-c {setting}=100"), "pts", 1, 3)


def test_failed_transaction_is_reported(dsn, pts):
    with psycopg.connect(dsn) as connection:
        with pytest.raises(psycopg.errors.DivisionByZero):
            connection.execute("SELECT 1 / 0")
        with pytest.raises(pgdbscan.DatabaseError, match="Roll back"):
            pgdbscan.cluster(connection, "pts", 1, 3)
        connection.rollback()


def test_install_errors_have_specific_hints(dsn, role):
    with pytest.raises(pgdbscan.InputError, match="another role"):
        pgdbscan.install(make_role_dsn(dsn, role))
    with pytest.raises(pgdbscan.InputError, match="accepts writes"):
        pgdbscan.install(make_conninfo(dsn, options="-c default_transaction_read_only=on"))


def test_collection_with_an_empty_part_is_clustered_or_rejected_with_a_hint(db):
    """The behavior depends on the PostGIS version."""
    geometries = ["GEOMETRYCOLLECTION(POINT EMPTY,LINESTRING(0 0,1 1))", "POINT(0.5 0.501)"]
    create_pts_table(db, geometries, type="geography", srid=4326)
    try:
        assert pgdbscan.cluster(db, "pts", 1000, 2).clusters == 1
    except pgdbscan.InputError as error:
        assert "ST_CollectionExtract" in error.hint
