"""Summaries, comparisons and the status of labels that carry their own columns, are grouped or were renamed."""

import pytest
from support.helpers import fetch_value

import pgdbscan
from pgdbscan import InputError


@pytest.fixture
def labels(db):
    db.execute("""CREATE TABLE log AS SELECT 'theft' AS type, n % 2 AS a, n / 2 % 2 AS b, ST_Point(0, 1, 32632) AS geom
        FROM generate_series(1, 40) AS n""")
    pgdbscan.cluster(db, "log", 1, 4, into="labels", group_by="a")


def test_analysis_cannot_replace_a_keyless_source(db, labels):
    with pytest.raises(InputError, match="is read by this run"):
        pgdbscan.summarize(db, "labels", into="log", overwrite=True)
    with pytest.raises(InputError, match="is read by this run"):
        pgdbscan.compare_runs(db, "labels", "labels", into="log", overwrite=True)
    db.execute("CREATE TABLE new_rows AS SELECT 1 AS id, a, geom FROM log LIMIT 1")
    with pytest.raises(InputError, match="is read by this run"):
        pgdbscan.assign(db, "labels", "new_rows", into="log", overwrite=True)
    assert fetch_value(db, "SELECT count(*) FROM log") == 40


@pytest.mark.parametrize("change", ["UPDATE log SET type = 'arson'", "TRUNCATE labels", "ALTER TABLE log DROP type"])
def test_keyless_labels_are_stale_if_they_differ_from_the_source(db, labels, change):
    assert pgdbscan.get_status(db, "labels").stale is False
    db.execute(change)
    assert pgdbscan.get_status(db, "labels").stale is True


def test_summary_of_renamed_labels_does_not_belong_to_their_successor(db, labels):
    pgdbscan.summarize(db, "labels", into="summary")
    assert pgdbscan.get_status(db, "labels").summaries == ["public.summary"]
    db.execute("ALTER TABLE labels RENAME TO archived_labels")
    pgdbscan.cluster(db, "log", 1, 4, into="labels")
    assert pgdbscan.drop_output(db, "labels", summaries=True) == ["public.labels"]
    assert fetch_value(db, "SELECT count(*) FROM summary") == 2


def test_keyless_runs_with_other_groups_have_no_rand_index(db, labels):
    pgdbscan.cluster(db, "log", 1, 4, into="by_b", group_by="b")
    assert pgdbscan.compare_runs(db, "labels", "by_b").adjusted_rand_index is None
    assert pgdbscan.compare_runs(db, "labels", "labels").adjusted_rand_index == 1


def test_runs_without_a_common_group_are_refused(db, labels):
    for value in (0, 1):
        pgdbscan.cluster(db, "log", 1, 4, into=f"labels_{value}", group_by="a", where=f"a = {value}")
    with pytest.raises(InputError, match="old_group and new_group"):
        pgdbscan.compare_runs(db, "labels_0", "labels_1")
    [change] = pgdbscan.compare_runs(db, "labels_0", "labels_1", old_group={"a": 0}, new_group={"a": 1}).changes
    assert change["change"] == "persisted"
