"""Installing the stored functions, by every method."""

import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict
from support.helpers import PTS_EXPECTED_ROWS, fetch_labels, fetch_value, make_role_dsn
from support.installation import run_server_command, snapshot_catalog

import pgdbscan
from pgdbscan.postgres.installer import Release

TWO_POINTS_QUERY = "SELECT id, {gis}.ST_Point(id, 0) AS geom FROM generate_series(1, 2) AS id"
CURRENT_RELEASE = Release.load_current()
NEXT_RELEASE = replace(
    CURRENT_RELEASE,
    version="99.0.0",
    migrations=(*CURRENT_RELEASE.migrations, "CREATE TABLE pgdbscan.added (n integer);\n"),
)


def is_install_functional(db, postgis_schema="public"):
    rows = db.execute("SELECT * FROM pgdbscan.cluster_query(%s, 1, 2)", [TWO_POINTS_QUERY.format(gis=postgis_schema)])
    return rows.fetchall() == [(1, 0, "core"), (2, 0, "core")]


def run_install_command(*arguments):
    return subprocess.run([sys.executable, "-m", "pgdbscan", "install", *arguments], capture_output=True, text=True)


def copy_database(db, target_dsn, dump_options=""):
    """Run the server's pg_dump on the database of `db`, and restore the dump into `target_dsn`."""
    bin_directory = shlex.quote(fetch_value(db, "SELECT setting FROM pg_config WHERE name = 'BINDIR'"))
    socket = shlex.quote(fetch_value(db, "SHOW unix_socket_directories").split(",")[0].strip('"'))
    connection_flags = f"-h {socket} -p {fetch_value(db, 'SHOW port')} -U {db.info.user}"
    run_server_command(
        db,
        f"{bin_directory}/pg_dump {connection_flags} -Fc {dump_options} {db.info.dbname}"
        f" | {bin_directory}/pg_restore {connection_flags} --exit-on-error -d {conninfo_to_dict(target_dsn)['dbname']}",
    )


def test_every_install_method_creates_the_same_catalog(db, dsn, deploy_extension, tmp_path):
    assert run_install_command("--dsn", dsn).returncode == 0
    expected = snapshot_catalog(db)
    pgdbscan.install(db)
    assert snapshot_catalog(db) == expected

    assert run_install_command("--dsn", dsn, "--uninstall").returncode == 0
    db.execute(run_install_command("--print").stdout)
    assert snapshot_catalog(db) == expected

    db.execute(run_install_command("--print", "--uninstall").stdout)
    assert run_install_command("--extension-dir", str(tmp_path)).returncode == 0
    deploy_extension(tmp_path)
    db.execute("CREATE EXTENSION pgdbscan")
    assert snapshot_catalog(db) == expected
    assert is_install_functional(db)
    with pytest.raises(pgdbscan.InputError, match="ALTER EXTENSION"):
        pgdbscan.install(db)
    with pytest.raises(pgdbscan.InputError, match="DROP EXTENSION"):
        pgdbscan.install(db, uninstall=True)
    db.execute("DROP EXTENSION pgdbscan")
    assert snapshot_catalog(db) == []


def test_every_public_function_has_a_comment(db):
    pgdbscan.install(db)
    cursor = db.execute("""SELECT proname, bool_and(obj_description(oid, 'pg_proc') IS NOT NULL)
        FROM pg_proc WHERE pronamespace = 'pgdbscan'::regnamespace AND proname !~ '^_' GROUP BY 1""")
    comments = dict(cursor.fetchall())
    assert {"cluster", "cluster_query", "cluster_into"} <= comments.keys()
    assert all(comments.values())


@pytest.mark.parametrize("install_method", ["plain", "extension"])
def test_upgrade_applies_the_pending_migration_and_keeps_a_view(db, pts, deploy_extension, tmp_path, install_method):
    def install(release, statement):
        if install_method == "extension":
            release.write_extension(tmp_path)
            deploy_extension(tmp_path)
        db.execute(statement if install_method == "extension" else release.build_install_script())

    install(CURRENT_RELEASE, "CREATE EXTENSION pgdbscan")
    db.execute("CREATE VIEW labels AS SELECT * FROM pgdbscan.cluster('pts', 1, 3)")
    for _ in range(2):
        install(NEXT_RELEASE, "ALTER EXTENSION pgdbscan UPDATE")
    assert fetch_value(db, "SELECT pgdbscan.version()") == "99.0.0"
    assert fetch_labels(db) == PTS_EXPECTED_ROWS
    upgraded = snapshot_catalog(db)
    db.execute("DROP SCHEMA pgdbscan CASCADE")
    db.execute(NEXT_RELEASE.build_install_script())
    assert snapshot_catalog(db) == upgraded


@pytest.mark.parametrize(
    "newer",
    [NEXT_RELEASE, replace(CURRENT_RELEASE, version="99.0.0"), replace(NEXT_RELEASE, version=CURRENT_RELEASE.version)],
)
def test_newer_install_is_rejected(db, newer):
    db.execute(newer.build_install_script())
    before = snapshot_catalog(db)
    with pytest.raises(pgdbscan.InputError, match="newer"):
        pgdbscan.install(db)
    assert snapshot_catalog(db) == before


def test_failed_install_is_rolled_back(db):
    with pytest.raises(psycopg.errors.DivisionByZero):
        db.execute(
            replace(CURRENT_RELEASE, functions=(*CURRENT_RELEASE.functions, "SELECT 1 / 0;")).build_install_script()
        )
    assert fetch_value(db, "SELECT to_regnamespace('pgdbscan')") is None


def test_concurrent_installs_are_serialized(db, dsn):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(pgdbscan.install, [dsn] * 4))
    assert is_install_functional(db)


def test_ordinary_owner_installs_with_postgis_in_any_schema(role, create_database):
    other_dsn = create_database()
    with pytest.raises(pgdbscan.InputError, match="CREATE EXTENSION postgis"):
        pgdbscan.install(other_dsn)
    with psycopg.connect(other_dsn, autocommit=True) as db:
        db.execute('CREATE SCHEMA "G is"; CREATE EXTENSION postgis SCHEMA "G is"')
        db.execute(f'GRANT USAGE ON SCHEMA "G is" TO {role}')
        with pytest.raises(pgdbscan.InputError, match="permission denied"):
            pgdbscan.install(make_role_dsn(other_dsn, role))
        db.execute(f"ALTER DATABASE {db.info.dbname} OWNER TO {role}; SET ROLE {role}")
        pgdbscan.install(db)
        assert is_install_functional(db, '"G is"')
        with pytest.raises(pgdbscan.InputError, match="PL/Python"):
            pgdbscan.install(db, plpython=True)


def test_uninstall_keeps_tables_and_refuses_to_break_a_view(db, pts):
    pgdbscan.install(db)
    db.execute("SELECT pgdbscan.cluster_into('pts', 'pgdbscan.labels', 1, 3)")
    db.execute("CREATE VIEW live AS SELECT * FROM pgdbscan.cluster('pts', 1, 3)")
    with pytest.raises(pgdbscan.InputError, match="live depends"):
        pgdbscan.install(db, uninstall=True)
    assert fetch_labels(db, "live") == PTS_EXPECTED_ROWS
    db.execute("DROP VIEW live")
    pgdbscan.install(db, uninstall=True)
    assert fetch_labels(db, "pgdbscan.labels") == PTS_EXPECTED_ROWS
    db.execute("DROP TABLE pgdbscan.labels")
    assert [entry for (entry,) in snapshot_catalog(db) if "_pgdbscan_" not in entry] == []  # except run metadata
    for _ in range(2):
        pgdbscan.install(db, uninstall=True)
    assert fetch_value(db, "SELECT to_regnamespace('pgdbscan')") is None


def test_dump_restores_the_functions_and_the_labels(db, pts, create_database):
    pgdbscan.install(db)
    db.execute("SELECT pgdbscan.cluster_into('pts', 'labels', 1, 2)")
    db.execute("CREATE VIEW live AS SELECT * FROM pgdbscan.cluster('pts', 1, 3)")
    other_dsn = create_database()
    copy_database(db, other_dsn)
    with psycopg.connect(other_dsn, autocommit=True) as restored:
        assert snapshot_catalog(restored) == snapshot_catalog(db)
        assert fetch_labels(restored, "live") == PTS_EXPECTED_ROWS
        pgdbscan.install(restored)
        restored.execute("SELECT pgdbscan.cluster_into('pts', 'labels', 1, 3)")
        assert fetch_labels(restored) == PTS_EXPECTED_ROWS


@pytest.mark.parametrize("excluded_table", ["labels", "pts"])
def test_untrack_removes_triggers_restored_without_a_table(db, pts, create_database, excluded_table):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    pgdbscan.track(db, "labels")
    db.execute("DELETE FROM pts WHERE id = 1")
    other_dsn = create_database()
    copy_database(db, other_dsn, f"-T {excluded_table}")
    trigger_count = "SELECT count(*) FROM pg_trigger WHERE tgname ~ '^pgdbscan_'"
    with psycopg.connect(other_dsn, autocommit=True) as restored:
        assert fetch_value(restored, trigger_count) > 0
        assert pgdbscan.untrack(restored, "labels")
        assert fetch_value(restored, trigger_count) == 0
        assert fetch_value(restored, "SELECT count(*) FROM pgdbscan._changes") == 0


def test_database_owner_dumps_after_a_superuser_installs(role, create_database):
    source, target = create_database(), create_database()
    with psycopg.connect(source, autocommit=True) as db:
        db.execute(f"CREATE EXTENSION postgis; ALTER DATABASE {db.info.dbname} OWNER TO {role}")
        pgdbscan.install(db)
        copy_database(db, target, f"--role={role}")
    with psycopg.connect(target, autocommit=True) as restored:
        assert is_install_functional(restored)


@pytest.mark.parametrize("install_method", ["plain", "extension"])
def test_default_privileges_do_not_affect_installed_objects(db, role, deploy_extension, tmp_path, install_method):
    pgdbscan.install(db)
    expected = snapshot_catalog(db)
    pgdbscan.install(db, uninstall=True)
    pgdbscan.install(None, extension_dir=tmp_path)
    deploy_extension(tmp_path)
    with db.transaction(force_rollback=True):
        for kind in ("TABLES", "SCHEMAS"):
            db.execute(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO PUBLIC, {role}")
        for kind in ("FUNCTIONS", "TYPES"):
            db.execute(f"ALTER DEFAULT PRIVILEGES REVOKE ALL ON {kind} FROM PUBLIC")
        db.execute(
            "CREATE EXTENSION pgdbscan" if install_method == "extension" else CURRENT_RELEASE.build_install_script()
        )
        assert snapshot_catalog(db) == expected
        db.execute(f"SET ROLE {role}")
        assert is_install_functional(db)
        assert not fetch_value(db, "SELECT has_schema_privilege('pgdbscan', 'CREATE')")
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            db.execute("TABLE pgdbscan._changes")


def test_reinstall_resets_privileges_of_installed_objects_only(db, role):
    pgdbscan.install(db)
    db.execute(f"CREATE TABLE pgdbscan.own (n int); GRANT SELECT ON ALL TABLES IN SCHEMA pgdbscan TO {role}")
    pgdbscan.install(db)
    can_select = "SELECT has_table_privilege(%s, %s, 'SELECT')"
    assert fetch_value(db, can_select, role, "pgdbscan.own")
    assert not fetch_value(db, can_select, role, "pgdbscan._changes")


def test_prerelease_versions_are_ordered(db):
    versions = ["9.0.0.dev3+g1f", "9.0.0rc2", "9.0.0rc10", "9.0.0", "9.0.0.post1", "10.0.0a1"]
    scripts = [replace(CURRENT_RELEASE, version=version, functions=()).build_install_script() for version in versions]
    db.execute(scripts[0])
    for older, newer in pairwise(scripts):
        db.execute(newer)
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="newer"):
            db.execute(older)
    assert fetch_value(db, "SELECT pgdbscan.version()") == versions[-1]


def test_install_script_and_functions_work_without_standard_conforming_strings(db, dsn, pts):
    pgdbscan.install(db)
    expected = snapshot_catalog(db)
    pgdbscan.install(db, uninstall=True)
    db.execute("SET standard_conforming_strings = off")
    db.execute(CURRENT_RELEASE.build_install_script())
    assert fetch_value(db, "SHOW standard_conforming_strings") == "off"
    with psycopg.connect(dsn, autocommit=True) as caller:
        assert snapshot_catalog(caller) == expected
        caller.execute("SET standard_conforming_strings = off")
        caller.execute("SELECT pgdbscan.cluster_into('pts', 'labels', 1, 3)")
        assert fetch_labels(caller) == fetch_labels(caller, "pgdbscan.cluster('pts', 1, 3)") == PTS_EXPECTED_ROWS
