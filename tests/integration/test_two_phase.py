"""A call in a two-phase transaction either works or is rejected, and the transaction can still be prepared."""

import psycopg
import pytest
from psycopg import sql
from support.helpers import PTS_EXPECTED_ROWS, PTS_LABELS, fetch_labels

import pgdbscan

pytestmark = pytest.mark.usefixtures("pts")


def test_psycopg_two_phase_transaction(db, dsn):
    pgdbscan.cluster(db, "pts", 1, 3, into="existing")
    with psycopg.connect(dsn) as connection:
        connection.tpc_begin(db.info.dbname)
        assert pgdbscan.cluster(connection, "pts", 1, 3, into="labels").labels.tolist() == PTS_LABELS
        assert pgdbscan.summarize(connection, "labels").largest(1)[0]["size"] == 3
        for call in (
            lambda: pgdbscan.cluster(connection, "pts", 1, 3, into="existing"),
            lambda: pgdbscan.cluster(connection, "pts", 1, 3, column="cluster_id"),
            lambda: pgdbscan.cluster(connection, sql.SQL("TABLE pts"), 1, 3, engine="index"),
            lambda: pgdbscan.assign(connection, "existing", "pts"),
            lambda: pgdbscan.refresh(connection, "existing"),
            lambda: pgdbscan.track(connection, "existing"),
        ):
            with pytest.raises(pgdbscan.InputError, match="two-phase"):
                call()
        assert fetch_labels(connection) == PTS_EXPECTED_ROWS
        # The server checks for temporary objects before it checks max_prepared_transactions.
        try:
            connection.tpc_prepare()
        except psycopg.NotSupportedError as error:
            prepare_error = str(error)
            connection.close()
        else:
            prepare_error = ""
            connection.tpc_rollback()
        assert "temporary" not in prepare_error


def test_sqlalchemy_two_phase_transaction(sqlalchemy_engine):
    with sqlalchemy_engine.connect() as connection:
        transaction = connection.begin_twophase()
        with pytest.raises(pgdbscan.InputError, match="two-phase"):
            pgdbscan.cluster(connection, "pts", 1, 3, column="cluster_id")
        transaction.rollback()
        assert pgdbscan.cluster(connection, "pts", 1, 3, column="cluster_id").clusters == 2
