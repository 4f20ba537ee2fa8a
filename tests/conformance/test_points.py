import math

import geopandas
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import oracle

import pgdbscan

LINE = [[0, 0], [1, 0], [2, 0], [9, 0]]


def cluster_to_lists(*arguments, **options):
    labels, is_core = pgdbscan.cluster_points(*arguments, **options)
    return labels.tolist(), is_core.tolist()


@settings(max_examples=300)
@given(
    st.data(), st.sampled_from([2, 3]), st.sampled_from([1, 0.1, 0.7, 1e-160, 1e90]),
    st.sampled_from([1, 0, 2, math.sqrt(2), math.sqrt(3)]), st.integers(1, 8), st.booleans(),
)  # fmt: skip
def test_small_lattices(data, dimension_count, step, eps_in_steps, minpoints, is_weighted):
    row_count = data.draw(st.integers(1, 60))
    points = step * data.draw(
        arrays(float, (row_count, dimension_count), elements=st.integers(-3, 3), fill=st.nothing())
    )
    weights = (
        data.draw(arrays(float, row_count, elements=st.sampled_from([0, 0.1, 0.9, 1, 3]))) if is_weighted else None
    )
    expected = oracle.label_array(points, step * eps_in_steps, minpoints, weights)
    assert cluster_to_lists(points, step * eps_in_steps, minpoints, weights=weights) == expected


@given(arrays(float, (12, 2), elements=st.floats(allow_nan=False, allow_infinity=False)), st.floats(0, 1e100))
def test_any_finite_numbers(points, eps):
    assert cluster_to_lists(points, eps, 2) == oracle.label_array(points, eps, 2)


@pytest.mark.parametrize("seed", range(12))
def test_blobs_of_varied_size_and_spread(seed):
    rng = np.random.default_rng(seed)
    dimension_count = 2 + seed % 2
    blobs = [
        rng.uniform(0, 4, dimension_count)
        + rng.normal(0, rng.choice([0, 0.01, 0.1, 1]), (rng.choice([9, 90, 400]), dimension_count))
        for _ in range(10)
    ]
    points = rng.permutation(np.vstack([*blobs, np.full((seed % 3, dimension_count), -3.4e38)]))
    points = points.round(1) if seed % 4 == 3 else points
    weights = rng.choice([0, 0.5, 2], len(points)) if seed % 3 == 1 else None
    minpoints = [5, 120, 450, 600][seed // 3]
    assert cluster_to_lists(points, 1, minpoints, weights=weights) == oracle.label_array(points, 1, minpoints, weights)


@pytest.mark.parametrize("layout", ["uniform", "lattice", "wide"])
def test_output_is_independent_of_the_thread_count(layout):
    rng = np.random.default_rng(1)
    points = {
        "uniform": rng.uniform(0, 130, (12_000, 2)),
        "lattice": rng.integers(0, 130, (12_000, 2)),
        "wide": np.repeat(rng.uniform(-4e8, 4e8, (1500, 3)), 6, axis=0) + rng.uniform(0, 1.5, (9000, 3)),
    }[layout]
    expected = oracle.label_array(points, 1, 4)
    assert cluster_to_lists(points, 1, 4, jobs=1) == expected
    assert cluster_to_lists(points, 1, 4, jobs=4) == expected


def make_read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "points",
    [LINE, np.array(LINE, np.float32), np.asfortranarray(LINE, float), np.array(LINE, ">f8"),
     np.repeat(np.array(LINE, float), 2, axis=0)[::2], make_read_only(np.array(LINE, float))],
)  # fmt: skip
def test_any_array_layout(points):
    assert cluster_to_lists(points, 1, 3) == ([0, 0, 0, -1], [False, True, False, False])
    assert np.array_equal(points, LINE)


def test_points_that_are_not_finite_or_masked_are_in_no_cluster():
    points = np.ma.array([[np.nan, 0], [0, 0], [0, np.inf], [0, 0]], mask=[[0, 0]] * 3 + [[1, 0]])
    assert cluster_to_lists(points, 1, 1, weights=[1] * 4) == ([-1, 0, -1, -1], [False, True, False, False])
    assert cluster_to_lists([[np.nan, 0]], 1, 1) == ([-1], [False])


@pytest.mark.parametrize("points", [[], np.empty((0, 2)), np.empty((0, 3))])
def test_empty_input(points):
    assert cluster_to_lists(points, 1, 1) == ([], [])


@pytest.mark.parametrize(
    ("invalid_options", "message"),
    [
        ({"xy": [1, 2]}, "shape"),
        ({"xy": [[1, 2, 3, 4]]}, "shape"),
        ({"xy": [[1, 2], [3]]}, "array of numbers"),
        ({"xy": [["a", "b"]]}, "array of numbers"),
        ({"xy": np.ones((2, 2), complex)}, "array of numbers"),
        ({"eps": -1}, "eps"),
        ({"eps": np.nan}, "eps"),
        ({"eps": "1m"}, "unit of the points"),
        ({"minpoints": 0}, "minpoints"),
        ({"weights": [1]}, "one weight for each"),
        ({"weights": [1, -1, 1, 1]}, "point 1 has weight -1"),
        ({"weights": [1, 1, np.inf, 1]}, "point 2 has weight inf"),
        ({"jobs": 0}, "jobs"),
    ],
)
def test_invalid_input(invalid_options, message):
    with pytest.raises(pgdbscan.InputError, match=message):
        pgdbscan.cluster_points(**{"xy": LINE, "eps": 1, "minpoints": 2} | invalid_options)


def generate_blob_and_arc(dimension_count, blob_radius, bridge_gap):
    """Return two dense cells 10 + 1e-7 apart. Only the last point of each is 10 + `bridge_gap` from the other."""
    directions = np.array([3, 4, 1])[:dimension_count] + np.random.default_rng(2).uniform(
        0, 0.3, (300, dimension_count)
    )
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    arc = directions * (blob_radius + 10 + 1e-7)
    arc[-1] = directions[-1] * (blob_radius + 10 + bridge_gap)
    return np.vstack([directions * blob_radius, arc])


@pytest.mark.parametrize("dimension_count", [2, 3])
@pytest.mark.parametrize("blob_radius", [0, 1e-13, 1e-3, 0.5])
@pytest.mark.parametrize("bridge_gap", [1e-7, 1e-14, 0, -1e-9])
def test_dense_cells_just_beyond_eps_are_merged_only_by_a_neighbor_pair(dimension_count, blob_radius, bridge_gap):
    points = generate_blob_and_arc(dimension_count, blob_radius, bridge_gap)
    assert cluster_to_lists(points, 10, 5) == oracle.label_array(points, 10, 5)


@pytest.mark.filterwarnings("ignore::pgdbscan.ClusteringWarning")
@pytest.mark.parametrize(("bridge_time", "expected_arc_label"), [(110, 0), (111, 1)])
def test_dense_cells_are_merged_only_by_a_pair_within_time_eps(bridge_time, expected_arc_label):
    points = generate_blob_and_arc(2, 0.5, -1e-9)
    times = [0] + [10] * 299 + [110] * 299 + [bridge_time]
    frame = geopandas.GeoDataFrame({"seen": times}, geometry=geopandas.points_from_xy(*points.T))
    labels = pgdbscan.DBSCAN(10, time="seen", time_eps=100).fit_predict(frame)
    assert labels.tolist() == [0] * 300 + [expected_arc_label] * 300
