"""Settings, encodings and transaction states of the caller's connection."""

import contextlib
import datetime as dt
import time

import psycopg
import pytest
from psycopg.conninfo import make_conninfo
from support.helpers import (
    PTS_EXPECTED_ROWS,
    PTS_LABELS,
    call_at_step,
    create_pts_table,
    fetch_labels,
    fetch_value,
    snapshot_database,
)

import pgdbscan
from pgdbscan.postgres.literals import convert_to_escape_strings
from pgdbscan.postgres.locks import retry_on_lock_timeout
from pgdbscan.postgres.session import open_session

pytestmark = pytest.mark.usefixtures("pts")

LOCK_TIMEOUT_MS = "SELECT setting::int FROM pg_settings WHERE name = 'lock_timeout'"
STYLES = [
    "DateStyle = German",
    "DateStyle = 'SQL, DMY'",
    "DateStyle = 'Postgres, DMY'; SET IntervalStyle = iso_8601",
    "DateStyle = 'ISO, DMY'; SET IntervalStyle = sql_standard",
]


def run_every_function(db, directory, text):
    """Call each public function on a loaded table whose name, keys and filter contain `text`."""
    rows = [f"{text}{x},{x / 1e5},0,2024-02-01 10:00:00+00,2024-02-01" for x in (0, 1, 2, 900)]
    (directory / "in.csv").write_text("\n".join(["id,lon,lat,seen,day", *rows]), "utf-8")
    table, labels = f"places_{text}", f"labels_{text}"
    assert pgdbscan.load(db, directory / "in.csv", table).rows == 4
    result = pgdbscan.cluster(db, table, "2m", 2, where=f"id <> '{text}'", time="seen", time_eps="1 day", into=labels)
    assert (result.keys[0], result.labels.tolist()) == (f"{text}0", [0, 0, 0, -1])
    assert len(pgdbscan.suggest(db, table, 2).curve) == 4
    [cluster] = pgdbscan.summarize(db, labels, aggregates={"first": "min(id)", "last": "max(seen)"}).clusters
    assert (cluster["first"], cluster["last"]) == (f"{text}0", dt.datetime(2024, 2, 1, 10, tzinfo=dt.UTC))
    assert pgdbscan.assign(db, labels, table).labels.tolist() == [0, 0, 0, -1]
    assert pgdbscan.plot(db, labels, directory / "map.html").clusters == 1
    pgdbscan.export(db, labels, directory / "out.csv")
    assert f'"{text}0",2024-02-01T10:00:00Z,2024-02-01,0,' in (directory / "out.csv").read_text("utf-8")
    assert pgdbscan.refresh(db, labels).reclustered == 4


@pytest.mark.parametrize("setting", [*STYLES[::2], "standard_conforming_strings = off"])
def test_every_function_works_under_a_setting(db, tmp_path, setting):
    db.execute(f"SET {setting}")
    run_every_function(db, tmp_path, "a")


@pytest.mark.parametrize("setting", STYLES)
def test_user_sql_is_evaluated_under_the_callers_styles(db, setting):
    create_pts_table(db, ["POINT(0 0)"] * 3, seen=("timestamptz", ["2024-01-02", "2024-02-01", "2024-02-03"]))
    db.execute(f"SET {setting}")
    format_value = "max(seen)::text || (max(seen) - min(seen))::text"
    expected_text = fetch_value(db, f"SELECT {format_value} FROM pts WHERE id > 1")
    assert pgdbscan.cluster(db, "pts", 1, 1, where="seen >= '01/02/2024'", into="labels").rows == 2
    aggregates = {"span": "max(seen) - min(seen)", "first": "min(seen)", "as_text": format_value}
    with db.transaction():
        [cluster] = pgdbscan.summarize(db, "labels", aggregates=aggregates).clusters
        assert fetch_value(db, f"SELECT {format_value} FROM pts WHERE id > 1") == expected_text
    assert (cluster["size"], cluster["span"], cluster["as_text"]) == (2, dt.timedelta(2), expected_text)
    assert cluster["first"].date() == dt.date(2024, 2, 1)
    keys = pgdbscan.assign(db, "labels", "pts", key="seen").keys
    assert [key.date().isoformat() for key in keys] == ["2024-01-02", "2024-02-01", "2024-02-03"]


def test_filter_is_parsed_under_the_callers_standard_conforming_strings(db):
    db.execute("SET standard_conforming_strings = off")
    assert pgdbscan.cluster(db, "pts", 1, 3, where=r"id <= length('a\\b')").rows == 3
    pgdbscan.install(db)
    db.execute("SELECT pgdbscan.cluster_into('pts', 'labels', 1, 3, filter => %s)", [r"id <= length('a\\b')"])
    assert fetch_labels(db) == PTS_EXPECTED_ROWS[:3]
    assert pgdbscan.track(db, "labels").tracked


@pytest.mark.parametrize(
    "expression",
    [
        r"'\d''\'",
        "'a'\n  '\\d'",
        r"E'\'\\' || '\s'",
        "-- it's\n'\\w'",
        "E'a'\n'\\n'",
        r"""'\s' AS "it's\" """,
    ],
)
def test_converted_literals_keep_their_value(db, expression):
    expected = fetch_value(db, f"SELECT {expression}")
    for setting in ("on", "off"):
        db.execute(f"SET standard_conforming_strings = {setting}")
        assert fetch_value(db, convert_to_escape_strings(f"SELECT {expression}")) == expected


def test_sql_ascii_database(db, dsn, tmp_path):
    name = f"{db.info.dbname}_ascii"
    with contextlib.ExitStack() as stack:
        db.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING SQL_ASCII LOCALE 'C'")
        stack.callback(db.execute, f"DROP DATABASE {name} WITH (FORCE)")
        ascii_dsn = make_conninfo(dsn, dbname=name)
        connection = stack.enter_context(psycopg.connect(ascii_dsn))
        connection.execute("CREATE EXTENSION postgis")
        run_every_function(connection, tmp_path, "é")
        assert connection.info.encoding == "ascii"
        connection.commit()
        assert pgdbscan.cluster(ascii_dsn, "places_é", "2m", 2, engine="index", jobs=2).keys[0] == "é0"
        assert pgdbscan.track(ascii_dsn, "labels_é").tracked
        connection.execute(r"UPDATE places_é SET id = id || E'\xe9'".encode())
        with pytest.raises(pgdbscan.InputError, match="client_encoding"):
            pgdbscan.cluster(connection, "places_é", "2m", 2)


def test_with_hold_cursor_stays_open(db):
    db.execute("DECLARE held CURSOR WITH HOLD FOR SELECT id FROM pts ORDER BY id")
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    assert (fetch_labels(db), fetch_value(db, "FETCH held")) == (PTS_EXPECTED_ROWS, 1)


def test_pipeline_mode_is_rejected(db):
    with db.pipeline(), pytest.raises(pgdbscan.InputError, match="pipeline mode"):
        pgdbscan.cluster(db, "pts", 1, 3)
    assert pgdbscan.cluster(db, "pts", 1, 3).labels.tolist() == PTS_LABELS


def test_expired_timeout_is_reported(db):
    """Before PostgreSQL 17, statement_timeout is the only limit on a run."""
    name = "transaction_timeout" if db.info.server_version >= 170000 else "statement_timeout"
    db.execute(f"SET {name} = 300")
    with pytest.raises(pgdbscan.DatabaseError, match=name):
        pgdbscan.cluster(
            db, "pts", 1, 3, where="pg_sleep(1) IS NULL", progress=call_at_step("planning", lambda: time.sleep(0.4))
        )


def test_deferred_foreign_keys(db):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    db.execute("""
        ALTER TABLE pts ADD parent integer REFERENCES pts DEFERRABLE INITIALLY DEFERRED;
        ALTER TABLE labels ADD FOREIGN KEY (id) REFERENCES pts DEFERRABLE INITIALLY DEFERRED""")
    with db.transaction():
        db.execute("INSERT INTO pts VALUES (9, NULL, 1); DELETE FROM pts WHERE id = 8")
        pgdbscan.cluster(db, "pts", 1, 2, into="labels")
        with pytest.raises(pgdbscan.InputError, match="SET CONSTRAINTS ALL IMMEDIATE"):
            pgdbscan.cluster(db, "pts", 1, 3, column="cluster_id")
        db.execute("SET CONSTRAINTS ALL IMMEDIATE")
        assert pgdbscan.cluster(db, "pts", 1, 3, column="cluster_id").labels.tolist() == PTS_LABELS
    assert fetch_labels(db)[-1] == (9, None, "skipped")


@pytest.mark.parametrize("options", [{"key": "code"}, {"group_by": "code", "into": "labels"}], ids=str)
def test_type_without_a_binary_format_is_rejected(db, options):
    db.execute("CREATE EXTENSION seg; ALTER TABLE pts ADD code seg; UPDATE pts SET code = id::text::seg")
    with pytest.raises(pgdbscan.InputError, match=r"(?s)type (public\.)?seg.*Cast this one to text"):
        pgdbscan.cluster(db, "pts", 1, 3, **options)
    result = pgdbscan.cluster(db, "pts", 1, 3, derive={"name": "code::text"}, key="name")
    assert result.labels.tolist() == PTS_LABELS


@pytest.mark.parametrize("lock_timeout_ms", [50, 900])
def test_retries_stay_within_the_callers_lock_timeout(db, dsn, lock_timeout_ms):
    timeouts_ms = []

    def lock_table():
        timeouts_ms.append(fetch_value(db, LOCK_TIMEOUT_MS))
        db.execute("LOCK TABLE pts NOWAIT")

    db.execute(f"SET lock_timeout = {lock_timeout_ms}")
    before = snapshot_database(db)
    with psycopg.connect(dsn) as reader:
        reader.execute("TABLE pts")
        with pytest.raises(pgdbscan.DatabaseError, match="lock_timeout"), open_session(db, writes=True):
            retry_on_lock_timeout(db, lock_table)
        assert min(timeouts_ms) > 0 and sum(timeouts_ms) <= lock_timeout_ms
        with pytest.raises(pgdbscan.DatabaseError, match="lock_timeout"):
            pgdbscan.cluster(db, "pts", 1, 3, column="cluster_id")
    assert snapshot_database(db) == before
