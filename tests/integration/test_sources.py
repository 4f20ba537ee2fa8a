import psycopg
import pytest
import sqlalchemy as sa
from geoalchemy2 import Geometry, WKTElement
from psycopg import sql
from sqlalchemy import orm
from support.helpers import (
    PTS_EXPECTED_ROWS,
    PTS_LABELS,
    create_pts_table,
    fetch_labels,
    fetch_value,
    make_role_dsn,
    quote_identifier,
)

import pgdbscan

RELATIONS = {
    "view": "CREATE VIEW source AS TABLE pts",
    "materialized view": """
        CREATE MATERIALIZED VIEW source AS TABLE pts;
        CREATE INDEX ON source USING gist (geom)""",
    "unlogged": "CREATE UNLOGGED TABLE source AS TABLE pts",
    "partitioned": """
        CREATE TABLE source (LIKE pts INCLUDING ALL) PARTITION BY HASH (id);
        CREATE TABLE part_0 PARTITION OF source FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE part_1 PARTITION OF source FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO source TABLE pts""",
    "inherited": """
        CREATE TABLE source (LIKE pts INCLUDING ALL);
        CREATE TABLE child (extra text) INHERITS (source);
        CREATE INDEX ON child USING gist (geom);
        INSERT INTO source SELECT * FROM pts WHERE id % 2 = 0;
        INSERT INTO child SELECT * FROM pts WHERE id % 2 = 1""",
    "domain": """
        CREATE DOMAIN place AS geometry(Point, 32632);
        CREATE TABLE source AS SELECT id, geom::place FROM pts""",
    "with dead rows and a dropped column": """
        CREATE TABLE source (gone text, LIKE pts INCLUDING ALL);
        ALTER TABLE source DROP COLUMN gone;
        INSERT INTO source SELECT id + 10, geom FROM pts UNION ALL TABLE pts;
        DELETE FROM source WHERE id > 10;
        UPDATE source SET id = id""",
    "with M": "CREATE TABLE source AS SELECT id, ST_Force3DM(geom, id * 100) AS geom FROM pts",
}
PTS = sa.Table(
    "pts",
    sa.MetaData(),
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("geom", Geometry("POINT", 32632)),
    sa.Column("note", sa.Text),
)


@pytest.mark.parametrize("relation", RELATIONS)
def test_every_kind_of_relation(db, dsn, pts, engine, relation):
    db.execute(RELATIONS[relation])
    pgdbscan.cluster(dsn, "source", 1, 3, into="labels", engine=engine, jobs=1)
    assert fetch_labels(db) == PTS_EXPECTED_ROWS


@pytest.mark.parametrize("relation", ["partitioned", "inherited"])
def test_label_column_is_written_to_every_child_table(db, pts, relation):
    db.execute(RELATIONS[relation])
    pgdbscan.cluster(db, "source", 1, 3, column="cluster_id", kind_column="kind")
    assert fetch_labels(db, "source") == PTS_EXPECTED_ROWS


def test_table_without_partitions_is_empty(db, dsn, pts, engine):
    db.execute("CREATE TABLE source (LIKE pts INCLUDING ALL) PARTITION BY HASH (id)")
    assert pgdbscan.cluster(dsn, "source", 1, 3, engine=engine).rows == 0


def test_temporary_table(db, pts, engine):
    db.execute("CREATE TEMPORARY TABLE source (LIKE pts INCLUDING ALL); INSERT INTO source TABLE pts")
    assert pgdbscan.cluster(db, "source", 1, 3, engine=engine).labels.tolist() == PTS_LABELS


def test_foreign_table(db, dsn, pts, engine):
    path = fetch_value(db, "SELECT current_setting('data_directory') || '/' || current_database() || '.tsv'")
    db.execute(
        sql.SQL("""
            COPY pts TO {0};
            CREATE EXTENSION file_fdw;
            CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
            CREATE FOREIGN TABLE source (id integer, geom geometry(Point, 32632))
                SERVER files OPTIONS (filename {0});
            CREATE TABLE parent (LIKE pts INCLUDING INDEXES);
            ALTER FOREIGN TABLE source ALTER id SET NOT NULL, INHERIT parent""").format(path)
    )
    for source in ("source", "parent"):
        assert pgdbscan.cluster(dsn, source, 1, 3, engine=engine).labels.tolist() == PTS_LABELS


@pytest.mark.parametrize(
    "query",
    [
        sql.SQL("SELECT id, geom FROM {} WHERE 'a%' LIKE {}").format(sql.Identifier("pts"), "a\\%"),
        sql.SQL("WITH p AS (TABLE pts) SELECT * FROM p ORDER BY id DESC;\n"),
        sql.SQL("TABLE pts -- all of it"),
        sql.SQL("SELECT id, geom, $body$ $a $1 {} $body$ AS text FROM pts"),
        sql.Identifier("public", "pts"),
    ],
)
def test_psycopg_query(db, pts, engine, query):
    pgdbscan.cluster(db, query, 1, 3, into="labels", engine=engine)
    assert fetch_labels(db) == PTS_EXPECTED_ROWS


def test_volatile_query_is_clustered_as_it_was_read_once(db, engine):
    query = sql.SQL("SELECT id, ST_Point(floor(random() * 5) * 10, 0) AS geom FROM generate_series(1, 99) AS id")
    pgdbscan.cluster(db, query, 1, 1, into="labels", include="geom", engine=engine)
    assert fetch_value(db, "SELECT max(n) FROM (SELECT count(DISTINCT geom) n FROM labels GROUP BY cluster_id) c") == 1


@pytest.mark.parametrize("note", ["100%", "%s %(id)s", "back\\slash", "it's :bound $1"])
def test_sqlalchemy_select_with_bound_values(db, pts, note):
    db.execute("ALTER TABLE pts ADD note text")
    db.execute("UPDATE pts SET note = %s WHERE id > 3", [note])
    query = sa.select(PTS).where(PTS.c.note == note, PTS.c.id.in_([3, 4, 5, 6, 7]), PTS.c.id % 7 > 0)
    result = pgdbscan.cluster(db, query, 1, 3)
    assert (result.keys.tolist(), result.labels.tolist()) == ([4, 5, 6], [0, 0, 0])


def test_sqlalchemy_select_with_spatial_functions(db, pts, engine):
    distance_filter = PTS.c.geom.ST_DWithin(WKTElement("POINT(0 5)", 32632), 20)
    query = sa.select(PTS.c.id, PTS.c.geom.ST_Buffer(0.1).ST_Centroid().label("center")).where(distance_filter)
    assert pgdbscan.cluster(db, query, 1.1, 3, engine=engine).labels.tolist() == PTS_LABELS[:6]


def test_other_sqlalchemy_queries(db, pts):
    base_query = sa.select(PTS.c.id, PTS.c.geom)
    for query in (
        sa.union_all(base_query.where(PTS.c.id < 3), base_query.where(PTS.c.id >= 3)),
        sa.select(base_query.cte()),
        base_query.order_by(PTS.c.id).limit(20),
        sa.text("SELECT * FROM pts WHERE id % 99 > :least").bindparams(least=0).columns(),
    ):
        assert pgdbscan.cluster(db, query, 1, 3).labels.tolist() == PTS_LABELS


def test_sqlalchemy_select_with_an_unbound_parameter_is_rejected(db, pts):
    with pytest.raises(pgdbscan.InputError, match="least"):
        pgdbscan.cluster(db, sa.select(PTS.c.id, PTS.c.geom).where(PTS.c.id > sa.bindparam("least")), 1, 3)


def test_geoalchemy_table_or_mapped_class(db, pts):
    class Base(orm.DeclarativeBase):
        pass

    class Place(Base):
        __tablename__ = "My Places"
        __table_args__ = ({"schema": "public"},)
        number = orm.mapped_column("Code", sa.Integer, primary_key=True)
        shape = orm.mapped_column(Geometry("POINT", 32632))

    db.execute('CREATE VIEW "My Places" ("Code", shape) AS TABLE pts')
    for source in (Place, Place.__table__):
        assert pgdbscan.cluster(db, source, 1, 3).labels.tolist() == PTS_LABELS
    assert pgdbscan.cluster(db, sa.select(Place).where(Place.number > 3), 1, 3, key="Code").rows == 5


def test_mapped_subclass_selects_only_its_rows(db, pts):
    class Base(orm.DeclarativeBase):
        pass

    class Place(Base):
        __table__ = PTS.to_metadata(Base.metadata)
        __mapper_args__ = {"polymorphic_on": "note"}  # noqa: RUF012

    class Shop(Place):
        __mapper_args__ = {"polymorphic_identity": "shop"}  # noqa: RUF012

    db.execute("ALTER TABLE pts ADD note text; UPDATE pts SET note = 'shop' WHERE id < 4")
    assert pgdbscan.cluster(db, Shop, 1, 3).keys.tolist() == [1, 2, 3]


def test_row_level_security_hides_rows(db, dsn, pts, role, engine):
    db.execute(f"""
        ALTER TABLE pts ENABLE ROW LEVEL SECURITY;
        CREATE POLICY some_rows ON pts USING (id > 1);
        GRANT SELECT ON pts TO {role};
        SET ROLE {role}""")
    for database in (db, make_role_dsn(dsn, role)):
        assert pgdbscan.cluster(database, "pts", 1, 3, engine=engine).labels.tolist() == [
            -1,
            -1,
            0,
            0,
            0,
            -1,
            -1,
        ]


def test_column_level_privileges_suffice(db, dsn, pts, role, engine):
    db.execute(f"ALTER TABLE pts ADD secret text; GRANT SELECT (id, geom) ON pts TO {role}")
    for options in ({}, {"derive": {"w": "1"}, "weight": "w"}):
        result = pgdbscan.cluster(make_role_dsn(dsn, role), "pts", 1, 3, engine=engine, **options)
        assert result.labels.tolist() == PTS_LABELS


def test_postgis_in_a_schema_off_the_search_path(create_database):
    with psycopg.connect(create_database(), autocommit=True) as db:
        db.execute('CREATE SCHEMA "Gis"; CREATE EXTENSION postgis SCHEMA "Gis"; SET search_path = public, "Gis"')
        create_pts_table(
            db,
            ["POINT(0 0 0)", "POINT(1 0 0)", "POINT(9 0 0)", "LINESTRING(9 1 0,9 5 0)"],
            srid=3857,
            index=True,
        )
        db.execute("RESET search_path")
        for eps, measure in ((1, "planar"), ("1.1m", None)):
            result = pgdbscan.cluster(db, "pts", eps, 2, into="labels", measure=measure)
            assert result.labels.tolist() == [0, 0, 1, 1]
            for engine in ("index", "grid"):
                for options in ({"column": "c"}, {"use_z": True}, {"into": "layer", "include": "geom"}):
                    result = pgdbscan.cluster(
                        db, "pts", eps, 2, where="id < 4", engine=engine, measure=measure, **options
                    )
                    assert result.labels.tolist() == [0, 0, -1]
        with pytest.raises(pgdbscan.InputError, match="points only"):
            pgdbscan.cluster(db, "pts", "1m", 2, use_z=True)


@pytest.mark.parametrize(
    "special_name", ['a"b', "it's", "a.b", "100%s %I", "Mixed Case", "$a$b$body$ $1", "{x}\\", "ü;--"]
)
def test_names_with_special_characters(db, dsn, pts, engine, special_name):
    source, target = quote_identifier(special_name, special_name), quote_identifier(special_name, f"{special_name} out")
    key, geom, constant_column, label = (f"{special_name} {suffix}" for suffix in ("key", "geom", "one", "label"))
    db.execute(f"""
        CREATE SCHEMA {quote_identifier(special_name)};
        CREATE TABLE {source} ({quote_identifier(key)}, {quote_identifier(geom)}, {quote_identifier(constant_column)})
            AS SELECT *, 1 FROM pts;
        CREATE INDEX ON {source} USING gist ({quote_identifier(geom)})""")
    options = {
        "key": key,
        "geom": geom,
        "group_by": constant_column,
        "weight": constant_column,
        "time": constant_column,
        "time_eps": 0,
    }
    for output in ({"into": target, "include": geom},) * 2 + ({"column": label, "kind_column": special_name},):
        pgdbscan.cluster(db, source, 1, 3, engine=engine, **options, **output)
    assert (
        db.execute(f"SELECT {quote_identifier(key)}, cluster_id, kind FROM {target} ORDER BY 1").fetchall()
        == PTS_EXPECTED_ROWS
    )
    select_list = ", ".join(map(quote_identifier, (key, label, special_name)))
    labels_query = f"SELECT {select_list} FROM {source} ORDER BY 1"
    assert db.execute(labels_query).fetchall() == PTS_EXPECTED_ROWS
    assert pgdbscan.read_metadata(db, target)["parameters"]["source"] == source
    assert pgdbscan.cluster(db, source, 1, 3, engine=engine, z=constant_column, **options).labels.tolist() == PTS_LABELS
    db.execute(f"UPDATE {source} SET {quote_identifier(key)} = 1")
    with pytest.raises(pgdbscan.InputError, match="one of 8"):
        pgdbscan.cluster(db, source, 1, 3, engine=engine, **options)


@pytest.mark.parametrize("name", ["derived", "source", "old", "new", "changes", "blank", "candidate", "chunk"])
def test_names_that_collide_with_internal_aliases(db, pts, engine, name):
    internal_names = (
        "row_geometry weight time_value rank number row_id table_id key_1 operand is_near address is_deleted"
        " source_geometry key_count row_hash key_hash geometry_hash"
    )
    columns = ", ".join(f"1 AS {column}" for column in internal_names.split())
    db.execute(f'CREATE TABLE "{name}" AS SELECT id AS "{name}", geom, {columns} FROM pts')
    db.execute(f'CREATE INDEX ON "{name}" USING gist (geom)')
    options = {"key": name, "derive": {"w": "weight"}, "weight": "w", "group_by": ["rank", "address"]}
    for output in ({}, {"column": "c"}, *[{"into": "labels", "include": ["row_geometry", "is_deleted"]}] * 2):
        result = pgdbscan.cluster(db, quote_identifier(name), 1, 3, engine=engine, **options, **output)
        assert result.labels.tolist() == PTS_LABELS


def test_names_follow_sql_identifier_rules(db, pts):
    db.execute('CREATE TABLE "PTS" AS TABLE pts LIMIT 2')
    assert [pgdbscan.cluster(db, name, 1, 3).rows for name in ("PTS", '"PTS"', "Public.pts")] == [8, 2, 8]


def test_filter_and_derived_columns_use_the_callers_search_path(db, pts, engine):
    db.execute("""
        CREATE SCHEMA user_schema; SET search_path = user_schema, public;
        CREATE FUNCTION half(integer) RETURNS integer RETURN $1 / 2""")
    options = {"where": "half(pts.id) < 2 -- the first three", "derive": {"w": "half(2)"}, "weight": "w"}
    assert pgdbscan.cluster(db, "pts", 1, 3, into="labels", engine=engine, **options).output == "user_schema.labels"
    assert fetch_labels(db) == PTS_EXPECTED_ROWS[:3]


def test_filter_excludes_invalid_rows(db, engine):
    create_pts_table(db, ["POINT(0 0)", "POINT(0 0)", "POINT(0 0)", "POINT(0 0)"], srid=4326, h=("text", "11x1"))
    db.execute("UPDATE pts SET geom = ST_SetSRID(geom, 3857) WHERE id = 4; CREATE INDEX ON pts USING gist (geom)")
    for eps in ("1deg", "1m"):
        for options in ({}, {"derive": {"height": "h::int"}, "z": "height"}):
            result = pgdbscan.cluster(db, "pts", eps, 2, where="id < 3", engine=engine, **options)
            assert result.labels.tolist() == [0, 0]


def test_derived_geometry(db, pts, engine):
    db.execute("CREATE TABLE plain AS SELECT id, ST_X(geom) AS x FROM pts")
    result = pgdbscan.cluster(db, "plain", 1, 3, derive={"geom": "ST_Point(x, 0)"}, engine=engine)
    assert result.labels.tolist() == PTS_LABELS


@pytest.mark.parametrize("column_type", ["geometry", "geography", "geometry(Point, 4326)", "geometry(Polygon, 3857)"])
@pytest.mark.parametrize("row_count", [0, 2])
def test_table_without_usable_rows_is_no_error(db, column_type, row_count):
    create_pts_table(db, [None] * row_count, type=column_type, index=True, n=("integer", [1] * row_count))
    all_options = {"group_by": "n", "weight": "n", "time": "n", "time_eps": 1, "z": "n", "min_cluster_size": 2}
    for engine in ("auto", "index"):
        for options in ({}, all_options):
            result = pgdbscan.cluster(db, "pts", "1m", 1, into="labels", overwrite=True, engine=engine, **options)
            assert (result.rows, result.clusters, result.skipped) == (row_count, 0, row_count)
            assert fetch_labels(db) == [(1, None, "skipped"), (2, None, "skipped")][:row_count]
