import datetime
import uuid
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.helpers import PTS_LABELS, create_pts_table, fetch_columns, fetch_value

import pgdbscan

ISOLATED_POINTS = ["POINT(0 0)", "POINT(10 0)", "POINT(20 0)"]
KEY_COLUMN_TYPES = {"a": "text", "b": "integer", "c": "varchar"}
ASCENDING_KEYS = {
    "smallint": [-32768, 0, 32767],
    "integer": [-(2**31), 0, 2**31 - 1],
    "bigint": [-(2**63), 2**53 + 1, 2**63 - 1],
    "uuid": [uuid.UUID(int=number) for number in (1, 2**64, 2**127)],
    "text": ["", "Z", "a\\%'é"],
    "varchar(9)": ["B", "a", "ä"],
    "char(2)": ["a ", "ab", "b "],
    "numeric": [Decimal("-1.5"), Decimal(9), Decimal(10)],
    "float8": [-0.5, 9.0, 10.0],
    "date": [datetime.date(year, 1, 1) for year in (1999, 2000, 2001)],
    "timestamptz": [datetime.datetime(year, 1, 1, tzinfo=datetime.UTC) for year in (1999, 2000, 2001)],
}


def create_keyed_table(db, sql_type, ascending):
    create_pts_table(db, ISOLATED_POINTS, id=(sql_type, [ascending[2], ascending[0], ascending[1]]))


@pytest.mark.parametrize("sql_type", ASCENDING_KEYS)
def test_clusters_are_numbered_in_key_order(db, engine, sql_type):
    create_keyed_table(db, sql_type, ASCENDING_KEYS[sql_type])
    for _ in range(2):  # a new table, then a rewrite
        result = pgdbscan.cluster(db, "pts", 1, 1, into="labels", engine=engine)
        assert result.keys.tolist() == ASCENDING_KEYS[sql_type]
        assert fetch_value(db, "SELECT array_agg(id ORDER BY cluster_id) FROM labels") == ASCENDING_KEYS[sql_type]
    assert fetch_columns(db, "labels")[0] == fetch_columns(db, "pts")[0]
    pgdbscan.cluster(db, "pts", 1, 1, column="c", engine=engine)
    assert fetch_value(db, "SELECT array_agg(id ORDER BY c) FROM pts") == ASCENDING_KEYS[sql_type]


def test_integer_keys_are_int64_and_others_objects(db):
    create_keyed_table(db, "smallint", [1, 2, 3])
    assert pgdbscan.cluster(db, "pts", 1, 1).keys.dtype == np.int64
    assert pgdbscan.cluster(db, "pts", 1, 1, derive={"name": "id::text"}, key="name").keys.dtype == object
    empty_result = pgdbscan.cluster(db, "pts", 1, 1, derive={"name": "id::text"}, key="name", where="false")
    assert empty_result.keys.dtype == object


def test_text_sorts_by_bytes_whatever_its_collation(db, engine):
    db.execute("CREATE COLLATION english (provider = icu, locale = 'en')")
    create_keyed_table(db, "text COLLATE english", ["B", "_", "a"])
    assert fetch_value(db, "SELECT array_agg(id ORDER BY id) FROM pts") == ["_", "a", "B"]
    assert pgdbscan.cluster(db, "pts", 1, 1, into="labels", engine=engine).keys.tolist() == ["B", "_", "a"]


@pytest.mark.parametrize(
    ("definition", "ascending"),
    [
        ("CREATE DOMAIN custom AS integer NOT NULL CHECK (VALUE > 0)", [1, 2, 10]),
        ("CREATE DOMAIN code AS varchar(3); CREATE DOMAIN custom AS code NOT NULL", ["1", "10", "2"]),
        ("CREATE TYPE custom AS ENUM ('low', 'mid', 'high')", ["low", "mid", "high"]),
        ("CREATE EXTENSION citext; CREATE DOMAIN custom AS citext", ["a", "b", "c"]),
    ],
)
def test_keys_of_custom_types(db, engine, definition, ascending):
    db.execute(definition)
    create_keyed_table(db, "custom", ascending)
    for target in ({"into": "labels"}, {"into": "labels"}, {"column": "c"}):
        assert pgdbscan.cluster(db, "pts", 1, 1, engine=engine, **target).keys.tolist() == ascending
    assert fetch_value(db, "SELECT count(*) FROM pts JOIN labels USING (id) WHERE c = cluster_id") == 3


def test_composite_key_sorts_column_by_column(db, engine):
    create_pts_table(db, ISOLATED_POINTS, region=("text", "baa"), number=("integer", [1, 10, 9]))
    db.execute("ALTER TABLE pts ADD PRIMARY KEY (region, number)")
    result = pgdbscan.cluster(db, "pts", 1, 1, into="labels", engine=engine)
    assert result.keys.tolist() == [("a", 9), ("a", 10), ("b", 1)]
    assert db.execute("TABLE labels ORDER BY 3").fetchall() == [
        ("a", 9, 0, "core"), ("a", 10, 1, "core"), ("b", 1, 2, "core"),
    ]  # fmt: skip


def test_key_column_may_be_a_group_too(db, engine):
    create_pts_table(db, ["POINT(0 0)"] * 3, region=("text", "aab"))
    pgdbscan.cluster(db, "pts", 1, 2, key=["region", "id"], group_by="region", into="labels", engine=engine)
    assert db.execute("TABLE labels ORDER BY id").fetchall() == [
        ("a", 1, 0, "core"), ("a", 2, 0, "core"), ("b", 3, None, "noise"),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("columns", "expected_key"),
    [
        ("id int, a int UNIQUE, b int PRIMARY KEY", "b"),
        ("id int, a int UNIQUE", "a"),
        ("a int UNIQUE, b int NOT NULL UNIQUE", "b"),
        ("gid int, fid int, id int", "id"),
        ("gid int, fid int", "fid"),
        ('"GID" int', "GID"),
    ],
)
def test_default_key(db, columns, expected_key):
    db.execute(f"CREATE TABLE t ({columns}, geom geometry)")
    pgdbscan.cluster(db, "t", 1, 1, into="labels")
    assert fetch_columns(db, "labels")[0] == f"{expected_key} integer"


def test_partial_index_is_no_key(db):
    db.execute("CREATE TABLE t (a int, id int, geom geometry); CREATE UNIQUE INDEX ON t (a) WHERE a > 0")
    pgdbscan.cluster(db, "t", 1, 1, into="labels")
    assert fetch_columns(db, "labels")[0] == "id integer"


def test_suggested_key_can_be_added(db, pts):
    db.execute("ALTER TABLE pts DROP COLUMN id")
    with pytest.raises(pgdbscan.InputError, match="no primary key") as exc_info:
        pgdbscan.cluster(db, "pts", 1, 3)
    db.execute(exc_info.value.hint.partition("add one: ")[2])
    assert pgdbscan.cluster(db, "pts", 1, 3).labels.tolist() == PTS_LABELS


def test_text_keys_survive_another_client_encoding(db, engine):
    create_keyed_table(db, "text", ["a", "é", "ü"])
    db.execute("SET client_encoding = latin1")
    assert pgdbscan.cluster(db, "pts", 1, 1, into="étiquettes", engine=engine).keys.tolist() == [
        "a",
        "é",
        "ü",
    ]
    assert fetch_value(db, "SELECT count(*) FROM pts JOIN étiquettes USING (id)") == 3


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(
            st.text("ab\x01é€", max_size=3).map("a long common start/".__add__) | st.text("ab", max_size=2),
            st.sampled_from([-(2**31), -1, 0, 1, 256]),
            st.text("a\x01", max_size=9),
        ),
        max_size=60,
        unique=True,
    )
)
def test_client_key_order_matches_the_server(db, keys):
    columns = {name: (kind, [key[n] for key in keys]) for n, (name, kind) in enumerate(KEY_COLUMN_TYPES.items())}
    create_pts_table(db, ["POINT(0 0)"] * len(keys), **columns)
    expected = db.execute('SELECT a, b, c FROM pts ORDER BY a COLLATE "C", b, c COLLATE "C"').fetchall()
    assert pgdbscan.cluster(db, "pts", 1, 1, key=list(KEY_COLUMN_TYPES)).keys.tolist() == expected
