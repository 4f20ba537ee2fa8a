"""list, status and drop, and the refresh of summaries, in Python and SQL."""

import json
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg.rows import namedtuple_row
from support.helpers import (
    fetch_columns,
    fetch_value,
    get_metadata_table,
    make_role_dsn,
    snapshot_database,
    wait_until,
)
from support.interfaces import call_sql_function, refresh_in_sql
from support.release_fixtures import OUTPUTS, restore_dumps

import pgdbscan
from pgdbscan.cli import app
from pgdbscan.cli.failures import run_app

ERRORS = pgdbscan.InputError, psycopg.Error
# The row joins the first cluster of `pts`, whose sizes are then 4 and 3.
INSERT_ROW = "INSERT INTO pts (id, geom) VALUES (20, ST_Point(3, 5, 32632))"
SIZES_QUERY = "SELECT array_agg(size ORDER BY cluster_id) FROM summary"
INTERNAL_OBJECTS_QUERY = """SELECT ARRAY(SELECT relname::text FROM pg_class WHERE relname ~ '^_?pgdbscan_'
    UNION ALL SELECT tgname::text FROM pg_trigger WHERE tgname ~ '^pgdbscan_')"""


class SqlFunctions:
    """The stored functions, with Python's signatures."""

    @staticmethod
    def list_outputs(db):
        return db.cursor(row_factory=namedtuple_row).execute("SELECT * FROM pgdbscan.list_outputs()").fetchall()

    @staticmethod
    def get_status(db, output, **options):
        return pgdbscan.Status(**call_sql_function(db, "get_status", output, **options)[0][0])

    @staticmethod
    def drop_output(db, output, **options):
        return [name for (name,) in call_sql_function(db, "drop_output", output, **options)]

    @staticmethod
    def refresh(db, labels, **options):
        return call_sql_function(db, "refresh", labels, **options)


@pytest.fixture(
    params=[pgdbscan, pytest.param(SqlFunctions, marks=pytest.mark.installed("plpgsql"))], ids=["python", "sql"]
)
def api(request):
    return request.param


@pytest.fixture
def labels(db, pts):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")


@pytest.fixture
def summary(db, labels):
    pgdbscan.summarize(db, "labels", into="summary", aggregates={"share": "100 / (22 - max(id))"}, outline="convex")


def get_counts(result):
    return result.rows, result.clusters, result.noise, result.skipped


def test_list_shows_each_readable_output(db, api, summary, role):
    pgdbscan.hdbscan(db, "pts", 3, column="cluster", kind_column="kind")
    pgdbscan.assign(db, "labels", "pts", into="assigned")
    assert [
        (entry.output, entry.algorithm, entry.source, entry.labels, entry.rows) for entry in api.list_outputs(db)
    ] == [
        ("public.assigned", "assign", "public.pts", ["public.labels"], 8),
        ("public.labels", "dbscan", "public.pts", [], 8),
        ("public.pts.cluster", "hdbscan", "public.pts", [], 8),
        ("public.summary", "summarize", None, ["public.labels"], 2),
    ]
    db.execute(f"UPDATE {get_metadata_table(db, 'assigned')} SET value = '{{\"rows\": \"many\"}}' WHERE name = 'run'")
    db.execute(
        f"GRANT SELECT ON assigned, summary TO {role}; GRANT SELECT (id, kind) ON pts TO {role}; SET ROLE {role}"
    )
    assert [(entry.output, bool(entry.error)) for entry in api.list_outputs(db)] == [
        ("public.assigned", True),
        ("public.summary", False),
    ]
    status = api.get_status(db, "summary")
    assert status.stale is None
    assert "may not read its labels" in status.reason
    db.execute("RESET ROLE")


def test_status_follows_the_source(db, api, labels):
    status = api.get_status(db, "labels")
    assert (status.stale, status.reason, status.tracked, get_counts(status)) == (False, None, False, (8, 2, 1, 1))
    assert (status.parameters["eps"], status.finished_at) == (
        1,
        pgdbscan.read_metadata(db, "labels")["run"]["finished_at"],
    )
    for statement, reason in [
        (INSERT_ROW, "rows were added"),
        ("DELETE FROM pts WHERE id = 1", "1 of the 8 rows"),
        ("DROP TABLE pts", "no longer exists"),
    ]:
        db.execute(statement)
        status = api.get_status(db, "labels")
        assert status.stale
        assert reason in status.reason


def test_status_of_a_source_without_a_key(db, pts):
    db.execute("CREATE TABLE positions AS SELECT geom, -id AS speed FROM pts")
    pgdbscan.cluster(db, "positions", 1, 3, into="labels")
    assert pgdbscan.get_status(db, "labels").stale is False
    db.execute("UPDATE positions SET geom = ST_Point(3, 5, 32632) WHERE speed = -7")
    assert "have changed" in pgdbscan.get_status(db, "labels").reason


@pytest.mark.installed("plpgsql")
@pytest.mark.parametrize(
    ("target", "counts"),
    [
        ({"into": "labels"}, (9, 2, 1, 1)),
        ({"column": "cluster", "kind_column": "kind"}, (9, 2, 1, 1)),
        ({"column": "cluster"}, (9, 2, None, None)),
    ],
)
def test_backlog_and_counts_after_an_incremental_refresh(db, pts, target, counts):
    name = pgdbscan.cluster(db, "pts", 1, 3, **target).output
    assert get_counts(pgdbscan.track(db, name)) == (8, 2, 1, 1)
    pgdbscan.summarize(db, name, into="summary")
    db.execute(INSERT_ROW)
    status = pgdbscan.get_status(db, name)
    assert (status.tracked, status.backlog, status.backlog_is_complete) == (True, 1, True)
    result = pgdbscan.refresh(db, name, summaries=True)
    assert (result.reclustered, get_counts(result), result.warnings) == (4, counts, [])
    assert (result.summaries, fetch_value(db, SIZES_QUERY)) == (["public.summary"], [4, 3])
    status = pgdbscan.get_status(db, name)
    assert (status.stale, status.backlog, get_counts(status)) == (False, 0, counts)

    assert pgdbscan.drop_output(db, name, summaries=True) == [name, "public.summary"]
    assert fetch_columns(db, "pts") == ["id integer", "geom geometry(Point,32632)"]
    assert (fetch_value(db, INTERNAL_OBJECTS_QUERY), db.execute("TABLE pgdbscan.tracking").fetchall()) == ([], [])


def test_another_roles_metadata_needs_trust(db, dsn, pts, role):
    db.execute(f"GRANT SELECT ON pts TO {role}; GRANT CREATE ON SCHEMA public TO {role}")
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    db.execute(f"GRANT SELECT ON labels TO {role}")
    role_dsn = make_role_dsn(dsn, role)
    pgdbscan.cluster(role_dsn, "pts", 1, 3, into="filtered", where="id > 0")
    pgdbscan.summarize(role_dsn, "labels", into="summary")
    status = pgdbscan.get_status(db, "filtered")
    assert (status.stale, status.rows, "trust" in status.reason) == (None, 8, True)
    assert pgdbscan.get_status(db, "filtered", trust=True).stale is False

    result = pgdbscan.refresh(db, "labels", summaries=True, trust=True)
    assert (result.summaries, len(result.warnings)) == ([], 1)
    with pytest.raises(pgdbscan.InputError, match="belongs to role"):
        pgdbscan.refresh(db, "summary")
    assert pgdbscan.refresh(db, "summary", trust=True).rows == 2
    with pytest.raises(pgdbscan.InputError, match="only the owner"):
        pgdbscan.drop_output(role_dsn, "labels")
    assert pgdbscan.drop_output(db, "labels", summaries=True) == ["public.labels"]


def test_rewritten_labels_make_a_summary_stale_until_it_is_refreshed(db, api, summary, tmp_path):
    pgdbscan.assign(db, "labels", "pts", into="assigned")
    assert [api.get_status(db, name).stale for name in ("summary", "assigned")] == [False, False]
    parameters = api.get_status(db, "summary").parameters
    db.execute(INSERT_ROW)
    [warning] = pgdbscan.cluster(db, "pts", 1, 3, into="labels").warnings
    assert "public.summary is now stale" in warning
    assert [api.get_status(db, name).stale for name in ("summary", "assigned")] == [True, True]
    with pytest.raises(pgdbscan.InputError, match=r"summary is stale: its labels public\.labels were rewritten"):
        pgdbscan.export(db, "summary", tmp_path / "summary.csv")
    assert pgdbscan.export(db, "summary", tmp_path / "summary.csv", allow_stale=True).rows == 2

    api.refresh(db, "summary")
    assert db.execute("SELECT size, share FROM summary ORDER BY cluster_id").fetchall() == [(4, 50), (3, 6)]
    status = api.get_status(db, "summary")
    assert (status.stale, status.parameters, status.rows) == (False, parameters, 2)


def test_labels_and_summaries_are_refreshed_in_one_transaction(db, api, summary):
    db.execute(INSERT_ROW)
    api.refresh(db, "labels", summaries=True)
    assert (fetch_value(db, SIZES_QUERY), api.get_status(db, "summary").stale) == ([4, 3], False)
    db.execute("INSERT INTO pts VALUES (22, ST_Point(4, 5, 32632))")  # The aggregate now divides by zero.
    before = snapshot_database(db)
    with pytest.raises(ERRORS, match=r"cannot refresh public\.summary: division by zero"):
        api.refresh(db, "labels", summaries=True)
    assert snapshot_database(db) == before


@pytest.mark.installed("plpgsql")
def test_stored_function_notices_a_stale_summary(db, summary):
    notices = []
    db.add_notice_handler(handler := lambda notice: notices.append(notice.message_primary))
    refresh_in_sql(db, "labels", summaries=True)
    refresh_in_sql(db, "labels")
    db.remove_notice_handler(handler)
    assert notices == ["the summary public.summary is now stale; update it with: pgdbscan refresh public.summary"]


def test_summary_refresh_waits_for_the_labels_without_locking_the_summary(db, dsn, summary):
    with psycopg.connect(dsn) as writer, ThreadPoolExecutor(1) as pool:
        writer.execute(INSERT_ROW)
        pgdbscan.refresh(writer, "labels")
        waiting_refresh = pool.submit(pgdbscan.refresh, dsn, "summary")
        wait_until(db, "EXISTS (SELECT FROM others WHERE wait_event = 'advisory')")
        pgdbscan.refresh(writer, "labels", summaries=True)
        writer.commit()
        assert waiting_refresh.result().rows == 2
    assert pgdbscan.get_status(db, "summary").stale is False


def test_comparison_is_listed_becomes_stale_and_is_dropped(db, labels):
    pgdbscan.cluster(db, "pts", 1, 2, into="new_labels")
    pgdbscan.compare_runs(db, "labels", "new_labels", into="differences")
    entry = pgdbscan.list_outputs(db)[0]
    assert (entry.algorithm, entry.labels, entry.rows) == ("compare", ["public.labels", "public.new_labels"], 2)
    assert pgdbscan.get_status(db, "differences").stale is False
    pgdbscan.refresh(db, "new_labels")
    assert "public.new_labels were rewritten" in pgdbscan.get_status(db, "differences").reason
    assert pgdbscan.drop_output(db, "differences") == ["public.differences"]


def test_summary_without_a_recorded_run_is_never_fresh(db, summary):
    db.execute(f"UPDATE {get_metadata_table(db, 'summary')} SET value = value - 'label_runs' WHERE name = 'run'")
    assert pgdbscan.get_status(db, "summary").stale is None
    pgdbscan.refresh(db, "labels")
    assert pgdbscan.get_status(db, "summary").stale is True


def test_outputs_of_release_0_1_0(db, dsn):
    db.execute("CREATE SCHEMA pgdbscan")
    restore_dumps(dsn, "functions.sql", "tables.sql")
    expected_names = {"assignment", "summary", "tracked_labels", *(name.removeprefix("public.") for name in OUTPUTS)}
    assert {entry.output.removeprefix("public.") for entry in pgdbscan.list_outputs(db)} == expected_names
    status = pgdbscan.get_status(db, "plain_labels")
    assert (status.stale, status.rows) == (None, fetch_value(db, "SELECT count(*) FROM points"))
    assert pgdbscan.get_status(db, "summary").stale is None
    pgdbscan.refresh(db, "plain_labels")
    assert pgdbscan.get_status(db, "summary").stale is True
    pgdbscan.refresh(db, "summary")
    assert pgdbscan.get_status(db, "summary").stale is False
    pgdbscan.drop_output(db, "column_points", column="cluster_with_kind")
    assert {"kind text", "cluster_with_kind integer"}.isdisjoint(fetch_columns(db, "column_points"))
    assert pgdbscan.get_status(db, "column_points").output == "public.column_points.cluster_without_kind"


def test_drop_refuses_and_changes_nothing(db, api, summary):
    pgdbscan.cluster(db, "pts", 1, 3, column="cluster")
    db.execute("CREATE TABLE copied (LIKE labels INCLUDING ALL); CREATE VIEW report AS TABLE summary")
    before = snapshot_database(db)
    for name, options, message in [
        ("copied", {}, "holds no labels"),
        ("pts", {}, "not an output of pgdbscan"),
        ("pts", {"column": "geom"}, "holds no labels"),
        ("labels", {}, r"has summaries: public\.summary"),
        ("labels", {"summaries": True}, r"view public\.report depends"),
    ]:
        with pytest.raises(ERRORS, match=message):
            api.drop_output(db, name, **options)
    assert snapshot_database(db) == before
    assert api.drop_output(db, "labels", force=True) == ["public.labels"]
    assert "were dropped" in api.get_status(db, "summary").reason


def test_commands(db, dsn, summary, capsys):
    def run_command(*arguments, exit_status=0):
        assert run_app(app, [*arguments, "--dsn", dsn]) == exit_status
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in arguments else output

    assert [entry["rows"] for entry in run_command("list", "--json")["outputs"]] == [8, 2]
    assert "public.summary  summarize  public.labels" in run_command("list")
    result = run_command("refresh", "labels", "--json")
    assert (result["rows"], result["clusters"], len(result["warnings"])) == (8, 2, 1)
    assert run_command("status", "summary", "--json")["stale"] is True
    assert "Refreshed the summaries public.summary" in run_command("refresh", "labels", "--summaries")
    assert "public.labels is up to date" in run_command("status", "labels")
    db.execute("DROP INDEX pts_gist")
    assert "cannot be tracked: no index" in run_command("track", "labels", "--json", exit_status=2)["error"]
    assert run_command("drop", "labels", "--summaries", "--json") == {"dropped": ["public.labels", "public.summary"]}
    assert run_command("list") == "There are no outputs\n"
