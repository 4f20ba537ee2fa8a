"""A psycopg2 engine, session or connection is replaced by a psycopg 3 connection with the same state."""

from contextlib import ExitStack, closing

import psycopg2
import pytest
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict
from psycopg2.extras import RealDictCursor
from sqlalchemy import event, orm
from support.helpers import PTS_EXPECTED_ROWS, PTS_LABELS, fetch_labels, fetch_value

import pgdbscan
from pgdbscan.postgres.psycopg2_adapter import clone_connection

pytestmark = pytest.mark.usefixtures("pts")

PTS = sa.Table("pts", sa.MetaData(), sa.Column("id", sa.Integer, primary_key=True))


@pytest.fixture
def create_engine(db, dsn):
    engines = []

    def create(url="postgresql+psycopg2://", **options):
        engines.append(sa.create_engine(url, **{"connect_args": conninfo_to_dict(dsn)} | options))
        return engines[-1]

    yield create
    for engine in engines:
        engine.dispose()


@pytest.fixture
def tenant(db, pts):
    """A table tenant.pts with the first three rows."""
    db.execute("CREATE SCHEMA tenant; CREATE TABLE tenant.pts AS SELECT * FROM pts WHERE id <= 3")


@pytest.mark.usefixtures("tenant")
def test_parameters_come_from_the_url_connect_args_or_creator(create_engine, dsn):
    parameters = conninfo_to_dict(dsn) | {"options": "-c search_path=tenant,public"}
    for engine in (
        create_engine(sa.URL.create("postgresql+psycopg2", query=parameters), connect_args={}),
        create_engine(connect_args=parameters),
        create_engine(creator=lambda: psycopg2.connect(**parameters)),
    ):
        assert pgdbscan.cluster(engine, "pts", 1, 3).rows == 3
        assert engine.pool.checkedout() == 0


def test_password_is_not_the_masked_one(dsn):
    parameters = {"password": "p@ss 'word"} | conninfo_to_dict(dsn)
    with closing(psycopg2.connect(**parameters)) as original, ExitStack() as stack:
        assert clone_connection(original, stack, in_transaction=False).info.password == parameters["password"]


@pytest.mark.usefixtures("tenant")
def test_schema_translate_map(db, create_engine):
    engine = create_engine(execution_options={"schema_translate_map": {None: "tenant"}})
    pgdbscan.cluster(engine, PTS, 1, 3, column="cluster_id", kind_column="kind")
    assert fetch_labels(db, "tenant.pts") == PTS_EXPECTED_ROWS[:3]


@pytest.mark.parametrize("reader", ["policy", "view", "function"])
def test_role_search_path_and_custom_settings_of_a_listener(db, create_engine, role, reader):
    limit = "current_setting('app.max_id', true)::int"
    db.execute(f"CREATE SCHEMA tenant AUTHORIZATION {role}; GRANT SELECT ON pts TO {role}")
    if reader == "function":
        db.execute(f"CREATE FUNCTION get_max_id() RETURNS int LANGUAGE sql STABLE RETURN {limit}")
        limit = "get_max_id()"
    if reader == "view":
        db.execute(f"SET ROLE {role}; CREATE VIEW tenant.pts AS SELECT * FROM pts WHERE id <= {limit}; RESET ROLE")
    else:
        db.execute(f"ALTER TABLE pts ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON pts USING (id <= {limit})")
    with orm.Session(create_engine()) as session:
        statement = f"SET LOCAL ROLE {role}; SET LOCAL search_path = tenant, public; SET LOCAL app.max_id = 3"
        event.listen(session, "after_begin", lambda _, __, connection: connection.exec_driver_sql(statement))
        pgdbscan.cluster(session, "pts", 1, 3, into="labels")
        assert not session.in_transaction()
    assert fetch_labels(db, "tenant.labels") == PTS_EXPECTED_ROWS[:3]
    assert fetch_value(db, "SELECT tableowner FROM pg_tables WHERE tablename = 'labels'") == role


def test_transaction_is_refused_and_left_open(db, dsn, create_engine):
    engine = create_engine()
    with engine.connect() as connection, orm.Session(engine) as session, closing(psycopg2.connect(dsn)) as driver:
        for caller, execute in [
            (connection, connection.exec_driver_sql),
            (session, lambda text: session.execute(sa.text(text))),
            (driver, driver.cursor().execute),
        ]:
            execute("CREATE TABLE uncommitted ()")
            with pytest.raises(pgdbscan.InputError, match="psycopg2 transaction"):
                pgdbscan.cluster(caller, "pts", 1, 3)
            execute("DROP TABLE uncommitted")
            caller.commit()
            assert pgdbscan.cluster(caller, "pts", 1, 3).labels.tolist() == PTS_LABELS
        assert (connection.in_transaction(), session.in_transaction(), driver.info.transaction_status) == (0, 0, 0)


def test_autocommit_connection_has_no_transaction(create_engine):
    with create_engine(isolation_level="AUTOCOMMIT").connect() as connection:
        connection.exec_driver_sql("SELECT 1")
        assert pgdbscan.cluster(connection, "pts", 1, 3).labels.tolist() == PTS_LABELS


def test_read_only_engine_cannot_write(create_engine):
    with pytest.raises(pgdbscan.InputError, match="read-only"):
        pgdbscan.cluster(create_engine(execution_options={"postgresql_readonly": True}), "pts", 1, 3, into="labels")


def test_shadowing_temporary_table_and_closed_connection_are_refused(dsn):
    with closing(psycopg2.connect(dsn, cursor_factory=RealDictCursor)) as connection:
        connection.cursor().execute("CREATE TEMPORARY TABLE pts ()")
        connection.commit()
        with pytest.raises(pgdbscan.InputError, match='temporary table "pts"'):
            pgdbscan.cluster(connection, "pts", 1, 3)
    with pytest.raises(pgdbscan.DatabaseError, match="closed"):
        pgdbscan.cluster(connection, "pts", 1, 3)
