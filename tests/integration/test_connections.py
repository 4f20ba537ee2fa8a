import contextlib

import psycopg
import pytest
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import TransactionStatus
from psycopg.rows import dict_row
from sqlalchemy import orm
from support.helpers import (
    PTS_EXPECTED_ROWS,
    PTS_LABELS,
    create_pts_table,
    fetch_labels,
    fetch_value,
    snapshot_database,
    wait_until,
)

import pgdbscan

pytestmark = pytest.mark.usefixtures("pts")

SETTINGS_QUERY = "SELECT name, setting FROM pg_settings WHERE strpos(name, '.') = 0 ORDER BY name"
INSERT_CONNECTING_ROWS = "INSERT INTO pts SELECT x + 100, ST_Point(x, 5, 32632) FROM generate_series(3, 9) AS x"


@pytest.mark.parametrize("scheme", ["postgresql", "postgres", "postgresql+psycopg", "postgresql+psycopg2"])
def test_connection_url_is_accepted(dsn, scheme):
    url = sa.URL.create(scheme, query=conninfo_to_dict(dsn)).render_as_string()
    assert pgdbscan.cluster(url, "pts", 1, 3).labels.tolist() == PTS_LABELS


def test_run_closes_the_connections_that_it_opened(db, dsn, engine):
    pgdbscan.cluster(dsn, "pts", 1, 3, into="labels", engine=engine, jobs=3)
    wait_until(db, "NOT EXISTS (TABLE others)")
    assert fetch_labels(db) == PTS_EXPECTED_ROWS


@pytest.mark.parametrize(
    "connect_options",
    [
        {},
        {"autocommit": True},
        {"row_factory": dict_row},
        {"cursor_factory": psycopg.ClientCursor},
        {"cursor_factory": psycopg.RawCursor},
        {"prepare_threshold": 0},
    ],
    ids=lambda options: "-".join(options) or "plain",
)
def test_idle_connection_is_committed_and_left_idle(db, dsn, engine, connect_options):
    with contextlib.closing(psycopg.connect(dsn, **connect_options)) as connection:
        pgdbscan.cluster(connection, "pts", 1, 3, into="labels", engine=engine)
        assert connection.info.transaction_status == TransactionStatus.IDLE
        assert fetch_labels(db) == PTS_EXPECTED_ROWS


def test_caller_connection_is_the_only_connection_used(db, dsn, engine):
    wait_until(db, "NOT EXISTS (TABLE others)")
    connection_count_query = """SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND backend_type = 'client backend'"""
    counts = set()
    with psycopg.connect(dsn) as connection:
        pgdbscan.cluster(
            connection,
            "pts",
            1,
            3,
            engine=engine,
            jobs=4,
            progress=lambda _: counts.add(fetch_value(db, connection_count_query)),
        )
    assert counts == {2}


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
@pytest.mark.parametrize(
    "output", [{}, {"into": "labels"}, {"into": "labels", "include": "geom"}, {"column": "c"}], ids=str
)
def test_inside_the_callers_transaction(db, engine, isolation, output):
    before = snapshot_database(db)
    with db.transaction(force_rollback=True):
        db.execute(
            f"SET TRANSACTION ISOLATION LEVEL {isolation}; SET LOCAL enable_indexscan = off; {INSERT_CONNECTING_ROWS}"
        )
        settings = db.execute(SETTINGS_QUERY).fetchall()
        for _ in range(2):
            result = pgdbscan.cluster(db, "pts", 1, 3, engine=engine, **output)
            assert (result.rows, result.clusters) == (15, 1)
        assert db.execute(SETTINGS_QUERY).fetchall() == settings
        assert snapshot_database(db).keys() <= {"pts", "labels"}
    assert snapshot_database(db) == before


@pytest.mark.parametrize(
    "invalid_options", [{"geom": "nothing"}, {"where": "1 / (id - 5) < 9"}, {"derive": {"k": "1"}, "key": "k"}]
)
def test_callers_transaction_survives_an_error(db, engine, invalid_options):
    with db.transaction():
        db.execute(INSERT_CONNECTING_ROWS)
        settings = db.execute(SETTINGS_QUERY).fetchall()
        with pytest.raises(pgdbscan.InputError):
            pgdbscan.cluster(db, "pts", 1, 3, into="labels", engine=engine, **invalid_options)
        assert db.execute(SETTINGS_QUERY).fetchall() == settings
    assert snapshot_database(db).keys() == {"pts"}
    assert fetch_value(db, "SELECT count(*) FROM pts") == 15


def test_failed_transaction_is_rejected_and_can_still_be_rolled_back(dsn):
    with contextlib.closing(psycopg.connect(dsn)) as connection:
        with pytest.raises(psycopg.DataError):
            connection.execute("SELECT 1 / 0")
        with pytest.raises(pgdbscan.Error, match="transaction"):
            pgdbscan.cluster(connection, "pts", 1, 3)
        connection.rollback()
        assert pgdbscan.cluster(connection, "pts", 1, 3).clusters == 2


def test_closed_connection_is_rejected(db):
    db.close()
    with pytest.raises(pgdbscan.Error, match="closed"):
        pgdbscan.cluster(db, "pts", 1, 3)


def test_callers_cursor_stays_open(db, engine):
    with db.transaction(), db.cursor("caller_cursor") as cursor:
        cursor.execute("SELECT id FROM pts ORDER BY id")
        assert cursor.fetchone() == (1,)
        pgdbscan.cluster(db, "pts", 1, 3, into="labels", engine=engine)
        assert cursor.fetchone() == (2,)


def test_run_without_output_works_in_a_read_only_transaction(db, dsn, engine):
    read_only_dsn = make_conninfo(dsn, options="-c default_transaction_read_only=on")
    assert pgdbscan.cluster(read_only_dsn, "pts", 1, 3, engine=engine).labels.tolist() == PTS_LABELS
    with db.transaction():
        db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        assert pgdbscan.cluster(db, "pts", 1, 3, engine=engine).labels.tolist() == PTS_LABELS
        with pytest.raises(pgdbscan.InputError, match="read-only"):
            pgdbscan.cluster(db, "pts", 1, 3, engine=engine, into="labels")


@pytest.mark.parametrize(
    "setting",
    [
        "extra_float_digits = -14",
        "bytea_output = escape",
        "DateStyle = German",
        "IntervalStyle = sql_standard",
        "search_path = ''",
        "enable_tidscan = off",
        "array_nulls = off",
        "transform_null_equals = on",
    ],
)
def test_session_settings_change_nothing(db, engine, setting):
    create_pts_table(
        db,
        ["POINT(0 0)", "POINT(0.30000000000000004 0)"],
        w=("real", [0.75, 1.25]),
        t=("date", ["2024-01-02"] * 2),
    )
    db.execute(f"SET {setting}")
    result = pgdbscan.cluster(
        db,
        "public.pts",
        0.1 + 0.2,
        2,
        weight="w",
        time="t",
        time_eps="1d",
        into="public.labels",
        engine=engine,
    )
    assert result.is_core.tolist() == [True, True]


def test_sqlalchemy_engine_is_accepted(db, sqlalchemy_engine, engine):
    pgdbscan.cluster(sqlalchemy_engine, "pts", 1, 3, into="labels", engine=engine)
    assert fetch_labels(db) == PTS_EXPECTED_ROWS
    assert sqlalchemy_engine.pool.checkedout() == 0


CONNECTION_FACTORIES = {
    "connection": sa.Engine.connect,
    "session": orm.Session,
    "scoped session": lambda engine: orm.scoped_session(orm.sessionmaker(engine)),
}


@pytest.mark.parametrize("kind", CONNECTION_FACTORIES)
def test_idle_sqlalchemy_connection_or_session_is_committed(db, sqlalchemy_engine, kind):
    with contextlib.closing(CONNECTION_FACTORIES[kind](sqlalchemy_engine)) as handle:
        pgdbscan.cluster(handle, "pts", 1, 3, into="labels")
        assert fetch_labels(db) == PTS_EXPECTED_ROWS


@pytest.mark.parametrize("kind", CONNECTION_FACTORIES)
@pytest.mark.parametrize(
    ("initial_statement", "cluster_count"),
    [(None, 2), (INSERT_CONNECTING_ROWS, 1)],
    ids=["empty transaction", "with rows"],
)
def test_sqlalchemy_transaction_is_not_committed(db, sqlalchemy_engine, kind, initial_statement, cluster_count):
    with contextlib.closing(CONNECTION_FACTORIES[kind](sqlalchemy_engine)) as handle:
        handle.begin()
        if initial_statement:
            handle.execute(sa.text(initial_statement))
        assert pgdbscan.cluster(handle, "pts", 1, 3, into="labels").clusters == cluster_count
        assert handle.scalar(sa.text("SELECT count(DISTINCT cluster_id) FROM labels")) == cluster_count
        handle.rollback()
    assert snapshot_database(db).keys() == {"pts"}


def test_another_sqlalchemy_driver_is_rejected():
    with pytest.raises(pgdbscan.InputError, match=r"postgresql\+psycopg://"):
        pgdbscan.cluster(sa.create_engine("sqlite://"), "pts", 1, 3)
