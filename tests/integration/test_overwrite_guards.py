"""No write destroys data that its arguments did not name, and every label reaches its own row."""

import psycopg
import pytest
from support.helpers import PTS_EXPECTED_ROWS, fetch_labels, snapshot_database
from support.interfaces import call_sql_function

import pgdbscan

pytestmark = pytest.mark.usefixtures("pts")

LONGEST_NAME = "n" * 63
CASE_INSENSITIVE = "CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"


@pytest.fixture(params=["python", "sql"])
def cluster(request, db):
    """Clusters a source at eps 1 and minpoints 3, through each interface."""
    if request.param == "python":
        return lambda source="pts", **options: pgdbscan.cluster(db, source, 1, 3, **options)
    pgdbscan.install(db)
    return lambda source="pts", into=None, **options: call_sql_function(
        db, "cluster_into", source, into, 1, 3, **options
    )


def assert_refused(db, message, call, *arguments, **options):
    before = snapshot_database(db)
    with pytest.raises((pgdbscan.InputError, psycopg.errors.InvalidParameterValue), match=message):
        call(*arguments, **options)
    assert snapshot_database(db) == before


def test_another_filter_clears_a_label_column_only_with_overwrite(db, cluster):
    columns = {"column": "cluster_id", "kind_column": "kind"}
    cluster(where="id <= 3", **columns)
    assert_refused(db, "labels for 3 rows outside this filter", cluster, where="id > 3", **columns)
    cluster(where="id > 0", **columns)
    assert fetch_labels(db, "pts") == PTS_EXPECTED_ROWS
    cluster(where="id > 3", overwrite=True, **columns)
    assert fetch_labels(db, "pts")[0] == (1, None, None)


def test_the_labels_of_another_source_are_replaced_only_with_overwrite(db, cluster):
    db.execute("CREATE TABLE other AS SELECT * FROM pts WHERE id <= 3")
    cluster(into="labels")
    assert_refused(db, "output for another source: public.pts", cluster, "other", into="labels")
    cluster("other", into="labels", overwrite=True)
    assert fetch_labels(db) == PTS_EXPECTED_ROWS[:3]


def test_the_summary_or_assignment_of_other_labels_is_replaced_only_with_overwrite(db):
    db.execute("CREATE TABLE other AS TABLE pts")
    for name in ("labels", "other_labels"):
        pgdbscan.cluster(db, "pts", 1, 3, into=name)
    pgdbscan.summarize(db, "labels", into="summary")
    pgdbscan.assign(db, "labels", "pts", into="assigned")
    assert_refused(db, "another source", pgdbscan.summarize, db, "other_labels", into="summary")
    assert_refused(db, "another source", pgdbscan.assign, db, "other_labels", "pts", into="assigned")
    assert_refused(db, "another source", pgdbscan.assign, db, "labels", "other", into="assigned")


def test_a_table_name_that_would_be_truncated_is_refused(db, cluster):
    db.execute(f"CREATE SCHEMA {LONGEST_NAME}")
    cluster(into=LONGEST_NAME)
    for name in (f"{LONGEST_NAME}x", f'{LONGEST_NAME}x."a"', '"' + "é" * 32 + '"'):
        assert_refused(db, "too long", cluster, into=name, overwrite=True)
    assert_refused(db, "too long", cluster, f"{LONGEST_NAME}x", into="labels")


def test_every_other_identifier_that_would_be_truncated_is_refused(db, tmp_path):
    too_long = f"{LONGEST_NAME}x"
    db.execute(f"ALTER TABLE pts ADD {LONGEST_NAME} text")
    pgdbscan.cluster(db, "pts", 1, 3, into=LONGEST_NAME)
    (path := tmp_path / "rows.csv").write_text("lon,lat\n1,2\n")
    assert_refused(db, "too long", pgdbscan.load, db, path, too_long, overwrite=True)
    assert_refused(db, "too long", pgdbscan.refresh, db, too_long)
    assert_refused(db, "too long", pgdbscan.assign, db, LONGEST_NAME, "pts", into=too_long)
    assert_refused(db, "too long", pgdbscan.cluster, db, "pts", 1, 3, derive={too_long: "1"})
    for options in ({"into": too_long}, {"aggregates": {too_long: "count(*)"}}, {"count_by": LONGEST_NAME}):
        assert_refused(db, "too long", pgdbscan.summarize, db, LONGEST_NAME, **options)


@pytest.mark.parametrize("where", ["score > 0", "pts::text <> ''", "doubled > 0", "id IN (SELECT id FROM scored)"])
def test_a_column_that_the_filter_reads_never_takes_labels(db, cluster, where):
    db.execute("""ALTER TABLE pts ADD score integer DEFAULT 5,
            ADD doubled integer GENERATED ALWAYS AS (2 * score) STORED;
        CREATE VIEW scored AS SELECT id FROM pts WHERE score > 0""")
    assert_refused(db, "cannot store labels", cluster, where=where, column="score", overwrite=True)


def test_a_column_that_a_derived_column_reads_never_takes_labels(db):
    db.execute("ALTER TABLE pts ADD note text DEFAULT 'a'")
    options = {"derive": {"g": "upper(note)"}, "group_by": "g", "overwrite": True}
    assert_refused(
        db, "cannot store labels", pgdbscan.cluster, db, "pts", 1, 3, column="c", kind_column="note", **options
    )


@pytest.mark.parametrize("output", [{"column": "cluster_id", "kind_column": "kind"}, {"into": "labels"}])
def test_keys_that_differ_only_in_case_get_their_own_labels(db, cluster, output):
    db.execute(f"""{CASE_INSENSITIVE}; ALTER TABLE pts ADD name text COLLATE nocase;
        UPDATE pts SET name = (ARRAY['A', 'B', 'C', 'a', 'b', 'c', 'd', 'D'])[id]""")
    table = output.get("into", "pts")
    for _ in range(2):
        cluster(key="name", **output)
        joined = f"""(SELECT pts.id, output.cluster_id, output.kind
            FROM pts JOIN {table} AS output ON output.name = pts.name COLLATE "C") AS joined"""
        assert fetch_labels(db, joined) == PTS_EXPECTED_ROWS
    assert [cluster["size"] for cluster in pgdbscan.summarize(db, table).clusters] == [3, 3]


def test_polygons_in_a_foreign_child_are_measured_exactly(db, dsn):
    info = db.info
    db.execute(f"""CREATE EXTENSION postgres_fdw;
        CREATE SERVER self FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (dbname '{info.dbname}', host '{info.host}', port '{info.port}');
        CREATE USER MAPPING FOR CURRENT_USER SERVER self
            OPTIONS (user '{info.user}', password '{info.password}');
        CREATE TABLE parent (id integer, geom geometry);
        CREATE TABLE low (LIKE parent); CREATE TABLE high (LIKE parent);
        CREATE TABLE parts (LIKE parent) PARTITION BY LIST (id);
        ALTER TABLE parts ATTACH PARTITION low FOR VALUES IN (1);
        ALTER TABLE parts ATTACH PARTITION high DEFAULT;
        INSERT INTO parts VALUES
            (1, ST_Difference(ST_MakeEnvelope(0, 0, 100, 100), ST_MakeEnvelope(5, 5, 95, 95))),
            (2, ST_MakeEnvelope(45, 45, 55, 55));
        CREATE FOREIGN TABLE child () INHERITS (parent) SERVER self OPTIONS (table_name 'parts')""")
    assert pgdbscan.cluster(dsn, "parent", 5, 1).labels.tolist() == [0, 1]
