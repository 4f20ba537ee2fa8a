"""Run metadata in format 1 is read, and is converted on the next write. Format 2 survives a dump."""

import shlex

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict
from support.helpers import PTS_EXPECTED_ROWS, fetch_labels, fetch_value, make_role_dsn
from support.installation import run_server_command
from support.release_fixtures import OUTPUTS, restore_dumps

import pgdbscan

FORMAT_1_COMMENTS = """SELECT count(*) FROM pg_description WHERE description ~ '"pgdbscan": 1'"""


@pytest.fixture
def format_1_outputs(db, dsn):
    db.execute("CREATE SCHEMA pgdbscan")
    restore_dumps(dsn, "functions.sql", "tables.sql")


@pytest.mark.usefixtures("format_1_outputs")
def test_a_refresh_converts_format_1_and_removes_the_comment(db):
    comment_count = fetch_value(db, FORMAT_1_COMMENTS)
    for labels in OUTPUTS:
        before = pgdbscan.read_metadata(db, labels)
        pgdbscan.refresh(db, labels)
        after = pgdbscan.read_metadata(db, labels)
        assert (before["format"], after["format"]) == (1, 2)
        assert (after["parameters"], after["run"]["ids_used"]) == (
            before["parameters"],
            before["run"]["ids_used"],
        )
    assert fetch_value(db, FORMAT_1_COMMENTS) == comment_count - len(OUTPUTS) - 1  # One has a kind column.


@pytest.mark.usefixtures("format_1_outputs")
def test_format_1_labels_are_protected_against_deleted_rows(db):
    db.execute("DELETE FROM points; DELETE FROM column_points")
    with pytest.raises(pgdbscan.InputError, match="is stale"):
        pgdbscan.summarize(db, "plain_labels")
    for labels in ("plain_labels", "public.column_points.cluster_with_kind"):
        with pytest.raises(pgdbscan.InputError, match="force"):
            pgdbscan.refresh(db, labels)


def test_format_2_and_its_privileges_survive_a_dump(db, pts, role, create_database):
    pgdbscan.cluster(db, "pts", 1, 3, into="dropped")
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", where="id > 0")
    pgdbscan.cluster(db, "pts", 1, 3, column="c")
    pgdbscan.cluster(db, "pts", 1, 3, into="hotspots", keep_ids="location")
    db.execute("DROP TABLE dropped; ALTER TABLE labels RENAME TO renamed")
    restored_dsn = create_database()
    programs = shlex.quote(fetch_value(db, "SELECT setting FROM pg_config WHERE name = 'BINDIR'"))
    socket = shlex.quote(fetch_value(db, "SHOW unix_socket_directories").split(",")[0].strip('"'))
    login = f"-h {socket} -p {fetch_value(db, 'SHOW port')} -U {db.info.user}"
    run_server_command(
        db,
        f"{programs}/pg_dump {login} -Fc {db.info.dbname}"
        f" | {programs}/pg_restore {login} --exit-on-error -d {conninfo_to_dict(restored_dsn)['dbname']}",
    )
    with psycopg.connect(restored_dsn, autocommit=True) as restored:
        for name in ("renamed", "pts"):
            assert pgdbscan.read_metadata(restored, name) == pgdbscan.read_metadata(db, name)
            assert pgdbscan.summarize(restored, name).unlabeled_rows == 0
            with pytest.raises(pgdbscan.InputError, match="permission denied"):
                pgdbscan.read_metadata(make_role_dsn(restored_dsn, role), name)
        assert pgdbscan.refresh(restored, "renamed").born == []
        assert fetch_labels(restored, "renamed") == PTS_EXPECTED_ROWS
        restored.execute("UPDATE pts SET id = -id")
        assert pgdbscan.refresh(restored, "hotspots").born == []
