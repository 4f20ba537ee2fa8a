"""Labels that no longer match their rows are refused, and so is keeping ids across reassigned keys."""

import csv
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import shapely
from support.helpers import PTS_EXPECTED_ROWS, call_at_step, fetch_labels, fetch_value, snapshot_database, wait_until
from support.interfaces import call_sql_function

import pgdbscan

pytestmark = pytest.mark.usefixtures("pts")

MOVE_ROW = "UPDATE pts SET geom = ST_Point(70, 5, 32632) WHERE id = 2"
SHIFT_KEYS = "UPDATE pts SET geom = (SELECT geom FROM pts AS other WHERE other.id = 9 - pts.id)"
ADD_ROWS = "INSERT INTO pts (id, geom) VALUES (0, ST_Point(1, 5, 32632)), (20, ST_Point(80, 5, 32632))"
NEW_ROW = psycopg.sql.SQL("SELECT 1 AS id, ST_Point(11, 5, 32632) AS geom")
OUTPUTS = {
    "table": ({"into": "labels"}, "labels"),
    "columns": ({"column": "cluster_id", "kind_column": "kind"}, "pts"),
    "column": ({"column": "cluster_id", "border": False}, "pts"),
}
each_output = pytest.mark.parametrize(("output", "table"), OUTPUTS.values(), ids=OUTPUTS)


@pytest.fixture
def readers(db, tmp_path):
    """Every call that reads labels, as a function of the labels' name and further options."""
    return [
        lambda name, **options: pgdbscan.summarize(db, name, **options),
        lambda name, **options: pgdbscan.summarize(db, name, into="summary", **options),
        lambda name, **options: pgdbscan.assign(db, name, NEW_ROW, **options),
        lambda name, **options: pgdbscan.plot(db, name, tmp_path / "map.html", overwrite=True, **options),
        lambda name, **options: pgdbscan.export(db, name, tmp_path / "rows.csv", overwrite=True, **options),
    ]


def read_exported_rows(directory):
    with (directory / "rows.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@each_output
@pytest.mark.parametrize(
    "change",
    [
        MOVE_ROW,
        SHIFT_KEYS,
        "DELETE FROM pts WHERE id = 7",
        f"{ADD_ROWS}; UPDATE pts SET geom = NULL WHERE id = 7",
    ],
    ids=["moved", "shifted", "deleted", "added and changed noise"],
)
def test_stale_labels_are_refused_until_a_refresh(db, readers, output, table, change):
    pgdbscan.cluster(db, "pts", 1, 3, **output)
    db.execute(change)
    for read in readers:
        with pytest.raises(pgdbscan.InputError, match=r"(?s)is stale.*pgdbscan refresh.*allow_stale"):
            read(table)
    assert len(pgdbscan.summarize(db, table, allow_stale=True).clusters) == 2
    pgdbscan.refresh(db, table, force=True)
    assert pgdbscan.summarize(db, table).unlabeled_rows == 0


@pytest.mark.parametrize("option", ["weight", "time", "z", "group_by"])
def test_every_clustered_value_is_covered_and_no_other(db, option):
    db.execute("ALTER TABLE pts ADD input integer DEFAULT 1, ADD note text")
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", time_eps=1 if option == "time" else None, **{option: "input"})
    db.execute("UPDATE pts SET note = 'seen'")
    assert len(pgdbscan.summarize(db, "labels").clusters) == 2
    db.execute("UPDATE pts SET input = 2 WHERE id = 1")
    with pytest.raises(pgdbscan.InputError, match="is stale"):
        pgdbscan.summarize(db, "labels")


def test_the_checksum_does_not_depend_on_session_settings(db):
    db.execute("ALTER TABLE pts ADD seen timestamptz, ADD day date DEFAULT '2024-01-02'")
    db.execute("UPDATE pts SET seen = timestamptz '2024-01-02 00:00Z' + id * interval '1 s'")
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", key="seen", group_by="day")
    db.execute("SET TimeZone = 'Asia/Tokyo'")
    assert pgdbscan.summarize(db, "labels").unlabeled_rows == 0


@each_output
def test_added_rows_are_left_out_and_counted(db, readers, tmp_path, output, table):
    pgdbscan.cluster(db, "pts", 1, 3, **output)
    db.execute(ADD_ROWS)
    for read in readers:
        result = read(table)
        assert result.unlabeled_rows == 2
        assert "Left out 2" in str(result)
    assert [int(row["id"]) for row in read_exported_rows(tmp_path)] == list(range(1, 9))


@each_output
def test_an_incremental_refresh_updates_the_checksum(db, output, table):
    pgdbscan.cluster(db, "pts", 1, 3, **output)
    pgdbscan.track(db, table)
    db.execute(f"{ADD_ROWS}; DELETE FROM pts WHERE id = 7")
    assert pgdbscan.refresh(db, table).incremental
    db.execute("INSERT INTO pts (id) VALUES (30)")
    assert pgdbscan.summarize(db, table).unlabeled_rows == 1


@pytest.mark.parametrize("change", [SHIFT_KEYS, "DROP TABLE pts"])
def test_labels_that_include_the_geometry_use_their_own_copy(db, readers, tmp_path, change):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", include="geom", where="id > 0")
    db.execute(change)
    summary, _, assignment, picture, _ = (read("labels") for read in readers)
    assert [cluster["center"] for cluster in summary.clusters] == [shapely.Point(1, 5), shapely.Point(11, 5)]
    assert (assignment.labels.tolist(), picture.rows) == ([1], 7)
    assert [row["x"] for row in read_exported_rows(tmp_path)][:2] == ["0.0", "1.0"]
    assert "only the columns that the label table includes" in str(summary)


@pytest.mark.parametrize("options", [{"count_by": "note"}, {"aggregates": {"last": "max(note)"}}])
def test_a_copy_does_not_stand_in_for_columns_that_it_lacks(db, options):
    db.execute("ALTER TABLE pts ADD note text, ADD tick integer DEFAULT 1")
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", include="geom", time="tick", time_eps=1)
    db.execute(SHIFT_KEYS)
    with pytest.raises(pgdbscan.InputError, match="is stale"):
        pgdbscan.summarize(db, "labels", **options)
    with pytest.raises(pgdbscan.InputError, match="is stale"):
        pgdbscan.assign(db, "labels", "pts")


def test_the_stored_functions_and_the_commands_refuse_too(db, dsn, tmp_path):
    pgdbscan.install(db)
    call_sql_function(db, "cluster_into", "pts", "labels", 1, 3)
    db.execute(SHIFT_KEYS)
    for call in [("summarize", "labels", "summary"), ("assign", "labels", "pts", "assigned")]:
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="is stale"):
            call_sql_function(db, *call)
        assert call_sql_function(db, *call, allow_stale=True)
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="another geometry"):
        call_sql_function(db, "cluster_into", "pts", "labels", 1, 3, keep_ids=True)
    for arguments, flag in [
        (["export", "labels", tmp_path / "a.csv"], "--allow-stale"),
        (["refresh", "labels"], "--force"),
    ]:
        command = [sys.executable, "-m", "pgdbscan", *arguments, "--dsn", dsn]
        assert subprocess.run(command, capture_output=True).returncode == 2
        assert subprocess.run([*command, flag], capture_output=True).returncode == 0


def test_a_change_while_a_summary_is_written_is_noticed(db, dsn):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    pgdbscan.summarize(db, "labels", into="summary")
    with psycopg.connect(dsn) as blocker, ThreadPoolExecutor() as pool:
        blocker.execute("LOCK TABLE summary IN SHARE MODE")
        future = pool.submit(pgdbscan.summarize, dsn, "labels", into="summary")
        wait_until(db, "EXISTS (SELECT FROM others WHERE wait_event_type = 'Lock')")
        blocker.execute(MOVE_ROW)
        blocker.commit()
        with pytest.raises(pgdbscan.InputError, match="is stale"):
            future.result()


@each_output
@pytest.mark.parametrize("is_tracked", [False, True])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (SHIFT_KEYS, "another geometry"),
        ("DELETE FROM pts", "100% of the rows"),
        ("UPDATE pts SET id = id + 100", "100% of the rows"),
    ],
    ids=["shifted", "empty", "new keys"],
)
def test_ids_are_kept_across_other_rows_only_with_force(db, output, table, is_tracked, change, message):
    pgdbscan.cluster(db, "pts", 1, 3, **output)
    if is_tracked:
        pgdbscan.track(db, table)
    db.execute(change)
    before = snapshot_database(db)
    with pytest.raises(pgdbscan.InputError, match=message):
        pgdbscan.refresh(db, table)
    with pytest.raises(pgdbscan.InputError, match=message):
        pgdbscan.cluster(db, "pts", 1, 3, keep_ids=True, **output)
    assert snapshot_database(db) == before
    pgdbscan.refresh(db, table, force=True)
    assert pgdbscan.summarize(db, table).unlabeled_rows == 0


@pytest.mark.parametrize(
    ("change", "is_refused"),
    [
        ("DELETE FROM pts WHERE id % 100 < 85", False),
        ("DELETE FROM pts WHERE id % 100 < 91", True),
        ("UPDATE pts SET geom = ST_Translate(geom, 0, 1) WHERE id % 10 < 4", False),
        ("UPDATE pts SET geom = ST_Translate(geom, 0, 1) WHERE id % 10 < 6", True),
    ],
)
def test_the_thresholds_hold_on_a_table_larger_than_the_sample(db, change, is_refused):
    db.execute("INSERT INTO pts SELECT id, ST_Point(id, 0, 32632) FROM generate_series(9, 10000) AS id")
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    db.execute(change)
    if is_refused:
        with pytest.raises(pgdbscan.InputError, match="force"):
            pgdbscan.refresh(db, "labels")
    else:
        assert pgdbscan.refresh(db, "labels").reclustered == fetch_value(db, "SELECT count(*) FROM pts")


@pytest.mark.parametrize("options", [{"include": "id2", "overwrite": True}, {}], ids=["recreated", "rewritten"])
def test_a_reader_that_waits_for_a_run_sees_all_its_rows(db, dsn, tmp_path, options):
    db.execute("ALTER TABLE pts ADD id2 integer")
    pgdbscan.cluster(db, "pts", 0.5, 3, into="labels")
    futures = []
    with ThreadPoolExecutor() as pool:

        def start_readers():
            futures.append(pool.submit(pgdbscan.summarize, dsn, "labels"))
            futures.append(pool.submit(pgdbscan.export, dsn, "labels", tmp_path / "rows.csv"))
            wait_until(db, "(SELECT count(*) = 2 FROM others WHERE wait_event = 'advisory')")

        pgdbscan.cluster(dsn, "pts", 1, 3, into="labels", progress=call_at_step("writing", start_readers), **options)
    assert (len(futures[0].result().clusters), futures[1].result().rows) == (2, 8)
    assert fetch_labels(db) == PTS_EXPECTED_ROWS


@pytest.mark.parametrize("source", ["pts", "pts_view"])
def test_a_run_that_waits_for_a_reload_sees_its_rows(db, dsn, source):
    db.execute("CREATE VIEW pts_view AS TABLE pts; CREATE TABLE backup AS TABLE pts")
    with psycopg.connect(dsn) as loader, ThreadPoolExecutor() as pool:
        loader.execute("TRUNCATE pts; INSERT INTO pts TABLE backup")
        future = pool.submit(pgdbscan.cluster, dsn, source, 1, 3)
        wait_until(db, "EXISTS (SELECT FROM others WHERE wait_event_type = 'Lock')")
        loader.commit()
        assert future.result().rows == 8


def test_a_snapshot_of_the_caller_that_misses_the_labels_is_refused(db, dsn):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    with psycopg.connect(dsn) as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        pgdbscan.cluster(db, "pts", 1, 3, into="labels", include="geom", overwrite=True)
        with pytest.raises(pgdbscan.DatabaseError, match="after this snapshot"):
            pgdbscan.summarize(reader, "labels")


@each_output
def test_labels_that_were_cleared_are_refused(db, readers, output, table):
    pgdbscan.cluster(db, "pts", 1, 3, **output)
    reload_source = "CREATE TABLE backup AS SELECT id, geom FROM pts; TRUNCATE pts; INSERT INTO pts TABLE backup"
    db.execute("TRUNCATE labels" if table == "labels" else reload_source)
    for read in readers:
        with pytest.raises(pgdbscan.InputError, match="lost their label"):
            read(table)


@each_output
def test_a_deleted_noise_row_that_returns_counts_as_added(db, output, table):
    pgdbscan.cluster(db, "pts", 1, 3, **output)
    pgdbscan.track(db, table)
    db.execute("DELETE FROM pts WHERE id = 7")
    assert pgdbscan.refresh(db, table).incremental
    db.execute("INSERT INTO pts (id, geom) VALUES (7, ST_Point(50, 5, 32632))")
    assert pgdbscan.summarize(db, table).unlabeled_rows == 1


@pytest.mark.parametrize(
    "key", ["ARRAY[timestamptz '2024-01-02' + id * interval '1 s']", "ROW(id, '2024-01-02')::pair"]
)
def test_the_checksum_of_an_array_or_composite_key_does_not_depend_on_settings(db, key):
    db.execute(f"CREATE TYPE pair AS (id integer, day date); CREATE TABLE keyed AS SELECT {key} AS id, geom FROM pts")
    pgdbscan.cluster(db, "keyed", 1, 3, into="labels")
    db.execute("SET TimeZone = 'Asia/Tokyo'; SET DateStyle = German")
    assert pgdbscan.summarize(db, "labels").unlabeled_rows == 0
