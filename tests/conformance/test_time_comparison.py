"""Time differences are compared with time_eps exactly."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from support import oracle
from support.helpers import create_pts_table, format_wkt_points

import pgdbscan


def assign_times(db, sql_type, core_time, new_times, time_eps):
    """Return the cluster ids that new rows at `new_times` get from one core row at `core_time`."""
    create_pts_table(db, ["POINT(0 0)"] * (len(new_times) + 1), t=(sql_type, [core_time, *new_times]))
    pgdbscan.cluster(db, "pts", 1, 1, where="id = 1", time="t", time_eps=time_eps, into="labels")
    pgdbscan.assign(db, "labels", "pts", where="id > 1", into="assigned")
    return [cluster_id for (cluster_id,) in db.execute("SELECT cluster_id FROM assigned ORDER BY id")]


@pytest.mark.parametrize(
    "time_eps", [timedelta(minutes=36), timedelta(days=40_000, seconds=86_399, microseconds=999_999)]
)
def test_assign_with_a_time_eps_above_32_bits_of_microseconds(db, time_eps):
    core_time, excess = datetime.fromisoformat("2024-01-01"), time_eps + timedelta(microseconds=1)
    new_times = [core_time + offset for offset in (time_eps, -time_eps, excess, -excess)]
    assert assign_times(db, "timestamp", core_time, new_times, time_eps) == [0, 0, None, None]


@pytest.mark.parametrize(
    ("sql_type", "times", "time_eps", "expected"),
    [
        ("float8", [0, 4e-7, 5e-7], 1e-7, [None, 0, 0]),
        ("float8", [0.1, 0.4, 0.7000000000000001], 0.3, [0, 0, None]),
        ("real", [0.1, 0.4, 0.7000001], 0.3, [0, 0, None]),
        ("numeric", ["-0.2", "0.1", "0.4" + "0" * 40 + "1"], 0.3, [0, 0, None]),
        ("float8", [-1e300, 1e-300, 2e-300, 1e300, "NaN", None], 1e-300, [None, 0, 0, None, None, None]),
        ("numeric", ["1e400", "1.0e400", "1", "1.0000000001"], 0, [0, 0, None, None]),
    ],
)
def test_decimal_times_are_compared_exactly(db, interface, sql_type, times, time_eps, expected):
    create_pts_table(db, ["POINT(0 0)"] * len(times), t=(sql_type, times))
    assert [cluster_id for _, cluster_id, _ in interface(db, 1, 2, time="t", time_eps=time_eps)] == expected


@pytest.mark.parametrize("geometry", ["geom", "ST_Expand(geom, 0.1)"])
def test_random_decimal_times_match_the_oracle(db, interface, geometry):
    random = np.random.default_rng(0)
    times = random.integers(-30, 30, 150) / 10 + random.choice([0, 0, 1e-9, -1e-12], 150)
    create_pts_table(db, format_wkt_points(random.integers(0, 6, (150, 2))), t=("numeric", times))
    db.execute(f"UPDATE pts SET geom = {geometry}")
    expected = oracle.label_table(db, "pts", 1, 3, time="t", time_eps=0.3)
    db.execute("ALTER TABLE pts ALTER t TYPE float8")
    assert interface(db, 1, 3, time="t", time_eps=0.3) == expected


def test_assign_compares_decimal_times_exactly(db):
    new_times = [0.4, -0.2, 0.4000000001, -0.2000000001]
    assert assign_times(db, "float8", 0.1, new_times, 0.3) == [0, 0, None, None]
