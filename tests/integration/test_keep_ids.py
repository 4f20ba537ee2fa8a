"""Cluster ids that are stable across runs."""

import json
import random

import pytest
from support import oracle
from support.helpers import fetch_labels, fetch_value, make_role_dsn
from support.interfaces import call_sql_function

import pgdbscan

OUTPUTS = {"into": {"into": "labels"}, "column": {"column": "cluster_id", "kind_column": "kind"}}
NO_CHANGES = {"born": [], "merged": [], "split": [], "retired": []}


@pytest.fixture(params=["python into", "python column", "sql into", "sql column"])
def recluster(request, db):
    """A function that sets pts to {id: x}, clusters it, and returns the id changes and the labels."""
    interface, output = request.param.split()
    options = OUTPUTS[output]
    db.execute("CREATE TABLE pts (id integer PRIMARY KEY, geom geometry(Point))")
    if interface == "sql":
        pgdbscan.install(db)

    def cluster(x_by_id, minpoints=2, *, keep_ids=True):
        db.execute("UPDATE pts SET geom = NULL WHERE id <> ALL (%s) AND geom IS NOT NULL", [list(x_by_id)])
        db.execute(
            """INSERT INTO pts (id, geom)
            SELECT id, ST_Point(x, 0) FROM unnest(%s::int[], %s::int[]) AS r (id, x)
            ON CONFLICT (id) DO UPDATE SET geom = excluded.geom
            WHERE pts.geom IS DISTINCT FROM excluded.geom""",
            [list(x_by_id), list(x_by_id.values())],
        )
        if interface == "sql":
            sql_options = options | {"into": None, "keep_ids": keep_ids, "force": keep_ids}
            [(*_, changes)] = call_sql_function(
                db, "cluster_into", "pts", options.get("into"), 1, minpoints, **sql_options
            )
            return changes, fetch_labels(db, options.get("into", "pts"))
        result = pgdbscan.cluster(db, "pts", 1, minpoints, keep_ids=keep_ids, force=keep_ids, **options)
        rows = fetch_labels(db, options.get("into", "pts"))
        assert result.labels.tolist() == [-1 if cluster is None else cluster for _, cluster, _ in rows]
        return {name: getattr(result, name) for name in NO_CHANGES}, rows

    cluster.table = options.get("into", "pts")
    return cluster


def test_clusters_are_born_merged_split_and_retired(recluster):
    x_by_id = {
        11: 0,
        12: 1,
        21: 3,
        22: 4,
        23: 5,
        31: 10,
        32: 11,
        33: 12,
        34: 13,
        35: 14,
        36: 15,
        41: 20,
        42: 21,
    }
    assert recluster(x_by_id)[0] == NO_CHANGES | {"born": [0, 1, 2, 3]}
    changes, rows = recluster(x_by_id | {1: 30, 2: 31, 13: 2, 33: 50, 42: 60})
    assert changes == {
        "born": [4, 5],
        "merged": [{"id": 0, "into": 1}],
        "split": [{"id": 5, "from": 2}],
        "retired": [0, 3],
    }
    assert {key: cluster for key, cluster, _ in rows if key % 10 in (1, 4)} == {
        1: 4, 11: 1, 21: 1, 31: 5, 34: 2, 41: None
    }  # fmt: skip


def test_retired_id_is_not_reused_after_a_run_without_keep_ids(recluster):
    three_clusters = {1: 0, 2: 0, 3: 5, 4: 5, 5: 9, 6: 9}
    recluster(three_clusters, keep_ids=False)
    recluster({1: 0, 2: 0}, keep_ids=False)
    assert recluster(three_clusters)[0]["born"] == [3, 4]
    assert recluster({1: 0})[0]["retired"] == [0, 3, 4]
    assert recluster(three_clusters)[0]["born"] == [5, 6, 7]


def test_ties_go_to_the_smaller_old_id_then_the_smaller_key(recluster):
    recluster({1: 0, 2: 0, 3: 5, 4: 5, 5: 9, 6: 9, 7: 9, 8: 9})
    _, rows = recluster({1: 0, 2: 0, 3: 0, 4: 0, 5: 9, 6: 9, 7: 20, 8: 20})
    assert [cluster for _, cluster, _ in rows] == [0, 0, 0, 0, 2, 2, 3, 3]


def test_second_run_on_unchanged_rows_writes_none(db, recluster):
    recluster({5: 0, 6: 0})
    x_by_id = {1: 9, 2: 9, 5: 0, 6: 0}
    recluster(x_by_id)
    row_versions_query = f"SELECT array_agg(concat(xmin, ctid) ORDER BY id) FROM {recluster.table}"
    before = fetch_value(db, row_versions_query)
    assert recluster(x_by_id)[0] == NO_CHANGES
    assert fetch_value(db, row_versions_query) == before


def test_random_runs_match_the_oracle(db, recluster):
    rng, old, ids_used, x_by_id = random.Random(1), [], 0, {}
    for _ in range(8):
        x_by_id |= {rng.randrange(60): rng.randrange(50) for _ in range(25)}
        _, rows = recluster(x_by_id, 3)
        old, ids_used = oracle.keep_ids(old, oracle.label_table(db, "pts", 1, 3), ids_used)
        assert rows == old


@pytest.mark.parametrize("output", [{"column": "cluster_id"}, {"into": "earlier"}])
def test_overwrite_inherits_the_ids_of_another_tool(db, pts, output):
    db.execute("""
        ALTER TABLE pts ADD cluster_id bigint;
        UPDATE pts SET cluster_id = CASE WHEN id > 3 THEN 17 ELSE -1 END;
        CREATE TABLE earlier AS SELECT id, cluster_id FROM pts""")
    result = pgdbscan.cluster(db, "pts", 1, 3, keep_ids=True, overwrite=True, **output)
    assert result.labels.tolist() == [18, 18, 18, 17, 17, 17, -1, -1]


def test_table_with_incompatible_keys_contributes_no_ids(db, pts):
    db.execute("CREATE TABLE labels AS SELECT 'a' AS id, 5 AS cluster_id")
    assert pgdbscan.cluster(db, "pts", 1, 3, into="labels", keep_ids=True, overwrite=True).born == [0, 1]


def test_keep_ids_needs_an_output_and_its_owner(db, dsn, pts, role):
    with pytest.raises(pgdbscan.InputError, match="keep_ids needs into or column"):
        pgdbscan.cluster(db, "pts", 1, 3, keep_ids=True)
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    db.execute(f"GRANT ALL ON pts, labels TO {role}")
    with pytest.raises(pgdbscan.InputError, match="only the owner"):
        pgdbscan.cluster(make_role_dsn(dsn, role), "pts", 1, 3, into="labels", keep_ids=True)


def test_result_is_json_serializable(db, pts):
    result = pgdbscan.cluster(db, "pts", 1, 3, into="labels", keep_ids=True)
    assert json.loads(json.dumps(result.as_dict())).items() >= (NO_CHANGES | {"born": [0, 1]}).items()
    assert "2 born, 0 merged, 0 split, 0 retired" in str(result)
