"""`hdbscan` and `optics` on tables. The array functions, which have their own oracle, give the expected values."""

import inspect
import json
import math
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from psycopg import sql
from support.helpers import call_at_step, fetch_columns, fetch_value, get_metadata_table, snapshot_database
from support.hierarchy_tables import (
    HEIGHTS,
    WEIGHTS,
    XY,
    create_points_table,
    fetch_label_rows,
    fetch_statistics,
    list_expected_rows,
    list_expected_statistics,
    run_on_array,
)
from typer.testing import CliRunner

import pgdbscan
from pgdbscan.cli import app

LONLAT = XY / 1e4 + [10, 50]
each_algorithm = pytest.mark.parametrize("algorithm", ["hdbscan", "optics"])


@pytest.fixture
def points(db):
    create_points_table(db)


def run_on_table(db, algorithm, count=10, source="pts", **options):
    return getattr(pgdbscan, algorithm)(db, source, count, **options)


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("hdbscan", {}),
        ("hdbscan", {"minpoints": 3, "selection": "leaf", "selection_eps": 12, "resolution": 2.5}),
        ("hdbscan", {"max_cluster_size": 60, "allow_single_cluster": True}),
        ("optics", {"max_eps": math.inf}),
        ("optics", {"max_eps": "inf"}),
        ("optics", {"xi": 0.2, "min_cluster_size": 20, "max_eps": 90}),
        ("optics", {"eps": 9}),
    ],
)
def test_label_table_and_result_equal_the_array_function(db, points, monkeypatch, algorithm, options):
    monkeypatch.setattr("pgdbscan.postgres.label_writer._BATCH_ROW_COUNT", 50)
    monkeypatch.setattr("pgdbscan.postgres.label_writer._BATCH_CLUSTER_COUNT", 2)
    expected = run_on_array(algorithm, 10, **options)
    result = run_on_table(db, algorithm, into="labels", **options)
    assert expected.clusters > 1
    assert fetch_label_rows(db, algorithm) == list_expected_rows(result) == list_expected_rows(expected)
    assert fetch_statistics(db) == list_expected_statistics(expected)
    assert result.keys.tolist() == list(range(1, len(XY) + 1))
    assert (result.rows, result.clusters, result.noise, result.skipped) == (144, expected.clusters, expected.noise, 1)
    metadata = pgdbscan.read_metadata(db, "labels")
    assert metadata["run"]["algorithm"] == metadata["parameters"]["algorithm"] == algorithm


@each_algorithm
def test_weights_heights_text_keys_and_included_columns(db, points, algorithm):
    source = sql.SQL("SELECT to_char(id, '000') AS code, * FROM pts ORDER BY random()")
    run_on_table(db, algorithm, source=source, key="code", weight="mass", z="height", include="id", into="labels")
    expected = run_on_array(algorithm, 10, np.column_stack([XY, HEIGHTS]), weights=WEIGHTS)
    assert fetch_label_rows(db, algorithm) == list_expected_rows(expected)
    value_columns = {
        "hdbscan": ["probability double precision", "outlier_score double precision"],
        "optics": ["ordering integer", "reachability double precision", "core_distance double precision"],
    }[algorithm]
    assert fetch_columns(db, "labels") == ["code text", "cluster_id integer", "kind text", *value_columns, "id integer"]


def test_groups_are_clustered_separately(db, points):
    result = pgdbscan.hdbscan(db, "pts", 5, group_by="parity", into="labels")
    for parity, start in (("even", 0), ("odd", 1)):
        expected = run_on_array("hdbscan", 5, XY[start::2])
        np.testing.assert_array_equal(result.outlier_scores[start::2], expected.outlier_scores)
        query = "SELECT count(DISTINCT cluster_id) FROM labels WHERE parity = %s"
        assert fetch_value(db, query, parity) == expected.clusters


@each_algorithm
def test_label_column_has_only_ids_and_kinds(db, points, algorithm):
    columns, expected = fetch_columns(db, "pts"), run_on_array(algorithm, 10)
    run_on_table(db, algorithm, column="label", kind_column="role")
    assert fetch_columns(db, "pts") == [*columns, "label integer", "role text"]
    rows = db.execute("SELECT id, label, role FROM pts ORDER BY id").fetchall()
    assert rows == [row[:3] for row in list_expected_rows(expected)]
    assert fetch_statistics(db, "pts") == list_expected_statistics(expected)
    pgdbscan.cluster(db, "pts", 9, 10, column="label", kind_column="role")
    assert fetch_statistics(db, "pts") == []


def test_empty_source_writes_an_empty_table(db, points):
    result = pgdbscan.optics(db, "pts", 10, where="false", eps="150m", max_eps="1km", into="labels")
    assert (result.rows, result.warnings, fetch_label_rows(db, "optics")) == (0, [], [])
    assert pgdbscan.refresh(db, "labels").reclustered == 0


def test_distances_may_have_different_units(db, points):
    expected = list_expected_rows(run_on_array("optics", 10, eps=9.144, max_eps=50))
    for max_eps in ("0.05km", 50):
        pgdbscan.optics(db, "pts", 10, eps="30ft", max_eps=max_eps, into="labels")
        assert fetch_label_rows(db, "optics") == expected
    pgdbscan.refresh(db, "labels")
    assert fetch_label_rows(db, "optics") == expected


def test_lonlat_and_world_projections_default_to_meters_on_the_spheroid(db):
    create_points_table(db, LONLAT, 4326)
    query = """SELECT (SELECT ST_Distance(a.geom::geography, b.geom::geography) FROM pts AS b
        ORDER BY 1 OFFSET 9 LIMIT 1) FROM pts AS a ORDER BY id"""
    expected = np.array(db.execute(query).fetchall(), float)[:, 0]
    for expression in ("geom", "geom::geography", "ST_Transform(geom, 3857)"):
        result = pgdbscan.optics(db, "pts", 10, derive={"point": expression}, geom="point")
        assert result.measure == "spheroid"
        np.testing.assert_allclose(result.core_distances, expected, rtol=1e-6)
    planar = pgdbscan.optics(db, "pts", 10, measure="planar")
    assert list_expected_rows(planar) == list_expected_rows(run_on_array("optics", 10, LONLAT))
    in_degrees = pgdbscan.optics(db, "pts", 10, eps="0.001deg")
    assert list_expected_rows(in_degrees) == list_expected_rows(run_on_array("optics", 10, LONLAT, eps=0.001))


def test_invalid_arguments_are_refused_before_reading(db):
    create_points_table(db, LONLAT, 4326)
    geography = {"derive": {"point": "geom::geography"}, "geom": "point"}
    for algorithm, options, message in [
        ("hdbscan", {"selection_eps": 5}, "selection_eps 5 needs a unit"),
        ("hdbscan", {"selection_eps": "5m", "resolution": 1}, "resolution 1 needs a unit"),
        ("hdbscan", {"selection_eps": "5m", "resolution": "1deg"}, "degrees cannot be combined"),
        ("hdbscan", {"selection_eps": "5m", "resolution": "1yd"}, 'unknown unit "yd"'),
        ("hdbscan", {"resolution": "1deg", **geography}, "resolution is in degrees"),
        ("hdbscan", {"measure": "planar", **geography}, "which is geography"),
        ("hdbscan", {"count": 1}, "min_cluster_size must be from 2"),
        ("hdbscan", {"selection": "best"}, "unknown selection"),
        ("hdbscan", {"derive": {"probability": "1"}, "include": "probability"}, "has a column of that name"),
        ("hdbscan", {"time": "id"}, "hdbscan does not support the option time"),
        ("optics", {"engine": "grid"}, "optics does not support the option engine"),
        ("optics", {"max_eps": "5m", "measure": "planar"}, "unit of max_eps"),
        ("optics", {"eps": "1km", "max_eps": "150m"}, "eps is larger than max_eps"),
        ("optics", {"xi": "steep"}, "xi must be a finite number"),
    ]:
        with pytest.raises(pgdbscan.InputError, match=message) as error:
            run_on_table(db, algorithm, into="labels", progress=call_at_step("reading", pytest.fail), **options)
        assert error.value.hint


@pytest.mark.parametrize(("key", "message"), [(1, '"geom" holds other geometries'), (90, r"\(90\) is a POLYGON")])
def test_other_geometries_are_refused_with_a_hint_that_works(db, points, key, message):
    db.execute("UPDATE pts SET geom = ST_Expand(geom, 1) WHERE id = %s", [key])
    with pytest.raises(pgdbscan.InputError, match=message) as error:
        pgdbscan.hdbscan(db, sql.SQL("SELECT * FROM pts ORDER BY id"), 10)
    [expression] = re.findall(r'derive={"point": "(.*?)"}', error.value.hint)
    assert pgdbscan.hdbscan(db, "pts", 10, derive={"point": expression}, geom="point").clusters == 3


def test_rows_over_the_memory_budget_are_refused(db, monkeypatch):
    monkeypatch.setattr("pgdbscan.common.resources.compute_memory_budget", lambda _: 10**6)
    db.execute("CREATE TABLE pts AS SELECT id, ST_Point(id, id % 9) AS geom FROM generate_series(1, 40000) AS id")
    with pytest.raises(pgdbscan.InputError, match="optics on 39,999 rows needs about"):
        pgdbscan.optics(db, "pts", 10, where="id > 1")
    db.execute("ANALYZE pts")
    with pytest.raises(pgdbscan.InputError, match="hdbscan on 40,000 rows needs about"):
        pgdbscan.hdbscan(db, "pts", 10, progress=call_at_step("reading", pytest.fail))
    db.execute("DELETE FROM pts WHERE id > 100")  # The catalog's estimate is now stale.
    assert pgdbscan.hdbscan(db, "pts", 10).rows == 100


def test_an_interrupt_changes_nothing(db, points):
    def interrupt():
        raise KeyboardInterrupt

    pgdbscan.hdbscan(db, "pts", 10, into="labels")
    before = snapshot_database(db)
    for step in ("connecting", "finishing"):
        with pytest.raises(KeyboardInterrupt):
            pgdbscan.hdbscan(db, "pts", 5, into="labels", progress=call_at_step(step, interrupt))
        assert snapshot_database(db) == before


@pytest.mark.parametrize("target", [{"into": "labels"}, {"column": "cluster_id"}])
def test_ids_are_kept_from_dbscan_and_tracking_is_never_incremental(db, points, target):
    output = target.get("into", "pts")
    dbscan = pgdbscan.cluster(db, "pts", 9, 10, **target)
    assert pgdbscan.track(db, output).tracked
    db.execute(f"UPDATE {output} SET cluster_id = cluster_id + 100")
    result = pgdbscan.hdbscan(db, "pts", 10, keep_ids=True, overwrite=True, **target)
    assert (dbscan.clusters, result.born, result.retired) == (2, [102], [])
    assert (result.labels[dbscan.is_core] == dbscan.labels[dbscan.is_core] + 100).all()
    stored_ids = fetch_value(db, f"SELECT array_agg(coalesce(cluster_id, -1) ORDER BY id) FROM {output}")
    assert stored_ids == result.labels.tolist()
    assert fetch_statistics(db, output) == list_expected_statistics(result)
    for key in (1, 2):
        db.execute("DELETE FROM pts WHERE id = %s", [key])
        refresh = pgdbscan.refresh(db, output)
        assert (refresh.incremental, refresh.reclustered) == (False, len(XY) - key)


@each_algorithm
def test_refresh_runs_in_full_and_updates_every_value(db, points, algorithm):
    run_on_table(db, algorithm, into="labels")
    db.execute("UPDATE pts SET geom = ST_Scale(geom, 2, 2) WHERE id <= 10")
    refresh = pgdbscan.track(db, "labels")
    assert (refresh.tracked, refresh.incremental) == (False, False)
    assert f"{algorithm} cannot be tracked" in refresh.reason
    expected = run_on_array(algorithm, 10, np.vstack([2 * XY[:10], XY[10:]]))
    assert [row[2:] for row in fetch_label_rows(db, algorithm)] == [row[2:] for row in list_expected_rows(expected)]
    assert sorted(row[1:3] for row in fetch_statistics(db)) == sorted(
        zip(expected.min_eps, expected.max_eps, strict=True)
    )
    with ThreadPoolExecutor(1) as executor:
        for name, value in {"engine": "grid", "executor": executor, "send_password": True}.items():
            with pytest.raises(pgdbscan.InputError, match=f"does not support the option {name}"):
                pgdbscan.refresh(db, "labels", **{name: value})


def test_damaged_metadata_is_refused(db, points):
    pgdbscan.hdbscan(db, "pts", 10, into="labels")
    for name, new_value, message in [
        ("parameters", """value || '{"algorithm": "kmeans"}'""", '"algorithm" cannot be'),
        ("parameters", """value || '{"time": "id"}'""", '"time" cannot be'),
        ("parameters", """value || '{"xi": 0.1}'""", '"xi" cannot be'),
        ("parameters", """value || '{"resolution": "1"}'""", '"resolution" cannot be'),
        ("parameters", "value - 'min_cluster_size'", '"min_cluster_size" is missing'),
        ("statistics 0", "value - 'stability'", "cluster statistics"),
        ("statistics 0", "'7'", "cluster statistics"),
        ("statistics 0", """value || '{"cluster_id": "{1,1,2}"}'""", "cluster statistics"),
        ("statistics 0", """value || '{"max_eps": "{NaN,NaN,NaN}"}'""", "cluster statistics"),
        ("statistics 0", """value || '{"min_eps": "low"}'""", "cluster statistics"),
    ]:
        with db.transaction(force_rollback=True):
            db.execute(f"UPDATE {get_metadata_table(db)} SET value = {new_value} WHERE name = %s", [name])
            with pytest.raises(pgdbscan.InputError, match=f"is damaged: .*{message}"):
                pgdbscan.read_metadata(db, "labels")


@each_algorithm
def test_warnings_do_not_mention_eps(db, points, algorithm):
    [warning] = run_on_table(db, algorithm, 1000).warnings
    assert "every row is noise" in warning
    assert "eps" not in warning


@pytest.mark.parametrize(("algorithm", "flag"), [("hdbscan", "--min-cluster-size"), ("optics", "--minpoints")])
def test_command_mirrors_the_function(db, dsn, points, tmp_path, algorithm, flag):
    def run_command(*arguments):
        command = [algorithm, "pts", flag, "10", "--dsn", dsn, "--into", "labels", *map(str, arguments)]
        return CliRunner().invoke(app, command, catch_exceptions=False).stdout

    help_text = run_command("--help")
    for name in inspect.signature(getattr(pgdbscan, algorithm)).parameters.keys() - {"db", "source", "progress"}:
        assert f"--{name.replace('_', '-')} " in help_text
    with pytest.raises(pgdbscan.InputError, match="cannot draw to"):
        run_command("--plot", tmp_path / "plot.pdf")
    assert fetch_value(db, "SELECT to_regclass('labels')") is None
    expected = run_on_array(algorithm, 10)
    result = json.loads(run_command("--json", "--plot", tmp_path / "plot.svg"))
    assert (result["algorithm"], result["clusters"], result["output"]) == (
        algorithm,
        expected.clusters,
        "public.labels",
    )
    assert "<svg" in (tmp_path / "plot.svg").read_text()
    assert fetch_label_rows(db, algorithm) == list_expected_rows(expected)


def test_statistics_span_several_entries(db):
    db.execute("""CREATE TABLE pts AS SELECT id, ST_Point(id / 2 * 10 + id % 2 * (1 + id / 1e5), 0) AS geom
        FROM generate_series(2, 20003) AS id""")
    for condition, cluster_count in ("id < 20002", 10_000), ("true", 10_001):
        result = pgdbscan.hdbscan(db, "pts", 2, where=condition, into="labels", keep_ids=cluster_count > 10_000)
        assert result.clusters == cluster_count
        assert fetch_statistics(db) == list_expected_statistics(result)
