import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import OPTICS
from support import hierarchy_cases as cases
from support.hierarchy_oracle import compute_optics

import pgdbscan

CASE_COUNT = 12


@pytest.mark.parametrize("layout", cases.LAYOUTS)
def test_result_matches_the_oracle(layout):
    for seed in range(CASE_COUNT):
        rng = np.random.default_rng([seed, *layout.encode()])
        points = cases.generate_points(rng, layout)
        options = cases.generate_optics_options(rng, points)
        print(f"seed {seed}, shape {points.shape}, {options}")
        options["weights"] = cases.generate_weights(rng, len(points))
        cases.assert_optics_matches(pgdbscan.optics_points(points, **options), compute_optics(points, **options))


def test_ties_go_to_the_smaller_row_index():
    result = pgdbscan.optics_points([[0, 0], [9, 0], [1, 0], [-1, 0], [2, 0], [np.nan, 0]], 2, max_eps=5, eps=1)
    assert result.ordering.tolist() == [0, 2, 3, 4, 1]
    assert_array_equal(result.reachability, [np.inf, np.inf, 1, 1, 1, np.nan])
    assert_array_equal(result.core_distances, [1, np.inf, 1, 1, 1, np.nan])
    assert result.labels.tolist() == [0, -1, 0, 0, 0, -1]


@pytest.mark.parametrize("extraction", [{"eps": 1}, {"xi": 0.5}], ids=str)
def test_a_total_weight_equal_to_min_cluster_size_is_a_cluster(extraction):
    points, weights = [[0, 0], [1, 0], [50, 0], [51, 0]], [1.5, 1.5, 1.5, 1.4]
    result = pgdbscan.optics_points(points, 2, min_cluster_size=3, weights=weights, **extraction)
    assert result.labels.tolist() == [0, 0, -1, -1]


@pytest.mark.parametrize("row_count", range(5))
@pytest.mark.parametrize("spacing", [0, 1, np.nan])
@pytest.mark.parametrize("options", [{"minpoints": 1, "eps": 1}, {"minpoints": 3}], ids=str)
def test_empty_and_tiny_inputs(row_count, spacing, options):
    points = np.outer(range(row_count), [spacing, 0.0])
    cases.assert_optics_matches(pgdbscan.optics_points(points, **options), compute_optics(points, **options))


def test_an_integer_weight_gives_the_core_distances_of_repeated_rows():
    rng = np.random.default_rng(0)
    points, weights = cases.generate_rounded_blobs(rng, 500, 2), rng.choice([1, 1, 2, 3, 9], 500)
    assert_array_equal(
        pgdbscan.optics_points(points, 8, weights=weights).core_distances.repeat(weights),
        pgdbscan.optics_points(points.repeat(weights, axis=0), 8).core_distances,
    )


def test_output_is_independent_of_the_thread_count():
    points = cases.generate_large_input()
    expected = pgdbscan.optics_points(points, 10, jobs=1)
    assert expected.labels.max() > 20
    assert_array_equal(np.sort(expected.ordering), range(len(points)))
    cases.assert_fields_equal(pgdbscan.optics_points(points, 10, jobs=4), expected, cases.OPTICS_FIELDS)


def test_core_rows_at_eps_are_clustered_as_by_dbscan():
    points, eps = cases.generate_large_input(), 1.0005  # between the distances that rounded coordinates can have
    labels, is_core = pgdbscan.cluster_points(points, eps, 5)
    result = pgdbscan.optics_points(points, 5, eps=eps)
    assert_array_equal(result.core_distances <= eps, is_core)
    assert_array_equal(cases.renumber_by_first_row(result.labels[is_core]), labels[is_core])


@pytest.mark.parametrize(
    "options", [{}, {"xi": 0.1, "min_cluster_size": 12}, {"max_eps": 1.5}, {"eps": 0.8}], ids=str
)  # fmt: skip
def test_result_equals_scikit_learn(options):
    # scikit-learn's neighbor search and pairwise distances round alike only if squared distances are exact.
    scale = 2**12
    points = (scale * cases.generate_blobs(np.random.default_rng(3), 200, 2)).round()
    options = {name: value * scale if "eps" in name else value for name, value in options.items()}
    expected = OPTICS(min_samples=5, cluster_method="dbscan" if "eps" in options else "xi", **options).fit(points)
    result = pgdbscan.optics_points(points, 5, **options)
    assert_array_equal(result.ordering, expected.ordering_)
    assert_allclose(result.core_distances, expected.core_distances_, rtol=1e-14)
    assert_allclose(result.reachability, expected.reachability_, rtol=1e-14)
    assert_array_equal(result.labels, cases.renumber_by_first_row(expected.labels_))


@pytest.mark.parametrize(
    ("invalid_options", "message"),
    [
        ({"minpoints": None}, "minpoints"),
        ({"min_cluster_size": 0}, "min_cluster_size"),
        ({"max_eps": -1}, "max_eps"),
        ({"max_eps": np.nan}, "max_eps"),
        ({"xi": 0}, "xi"),
        ({"xi": 1}, "xi"),
        ({"xi": np.nan}, "xi"),
        ({"xi": "steep"}, "xi"),
        ({"eps": -1}, "eps"),
        ({"eps": "1m"}, "eps"),
        ({"xi": 0.1, "eps": 1}, "xi and eps"),
        ({"eps": 2, "max_eps": 1}, "larger than max_eps"),
        *cases.INVALID_ARRAY_OPTIONS,
    ],
)
def test_invalid_input(invalid_options, message):
    with pytest.raises(pgdbscan.InputError, match=message):
        pgdbscan.optics_points(**{"xy": [[0, 0], [1, 0], [2, 0], [9, 0]], "minpoints": 2} | invalid_options)


def test_an_exception_in_the_progress_callback_stops_the_run():
    points = cases.generate_blobs(np.random.default_rng(0), 300, 2)
    cases.assert_each_progress_report_can_interrupt(
        lambda callback: pgdbscan.optics_points(points, 5, progress=callback)
    )


def test_an_oversized_graph_is_refused_before_all_edges_are_counted():
    points, reports = np.random.default_rng(0).random((20_000, 2)), []
    weights = np.arange(len(points)) < 20  # Each core distance covers half of the points.
    with pytest.raises(pgdbscan.InputError, match=r"needs about .*\nLower minpoints"):
        pgdbscan.optics_points(points, 10, weights=weights, jobs=1, memory_limit="250MB", progress=reports.append)
    assert reports[-1].step == "counting"
    assert reports[-1].done < len(points) / 10
