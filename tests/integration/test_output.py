import psycopg
import pytest
from support.helpers import (
    PTS_EXPECTED_ROWS,
    fetch_columns,
    fetch_labels,
    fetch_value,
    make_role_dsn,
    snapshot_database,
)
from support.interfaces import call_sql_function, install_functions

import pgdbscan

pytestmark = pytest.mark.usefixtures("pts")

COLUMN_OUTPUT = {"column": "cluster_id", "kind_column": "kind"}
TARGETS = [
    ({"into": "labels"}, "labels"),
    ({"into": "labels", "include": "geom"}, "labels"),
    (COLUMN_OUTPUT, "pts"),
]
parametrize_outputs = pytest.mark.parametrize(("output", "table"), TARGETS, ids=["table", "layer", "columns"])


def assert_rejected(db, match, source="pts", **options):
    """Assert that the run is rejected before it reads a row, and changes nothing."""
    before, steps = snapshot_database(db), set()
    with pytest.raises(pgdbscan.InputError, match=match):
        pgdbscan.cluster(db, source, 1, 3, progress=lambda progress: steps.add(progress.step), **options)
    assert steps == {"planning"}
    assert snapshot_database(db) == before


def test_without_a_target_nothing_is_written(db, engine):
    before = snapshot_database(db)
    assert pgdbscan.cluster(db, "pts", 1, 3, engine=engine).output is None
    assert snapshot_database(db) == before


def test_label_table_has_a_row_for_each_row_and_a_primary_key(db):
    assert pgdbscan.cluster(db, "pts", 1, 3, into="labels").output == "public.labels"
    assert fetch_columns(db, "labels") == ["id integer", "cluster_id integer", "kind text"]
    assert fetch_labels(db) == PTS_EXPECTED_ROWS
    constraint = """SELECT pg_get_constraintdef(oid) FROM pg_constraint
        WHERE conrelid = 'labels'::regclass AND contype = 'p'"""
    assert fetch_value(db, constraint) == "PRIMARY KEY (id)"


def test_included_columns_keep_their_type_and_follow_the_source(db, engine):
    db.execute("ALTER TABLE pts ADD facts json DEFAULT '{}'")  # json has no equality
    for change in ("facts = NULL", "facts = '[1]'", "geom = ST_Point(60, 5, 32632)"):
        db.execute(f"UPDATE pts SET {change} WHERE id = 7")
        pgdbscan.cluster(db, "pts", 1, 3, into="labels", include=["geom", "facts"], engine=engine)
        rows_query = "SELECT id, geom, facts FROM {} ORDER BY id"
        assert db.execute(rows_query.format("labels")).fetchall() == db.execute(rows_query.format("pts")).fetchall()
    assert fetch_columns(db, "labels")[3:] == ["geom geometry(Point,32632)", "facts json"]


def test_groups_are_copied_and_ids_are_unique_across_them(db, engine):
    pgdbscan.cluster(db, "pts", 1, 3, derive={"g": "nullif(id > 3, true)"}, group_by="g", into="labels", engine=engine)
    assert db.execute("SELECT DISTINCT g, cluster_id FROM labels ORDER BY 2").fetchall() == [
        (False, 0), (None, 1), (None, None),
    ]  # fmt: skip


def test_columns_are_added_to_the_source(db, engine):
    assert pgdbscan.cluster(db, "pts", 1, 3, engine=engine, **COLUMN_OUTPUT).output == "public.pts.cluster_id"
    assert fetch_columns(db, "pts")[2:] == ["cluster_id integer", "kind text"]
    assert fetch_labels(db, "pts") == PTS_EXPECTED_ROWS


@parametrize_outputs
def test_output_never_mixes_two_runs(db, output, table):
    pgdbscan.cluster(db, "pts", 1, 3, **output)
    pgdbscan.cluster(db, "pts", 1, 3, where="id BETWEEN 4 AND 6", overwrite=True, **output)
    filtered_out_rows = [(key, None, None) for key in (1, 2, 3, 7, 8) if table == "pts"]
    assert fetch_labels(db, table) == sorted([(4, 0, "border"), (5, 0, "core"), (6, 0, "border"), *filtered_out_rows])
    pgdbscan.cluster(db, "pts", 1, 3, **output)
    assert fetch_labels(db, table) == PTS_EXPECTED_ROWS


def test_metadata_records_the_latest_run(db):
    for minpoints in (2, 3):
        pgdbscan.cluster(db, "pts", "1m", minpoints, where="id > 0", into="labels")
    assert pgdbscan.read_metadata(db, "labels")["parameters"] == {
        "source": "public.pts", "geom": "geom", "key": ["id"], "eps": 1, "unit": "m",
        "minpoints": 3, "filter": "id > 0", "space": {"srid": 32632, "measure": "planar"},
    }  # fmt: skip


@parametrize_outputs
def test_only_differences_are_written(db, output, table):
    pgdbscan.cluster(db, "pts", 1, 3, **output)
    db.execute("UPDATE pts SET geom = ST_Point(13, 5, 32632) WHERE id = 7")
    row_versions_query = f"SELECT id, xmin::text, ctid, pg_relation_filenode(tableoid) FROM {table}"
    before = set(db.execute(row_versions_query))
    pgdbscan.cluster(db, "pts", 1, 3, **output)
    assert sorted(key for key, *_ in set(db.execute(row_versions_query)) - before) == [6, 7]


def test_views_grants_and_indexes_survive(db, role):
    pgdbscan.cluster(db, "pts", 1, 2, into="labels")
    db.execute(f"""
        CREATE VIEW seen AS TABLE labels; CREATE INDEX by_cluster ON labels (cluster_id);
        GRANT SELECT ON labels TO {role}""")
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", overwrite=True)
    assert fetch_labels(db, "seen") == PTS_EXPECTED_ROWS
    assert fetch_value(db, "SELECT has_table_privilege(%s, 'labels', 'SELECT') AND to_regclass('by_cluster') > 0", role)


@parametrize_outputs
def test_older_snapshot_keeps_the_old_labels(db, dsn, output, table):
    pgdbscan.cluster(db, "pts", 1, 3, **output)
    db.execute("SET lock_timeout = '20s'")
    with psycopg.connect(dsn) as reader:
        reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        assert fetch_labels(reader, table) == PTS_EXPECTED_ROWS
        pgdbscan.cluster(db, "pts", 100, 3, **output)
        assert fetch_labels(reader, table) == PTS_EXPECTED_ROWS != fetch_labels(db, table)


@pytest.mark.parametrize("comment", ["NULL", "'user comment'", """'{"pgdbscan": 99}'""", "'[1]'"])
def test_replacing_an_unmanaged_table_requires_overwrite(db, comment):
    db.execute("CREATE TABLE labels AS SELECT 1 AS id, 5 AS cluster_id, 'x' AS kind")
    db.execute(f"COMMENT ON TABLE labels IS {comment}")
    assert_rejected(db, "overwrite", into="labels")
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", overwrite=True)
    assert fetch_labels(db) == PTS_EXPECTED_ROWS


def test_changing_output_columns_requires_overwrite(db):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    assert_rejected(db, "has the columns", into="labels", include="geom")
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", include="geom", overwrite=True)
    assert len(fetch_columns(db, "labels")) == 4


def test_overwrite_never_drops_a_view(db):
    db.execute("CREATE TABLE labels (a int); CREATE VIEW seen AS TABLE labels")
    assert_rejected(db, "view public.seen depends", into="labels", overwrite=True)
    assert_rejected(db, "not a plain table", into="seen", overwrite=True)


def test_replacing_an_unmanaged_column_requires_overwrite(db):
    db.execute("ALTER TABLE pts ADD cluster_id bigint DEFAULT 7, ADD kind varchar(7), ADD born date")
    assert_rejected(db, "overwrite", **COLUMN_OUTPUT)
    assert_rejected(db, "cannot hold labels", column="born", overwrite=True)
    pgdbscan.cluster(db, "pts", 1, 3, overwrite=True, **COLUMN_OUTPUT)
    assert fetch_labels(db, "pts") == PTS_EXPECTED_ROWS


def test_kind_column_is_never_left_stale(db):
    pgdbscan.cluster(db, "pts", 1, 3, **COLUMN_OUTPUT)
    assert_rejected(db, "kind_column", column="cluster_id")
    assert_rejected(db, "holds the kinds", column="other", kind_column="kind")
    pgdbscan.cluster(db, "pts", 1, 2, column="cluster_id", overwrite=True)
    assert fetch_columns(db, "pts")[2:] == ["cluster_id integer"]


def test_source_is_never_a_target(db):
    db.execute("""
        CREATE VIEW seen AS TABLE pts;
        CREATE TABLE parent (LIKE pts); CREATE TABLE child () INHERITS (parent);
        CREATE TABLE selected_ids AS SELECT 1 AS id""")
    for source in ("pts", "seen", psycopg.sql.SQL("TABLE pts")):
        assert_rejected(db, "is read by this run", source, into="public.PTS", overwrite=True)
    assert_rejected(db, "is read by this run", "parent", into="child", overwrite=True)
    assert_rejected(db, "is read by this run", where="id IN (TABLE selected_ids)", into="selected_ids", overwrite=True)


def test_source_is_no_target_even_if_the_planner_would_skip_it(db):
    query = psycopg.sql.SQL("SELECT * FROM pts WHERE 2024 < 2000")
    assert_rejected(db, "is read by this run", query, into="pts", overwrite=True)


@pytest.mark.parametrize("column", ["id", "geom", "w", "ctid"])
def test_no_input_column_is_a_target(db, column):
    db.execute("ALTER TABLE pts ADD w integer DEFAULT 1")
    assert_rejected(db, "cannot store labels", weight="w", column=column, overwrite=True)
    assert_rejected(db, "cannot store labels", weight="w", column="c", kind_column=column, overwrite=True)


def test_column_needs_a_key_that_the_table_has(db):
    assert_rejected(db, "derived", derive={"k": "id + 1"}, key="k", column="c")


def test_column_cannot_have_a_derived_name(db):
    assert_rejected(db, "cannot store labels", derive={"c": "1"}, column="c")


def test_column_needs_a_key_that_is_unique_outside_the_filter(db):
    db.execute("ALTER TABLE pts ADD code integer; UPDATE pts SET code = id % 4")
    assert_rejected(db, "unique outside the filter", key="code", where="id < 4", column="c")


def test_column_output_on_a_view_is_rejected(db):
    db.execute("CREATE VIEW seen AS TABLE pts")
    assert_rejected(db, "into", "seen", column="c")


def test_copied_column_cannot_be_called_kind(db):
    assert_rejected(db, "another name", derive={"kind": "1"}, group_by="kind", into="labels")


def test_missing_privileges_are_detected_during_planning(db, dsn, role):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    db.execute(f"REVOKE CREATE ON SCHEMA public FROM PUBLIC; GRANT SELECT ON pts, labels TO {role}; SET ROLE {role}")
    assert_rejected(db, "GRANT CREATE", into="other")
    assert_rejected(db, "may not rewrite", into="labels")
    assert_rejected(db, "only the owner", column="c")


@parametrize_outputs
def test_role_that_may_write_the_rows_can_run_again(db, dsn, role, output, table):
    pgdbscan.cluster(db, "pts", 1, 3, **output)
    db.execute(f"DELETE FROM pts WHERE id > 6; GRANT SELECT ON pts TO {role}; GRANT ALL ON {table} TO {role}")
    pgdbscan.cluster(make_role_dsn(dsn, role), "pts", 1, 3, **output)
    assert fetch_labels(db, table) == PTS_EXPECTED_ROWS[:6]


@parametrize_outputs
@pytest.mark.parametrize("write_blocker", ["policy", "trigger"])
def test_write_that_silently_skips_rows_is_rolled_back(db, role, output, table, write_blocker):
    install_functions(db)
    pgdbscan.cluster(db, "pts", 1, 3, **output)
    db.execute(f"GRANT SELECT ON pts TO {role}; ALTER TABLE {table} OWNER TO {role}")
    if write_blocker == "policy":
        db.execute(f"""
            ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
            CREATE POLICY reading ON {table} FOR SELECT USING (true);
            CREATE POLICY writing ON {table} FOR UPDATE USING (id <> 7)""")
    else:
        db.execute(f"""
            CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
            CREATE TRIGGER skip BEFORE UPDATE ON {table}
                FOR EACH ROW WHEN (old.id = 7) EXECUTE FUNCTION skip()""")
    db.execute(f"SET ROLE {role}")
    output = output | {"overwrite": True}
    with pytest.raises(pgdbscan.InputError, match="kept some rows"):
        pgdbscan.cluster(db, "pts", 100, 3, **output)
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="kept some rows"):
        call_sql_function(db, "cluster_into", "pts", output.get("into"), 100, 3, **output | {"into": None})
    assert fetch_labels(db, table) == PTS_EXPECTED_ROWS
    pgdbscan.cluster(db, "pts", 2, 3, **output)  # leaves row 7 as it is
    assert fetch_labels(db, table)[0] == (1, 0, "core")
    db.execute("RESET ROLE")


def test_label_table_may_be_temporary(db, dsn):
    with psycopg.connect(dsn, autocommit=True) as connection:
        for eps in (2, 1):
            pgdbscan.cluster(connection, "pts", eps, 3, into="pg_temp.labels")
        assert fetch_labels(connection) == PTS_EXPECTED_ROWS
        assert "2 clusters" in str(pgdbscan.summarize(connection, "labels", into="pg_temp.summary"))
    assert fetch_value(db, "SELECT to_regclass('labels')") is None


def test_column_name_above_the_length_limit_is_rejected(db):
    assert_rejected(db, "too long", column="c" * 64)
    assert_rejected(db, "too long", column="c", kind_column="k" * 64)


@pytest.mark.parametrize("change", ["pts ALTER id TYPE text", "labels DROP kind"])
def test_labels_incompatible_with_their_source_are_rejected(db, change):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    db.execute(f"ALTER TABLE {change}")
    with pytest.raises(pgdbscan.InputError, match="no longer matches its source"):
        pgdbscan.summarize(db, "labels")


def test_column_rewrite_under_row_level_security_requires_overwrite(db, dsn, pts, role):
    pgdbscan.cluster(db, "pts", 1, 3, column="found")
    db.execute(f"""GRANT ALL ON pts TO {role}; ALTER TABLE pts ENABLE ROW LEVEL SECURITY;
        CREATE POLICY later ON pts USING (id > 3)""")
    before = snapshot_database(db)
    with pytest.raises(pgdbscan.InputError, match="would mix"):
        pgdbscan.cluster(make_role_dsn(dsn, role), "pts", 1, 3, column="found")
    assert snapshot_database(db) == before
    assert pgdbscan.cluster(make_role_dsn(dsn, role), "pts", 1, 3, column="found", overwrite=True).rows == 5


@pytest.mark.parametrize("output", [{"into": "labels"}, {"column": "cluster_id"}])
def test_run_updates_the_statistics_of_existing_labels(db, pts, output):
    table = output.get("into", "pts")
    pgdbscan.cluster(db, "pts", 1, 100, **output)
    db.execute(f"ANALYZE {table}")
    result = pgdbscan.cluster(db, "pts", 1, 1, **output)
    null_fraction_query = "SELECT null_frac FROM pg_stats WHERE tablename = %s AND attname = 'cluster_id'"
    assert fetch_value(db, null_fraction_query, table) == result.skipped / result.rows < 1
