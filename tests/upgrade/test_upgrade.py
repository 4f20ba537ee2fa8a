"""What release 0.1.0 stored keeps working. These tests use only the public API and SQL."""

import csv
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import psycopg
import pytest
from support import oracle
from support.helpers import fetch_labels, fetch_value
from support.installation import snapshot_catalog
from support.interfaces import SERVER_PYTHON_PATH
from support.release_fixtures import FIXTURE_DIRECTORY, OUTPUTS, read_fixture, restore_dumps

import pgdbscan

TRACKED_IDS_USED = 4
INSERT_TRACKED_ROW = "INSERT INTO tracked_points VALUES (%s, 'b', ST_Point(%s, 8400000, 32632))"
both_install_kinds = pytest.mark.parametrize("install_kind", ["script", "extension"])


@pytest.fixture
def install_kind():
    return "script"


@pytest.fixture
def upgrade_schema(db, dsn, install_kind, deploy_extension, tmp_path):
    """Restore the 0.1.0 database, and return a function that upgrades its schema pgdbscan."""
    extension_directory = tmp_path / "extension"
    if install_kind == "extension":
        extension_directory.mkdir()
        shutil.copy(FIXTURE_DIRECTORY / "pgdbscan.control", extension_directory)
        shutil.copy(FIXTURE_DIRECTORY / "functions.sql", extension_directory / "pgdbscan--0.1.0.sql")
        deploy_extension(extension_directory)
        db.execute("CREATE EXTENSION pgdbscan")
    else:
        db.execute("CREATE SCHEMA pgdbscan")
        restore_dumps(dsn, "functions.sql")
    restore_dumps(dsn, "tables.sql", "tracking.sql", *["change_log.sql"] * (install_kind == "script"))
    assert fetch_value(db, "SELECT pgdbscan.version()") == "0.1.0"

    def upgrade():
        if install_kind == "extension":
            pgdbscan.install(None, extension_dir=extension_directory)
            deploy_extension(extension_directory)
            db.execute("ALTER EXTENSION pgdbscan UPDATE")
        else:
            pgdbscan.install(db)
        assert fetch_value(db, "SELECT pgdbscan.version()") == version("pgdbscan")

    return upgrade


def refresh_tracked_labels(db):
    """Refresh tracked_labels, and compare it with the oracle."""
    previous_labels = fetch_labels(db, "tracked_labels")
    result = pgdbscan.refresh(db, "tracked_labels")
    expected = oracle.label_table(db, "tracked_points", 15, 3)
    assert fetch_labels(db, "tracked_labels") == oracle.keep_ids(previous_labels, expected, TRACKED_IDS_USED)[0]
    assert result.tracked
    return result


def check_output_opens(db, labels, expected, output_directory):
    cluster_ids = sorted({cluster_id for _, cluster_id in expected} - {None})
    pgdbscan.summarize(db, labels, into="new_summary", overwrite=True)
    summarized = db.execute("SELECT cluster_id FROM new_summary ORDER BY 1").fetchall()
    assert [cluster_id for (cluster_id,) in summarized] == cluster_ids
    pgdbscan.export(db, labels, output_directory / "labels.csv", overwrite=True)
    with (output_directory / "labels.csv").open(encoding="utf-8-sig") as file:
        exported = {int(row["id"]): row["cluster_id"] for row in csv.DictReader(file)}
    assert exported == {key: "" if cluster_id is None else str(cluster_id) for key, cluster_id in expected}


@pytest.mark.parametrize(("install_kind", "is_upgraded"), [("script", False), ("script", True), ("extension", True)])
def test_outputs_open_and_refresh_with_the_same_ids(db, upgrade_schema, is_upgraded, tmp_path):
    stored = {labels: db.execute(query).fetchall() for labels, query in OUTPUTS.items()}
    if is_upgraded:
        upgrade_schema()
    for labels, query in OUTPUTS.items():
        assert 0 not in dict(stored[labels]).values()  # A fresh numbering starts at 0.
        check_output_opens(db, labels, stored[labels], tmp_path)
        result = pgdbscan.refresh(db, labels)
        assert (result.born, result.retired) == ([], [])
        assert db.execute(query).fetchall() == stored[labels]
    check_output_opens(db, "option_labels", stored["option_labels"], tmp_path)
    assert fetch_labels(db, "live_labels") == oracle.label_table(db, "points", 15, 3)


def test_outputs_plot_and_assign(db, upgrade_schema, tmp_path):
    upgrade_schema()
    for labels in OUTPUTS:
        pgdbscan.plot(db, labels, tmp_path / f"{labels}.svg")
        assert "<svg" in (tmp_path / f"{labels}.svg").read_text()
    assignment_query = "SELECT id, cluster_id FROM assignment ORDER BY id"
    summary_query = "SELECT to_jsonb(summary) - 'outline' FROM summary ORDER BY cluster_id"
    assert db.execute(assignment_query).fetchall() == [(0, None), (1, 1), (2, 2)]
    for labels in ("plain_labels", "public.column_points.cluster_with_kind"):
        pgdbscan.assign(db, labels, "new_points", into="assignment", overwrite=labels != "plain_labels")
        assert db.execute(assignment_query).fetchall() == [(0, None), (1, 1), (2, 2)]
    stored_sizes = [row["size"] for (row,) in db.execute(summary_query)]
    pgdbscan.summarize(db, "plain_labels", into="summary", count_by="category")
    assert [row["size"] for (row,) in db.execute(summary_query)] == stored_sizes == [5, 5]


def test_retired_ids_are_not_reused(db, upgrade_schema):
    upgrade_schema()
    db.execute("INSERT INTO points SELECT id, 'a', ST_Point(0, 0, 32632) FROM generate_series(40, 42) AS id")
    [(changes,)] = db.execute(
        "SELECT changes FROM pgdbscan.cluster_into('points', 'plain_labels', 15, 3, keep_ids => true)"
    )
    assert (changes["born"], changes["retired"]) == ([4], [])


@both_install_kinds
@pytest.mark.parametrize("is_upgraded", [False, True])
def test_restored_tracking_misses_no_write(db, upgrade_schema, is_upgraded):
    db.execute(INSERT_TRACKED_ROW, [31, 501060])
    if is_upgraded:
        upgrade_schema()
    db.execute(INSERT_TRACKED_ROW, [32, 501070])
    assert not refresh_tracked_labels(db).incremental
    db.execute(INSERT_TRACKED_ROW, [33, 501080])
    assert refresh_tracked_labels(db).changed == 1
    assert pgdbscan.track(db, "plain_labels").tracked
    assert pgdbscan.untrack(db, "tracked_labels")
    assert fetch_value(db, "SELECT count(*) FROM pg_trigger WHERE tgrelid = 'tracked_points'::regclass") == 0


@both_install_kinds
def test_writers_are_logged_before_during_and_after_the_upgrade(db, dsn, role, upgrade_schema):
    restore_dumps(dsn, "recreate_triggers.sql")
    db.execute(f"GRANT INSERT ON tracked_points TO {role}")
    has_written, is_upgraded = threading.Event(), threading.Event()

    def write_rows():
        with psycopg.connect(dsn, autocommit=True, options=f"-c role={role}") as writer:
            row_count, is_last_row = 0, False
            while not is_last_row:
                row_count, is_last_row = row_count + 1, is_upgraded.wait(0.05)
                writer.execute(INSERT_TRACKED_ROW, [100 + row_count, 501050 + row_count])
                has_written.set()
        return row_count

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write_rows)
        try:
            assert has_written.wait(60)
            upgrade_schema()
        finally:
            is_upgraded.set()
    assert fetch_value(db, "SELECT count(key) FROM pgdbscan.changes") == writing.result()
    refresh_tracked_labels(db)
    db.execute("DELETE FROM tracked_points WHERE id = 30")
    assert refresh_tracked_labels(db).changed == 1


@both_install_kinds
def test_upgraded_catalog_equals_a_fresh_install(db, upgrade_schema):
    db.execute("DROP VIEW live_labels")  # It would retain a function with the old signature.
    upgrade_schema()
    upgraded = snapshot_catalog(db)
    db.execute("DROP SCHEMA pgdbscan CASCADE")
    pgdbscan.install(db)
    assert snapshot_catalog(db) == upgraded


@pytest.mark.parametrize("install_kind", ["extension"])
def test_function_retained_for_a_view_is_not_an_extension_member(db, upgrade_schema):
    """pg_dump omits members, so the view could not be restored."""
    upgrade_schema()
    assert fetch_labels(db, "live_labels") == oracle.label_table(db, "points", 15, 3)
    dependency_types = db.execute(
        "SELECT deptype FROM pg_depend WHERE objid = 'pgdbscan._pre_0007_cluster'::regproc"
        " AND refclassid = 'pg_extension'::regclass"
    )
    assert dependency_types.fetchall() == [("x",)]


def test_extension_dump_restores_into_the_current_extension(db, dsn, deploy_extension, tmp_path):
    pgdbscan.install(None, extension_dir=tmp_path)
    deploy_extension(tmp_path)
    db.execute("CREATE EXTENSION pgdbscan")
    restore_dumps(dsn, "tables.sql", "tracking.sql")
    refresh_tracked_labels(db)
    assert fetch_labels(db, "live_labels") == oracle.label_table(db, "points", 15, 3)


def test_plpython_function_keeps_working(db, upgrade_schema):
    """On a server without PL/Python, the view is checked with the PL/pgSQL engine."""
    expected = oracle.label_table(db, "points", 15, 3)
    if SERVER_PYTHON_PATH:
        db.execute(read_fixture("plpython.sql").replace("PYTHON_PATH", SERVER_PYTHON_PATH))
    assert fetch_labels(db, "live_labels") == expected
    upgrade_schema()
    assert fetch_labels(db, "live_labels") == expected
