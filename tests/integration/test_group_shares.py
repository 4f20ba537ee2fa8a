"""The warning about a dominant cluster counts shares within the groups of group_by."""

from contextlib import nullcontext

import pytest
from support.helpers import create_pts_table, force_tiling, format_wkt_points

import pgdbscan


@pytest.mark.parametrize("key", ["id", ["id", "year"]])
@pytest.mark.parametrize("is_tiled", [False, True])
@pytest.mark.parametrize(
    ("x_values", "expected"),
    [
        ([*range(19), 100], ["one cluster per group holds 95% of the rows"]),
        ([*range(10), *range(100, 110)], []),  # two clusters in each group
        ([*range(10)], []),  # groups too small for a warning
    ],
)
def test_dominant_cluster_warning_counts_within_groups(db, key, is_tiled, x_values, expected):
    years = [year for year in (2020, 2021, 2022) for _ in x_values]
    create_pts_table(db, format_wkt_points((x, 1) for x in x_values * 3), year=("integer", years))
    with force_tiling(20) if is_tiled else nullcontext():
        result = pgdbscan.cluster(db, "pts", 1, 2, key=key, group_by="year")
    assert (result.tiles > 1) == is_tiled
    assert [warning.partition(";")[0] for warning in result.warnings] == expected
