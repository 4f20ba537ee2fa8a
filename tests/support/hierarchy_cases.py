"""Seeded inputs for HDBSCAN and OPTICS, and the comparison of a result with the oracle's."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support.hierarchy_oracle import compute_distance_matrix

HDBSCAN_ROW_FIELDS = ("labels", "probabilities", "outlier_scores")
HDBSCAN_FIELDS = (*HDBSCAN_ROW_FIELDS, "stabilities", "min_eps", "max_eps")
OPTICS_FIELDS = ("labels", "ordering", "reachability", "core_distances", "min_eps", "max_eps")
# Options that make a call on four points fail, and a part of the message.
INVALID_ARRAY_OPTIONS = [
    ({"xy": [1, 2]}, "shape"),
    ({"xy": [[1, 2, 3, 4]]}, "shape"),
    ({"xy": [["a", "b"]]}, "array of numbers"),
    ({"xy": [[0, 0], [-1e151, 0]]}, r"1e\+?150"),
    ({"minpoints": 0}, "minpoints"),
    ({"minpoints": 2.5}, "minpoints"),
    ({"minpoints": 2**31}, "minpoints"),
    ({"weights": [1]}, "one weight for each"),
    ({"weights": [1, -1, 1, 1]}, "point 1 has weight -1"),
    ({"weights": [1, 1, np.nan, 1]}, "point 2 has weight nan"),
    ({"weights": [1, 1, 1e19, 1]}, "rounded to multiples of 10"),
    ({"jobs": 0}, "jobs"),
    ({"memory_limit": "much"}, "memory_limit"),
    ({"progress": 3}, "progress"),
]


def choose_value(rng, *values):
    return values[rng.integers(len(values))]


def generate_blobs(rng, row_count, dimension_count):
    """Blobs of varied density, in which no two distances are equal."""
    blob_count = rng.integers(2, 9) + row_count // 200
    blobs = rng.integers(blob_count, size=row_count)
    centers, spreads = rng.uniform(-20, 20, (blob_count, dimension_count)), rng.lognormal(0, 1, (blob_count, 1))
    return centers[blobs] + spreads[blobs] * rng.standard_normal((row_count, dimension_count))


def generate_rounded_blobs(rng, row_count, dimension_count):
    return generate_blobs(rng, row_count, dimension_count).round(rng.integers(2))


def generate_lattice(rng, row_count, dimension_count):
    """Distinct nodes of an integer lattice, which is full or has gaps."""
    side = int(np.ceil((row_count * choose_value(rng, 1, 1.5, 3)) ** (1 / dimension_count))) + rng.integers(2)
    nodes = np.indices([side] * dimension_count).reshape(dimension_count, -1).T
    return rng.permutation(nodes)[:row_count].astype(float)


def generate_line(rng, row_count, dimension_count):
    offsets = rng.choice([0, 1, 2, 4, 8], row_count, p=[0.1, 0.5, 0.25, 0.1, 0.05]).cumsum()
    direction = choose_value(rng, [1, 0, 0], [0, 1, 0], [3, -4, 0], [1, 1, 1])[:dimension_count]
    return np.outer(rng.permutation(offsets), direction).astype(float)


def generate_rings(rng, row_count, dimension_count):
    """Concentric regular polygons, whose sides are equal up to rounding."""
    vertex_count = max(row_count // rng.integers(1, 5), 1)
    rings, vertices = np.divmod(rng.permutation(row_count), vertex_count)
    angles, radii = 2 * np.pi * vertices / vertex_count, 1 + 2 * rings
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles), rings][:dimension_count])


def generate_duplicates(rng, row_count, dimension_count):
    """A few locations, with very unequal row counts."""
    locations = generate_rounded_blobs(rng, choose_value(rng, 1, 2, 5, 20, 80), dimension_count)
    return locations[(len(locations) * rng.random(row_count) ** 3).astype(int)]


def generate_mixed_scales(rng, row_count, dimension_count):
    """Coordinates of many magnitudes, which make a k-d tree deep."""
    return generate_blobs(rng, row_count, dimension_count) * 10.0 ** rng.integers(-30, 30, (row_count, 1))


LAYOUTS = {
    generate.__name__.removeprefix("generate_"): generate
    for generate in [
        generate_lattice, generate_duplicates, generate_rounded_blobs, generate_blobs, generate_rings, generate_line,
        generate_mixed_scales,
    ]
}  # fmt: skip


def generate_points(rng, layout):
    """Return 2-D or 3-D points for one leaf of the k-d tree or for many. Some may not be finite."""
    row_count = rng.integers(*choose_value(rng, (1, 12), (12, 70), (70, 200), (200, 400)))
    points = LAYOUTS[layout](rng, row_count, choose_value(rng, 2, 2, 3))
    if rng.random() < 0.2:
        points[rng.random(row_count) < 0.1, rng.integers(points.shape[1])] = choose_value(rng, np.nan, np.inf, -np.inf)
    return points


def generate_large_input():
    """Return enough points for a parallel build of the k-d tree, with many ties and duplicates."""
    rng = np.random.default_rng(0)
    parts = [
        generate_blobs(rng, 25_000, 2).round(2),
        generate_lattice(rng, 12_000, 2),
        generate_duplicates(rng, 3000, 2),
    ]
    return rng.permutation(np.vstack(parts))


def generate_weights(rng, row_count):
    values = choose_value(rng, None, None, None, [1, 2, 3], [0, 1], [0, 0.1, 0.3, 0.9, 2.5], [0.25], [1] * 9 + [40])
    return None if values is None else rng.choice(values, row_count).astype(float)


def choose_distance(rng, points):
    """Return a positive distance near the spacing of `points`. Half of the time, it is that of a pair of them."""
    points = points[np.isfinite(points).all(axis=1)]
    distances = np.sort(compute_distance_matrix(points))[:, : choose_value(rng, 3, 10, 40)]
    distances = distances[distances > 0]
    return float(rng.choice(distances) if len(distances) else 1) * choose_value(rng, 1, 1.37)


def _drop_defaults(options):
    return {name: value for name, value in options.items() if value is not None}


def generate_hdbscan_options(rng, points):
    min_cluster_size, selection = choose_value(rng, 2, 3, 4, 5, 8, 15, 40), choose_value(rng, None, "eom", "leaf")
    max_cluster_size = min_cluster_size * choose_value(rng, 1, 2, 5, 20)
    return _drop_defaults(
        {
            "min_cluster_size": min_cluster_size,
            "minpoints": choose_value(rng, None, None, 1, 2, 3, 5, 10, 45),
            "selection": selection,
            "selection_eps": choose_value(rng, None, None, None, 0, *[choose_distance(rng, points)] * 2),
            "max_cluster_size": None if selection == "leaf" else choose_value(rng, None, None, max_cluster_size),
            "allow_single_cluster": choose_value(rng, None, None, True),
            "resolution": choose_value(rng, None, None, None, choose_distance(rng, points) / 2),
        }
    )


def generate_optics_options(rng, points):
    eps, max_eps = sorted([choose_distance(rng, points), choose_distance(rng, points)])
    extraction = choose_value(rng, {}, {"xi": choose_value(rng, 0.001, 0.1, 0.5)}, {"eps": eps})
    if rng.random() < 0.05:
        max_eps, extraction = 0, choose_value(rng, {}, {"eps": 0})
    return extraction | _drop_defaults(
        {
            "minpoints": choose_value(rng, 1, 2, 3, 4, 5, 10, 45),
            "max_eps": choose_value(rng, None, None, max_eps),
            "min_cluster_size": choose_value(rng, None, None, None, 1, 2, 6, 20),
        }
    )


def assert_fields_equal(actual, expected, names):
    for name in names:
        assert_array_equal(getattr(actual, name), getattr(expected, name), err_msg=name)


def assert_hdbscan_rows_match(actual, expected):
    assert_array_equal(actual.labels, expected.labels, err_msg="labels")
    for name in ("probabilities", "outlier_scores"):
        assert_allclose(getattr(actual, name), getattr(expected, name), rtol=0, atol=1e-14, err_msg=name)


def assert_hdbscan_matches(actual, expected):
    assert_hdbscan_rows_match(actual, expected)
    assert_fields_equal(actual, expected, ["min_eps", "max_eps"])
    is_close = abs(actual.stabilities - expected.stabilities) <= expected.stability_errors
    assert is_close.all(), f"stabilities are {actual.stabilities}, expected {expected.stabilities}"


def assert_optics_rows_match(actual, expected):
    """Compare the row arrays. The order of the groups within the ordering is not specified."""
    assert len(actual.ordering) == sum(map(len, expected.group_orderings))
    assert_fields_equal(actual, expected, ["core_distances"])
    for ordering in expected.group_orderings:
        assert_array_equal(actual.ordering[np.isin(actual.ordering, ordering)], ordering, err_msg="ordering")
    assert_fields_equal(actual, expected, ["reachability", "labels"])


def assert_optics_matches(actual, expected):
    assert_optics_rows_match(actual, expected)
    assert_fields_equal(actual, expected, ["min_eps", "max_eps"])


def assert_each_progress_report_can_interrupt(run):
    """Call `run(callback)` once for each progress report, with a callback that raises at that report."""
    reports = []
    run(reports.append)
    assert len({report.step for report in reports}) > 1
    for report_index in range(len(reports)):
        callback = mock.Mock(side_effect=[None] * report_index + [KeyboardInterrupt])
        with pytest.raises(KeyboardInterrupt):
            run(callback)
        assert callback.call_count == report_index + 1


def renumber_by_first_row(labels):
    """Return `labels` with clusters numbered in the order of their first rows. Noise stays -1."""
    cluster_ids = {-1: -1}
    return np.array([cluster_ids.setdefault(label, len(cluster_ids) - 1) for label in labels.tolist()])
