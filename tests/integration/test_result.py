import pickle

import pytest
from support.helpers import PTS_KINDS, PTS_LABELS, create_pts_table

import pgdbscan


def test_counts_and_arrays(db, pts, engine):
    result = pgdbscan.cluster(db, "pts", 1, 3, engine=engine)
    assert (result.rows, result.clusters, result.noise, result.skipped) == (8, 2, 1, 1)
    assert (result.engine, result.measure, result.warnings) == (engine, "planar", [])
    assert result.seconds > 0
    assert result.keys.tolist() == list(range(1, 9))
    assert result.labels.tolist() == PTS_LABELS
    assert result.is_core.tolist() == [kind == "core" for kind in PTS_KINDS]
    assert str(result).startswith("2 clusters in 8 rows: 6 clustered, 1 noise, 1 skipped\n")


def test_auto_selects_the_grid_engine_for_points_only(db, pts):
    assert pgdbscan.cluster(db, "pts", 1, 3).engine == "grid"
    assert pgdbscan.cluster(db, "pts", 1, 3, derive={"g": "ST_Buffer(geom, 1)"}, geom="g").engine == "index"


def test_results_and_errors_are_picklable(db, pts):
    result = pgdbscan.cluster(db, "pts", 1, 3, derive={"name": "id::text"}, key="name")
    assert pickle.loads(pickle.dumps(result)).keys.tolist() == list("12345678")
    assert str(pickle.loads(pickle.dumps(pgdbscan.InputError("message", "hint")))) == "message\nhint"


def test_progress_follows_the_steps(db, pts):
    reports = []
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", progress=reports.append)
    steps = list(dict.fromkeys(report.step for report in reports))
    assert steps == ["planning", "reading", "clustering", "writing", "finishing"]
    assert ("writing", 8, 8) in reports


LINE = [f"POINT({x} 5)" for x in range(30)]


@pytest.mark.parametrize(
    ("rows", "eps", "warning"),
    [
        (LINE, 0.5, "every row is noise"),
        (LINE, 1, "one cluster holds 100%"),
        ([*LINE, *["POINT(0 0)"] * 9], 1, "9 rows lie at (0 0)"),
        ([None, "POINT EMPTY"], 1, "every row was skipped"),
    ],
)
def test_degenerate_result_has_a_warning(db, engine, rows, eps, warning):
    create_pts_table(db, rows)
    result = pgdbscan.cluster(db, "pts", eps, 3, engine=engine)
    [actual_warning] = result.warnings
    assert warning in actual_warning
    assert f"Warning: {actual_warning}" in str(result)


@pytest.mark.parametrize(
    "rows",
    [[], ["POINT(0 0)", "POINT(1 0)"], [f"LINESTRING(0 0,{x} 9)" for x in range(6)]],
    ids=["no rows", "one row at the origin", "lines that start at the origin"],
)
def test_no_warning(db, rows):
    create_pts_table(db, rows)
    assert pgdbscan.cluster(db, "pts", 1, 2).warnings == []
