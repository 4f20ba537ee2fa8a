"""The condensed tree and the reachability plot, checked in the pixels and texts of the figures."""

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from pgdbscan.algorithms.hierarchy.outputs import ClusterStatistics, CondensedTree, OpticsOutput
from pgdbscan.algorithms.numbering import Labels
from pgdbscan.plotting.chart import build_chart
from pgdbscan.plotting.colors import PALETTE
from pgdbscan.plotting.condensed_tree import draw_condensed_tree
from pgdbscan.plotting.reachability import draw_reachability

WHITE, GRAY = "#ffffff", PALETTE[-1]


class Chart:
    """A figure that was saved as a PNG."""

    def __init__(self, figure, path):
        self.axes, self.pixels = figure.axes[0], imread(path)[::-1, :, :3]
        self.scale = self.pixels.shape[1] / figure.bbox.width
        self.ids = [text.get_text() for text in self.axes.texts]

    def get_color(self, x, y):
        column, row = (self.axes.transData.transform((x, y)) * self.scale).astype(int)
        return "#" + bytes(np.rint(255 * self.pixels[row, column]).astype(np.uint8)).hex()

    def measure_width(self, color, y):
        (left, row), (right, _) = self.axes.transData.transform([(0, y), (1, y)]) * self.scale
        return np.isclose(self.pixels[int(row)], to_rgb(color), atol=0.003).all(axis=1).sum() / (right - left)


@pytest.fixture
def draw_chart(tmp_path):
    def draw(function, data, kept_ids=None):
        chart = build_chart(function(data, kept_ids, "m"), tmp_path / "chart.png")
        return Chart(chart.figure, chart.path)

    return draw


def build_tree(nodes, rows):
    """`nodes` has (parent, min_eps, max_eps, size, cluster_id), and `rows` has (node, eps, weight)."""
    parent, min_eps, max_eps, size, cluster_id = np.array(nodes, float).reshape(-1, 5).T
    row_node, row_eps, row_weight = np.array(rows, float).reshape(-1, 3).T
    parent, cluster_id, row_node = (indexes.astype(np.int32) for indexes in (parent, cluster_id, row_node))
    return CondensedTree(parent, min_eps, max_eps, size, size, cluster_id, row_node, row_eps, row_weight)


def build_optics_output(reachability, cluster_ids):
    """The arguments are in cluster order, which is the reverse of the row order."""
    reachability, cluster_ids = np.array(reachability, float)[::-1], np.array(cluster_ids, np.int32)[::-1]
    labels = Labels(cluster_ids, np.zeros(len(cluster_ids), np.uint8), cluster_ids.max(initial=-1) + 1)
    eps, ordering = np.ones(labels.cluster_count), np.arange(len(cluster_ids), dtype=np.int32)[::-1]
    return OpticsOutput(labels, ordering, reachability, reachability, ClusterStatistics(eps, eps, None))


def test_a_node_is_as_wide_as_its_remaining_weight(draw_chart):
    nodes = [(2, 2, 10, 30, 0), (2, 1, 10, 50, 1), (-1, 10, 100, 100, -1)]
    rows = [(0, 2, 30), (1, 5, 40), (1, 1, 10), (2, 100, 15), (2, 20, 5), (-1, np.nan, 1)]
    chart = draw_chart(draw_condensed_tree, build_tree(nodes, rows), np.array([70, 8]))
    expected_widths = {
        120: (100, 0, 0),
        50: (85, 0, 0),
        15: (80, 0, 0),
        8: (0, 50, 30),
        2.2: (0, 10, 30),
        1.5: (0, 10, 0),
    }
    for eps, expected in expected_widths.items():
        assert [chart.measure_width(color, eps) for color in (GRAY, *PALETTE[:2])] == pytest.approx(expected, abs=1)
    assert chart.ids == ["8", "70"]
    assert [chart.get_color(text.get_position()[0], 9) for text in chart.axes.texts] == list(PALETTE[:2])
    assert chart.axes.get_ylabel() == "eps (m)"


def test_a_deep_tree_is_sampled(draw_chart):
    depth = 5000
    levels = np.geomspace(1, 1000, depth + 1)
    leaves = [(depth + max(index - 1, 0), 0.5, levels[max(index - 1, 0)], 2, index) for index in range(depth)]
    trunk = [(depth + index + 1, levels[index], levels[index + 1], 2 * index + 4, -1) for index in range(depth - 1)]
    trunk[-1] = (-1, *trunk[-1][1:])
    chart = draw_chart(draw_condensed_tree, build_tree(leaves + trunk, [(index, 0.5, 2) for index in range(depth)]))
    assert chart.measure_width(GRAY, 1000**0.5) == pytest.approx(depth, rel=0.02)
    assert "(5,000) are sampled" in chart.axes.get_title()


def test_groups_are_side_by_side_even_with_zero_and_infinite_levels(draw_chart):
    nodes = [(-1, 0, 0, 30, 0), (-1, 3, np.inf, 10, -1)]
    chart = draw_chart(draw_condensed_tree, build_tree(nodes, [(0, 0, 30), (1, 3, 10)]))
    assert [chart.get_color(x, eps) for eps in (4, 2.5) for x in (5, 35)] == [PALETTE[0], GRAY, PALETTE[0], WHITE]


def test_bars_have_the_reachability_and_the_color_of_their_rows(draw_chart):
    output = build_optics_output([np.inf, 0, 2, 50, 9, 3, 3], [1, 1, 1, -1, 0, 0, -1])
    chart = draw_chart(draw_reachability, output, np.array([70, 8]))
    first, second = PALETTE[:2]
    assert [chart.get_color(x + 0.2, 1.38) for x in range(7)] == [first, first, first, GRAY, second, second, GRAY]
    assert [chart.get_color(x + 0.2, 8) for x in range(7)] == [first, WHITE, WHITE, GRAY, second, WHITE, WHITE]
    assert chart.axes.collections[-1].get_offsets()[:, 0].tolist() == [0.5]
    assert [(text.get_text(), text.get_position()[0]) for text in chart.axes.texts] == [("8", 1.5), ("70", 5)]


def test_aggregated_bars_keep_peaks_and_undefined_values(draw_chart):
    reachability = np.full(150_000, 2.0)
    reachability[[*range(30_010, 31_000, 100), 100_001]] = [*[500] * 10, np.inf]
    chart = draw_chart(draw_reachability, build_optics_output(reachability, np.arange(150_000) // 75_000))
    assert chart.get_color(30_500, 300) not in (WHITE, *PALETTE)
    assert chart.get_color(50_000, 300) == WHITE
    assert chart.axes.collections[-1].get_offsets()[:, 0].tolist() == [100_050]
    assert "median of up to 100 rows" in chart.axes.get_title()


@pytest.mark.parametrize(
    ("function", "data"),
    [
        (draw_condensed_tree, build_tree([], [])),
        (draw_reachability, build_optics_output([], [])),
        (draw_reachability, build_optics_output([np.inf, 0, np.inf], [-1, -1, -1])),
    ],
)
def test_a_chart_without_clusters_says_so(tmp_path, function, data):
    build_chart(function(data, None, None), tmp_path / "chart.svg")
    assert "<!-- 0 clusters" in (tmp_path / "chart.svg").read_text()
