"""When a refresh can use the change log, and which privileges tracking requires."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from support import oracle
from support.helpers import (
    PTS_EXPECTED_ROWS,
    TERMINATE_OTHER_CONNECTIONS,
    call_at_step,
    create_pts_table,
    fetch_labels,
    fetch_value,
    format_wkt_points,
    make_role_dsn,
    snapshot_database,
    wait_until,
)

import pgdbscan

INSERT_ROW = "INSERT INTO pts (id, geom) VALUES (20, ST_Point(3, 5, 32632))"
CHANGE_COUNT_QUERY = "SELECT count(*) FROM pgdbscan.changes"
TRIGGER_COUNT_QUERY = "SELECT count(*) FROM pg_trigger WHERE tgname ~ '^pgdbscan'"
FOR_EACH_TRIGGER_TEMPLATE = """DO $$ DECLARE name text; BEGIN
    FOR name IN SELECT tgname FROM pg_trigger WHERE tgrelid = 'pts'::regclass LOOP EXECUTE format('{}', name);
    END LOOP; END $$;"""
PARTITION_PTS = """
    ALTER TABLE pts RENAME TO low;
    CREATE TABLE pts (LIKE low INCLUDING ALL) PARTITION BY RANGE (id);
    ALTER TABLE pts ATTACH PARTITION low FOR VALUES FROM (0) TO (100)"""


@pytest.fixture
def tracked_labels(db, pts):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    assert pgdbscan.track(db, "labels").tracked


def refresh_and_check(db, source="pts", *, refresh_db=None, where="true"):
    before = fetch_labels(db)
    ids_used = pgdbscan.read_metadata(db, "labels")["run"]["ids_used"]
    result = pgdbscan.refresh(refresh_db or db, "labels", force=True)
    expected = oracle.label_table(db, source, 1, 3, where=where)
    assert fetch_labels(db) == oracle.keep_ids(before, expected, ids_used)[0]
    return result


def test_refresh_needs_nothing_installed(db, pts):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    db.execute("DELETE FROM pts WHERE id = 1")
    result = refresh_and_check(db)
    assert (result.incremental, result.tracked, result.retired) == (False, False, [0])
    assert "not tracked" in result.reason
    assert fetch_value(db, "SELECT to_regnamespace('pgdbscan')") is None


def test_track_applies_changes_made_since_the_run(db, dsn, pts):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    db.execute(INSERT_ROW)
    assert pgdbscan.track(dsn, "labels").reason == "tracking has just begun"
    assert fetch_labels(db)[-1] == (20, 0, "border")
    second_result = pgdbscan.track(dsn, "labels")
    assert (second_result.incremental, second_result.changed, second_result.reclustered) == (True, 0, 0)


def test_only_affected_rows_are_reclustered(db, tracked_labels):
    db.execute(INSERT_ROW)
    result = refresh_and_check(db)
    assert (result.incremental, result.changed, result.reclustered) == (True, 1, 4)
    assert fetch_value(db, CHANGE_COUNT_QUERY) == 0


@pytest.mark.parametrize("step", ["gathering", "reading", "finishing"])
def test_write_during_a_refresh_is_deferred_to_the_next(db, dsn, tracked_labels, step):
    db.execute("DELETE FROM pts WHERE id = 4")
    pgdbscan.refresh(dsn, "labels", progress=call_at_step(step, lambda: db.execute(INSERT_ROW)))
    assert refresh_and_check(db).incremental


@pytest.mark.parametrize("step", ["reading", "finishing"])
def test_write_during_a_full_refresh_is_deferred_to_the_next(db, dsn, tracked_labels, step):
    db.execute("DELETE FROM labels")
    assert not pgdbscan.refresh(dsn, "labels", progress=call_at_step(step, lambda: db.execute(INSERT_ROW))).incremental
    assert refresh_and_check(db).changed == 1


def test_late_commit_is_not_lost(db, dsn, tracked_labels):
    with psycopg.connect(dsn) as open_writer:
        open_writer.execute(INSERT_ROW)
        db.execute("DELETE FROM pts WHERE id = 4")
        assert refresh_and_check(db).changed == 1
    assert refresh_and_check(db).changed == 1


def test_failed_refresh_preserves_the_log_and_the_labels(db, dsn, tracked_labels):
    db.execute(INSERT_ROW)
    with pytest.raises(pgdbscan.DatabaseError):
        pgdbscan.refresh(
            dsn, "labels", progress=call_at_step("finishing", lambda: db.execute(TERMINATE_OTHER_CONNECTIONS))
        )
    assert fetch_labels(db) == PTS_EXPECTED_ROWS
    assert refresh_and_check(db).changed == 1


def test_track_on_an_older_snapshot_forces_a_full_refresh(db, dsn, pts):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    with psycopg.connect(dsn) as old_snapshot:
        old_snapshot.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        db.execute(INSERT_ROW)
        pgdbscan.track(old_snapshot, "labels")
    assert not refresh_and_check(db).incremental


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("TRUNCATE pts", "truncated"),
        ("ALTER TABLE pts ALTER geom TYPE geometry(Point, 32632) USING ST_Translate(geom, id, 0)", "altered"),
        ("UPDATE labels SET cluster_id = NULL WHERE id = 5", "edited"),
        (
            "ALTER TABLE pts DISABLE TRIGGER ALL; DELETE FROM pts WHERE id = 5;ALTER TABLE pts ENABLE TRIGGER ALL",
            "trigger",
        ),
        (FOR_EACH_TRIGGER_TEMPLATE.format("DROP TRIGGER %I ON pts") + "DELETE FROM pts WHERE id = 5", "trigger"),
        (
            "CREATE TABLE next (LIKE pts INCLUDING ALL); INSERT INTO next SELECT * FROM pts WHERE id <> 5;"
            "DROP TABLE pts; ALTER TABLE next RENAME TO pts",
            "dropped and recreated",
        ),
        ("INSERT INTO pts SELECT id, NULL FROM generate_series(100, 700) AS id", "over 500 changes"),
    ],
    ids=["truncate", "rewrite", "edit", "disable", "drop triggers", "drop source", "many"],
)
def test_invalidated_log_forces_one_full_refresh(db, dsn, tracked_labels, statement, reason):
    db.execute(statement)
    assert reason in refresh_and_check(db, refresh_db=dsn).reason
    db.execute(INSERT_ROW)
    assert refresh_and_check(db).incremental


def test_change_above_the_affected_row_limit_forces_a_full_refresh(db, pts):
    db.execute("INSERT INTO pts SELECT id, ST_Point(id, 0, 32632) FROM generate_series(100, 6000) AS id")
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    pgdbscan.track(db, "labels")
    db.execute("DELETE FROM pts WHERE id = 1000")
    result = pgdbscan.refresh(db, "labels")
    assert "affect over 5000 rows" in result.reason
    assert result.split == [{"id": 3, "from": 2}]
    assert fetch_value(db, CHANGE_COUNT_QUERY) == 0


def test_attached_partition_is_detected_and_then_tracked(db, pts):
    db.execute(PARTITION_PTS)
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    pgdbscan.track(db, "labels")
    db.execute("""CREATE TABLE high (LIKE low); INSERT INTO high VALUES (100, ST_Point(3, 5, 32632));
        ALTER TABLE pts ATTACH PARTITION high FOR VALUES FROM (100) TO (200)""")
    assert "partitions" in refresh_and_check(db).reason
    db.execute("DELETE FROM high")
    assert refresh_and_check(db).changed == 1
    db.execute("TRUNCATE low")
    assert "truncated" in refresh_and_check(db).reason


def test_writes_through_a_parent_of_the_source_are_logged(db, pts):
    db.execute(PARTITION_PTS)
    pgdbscan.cluster(db, "low", 1, 3, into="labels")
    pgdbscan.track(db, "labels")
    db.execute(f"{INSERT_ROW}; UPDATE pts SET geom = NULL WHERE id = 5; DELETE FROM low WHERE id = 7")
    assert refresh_and_check(db, "low").changed == 3


def test_writes_as_a_replica_are_logged_once(db, tracked_labels):
    db.execute(f"SET session_replication_role = replica; {INSERT_ROW}; RESET session_replication_role")
    assert fetch_value(db, CHANGE_COUNT_QUERY) == 1
    assert refresh_and_check(db).changed == 1


@pytest.mark.parametrize(
    ("setup", "options", "reason"),
    [
        ("CREATE VIEW v AS TABLE pts", {"source": "v"}, "view"),
        ("", {"source": psycopg.sql.SQL("TABLE pts")}, "query"),
        ("", {"where": "now() > '2000-01-01'"}, "now()"),
        ("", {"where": "current_date > '2000-01-01'"}, "current time"),
        ("", {"where": "((2000 + id)::text || '-01-01')::date > '1999-01-01'"}, "date_in()"),
        ("CREATE TABLE barred (id int)", {"where": "id NOT IN (TABLE barred)"}, "subquery"),
        ("", {"where": "num_nonnulls(pts) > 0"}, "whole row"),
        ("ALTER TABLE pts SET UNLOGGED", {}, "unlogged"),
        ("ALTER TABLE pts DROP CONSTRAINT pts_pkey", {}, "no unique index"),
        ("DROP INDEX pts_gist", {}, "CREATE INDEX ON public.pts USING gist"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_untrackable_source_falls_back_to_a_full_refresh(db, pts, setup, options, reason):
    db.execute(setup)
    pgdbscan.cluster(db, **{"source": "pts"} | options, eps=1, minpoints=3, into="labels")
    assert not pgdbscan.track(db, "labels").tracked
    assert fetch_value(db, TRIGGER_COUNT_QUERY) == 0
    db.execute(INSERT_ROW)
    assert reason in refresh_and_check(db).reason


def test_setting_that_changes_the_filter_forces_a_full_refresh(db, pts):
    db.execute("ALTER TABLE pts ADD seen timestamptz DEFAULT '2024-01-01 00:30Z'; SET TimeZone = 'UTC'")
    where = "extract(year FROM seen) = 2024"
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", where=where)
    pgdbscan.track(db, "labels")
    db.execute("UPDATE pts SET seen = '2020-01-01' WHERE id = 2")
    assert refresh_and_check(db, where=where).changed == 1
    db.execute("SET TimeZone = 'America/Lima'")
    assert "derived column has changed" in refresh_and_check(db, where=where).reason


def test_run_with_other_parameters_resets_tracking(db, tracked_labels):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", where="id <> 5")
    assert "other parameters" in refresh_and_check(db, where="id <> 5").reason
    assert refresh_and_check(db, where="id <> 5").incremental


def test_invalid_row_is_reported_and_stays_in_the_log(db, pts):
    db.execute("ALTER TABLE pts ADD w float8 DEFAULT 1")
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", weight="w")
    pgdbscan.track(db, "labels")
    db.execute("UPDATE pts SET w = -1 WHERE id = 2")
    with pytest.raises(pgdbscan.InputError, match=r"\(2\) has weight -1"):
        pgdbscan.refresh(db, "labels")
    db.execute("UPDATE pts SET w = 0 WHERE id = 2")
    assert pgdbscan.refresh(db, "labels").retired == [0]


def test_label_writes_and_unrelated_columns_are_not_logged(db, tracked_labels):
    pgdbscan.cluster(db, "pts", 1, 3, column="found")
    pgdbscan.track(db, "pts")
    db.execute("DELETE FROM pts WHERE id = 1; ALTER TABLE pts ADD note text")
    pgdbscan.refresh(db, "labels")
    pgdbscan.refresh(db, "pts")
    pgdbscan.cluster(db, "pts", 1, 3, column="found")
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    db.execute("UPDATE pts SET note = 'seen', geom = geom")
    assert fetch_value(db, CHANGE_COUNT_QUERY) == 0


def test_edited_label_column_is_restored(db, pts):
    pgdbscan.cluster(db, "pts", 1, 3, column="cluster_id", kind_column="kind")
    pgdbscan.track(db, "pts")
    db.execute("UPDATE pts SET cluster_id = 0 WHERE id IN (4, 8)")
    result = pgdbscan.refresh(db, "pts")
    assert (result.incremental, result.retired) == (True, [])
    assert fetch_labels(db, "pts") == PTS_EXPECTED_ROWS


def test_writers_need_no_new_privileges_and_cannot_read_the_log(db, dsn, tracked_labels, role):
    db.execute(f"GRANT INSERT, DELETE ON pts TO {role}")
    with psycopg.connect(make_role_dsn(dsn, role), autocommit=True) as writer:
        writer.execute(f"DELETE FROM pts; {INSERT_ROW}")
        assert fetch_value(writer, CHANGE_COUNT_QUERY) == 0
        writer.execute("DELETE FROM pgdbscan.changes; DELETE FROM pgdbscan.tracking")
    assert refresh_and_check(db).changed == 9


def test_owner_of_the_labels_refreshes_but_cannot_track(db, dsn, pts, role):
    pgdbscan.install(db)
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    db.execute(f"GRANT SELECT ON pts TO {role}; ALTER TABLE labels OWNER TO {role}")
    with pytest.raises(pgdbscan.InputError, match=r"only the owner of public\.pts"):
        pgdbscan.track(make_role_dsn(dsn, role), "labels")
    pgdbscan.track(db, "labels")
    db.execute(INSERT_ROW)
    assert refresh_and_check(db, refresh_db=make_role_dsn(dsn, role)).incremental


@pytest.mark.parametrize(
    "statement",
    ["DROP TABLE labels", "ALTER TABLE pts RENAME geom TO place", "ALTER TABLE pts ALTER geom TYPE text"],
)
def test_source_writes_succeed_after_schema_changes(db, tracked_labels, statement):
    db.execute(f"DROP INDEX pts_gist; {statement}")
    db.execute("INSERT INTO pts (id) VALUES (20); UPDATE pts SET id = id + 100; DELETE FROM pts")
    assert fetch_value(db, CHANGE_COUNT_QUERY) == 0
    assert pgdbscan.untrack(db, "labels")
    assert fetch_value(db, TRIGGER_COUNT_QUERY) == 0


def test_logged_keys_are_independent_of_session_settings(db, pts):
    db.execute(
        "ALTER TABLE pts ADD day date; UPDATE pts SET day = date '2024-03-01' + id;CREATE UNIQUE INDEX ON pts (day)"
    )
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", key="day")
    pgdbscan.track(db, "labels")
    db.execute("SET DateStyle = 'SQL, DMY'; DELETE FROM pts WHERE id = 7; SET DateStyle = 'ISO, MDY'")
    assert pgdbscan.refresh(db, "labels").changed == 1
    assert fetch_value(db, "SELECT count(*) FROM labels") == 7


def test_untrack_leaves_only_the_labels(db, pts):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    before = snapshot_database(db)
    assert not pgdbscan.untrack(db, "labels")
    pgdbscan.track(db, "labels")
    with pytest.raises(pgdbscan.InputError, match="untrack"):
        pgdbscan.install(db, uninstall=True)
    assert pgdbscan.untrack(db, "labels")
    assert fetch_value(db, "SELECT count(*) FROM pg_index WHERE indrelid = 'labels'::regclass") == 1
    pgdbscan.install(db, uninstall=True)
    assert snapshot_database(db) == before
    with pytest.raises(pgdbscan.InputError, match="no table or view named lables"):
        pgdbscan.untrack(db, "lables")


def test_refresh_in_the_callers_transaction_sees_its_rows_and_leaves_nothing(db, tracked_labels):
    with db.transaction(force_rollback=True):
        db.execute(INSERT_ROW)
        assert refresh_and_check(db).changed == 1
        assert fetch_value(db, "SELECT count(*) FROM pg_class WHERE relnamespace = pg_my_temp_schema()") == 0
    assert fetch_labels(db) == PTS_EXPECTED_ROWS


def test_cli_tracks_refreshes_and_untracks(db, dsn, pts):
    def run_cli(*arguments):
        command = [sys.executable, "-m", "pgdbscan", *arguments, "--dsn", dsn, "--json"]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    assert run_cli("cluster", "pts", "--eps=1", "--minpoints=3", "--into=labels", "--keep-ids")["born"] == [0, 1]
    assert run_cli("track", "labels")["tracked"]
    db.execute("DELETE FROM pts WHERE id = 1")
    assert run_cli("refresh", "labels").items() >= {"incremental": True, "changed": 1, "retired": [0]}.items()
    assert run_cli("untrack", "labels") == {"was_tracked": True}


@pytest.mark.parametrize("column_type", ["geometry", "geography"])
def test_writers_need_no_privilege_on_the_postgis_schema(create_database, column_type, role):
    other_dsn = create_database()
    with psycopg.connect(other_dsn, autocommit=True) as db:
        db.execute(f"""CREATE SCHEMA gis; CREATE EXTENSION postgis SCHEMA gis;
            CREATE TABLE pts (id int PRIMARY KEY, geom gis.{column_type}(Point, 4326));
            INSERT INTO pts SELECT id, 'SRID=4326;POINT(1 1)' FROM generate_series(1, 3) AS id;
            CREATE INDEX ON pts USING gist (geom); GRANT ALL ON pts TO {role}""")
        pgdbscan.cluster(db, "pts", "1m", 3, into="labels")
        pgdbscan.track(db, "labels")
        db.execute(f"SET ROLE {role}; SET row_security = off; DELETE FROM pts WHERE id = 1; RESET ROLE")
        result = pgdbscan.refresh(db, "labels")
        db.execute(f"DROP OWNED BY {role}")
    assert (result.incremental, result.retired) == (True, [0])


def test_writer_is_not_the_deadlock_victim(db, dsn, tracked_labels):
    db.execute("SET deadlock_timeout = '200ms'")
    with (
        psycopg.connect(dsn) as writer,
        psycopg.connect(dsn, autocommit=True) as monitor,
        ThreadPoolExecutor() as pool,
    ):
        writer.execute("SET deadlock_timeout = '200ms'; TABLE labels")
        untrack_future = pool.submit(pgdbscan.untrack, db, "labels")
        wait_until(monitor, "EXISTS (SELECT FROM others WHERE wait_event_type = 'Lock')")
        time.sleep(0.3)  # longer than the waiting session's deadlock_timeout
        writer.execute(INSERT_ROW)
        writer.commit()
        assert untrack_future.result()


def test_cluster_run_on_other_partitions_invalidates_the_log(db, pts):
    db.execute(PARTITION_PTS)
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    pgdbscan.track(db, "labels")
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    assert refresh_and_check(db).incremental
    db.execute("""CREATE TABLE high (LIKE low); INSERT INTO high VALUES (100, ST_Point(3, 5, 32632));
        ALTER TABLE pts ATTACH PARTITION high FOR VALUES FROM (100) TO (200)""")
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    db.execute("DROP TABLE high")
    assert not refresh_and_check(db).incremental


@pytest.mark.parametrize(
    ("where", "change"),
    [
        ("mood::text = 'good'", "ALTER TYPE mood RENAME VALUE 'good' TO 'fine'"),
        ("is_kept(id)", "CREATE OR REPLACE FUNCTION most() RETURNS int IMMUTABLE RETURN 4"),
    ],
)
def test_redefined_filter_dependency_forces_a_full_refresh(db, pts, where, change):
    db.execute("""CREATE TYPE mood AS ENUM ('good'); ALTER TABLE pts ADD mood mood DEFAULT 'good';
        CREATE FUNCTION most() RETURNS int IMMUTABLE RETURN 9;
        CREATE FUNCTION is_kept(id int) RETURNS bool IMMUTABLE RETURN id < most()""")
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", where=where)
    assert pgdbscan.track(db, "labels").tracked
    db.execute(change)
    assert "derived column has changed" in refresh_and_check(db, where=where).reason


def test_tracking_is_compatible_with_publications_and_backups(db, tracked_labels, role):
    db.execute(f"CREATE PUBLICATION everything FOR ALL TABLES; {INSERT_ROW}; GRANT pg_read_all_data TO {role}")
    try:
        db.execute(f"SET ROLE {role}; SET row_security = off")  # as pg_dump does
        assert fetch_value(db, "SELECT count(*) FROM pgdbscan._changes") == 1
        db.execute("RESET ROLE")
        assert refresh_and_check(db).changed == 1
    finally:
        db.execute("RESET ROLE; DROP PUBLICATION everything")


def test_geography_expression_index_on_web_mercator_is_used(db):
    db.execute("""CREATE TABLE pts (id int PRIMARY KEY, geom geometry(Point, 3857));
        CREATE INDEX ON pts USING gist ((ST_Transform(geom, 4326)::geography))""")
    pgdbscan.cluster(db, "pts", "10m", 2, into="labels")
    pgdbscan.track(db, "labels")
    db.execute("INSERT INTO pts SELECT id, ST_Point(id * 9, 0, 3857) FROM generate_series(1, 2) AS id")
    result = pgdbscan.refresh(db, "labels")
    assert (result.incremental, result.born) == (True, [0])


@pytest.mark.parametrize("name", ["Labels", '"public"."labels"'])
def test_untrack_resolves_the_name_of_a_dropped_label_table(db, tracked_labels, name):
    db.execute(f"{INSERT_ROW}; DROP TABLE labels, pts")
    assert pgdbscan.untrack(db, name)
    assert fetch_value(db, "SELECT count(*) FROM pgdbscan._changes") == 0


def test_change_reassigns_a_border_row_three_hops_away(db):
    create_pts_table(db, format_wkt_points((x, 0) for x in (0, 0, 1, 2, 3, 4, 4)), type="geometry(Point)", index=True)
    db.execute("ALTER TABLE pts ADD PRIMARY KEY (id)")
    assert pgdbscan.cluster(db, "pts", 1, 4, into="labels").labels.tolist() == [0, 0, 0, 0, 1, 1, 1]
    pgdbscan.track(db, "labels")
    db.execute("DELETE FROM pts WHERE id = 1")
    assert pgdbscan.refresh(db, "labels").incremental
    assert [cluster for _, cluster, _ in fetch_labels(db)] == [None, None, 1, 1, 1, 1]


def test_tracked_refresh_reports_a_null_key_like_cluster(db, pts):
    db.execute("ALTER TABLE pts DROP CONSTRAINT pts_pkey, ALTER id DROP NOT NULL, ADD UNIQUE (id)")
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", key="id")
    assert pgdbscan.track(db, "labels").tracked
    db.execute("INSERT INTO pts VALUES (NULL, ST_Point(3, 5, 32632))")
    with pytest.raises(pgdbscan.InputError, match="NULL") as expected:
        pgdbscan.cluster(db, "pts", 1, 3, key="id")
    with pytest.raises(pgdbscan.InputError) as actual:
        pgdbscan.refresh(db, "labels")
    assert str(actual.value) == str(expected.value)
    db.execute("UPDATE pts SET id = 20 WHERE id IS NULL")
    pgdbscan.refresh(db, "labels")
    assert fetch_labels(db) == oracle.label_table(db, "pts", 1, 3)


@pytest.mark.parametrize("output", [{"into": "labels"}, {"column": "Cluster.Id"}])
def test_failed_track_leaves_no_trigger_index_or_log(db, dsn, pts, output):
    def interrupt():
        db.execute(INSERT_ROW)
        raise KeyboardInterrupt

    db.execute("ALTER TABLE pts ADD w float8 DEFAULT 1")
    pgdbscan.cluster(db, "pts", 1, 3, weight="w", **output)
    labels = output.get("into", "pts")
    with pytest.raises(KeyboardInterrupt):
        pgdbscan.track(dsn, labels, progress=call_at_step("reading", interrupt))
    assert fetch_value(db, TRIGGER_COUNT_QUERY) == 0
    db.execute("UPDATE pts SET w = -1 WHERE id = 2")
    with pytest.raises(pgdbscan.InputError, match="weight -1"):
        pgdbscan.track(db, labels)
    assert fetch_value(db, TRIGGER_COUNT_QUERY) == 0
    assert fetch_value(db, "SELECT count(*) FROM pg_class WHERE relname ~ '^pgdbscan_.*_clusters$'") == 0
    assert fetch_value(db, "SELECT count(*) FROM pgdbscan.tracking") == 0
    assert fetch_value(db, "SELECT count(*) FROM pgdbscan._changes") == 0


def test_large_write_leaves_only_a_marker(db, tracked_labels):
    db.execute("INSERT INTO pts SELECT id, NULL FROM generate_series(100, 700) AS id")
    assert db.execute("SELECT key FROM pgdbscan.changes").fetchall() == [(None,)]
    assert not refresh_and_check(db).incremental
    db.execute("ALTER TABLE pts ADD note text; UPDATE pts SET note = 'not watched'")
    assert fetch_value(db, CHANGE_COUNT_QUERY) == 0


def insert_batches(connection, first_id):
    """Insert 1,250 rows. A batch of 125 rows is large enough to always check the size of the log."""
    for start in range(first_id, first_id + 1250, 125):
        connection.execute(f"INSERT INTO pts SELECT id, NULL FROM generate_series({start}, {start + 124}) id")


def test_log_stays_bounded_without_blocking_or_failing_writers(db, dsn, tracked_labels, role):
    db.execute(f"GRANT INSERT ON pts TO {role}; SET lock_timeout = '5s'; {INSERT_ROW}")
    with psycopg.connect(dsn) as old_snapshot, psycopg.connect(make_role_dsn(dsn, role)) as open_writer:
        old_snapshot.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        insert_batches(open_writer, 10000)
        insert_batches(db, 20000)
        open_writer.commit()
        insert_batches(db, 30000)
        assert fetch_value(db, CHANGE_COUNT_QUERY) <= 500
        insert_batches(old_snapshot, 40000)
    assert not pgdbscan.refresh(db, "labels").incremental
    assert fetch_value(db, "SELECT count(*) FROM labels") == fetch_value(db, "SELECT count(*) FROM pts")
    assert fetch_value(db, CHANGE_COUNT_QUERY) == 0


def test_tracking_follows_a_renamed_label_table(db, tracked_labels):
    db.execute(f"ALTER TABLE labels RENAME TO renamed; CREATE TABLE labels (); {INSERT_ROW}")
    assert fetch_value(db, "SELECT labels::text FROM pgdbscan.tracking") == "renamed"
    assert pgdbscan.refresh(db, "renamed").tracked
