"""The units of eps and of time."""

from datetime import timedelta
from decimal import Decimal

import numpy as np
import pytest
from support.helpers import create_pts_table

import pgdbscan


def are_neighbors(db, eps, **options):
    return pgdbscan.cluster(db, "pts", eps, 2, **options).clusters == 1


@pytest.mark.parametrize(
    ("column_type", "srid", "eps", "measure"),
    [
        ("geography", 4326, 150, "spheroid"),
        ("geometry", 4326, "150m", "spheroid"),
        ("geometry", 4807, "150m", "spheroid"),  # lon/lat in grads
        ("geometry", 4326, "1deg", "planar"),
        ("geometry", 0, 150, "planar"),
        *(("geometry", srid, "150m", "planar") for srid in (32632, 27700, 2056, 2154, 5070, 3035, 3413, 28992)),
        *(("geometry", srid, "150m", "spheroid") for srid in (3857, 3395, 4087, 6933, 54009)),
        *(("geometry", srid, "150m", "spheroid") for srid in (54016, 53016, 54024, 54032, 900913)),
        ("geometry", 5498, "150m", "spheroid"),  # lon/lat compounded with heights
    ],
)
def test_measure_follows_from_type_srid_and_unit(db, column_type, srid, eps, measure):
    create_pts_table(db, ["POINT(1 1)", "POINT(1 1)"], type=column_type, srid=srid)
    result = pgdbscan.cluster(db, "pts", eps, 2)
    assert (result.measure, result.clusters) == (measure, 1)


@pytest.mark.parametrize(("unit", "meters"), [("m", 1), (" KM", 1000), ("ft", 0.3048), ("mi", 1609.344), ("nmi", 1852)])
def test_units_convert_exactly(db, unit, meters):
    create_pts_table(db, ["POINT(0 0)", f"POINT({meters} 0)"], srid=32632)
    assert are_neighbors(db, f"1{unit}")
    assert not are_neighbors(db, f"0.999999999{unit}")


@pytest.mark.parametrize("eps", [2, 2.0, "2", "2e0", Decimal(2), np.float32(2), np.int64(2)], ids=repr)
def test_eps_may_be_any_number(db, eps):
    create_pts_table(db, ["POINT(0 0)", "POINT(2 0)"])
    assert are_neighbors(db, eps)


def test_unitless_eps_is_in_the_crs_unit_under_either_measure(db):
    create_pts_table(db, ["POINT(1000000 200000)", "POINT(1000300 200000)"], srid=2263)
    for measure in ("planar", "spheroid"):
        assert are_neighbors(db, 301, measure=measure)
        assert not are_neighbors(db, 299, measure=measure)


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "Pacific/Kiritimati"])
@pytest.mark.parametrize(
    ("column_type", "times", "time_difference"),
    [  # each spans a change of Berlin's clocks
        ("date", ["2024-10-27", "2024-10-28"], timedelta(days=1)),
        ("timestamp", ["2024-03-31 01:30", "2024-03-31 03:30"], timedelta(hours=2)),
        ("timestamptz", ["2024-03-31 01:30+01", "2024-03-31 03:30+02"], timedelta(hours=1)),
    ],
)
def test_session_time_zone_changes_nothing(db, zone, column_type, times, time_difference):
    create_pts_table(db, ["POINT(0 0)"] * 2, t=(column_type, times))
    db.execute(f"SET TIME ZONE '{zone}'")
    assert are_neighbors(db, 1, time="t", time_eps=time_difference)
    assert not are_neighbors(db, 1, time="t", time_eps=time_difference - timedelta(microseconds=1))


@pytest.mark.parametrize("duration", ["90min", "1.5h", "5400s", "01:30:00", "1 hour 30 minutes", "PT1H30M"])
def test_duration_formats(db, duration):
    create_pts_table(db, ["POINT(0 0)"] * 3, t=("timestamp", ["2024-01-01", "2024-01-01 01:30", "2024-01-01 03:00:01"]))
    assert pgdbscan.cluster(db, "pts", 1, 2, time="t", time_eps=duration).labels.tolist() == [0, 0, -1]


@pytest.mark.parametrize("column_type", ["real", "float8", "numeric"])
def test_numeric_times_compare_as_decimals(db, engine, column_type):
    create_pts_table(db, ["POINT(0 0)"] * 3, t=(column_type, [0.7, 0.8, 0.900001]))
    assert pgdbscan.cluster(db, "pts", 1, 2, time="t", time_eps=0.1, engine=engine).labels.tolist() == [
        0,
        0,
        -1,
    ]


@pytest.mark.parametrize(
    ("column_type", "time_eps"), [("timestamptz", "1d"), ("date", "1d"), ("float8", 1), ("numeric", 1)]
)
def test_infinite_time_is_skipped(db, engine, column_type, time_eps):
    create_pts_table(db, ["POINT(0 0)"] * 3, t=(column_type, ["infinity", "-infinity", None]))
    assert pgdbscan.cluster(db, "pts", 1, 1, time="t", time_eps=time_eps, engine=engine).skipped == 3


def test_weights_sum_without_rounding(db, engine):
    create_pts_table(db, ["POINT(0 0)"] * 10, w=("float8", [0.1] * 10))
    assert pgdbscan.cluster(db, "pts", 1, 1, weight="w", engine=engine).is_core.all()


def test_huge_weights_do_not_overflow(db, engine):
    create_pts_table(db, [f"POINT({x / 20} 0)" for x in range(20)], w=("float8", [2**31 / 19] * 20))
    assert pgdbscan.cluster(db, "pts", 1, 2**31 - 1, weight="w", engine=engine).is_core.all()
