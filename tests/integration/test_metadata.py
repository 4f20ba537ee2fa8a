"""Run metadata: what it records, who can read and write it, and what it survives."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from importlib.metadata import version

import psycopg
import pytest
from support.helpers import (
    PTS_EXPECTED_ROWS,
    fetch_labels,
    fetch_value,
    force_tiling,
    get_metadata_table,
    make_role_dsn,
)
from support.interfaces import call_sql_function

import pgdbscan

pytestmark = pytest.mark.usefixtures("pts")

SECRET_FILTER = "id <> 424242"
RELATION_COUNT = "SELECT count(*) FROM pg_class WHERE relname ~ '^_pgdbscan' AND relkind <> 'i'"
each_output = pytest.mark.parametrize(
    ("output", "table"),
    [({"into": "labels"}, "labels"), ({"column": "cluster_id", "kind_column": "kind"}, "pts")],
    ids=["table", "columns"],
)


def read_run(db, output="labels"):
    return pgdbscan.read_metadata(db, output)["run"]


def test_metadata_records_the_run_in_every_interface(db, dsn):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    pgdbscan.install(db)
    call_sql_function(db, "cluster_into", "pts", "from_sql", 1, 3)
    command = [sys.executable, "-m", "pgdbscan", "metadata", "labels", "--dsn", dsn]
    printed = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert printed == pgdbscan.read_metadata(db, "labels") == call_sql_function(db, "read_metadata", "labels")[0][0]
    assert printed["format"] == 2
    expected = {"algorithm": "dbscan", "version": version("pgdbscan"), "rows": 8, "clusters": 2, "noise": 1}
    for run in (printed["run"], read_run(db, "from_sql")):
        assert run.items() >= (expected | {"skipped": 1, "checksum": printed["run"]["checksum"]}).items()
        assert abs(datetime.fromisoformat(run["finished_at"]) - datetime.now(UTC)) < timedelta(hours=1)
        assert run["seconds"] > 0


@pytest.mark.parametrize("options", [{}, {"key": "name", "weight": "w", "group_by": "name", "include": "geom"}])
def test_the_checksum_does_not_depend_on_row_order_engine_or_tiles(db, dsn, options):
    db.execute("ALTER TABLE pts ADD name text, ADD w real DEFAULT 1; UPDATE pts SET name = 'row ' || id")

    def compute_checksum(**resources):
        pgdbscan.cluster(dsn, "pts", 1, 3, into="labels", **options, **resources)
        return read_run(db)["checksum"]

    expected = compute_checksum()
    db.execute("UPDATE pts SET w = w WHERE id % 2 = 1")
    assert compute_checksum(engine="index") == expected
    with force_tiling(2):
        assert compute_checksum() == expected
    db.execute("UPDATE pts SET geom = (SELECT geom FROM pts AS other WHERE other.id = 9 - pts.id)")
    assert compute_checksum() != expected


@each_output
def test_only_readers_of_the_output_read_its_metadata(db, dsn, role, output, table):
    db.execute(f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {role}")
    pgdbscan.cluster(db, "pts", 1, 3, where=SECRET_FILTER, **output)
    db.execute(f"REVOKE ALL ON {table} FROM {role}")
    view = pgdbscan.read_metadata(db, table)["view"]
    assert fetch_value(db, "SELECT count(*) FROM pg_description WHERE description ~ '424242'") == 0
    with psycopg.connect(make_role_dsn(dsn, role), autocommit=True) as reader:
        assert reader.execute(f"TABLE {view}").fetchall() == []
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            reader.execute(f"TABLE {get_metadata_table(db, table)}")
        with pytest.raises(pgdbscan.InputError, match="permission denied"):
            pgdbscan.read_metadata(reader, table)
        db.execute(f"GRANT SELECT ON {table} TO {role}")
        assert pgdbscan.read_metadata(reader, table)["parameters"]["filter"] == SECRET_FILTER


@each_output
@pytest.mark.parametrize(("privilege", "remaining"), [("SELECT", True), ("ALL", False)])
def test_only_the_owner_changes_the_parameters(db, role, output, table, privilege, remaining):
    pgdbscan.cluster(db, "pts", 1, 3, **output)
    before = pgdbscan.read_metadata(db, table)
    db.execute(f"""GRANT {privilege} ON {table} TO {role}; SET ROLE {role};
        DELETE FROM {before["view"]}; INSERT INTO {before["view"]} VALUES ('parameters', '{{}}');
        RESET ROLE""")
    entries = dict(db.execute(f"TABLE {before['view']}").fetchall())
    assert (entries["parameters"], "run" in entries) == (before["parameters"], remaining)


@each_output
def test_a_writer_that_is_not_the_owner_updates_the_checksum(db, dsn, role, output, table):
    pgdbscan.cluster(db, "pts", 1, 3, **output)
    db.execute(f"DELETE FROM pts WHERE id = 7; GRANT SELECT ON pts TO {role}; GRANT ALL ON {table} TO {role}")
    pgdbscan.cluster(make_role_dsn(dsn, role), "pts", 1, 3, **output)
    assert len(pgdbscan.summarize(db, table).clusters) == 2


@each_output
def test_metadata_survives_comments_renames_and_a_new_owner(db, dsn, role, output, table):
    pgdbscan.cluster(db, "pts", 1, 3, **output)
    db.execute(f"""COMMENT ON TABLE {table} IS 'mine'; COMMENT ON COLUMN {table}.cluster_id IS 'mine';
        CREATE SCHEMA archive AUTHORIZATION {role}; ALTER TABLE {table} RENAME TO renamed;
        ALTER TABLE renamed SET SCHEMA archive; GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role};
        ALTER TABLE archive.renamed OWNER TO {role}""")
    assert pgdbscan.refresh(make_role_dsn(dsn, role), "archive.renamed").born == []
    assert pgdbscan.refresh(db, "archive.renamed", trust=True).born == []
    assert fetch_labels(db, "archive.renamed") == PTS_EXPECTED_ROWS
    assert fetch_value(db, "SELECT obj_description('archive.renamed'::regclass)") == "mine"
    assert pgdbscan.read_metadata(db, "archive.renamed")["view"].startswith("archive.")


def test_metadata_follows_renamed_label_columns(db):
    pgdbscan.cluster(db, "pts", 1, 3, column="a", kind_column="b")
    db.execute("ALTER TABLE pts RENAME a TO cluster_id; ALTER TABLE pts RENAME b TO kind")
    assert pgdbscan.refresh(db, "pts").output == "public.pts.cluster_id"
    assert fetch_labels(db, "pts") == PTS_EXPECTED_ROWS


@pytest.mark.parametrize(
    ("output", "drop"),
    [
        ({"into": "labels"}, "DROP TABLE labels"),
        ({"column": "c", "kind_column": "k"}, "ALTER TABLE pts DROP c"),
    ],
)
def test_an_output_is_dropped_without_cascade_and_its_metadata_with_the_next_run(db, output, drop):
    pgdbscan.cluster(db, "pts", 1, 3, **output)
    db.execute(drop)
    with db.transaction():
        pgdbscan.cluster(db, "pts", 1, 3, into="other")
        catalog_locks = "SELECT count(*) FROM pg_locks WHERE relation < 16384 AND mode = 'AccessExclusiveLock'"
        assert fetch_value(db, catalog_locks + " AND pid = pg_backend_pid()") == 0
    assert fetch_value(db, RELATION_COUNT) == 3


@each_output
@pytest.mark.parametrize(
    "damage",
    [
        "DROP VIEW {view}",
        "DELETE FROM {view}",
        "CREATE OR REPLACE VIEW {view} AS SELECT name, value FROM {view}_data WHERE nextval('calls') > 0",
    ],
)
def test_damaged_metadata_is_refused_until_overwrite(db, output, table, damage):
    pgdbscan.cluster(db, "pts", 1, 3, **output)
    db.execute("CREATE SEQUENCE calls;" + damage.format(view=pgdbscan.read_metadata(db, table)["view"]))
    with pytest.raises(pgdbscan.InputError, match="damaged"):
        pgdbscan.summarize(db, table)
    with pytest.raises(pgdbscan.InputError, match="overwrite"):
        pgdbscan.cluster(db, "pts", 1, 3, **output)
    pgdbscan.cluster(db, "pts", 1, 3, overwrite=True, **output)
    assert read_run(db, table)["clusters"] == 2
    assert not fetch_value(db, "SELECT is_called FROM calls")


def test_a_newer_format_is_refused_even_with_overwrite(db):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    db.execute(f"UPDATE {get_metadata_table(db)} SET value = '3' WHERE name = 'format'")
    with pytest.raises(pgdbscan.InputError, match="Upgrade pgdbscan"):
        pgdbscan.cluster(db, "pts", 1, 3, into="labels", overwrite=True)


def test_the_privilege_to_create_metadata_is_checked_before_the_work(db, dsn, role):
    db.execute(f"REVOKE CREATE ON SCHEMA public FROM PUBLIC; ALTER TABLE pts OWNER TO {role}")
    with pytest.raises(pgdbscan.InputError, match="GRANT CREATE ON SCHEMA public"):
        pgdbscan.cluster(make_role_dsn(dsn, role), "pts", 1, 3, column="c")


def test_a_label_column_of_a_superuser_has_the_metadata_of_the_table_owner(db, dsn, role):
    db.execute(f"ALTER TABLE pts OWNER TO {role}")
    pgdbscan.cluster(db, "pts", 1, 3, column="c")
    owners = "SELECT array_agg(DISTINCT relowner::regrole::text) FROM pg_class WHERE relname ~ '^_pgdbscan'"
    assert fetch_value(db, owners) == [role]


CALLER_CODE = "CREATE FUNCTION own.f(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1 / 0; END';"


@pytest.mark.parametrize(
    "source",
    [
        "CREATE VIEW own.source AS SELECT * FROM pts WHERE own.f(id) > 0",
        "CREATE TABLE own.source (LIKE pts); CREATE INDEX ON own.source (own.f(id))",
        "CREATE TABLE own.source (LIKE pts);CREATE TABLE own.child (CHECK (own.f(1) > 0)) INHERITS (own.source)",
    ],
    ids=["view", "index", "child"],
)
def test_a_recorded_source_runs_no_sql_of_another_role(db, dsn, role, source):
    db.execute(f"CREATE SCHEMA own AUTHORIZATION {role}; GRANT SELECT ON pts TO {role}; SET ROLE {role}")
    pgdbscan.cluster(db, "pts", 1, 3, into="own.labels")
    db.execute("RESET ROLE")
    assert len(pgdbscan.summarize(db, "own.labels").clusters) == 2
    db.execute(f"""SET ROLE {role}; {CALLER_CODE} {source};
        UPDATE {get_metadata_table(db, "own.labels")} SET value = value || '{{"source": "own.source"}}'
        WHERE name = 'parameters'; RESET ROLE""")
    for call in (pgdbscan.summarize, pgdbscan.refresh):
        with pytest.raises(pgdbscan.InputError, match="set the option trust"):
            call(db, "own.labels")


def test_a_refresh_copies_no_rows_that_the_owner_of_the_labels_may_not_read(db, role):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", include="geom")
    db.execute(f"ALTER TABLE labels OWNER TO {role}")
    with pytest.raises(pgdbscan.InputError, match="rows that the role may not"):
        pgdbscan.refresh(db, "labels")
    assert pgdbscan.refresh(db, "labels", trust=True).born == []


@each_output
def test_the_next_write_of_a_new_owner_hides_the_metadata_from_the_former_owner(db, dsn, role, output, table):
    db.execute(f"GRANT CREATE ON SCHEMA public TO {role}; ALTER TABLE pts OWNER TO {role}")
    pgdbscan.cluster(make_role_dsn(dsn, role), "pts", 1, 3, **output)
    db.execute(f"ALTER TABLE pts OWNER TO CURRENT_USER; ALTER TABLE {table} OWNER TO CURRENT_USER")
    pgdbscan.cluster(db, "pts", 1, 3, where=SECRET_FILTER, **output)
    assert fetch_value(db, "SELECT count(*) FROM pg_class WHERE relowner = %s::regrole", role) == 0
    assert pgdbscan.refresh(db, table).born == []


def test_a_role_without_usage_on_the_schema_of_the_output_reads_no_metadata(db, role):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    view = pgdbscan.read_metadata(db, "labels")["view"]
    db.execute(f"GRANT SELECT ON labels TO {role}; CREATE SCHEMA private; ALTER TABLE labels SET SCHEMA private")
    db.execute(f"SET ROLE {role}")
    assert fetch_value(db, f"SELECT count(*) FROM {view}") == 0


def test_no_id_is_reused_after_the_metadata_is_lost(db):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    db.execute("DELETE FROM pts WHERE id = 4")
    assert pgdbscan.refresh(db, "labels").retired == [1]
    db.execute(f"DROP TABLE {get_metadata_table(db)} CASCADE; INSERT INTO pts VALUES (4, ST_Point(10, 5, 32632))")
    assert pgdbscan.cluster(db, "pts", 1, 3, into="labels", keep_ids=True, overwrite=True).born == [2]
