import contextlib
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import HDBSCAN
from support import hierarchy_cases as cases
from support.hierarchy_oracle import UndecidableTieError, compute_hdbscan

import pgdbscan
from pgdbscan.algorithms.dbscan.neighborhood import PointSet
from pgdbscan.algorithms.hierarchy.context import RunContext
from pgdbscan.algorithms.hierarchy.locations import build_locations
from pgdbscan.algorithms.hierarchy.spanning_tree import build_spanning_tree
from pgdbscan.common.progress import ignore_progress
from pgdbscan.kernels.threads import ThreadPool

CASE_COUNT = 12


def make_line(*offsets):
    return np.outer(offsets, [1.0, 0.0])


@pytest.mark.parametrize("layout", cases.LAYOUTS)
def test_result_matches_the_oracle(layout):
    compared_count = 0
    for seed in range(CASE_COUNT):
        rng = np.random.default_rng([seed, *layout.encode()])
        points = cases.generate_points(rng, layout)
        options = cases.generate_hdbscan_options(rng, points)
        print(f"seed {seed}, shape {points.shape}, {options}")
        options["weights"] = cases.generate_weights(rng, len(points))
        with contextlib.suppress(UndecidableTieError):
            cases.assert_hdbscan_matches(pgdbscan.hdbscan_points(points, **options), compute_hdbscan(points, **options))
            compared_count += 1
    assert compared_count >= 0.75 * CASE_COUNT


@pytest.mark.parametrize("selection", ["eom", "leaf"])
@pytest.mark.parametrize("allow_single_cluster", [False, True])
@pytest.mark.parametrize("selection_eps", [None, 0.5, 2, 3, 4, 8, 100])
def test_selection_eps_at_and_between_the_levels_of_splits(selection, allow_single_cluster, selection_eps):
    points = make_line(*np.cumsum([0, 1, 2, 1, 4, 1, 8, 1, 1, 4, 1, 2, 1, 1, 16]))
    options = {"selection": selection, "allow_single_cluster": allow_single_cluster, "selection_eps": selection_eps}
    cases.assert_hdbscan_matches(pgdbscan.hdbscan_points(points, 2, **options), compute_hdbscan(points, 2, **options))


def test_equal_edges_are_removed_together():
    result = pgdbscan.hdbscan_points(make_line(0, 1, 5, 9, 10), 2)
    assert result.labels.tolist() == [0, 0, -1, 1, 1]
    assert result.probabilities.tolist() == [1, 1, 0, 1, 1]
    assert result.outlier_scores.tolist() == [0, 0, 0.75, 0, 0]
    assert result.stabilities.tolist() == [1.5, 1.5]
    assert (result.min_eps.tolist(), result.max_eps.tolist()) == ([1, 1], [4, 4])


def test_a_parent_wins_a_tie_in_stability():
    points = make_line(0, 1, 3, 4)  # The root has 4 * 1/2, and its children 4 * (1 - 1/2).
    assert pgdbscan.hdbscan_points(points, 2, allow_single_cluster=True).labels.tolist() == [0, 0, 0, 0]


@pytest.mark.parametrize("selection_eps", [None, 0.5, 1.5, 2, 2.5, 4])
def test_selection_eps_limits_the_rows_of_a_selected_root(selection_eps):
    points, options = make_line(0, 1, 3, 4, 8), {"allow_single_cluster": True, "selection_eps": selection_eps}
    cases.assert_hdbscan_matches(pgdbscan.hdbscan_points(points, 2, **options), compute_hdbscan(points, 2, **options))


@pytest.mark.parametrize("row_count", range(5))
@pytest.mark.parametrize("spacing", [0, 1, np.nan])
@pytest.mark.parametrize("minpoints", [1, 3])
def test_empty_and_tiny_inputs(row_count, spacing, minpoints):
    points, options = make_line(*range(row_count)) * spacing, {"minpoints": minpoints, "allow_single_cluster": True}
    cases.assert_hdbscan_matches(pgdbscan.hdbscan_points(points, 2, **options), compute_hdbscan(points, 2, **options))


@pytest.mark.parametrize("layout", ["blobs", "lattice", "line", "duplicates"])
def test_an_integer_weight_equals_repeated_rows(layout):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        points = cases.generate_points(rng, layout)
        options, weights = cases.generate_hdbscan_options(rng, points), rng.choice([1, 1, 2, 3, 9], len(points))
        weighted = pgdbscan.hdbscan_points(points, weights=weights, **options)
        repeated = pgdbscan.hdbscan_points(points.repeat(weights, axis=0), **options)
        for name in cases.HDBSCAN_ROW_FIELDS:
            assert_array_equal(getattr(weighted, name).repeat(weights), getattr(repeated, name), err_msg=name)
        cases.assert_fields_equal(weighted, repeated, ["stabilities", "min_eps", "max_eps"])


def test_output_is_independent_of_the_thread_count_and_the_row_order():
    points = cases.generate_large_input()
    expected = pgdbscan.hdbscan_points(points, 25, minpoints=10, jobs=1)
    assert expected.labels.max() > 20
    cases.assert_fields_equal(pgdbscan.hdbscan_points(points, 25, minpoints=10, jobs=4), expected, cases.HDBSCAN_FIELDS)

    order = np.random.default_rng(1).permutation(len(points))
    permuted = pgdbscan.hdbscan_points(points[order], 25, minpoints=10, jobs=3)
    assert_array_equal(permuted.labels, cases.renumber_by_first_row(expected.labels[order]))
    assert_array_equal(permuted.probabilities, expected.probabilities[order])
    assert_array_equal(permuted.outlier_scores, expected.outlier_scores[order])
    assert_array_equal(np.sort(permuted.stabilities), np.sort(expected.stabilities))


@pytest.mark.parametrize("layout", ["blobs", "rounded_blobs", "lattice", "rings"])
@pytest.mark.parametrize(("dimension_count", "minpoints"), [(2, 10), (3, 4)])
def test_merge_heights_equal_scikit_learn(layout, dimension_count, minpoints):
    points = cases.LAYOUTS[layout](np.random.default_rng(0), 1000, dimension_count)
    with ThreadPool(2) as threads:
        context = RunContext(threads, ignore_progress, 2**30)
        locations = build_locations(PointSet.from_columns(points, (), None), minpoints, context)
        edges = build_spanning_tree(locations, context)
    duplicate_counts = np.bincount(locations.row_location) - 1  # A duplicate merges at its core distance.
    heights = np.sqrt(np.concatenate([edges.weight, locations.squared_core.repeat(duplicate_counts)]))
    expected = HDBSCAN(min_samples=minpoints, copy=True).fit(points)._single_linkage_tree_["value"]
    assert_allclose(np.sort(heights), np.sort(expected), rtol=1e-14)


@pytest.mark.parametrize(
    "options", [{}, {"selection": "leaf"}, {"max_cluster_size": 40}, {"allow_single_cluster": True}], ids=str
)
@pytest.mark.parametrize("minpoints", [1, 2])  # Above 2, a core distance is often the weight of several edges.
def test_labels_and_probabilities_equal_scikit_learn_without_ties(minpoints, options):
    points = cases.generate_blobs(np.random.default_rng(minpoints), 600, 1 + minpoints)
    scikit_options = {name.replace("selection", "cluster_selection_method"): value for name, value in options.items()}
    expected = HDBSCAN(min_cluster_size=8, min_samples=minpoints, copy=True, **scikit_options).fit(points)
    result = pgdbscan.hdbscan_points(points, 8, minpoints=minpoints, **options)
    assert_array_equal(result.labels, cases.renumber_by_first_row(expected.labels_))
    assert_allclose(result.probabilities, expected.probabilities_, rtol=1e-12)


@pytest.mark.parametrize(
    ("invalid_options", "message"),
    [
        ({"min_cluster_size": 1}, "min_cluster_size"),
        ({"min_cluster_size": 2.5}, "min_cluster_size"),
        ({"min_cluster_size": None}, "min_cluster_size"),
        ({"selection": "best"}, "selection"),
        ({"selection_eps": -1}, "selection_eps"),
        ({"selection_eps": np.nan}, "selection_eps"),
        ({"selection_eps": "1m"}, "selection_eps"),
        ({"min_cluster_size": 3, "max_cluster_size": 2}, "max_cluster_size"),
        ({"selection": "leaf", "max_cluster_size": 5}, "max_cluster_size"),
        ({"allow_single_cluster": "no"}, "allow_single_cluster"),
        ({"resolution": 0}, "resolution"),
        ({"resolution": np.inf}, "resolution"),
        *cases.INVALID_ARRAY_OPTIONS,
    ],
)
def test_invalid_input(invalid_options, message):
    with pytest.raises(pgdbscan.InputError, match=message):
        pgdbscan.hdbscan_points(**{"xy": make_line(0, 1, 2, 9), "min_cluster_size": 2} | invalid_options)


def test_an_exception_in_the_progress_callback_stops_the_run():
    points = cases.generate_blobs(np.random.default_rng(0), 300, 2)
    cases.assert_each_progress_report_can_interrupt(
        lambda callback: pgdbscan.hdbscan_points(points, 5, progress=callback)
    )


def test_one_job_starts_no_thread(monkeypatch):
    monkeypatch.setattr("threading.Thread.start", lambda _: pytest.fail("a thread was started"))
    assert pgdbscan.hdbscan_points(cases.generate_large_input(), 5, jobs=1).clusters


def test_a_batch_of_few_expensive_items_runs_on_all_threads():
    barrier = threading.Barrier(2, timeout=10)
    with ThreadPool(2) as threads:
        RunContext(threads, ignore_progress, 0).run_in_batches("searching", 2, 10**6, lambda *_: barrier.wait())
