"""suggest with several values of minpoints and time_eps, and with a target share."""

import json

import numpy as np
import psycopg
import pytest
from support.helpers import create_pts_table, format_wkt_points
from support.interfaces import call_sql_function
from typer.testing import CliRunner

import pgdbscan
from pgdbscan.cli import app

pytestmark = pytest.mark.installed("plpgsql")
ROW_COUNT = 200


@pytest.fixture(autouse=True)
def blobs(db):
    rng = np.random.default_rng(0)
    points = rng.choice([(10, 10), (50, 20), (30, 60)], ROW_COUNT) + rng.normal(size=(ROW_COUNT, 2))
    points[::5] = rng.uniform(0, 70, (ROW_COUNT // 5, 2))
    times = rng.integers(0, 6, ROW_COUNT)
    create_pts_table(db, format_wkt_points(points), srid=32632, day=("integer", times), hour=("float8", times + 0.5))


@pytest.mark.parametrize(("time", "expected_read_count"), [("day", 1), ("hour", 2)])
def test_trials_equal_separate_runs_and_sql(db, time, expected_read_count):
    progress, options = [], {"time": time, "weight": "day"}
    suggestion = pgdbscan.suggest(db, "pts", [4, 12, 4], time_eps=[1, 3], progress=progress.append, **options)
    assert sum(step == "reading" and done == ROW_COUNT for step, done, _ in progress) == expected_read_count
    assert list(dict.fromkeys(trial[:2] for trial in suggestion.sweep)) == [(4, "1"), (12, "1"), (4, "3"), (12, "3")]
    for minpoints, time_eps, eps, *measurements in suggestion.sweep[1::6]:
        result = pgdbscan.cluster(db, "pts", eps, minpoints, time_eps=time_eps, **options)
        largest_size = np.bincount(result.labels + 1, minlength=2)[1:].max()
        assert measurements == [result.clusters, result.noise / ROW_COUNT, largest_size / ROW_COUNT]
    rows = call_sql_function(db, "suggest_parameters", "pts", "{4,12,4}", time_eps="{1,3}", **options)
    assert [row[:6] for row in rows] == suggestion.sweep
    assert [row[6] for row in rows] == suggestion.to_frame()["is_suggested"].tolist()
    assert [(*row[:3], row[7]) for row in rows if row[6]] == [
        (suggestion.minpoints, suggestion.time_eps, suggestion.eps, suggestion.reason)
    ]


@pytest.mark.parametrize("target", [0.03, 0.5, 1])
def test_target_share_is_met_inside_and_outside_the_initial_range(db, target):
    suggestion = pgdbscan.suggest(db, "pts", 3, clustered_share=target)
    assert 1 - pgdbscan.cluster(db, "pts", suggestion.eps, 3).noise / ROW_COUNT == pytest.approx(target, abs=0.0051)
    rows = call_sql_function(db, "suggest", "pts", 3, clustered_share=float(target))
    assert [row[:4] for row in rows] == suggestion.sweep
    assert [row[5] for row in rows if row[4]] == [suggestion.reason]


def test_unreachable_target_is_reported(db):
    assert "the closest found to the target of 2%" in pgdbscan.suggest(db, "pts", 30, clustered_share=0.02).reason


def test_command_repeats_flags(dsn, tmp_path):
    arguments = ["suggest", "pts", "--dsn", dsn, "--minpoints", "60", "--minpoints", "4", "--clustered-share", "0.1"]
    result = json.loads(CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False).stdout)
    assert (result["minpoints"], {trial["minpoints"] for trial in result["sweep"]}) == (4, {4, 60})
    table = CliRunner().invoke(app, [*arguments, "--plot", str(tmp_path / "sweep.svg")], catch_exceptions=False).stdout
    assert table.split()[:5] == ["minpoints", "eps", "clusters", "noise", "largest"]
    assert [line.split()[:2] for line in table.splitlines() if line.endswith("<-")] == [["4", result["eps"]]]
    assert "minpoints 60" in (tmp_path / "sweep.svg").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minpoints": []}, "minpoints has no value"),
        ({"minpoints": [3, 0]}, "minpoints must be"),
        ({"minpoints": [3], "time": "day", "time_eps": ["1", None]}, "needs time_eps"),
        ({"minpoints": [3], "time": "day", "time_eps": ["1", "2h"]}, "must be a plain number"),
        ({"minpoints": [3], "clustered_share": 25.0}, "clustered_share must be"),
    ],
)
def test_invalid_values(db, options, message):
    with pytest.raises(pgdbscan.InputError, match=message):
        pgdbscan.suggest(db, "pts", **options)
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=message):
        call_sql_function(db, "suggest_parameters", "pts", **options)
