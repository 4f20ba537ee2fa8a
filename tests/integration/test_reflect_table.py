"""`reflect_table` describes an output as a SQLAlchemy table that joins to the caller's models."""

from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
from geoalchemy2 import Geography, Geometry
from geoalchemy2.shape import to_shape
from sqlalchemy import orm
from support.helpers import PTS_EXPECTED_ROWS, fetch_labels

import pgdbscan

pytestmark = pytest.mark.usefixtures("pts")


class Base(orm.DeclarativeBase):
    pass


class Point(Base):
    __tablename__ = "pts"
    point_id = orm.mapped_column("id", sa.Integer, primary_key=True)
    geom = orm.mapped_column(Geometry("POINT", 32632, spatial_index=False))


def test_outputs_join_to_models(db, sqlalchemy_engine):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    clusters = pgdbscan.summarize(db, "labels", into="summary").clusters
    assignment = pgdbscan.assign(db, "labels", "pts", into="assigned")
    with orm.Session(sqlalchemy_engine) as session:
        labels, summary, assigned = (
            pgdbscan.reflect_table(session, name, Base.metadata) for name in ("labels", "summary", "assigned")
        )
        query = sa.select(Point.point_id, labels.c.cluster_id, labels.c.kind).join(labels)
        assert sorted(session.execute(query)) == PTS_EXPECTED_ROWS
        query = sa.select(sa.func.coalesce(assigned.c.cluster_id, -1)).join_from(Point, assigned)
        assert session.scalars(query.order_by(Point.point_id)).all() == assignment.labels.tolist()

        outlines = session.scalars(sa.select(summary.c.outline).order_by(summary.c.cluster_id))
        assert list(map(to_shape, outlines)) == [cluster["outline"] for cluster in clusters]
        query = sa.select(Point.point_id, summary.c.cluster_id).join(summary, summary.c.outline.ST_Covers(Point.geom))
        assert sorted(session.execute(query)) == [row[:2] for row in PTS_EXPECTED_ROWS if row[1] is not None]
    assert (summary.c.outline.type.geometry_type, summary.c.center.type.srid) == ("MULTIPOLYGON", 32632)


def test_create_all_and_drop_all_ignore_the_output(db, dsn, sqlalchemy_engine):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    pgdbscan.reflect_table(dsn, "labels", Base.metadata)
    Base.metadata.drop_all(sqlalchemy_engine)
    assert fetch_labels(db) == PTS_EXPECTED_ROWS
    db.execute("DROP TABLE labels")
    Base.metadata.create_all(sqlalchemy_engine)
    assert not sa.inspect(sqlalchemy_engine).has_table("labels")


def test_model_of_another_schema_is_not_referenced(db):
    db.execute("CREATE SCHEMA tenant; CREATE TABLE tenant.pts AS TABLE pts")
    pgdbscan.cluster(db, "tenant.pts", 1, 3, into="labels")
    assert not pgdbscan.reflect_table(db, "labels", Base.metadata).foreign_keys
    tenant_table = Point.__table__.to_metadata(sa.MetaData(), schema="tenant")
    assert pgdbscan.reflect_table(db, "labels", tenant_table.metadata).c.id.references(tenant_table.c.id)


def test_column_types_and_quoted_names_in_the_callers_transaction(db, sqlalchemy_engine):
    db.execute("CREATE TYPE mood AS ENUM ('calm', 'tense'); CREATE DOMAIN code AS uuid")
    derive = {
        "code": "md5(id::text)::code", "mood": "'calm'::mood", "instant": "to_timestamp(0)", "tags": "ARRAY['a', 'b']",
        "location": "ST_Transform(geom, 4326)::geography", "o'clock": "true",
    }  # fmt: skip
    name = '''"Today's :labels"'''
    with db.transaction():
        pgdbscan.cluster(
            db, "pts", 1, 3, geom="geom", derive=derive, key=["id", "code"], include=[*derive][1:], into=name
        )
        table = pgdbscan.reflect_table(db, name, Base.metadata)
    assert ([column.name for column in table.primary_key], table.foreign_keys) == (["id", "code"], set())
    assert isinstance(table.c.code.type, sa.Uuid) and isinstance(table.c.location.type, Geography)
    assert table.c.instant.type.timezone
    query = sa.select(table).where(table.c.mood == "calm", table.c.tags.contains(["b"]))
    with sqlalchemy_engine.connect() as connection:
        assert [row.instant for row in connection.execute(query)] == [datetime(1970, 1, 1, tzinfo=UTC)] * 8


def test_other_tables_are_refused(db):
    with pytest.raises(pgdbscan.InputError, match="pts"):
        pgdbscan.reflect_table(db, "pts")
    pgdbscan.cluster(db, "pts", 1, 3, column="cluster_id")
    with pytest.raises(pgdbscan.InputError, match='in the column "cluster_id"'):
        pgdbscan.reflect_table(db, "pts")
    with pytest.raises(pgdbscan.InputError, match="metadata must be"):
        pgdbscan.reflect_table(db, "pts", Base)
