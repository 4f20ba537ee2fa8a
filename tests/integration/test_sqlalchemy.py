"""The SQLAlchemy state that decides which database, table and rows a run uses."""

import pytest
import sqlalchemy as sa
from geoalchemy2 import Geometry
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import event, orm
from support.helpers import PTS_EXPECTED_ROWS, PTS_LABELS, fetch_labels, snapshot_database

import pgdbscan

pytestmark = pytest.mark.usefixtures("pts")


class Base(orm.DeclarativeBase):
    pass


class Point(Base):
    __tablename__ = "pts"
    id = orm.mapped_column(sa.Integer, primary_key=True)
    geom = orm.mapped_column(Geometry("POINT", 32632))


class Unrelated(Base):
    __tablename__ = "unrelated"
    id = orm.mapped_column(sa.Integer, primary_key=True)


SOURCES = {"class": Point, "table": Point.__table__, "select": sa.select(Point).where(Point.id.in_(range(9)))}


def test_url_object(dsn):
    query = conninfo_to_dict(dsn) | {"options": "-c search_path=public -c work_mem=8MB"}
    for driver in ("postgresql", "postgresql+psycopg2"):
        assert pgdbscan.cluster(sa.URL.create(driver, query=query), "pts", 1, 3).labels.tolist() == PTS_LABELS
    with pytest.raises(pgdbscan.InputError, match="sqlite"):
        pgdbscan.cluster(sa.make_url("sqlite://"), "pts", 1, 3)


@pytest.mark.parametrize("mode", ["conditional_savepoint", "create_savepoint", "rollback_only", "control_fully"])
def test_session_leaves_its_connections_transaction_open(db, sqlalchemy_engine, mode):
    with sqlalchemy_engine.connect() as connection:
        transaction = connection.begin()
        pgdbscan.cluster(orm.Session(connection, join_transaction_mode=mode), "pts", 1, 3, into="labels")
        with pytest.raises(pgdbscan.InputError):
            pgdbscan.cluster(orm.Session(connection, join_transaction_mode=mode), "missing", 1, 3)
        assert transaction.is_active
        assert connection.scalar(sa.text("SELECT count(*) FROM labels")) == 8
        transaction.rollback()
    assert snapshot_database(db).keys() == {"pts"}


def test_session_on_an_idle_connection_is_committed(db, sqlalchemy_engine):
    with sqlalchemy_engine.connect() as connection:
        pgdbscan.cluster(orm.Session(connection), "pts", 1, 3, into="labels")
        assert not connection.in_transaction()
    assert fetch_labels(db) == PTS_EXPECTED_ROWS


@pytest.mark.parametrize("literal", [sa.literal("a\\b"), sa.literal("a\\b", literal_execute=True)])
@pytest.mark.parametrize("setting", ["on", "off"])
def test_backslashes_in_literals(db, literal, setting):
    db.execute(f"SET standard_conforming_strings = {setting}")
    query = sa.select(Point).where(Point.id <= sa.func.length(literal), sa.literal("_").like("\\_", "\\"))
    assert pgdbscan.cluster(db, query, 1, 3).rows == 3


@pytest.mark.parametrize("source", SOURCES)
def test_schema_translate_map(db, sqlalchemy_engine, source):
    db.execute("CREATE SCHEMA tenant; CREATE TABLE tenant.pts AS SELECT * FROM pts WHERE id < 4")
    options = {"schema_translate_map": {None: "tenant"}}
    engine = sqlalchemy_engine.execution_options(**options)
    with sqlalchemy_engine.connect() as connection, orm.Session(sqlalchemy_engine) as session:
        event.listen(session, "do_orm_execute", lambda state: state.update_execution_options(**options))
        for handle in (engine, orm.Session(engine), connection.execution_options(**options), session):
            assert pgdbscan.cluster(handle, SOURCES[source], 1, 3).rows == 3
    assert len(pgdbscan.suggest(engine, SOURCES[source], 2).curve) == 3
    assert pgdbscan.cluster(sqlalchemy_engine, SOURCES[source], 1, 3, into="labels").rows == 8
    assert pgdbscan.assign(engine, "labels", SOURCES[source]).rows == 3


def test_schema_translate_map_selects_the_table_of_a_label_column(db, sqlalchemy_engine):
    db.execute("CREATE SCHEMA tenant; CREATE TABLE tenant.pts AS TABLE pts")
    before = snapshot_database(db)["pts"]
    engine = sqlalchemy_engine.execution_options(schema_translate_map={None: "tenant"})
    pgdbscan.cluster(engine, Point, 1, 3, column="cluster_id", kind_column="kind")
    assert (fetch_labels(db, "tenant.pts"), snapshot_database(db)["pts"]) == (PTS_EXPECTED_ROWS, before)


def test_schema_translate_map_on_a_select(db):
    table = Point.__table__.to_metadata(sa.MetaData(), schema="placeholder")
    query = sa.select(table).execution_options(schema_translate_map={"placeholder": None})
    assert pgdbscan.cluster(db, query, 1, 3).labels.tolist() == PTS_LABELS


@pytest.mark.parametrize("source", SOURCES)
def test_session_binds(db, sqlalchemy_engine, source):
    with orm.Session(sa.create_engine("sqlite://"), binds={Point: sqlalchemy_engine}) as session:
        pgdbscan.cluster(session, SOURCES[source], 1, 3, into="labels")
    assert fetch_labels(db) == PTS_EXPECTED_ROWS
    with pytest.raises(pgdbscan.InputError, match="no bind"):
        pgdbscan.summarize(orm.Session(binds={Point: sqlalchemy_engine}), "labels")


def test_loader_criteria_on_a_select(db):
    for query in (sa.select(Point), sa.select(Point.id, Point.geom), sa.select(sa.select(Point).subquery())):
        filtered = query.options(orm.with_loader_criteria(Point, Point.id > 5))
        assert pgdbscan.cluster(db, filtered, 1, 3).keys.tolist() == [6, 7, 8]


@pytest.mark.parametrize("source", ["class", "select"])
def test_loader_criteria_from_a_listener(sqlalchemy_engine, source):
    factory = orm.sessionmaker(sqlalchemy_engine)

    @event.listens_for(factory, "do_orm_execute")
    def add_criteria(state):
        min_id = state.session.info["min_id"]
        state.statement = state.statement.options(orm.with_loader_criteria(Point, lambda cls: cls.id >= min_id))

    for min_id in (6, 3):
        with factory(info={"min_id": min_id}) as session:
            assert pgdbscan.cluster(session, SOURCES[source], 1, 3).keys.tolist() == list(range(min_id, 9))


def test_criteria_for_another_class_leave_the_source_a_table(db, sqlalchemy_engine):
    def add_criteria(state):
        state.statement = state.statement.options(orm.with_loader_criteria(Unrelated, Unrelated.id > 5))

    with orm.Session(sqlalchemy_engine) as session:
        event.listen(session, "do_orm_execute", add_criteria)
        pgdbscan.cluster(session, Point, 1, 3, column="cluster_id", kind_column="kind")
    assert fetch_labels(db, "pts") == PTS_EXPECTED_ROWS
