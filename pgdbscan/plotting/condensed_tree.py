"""HDBSCAN's condensed tree as an icicle plot, sampled on the pixel grid."""

import numpy as np
from matplotlib.figure import Figure

from pgdbscan.algorithms.hierarchy.outputs import CondensedTree
from pgdbscan.common.arrays import Floats, Indexes
from pgdbscan.common.formatting import format_count
from pgdbscan.plotting.eps_chart import (
    COLUMN_COUNT,
    annotate_largest_clusters,
    assign_colors,
    compute_distance_range,
    create_chart,
    lighten_colors,
)

_LEVEL_COUNT = 750  # about the height of the axes in pixels


def draw_condensed_tree(tree: CondensedTree, kept_ids: Indexes | None, unit: str | None) -> Figure:
    """Draw each node as wide as its weight at each eps. `kept_ids` maps cluster numbers to the ids that are shown."""
    selected_nodes = np.flatnonzero(tree.cluster_id >= 0)
    selected_nodes = selected_nodes[tree.cluster_id[selected_nodes].argsort()]
    total_weight = float(tree.size[tree.parent < 0].sum()) or 1.0
    eps_range = compute_distance_range(np.concatenate([tree.min_eps, tree.max_eps]))
    size_name = "rows" if tree.row_weight is None else "weight"
    caption = (
        f"{format_count(len(selected_nodes), 'cluster')} selected among {format_count(len(tree.parent), 'node')};"
        " their descendants are lighter, other nodes are gray, and the largest clusters show their ids"
    )
    if narrow_count := np.count_nonzero(tree.size[selected_nodes] < total_weight / COLUMN_COUNT):
        caption += f"\nClusters narrower than a pixel ({narrow_count:,}) are sampled"
    figure, axes = create_chart("HDBSCAN condensed tree", caption, "eps", unit, eps_range)

    centers, cluster_numbers = _compute_layout(tree)
    level_edges = np.geomspace(eps_range[1], eps_range[0], _LEVEL_COUNT + 1)
    levels = np.sqrt(level_edges[:-1]) * np.sqrt(level_edges[1:])
    pixel_nodes = _sample_nodes(tree, centers, levels, total_weight)
    colors = assign_colors(cluster_numbers[centers.argsort()], len(selected_nodes))[cluster_numbers]
    is_descendant = cluster_numbers != tree.cluster_id
    colors[is_descendant] = lighten_colors(colors[is_descendant])
    pixels = np.rint(255 * np.vstack([colors, np.ones(3)])).astype(np.uint8)[pixel_nodes]
    axes.imshow(pixels, extent=(0, 1, 0, 1), transform=axes.transAxes, aspect="auto", interpolation="nearest")
    axes.set(xlim=(0, total_weight), ylim=eps_range, xlabel=f"{size_name} (the width of a node is what remains in it)")

    min_eps, max_eps = (eps[selected_nodes].clip(*eps_range) for eps in (tree.min_eps, tree.max_eps))
    middle_eps = np.sqrt(min_eps) * np.sqrt(max_eps)
    annotate_largest_clusters(axes, tree.size[selected_nodes], centers[selected_nodes], middle_eps, kept_ids)
    return figure


def _compute_layout(tree: CondensedTree) -> tuple[Floats, Indexes]:
    """Return each node's horizontal center, and the number of the cluster that contains it, or -1.

    Siblings are adjacent, largest first, and centered under their parent. So are the roots, starting at 0.
    """
    order = np.lexsort((-tree.size, tree.parent))
    sizes, parents = tree.size[order], tree.parent[order]
    left_edges = sizes.cumsum() - sizes
    sibling_weights = np.bincount(parents + 1, sizes, minlength=1)
    offsets = np.empty(len(order))
    offsets[order] = left_edges - left_edges[parents.searchsorted(parents)] + (sizes - sibling_weights[parents + 1]) / 2
    # Index -1 is the parent of the roots.
    centers, cluster_numbers = [*offsets.tolist(), sibling_weights[0] / 2], [*tree.cluster_id.tolist(), -1]
    for node, parent in reversed(list(enumerate(tree.parent.tolist()))):
        centers[node] += centers[parent]
        cluster_numbers[node] = max(cluster_numbers[node], cluster_numbers[parent])
    return np.array(centers[:-1]), np.array(cluster_numbers[:-1], np.int32)


def _sample_nodes(tree: CondensedTree, centers: Floats, levels: Floats, total_weight: float) -> Indexes:
    """Return the node at each pixel, or -1, with shape (len(levels), COLUMN_COUNT). `levels` is descending."""
    rows = np.flatnonzero(tree.row_node >= 0)
    rows = rows[(-tree.row_eps[rows]).argsort()]
    row_nodes = tree.row_node[rows]
    row_weights = np.ones(len(rows)) if tree.row_weight is None else tree.row_weight[rows]
    row_offsets = np.append(0, (-tree.row_eps[rows]).searchsorted(-levels))
    nodes = centers.argsort()
    min_eps, max_eps = tree.min_eps[nodes], np.where(tree.parent < 0, np.inf, tree.max_eps)[nodes]
    pixel_centers = (np.arange(COLUMN_COUNT) + 0.5) * (total_weight / COLUMN_COUNT)
    pixel_nodes = np.full((len(levels), COLUMN_COUNT), -1, np.int32)
    widths = tree.size.copy()
    for index, eps in enumerate(levels):
        leaving_rows = slice(row_offsets[index], row_offsets[index + 1])
        np.subtract.at(widths, row_nodes[leaving_rows], row_weights[leaving_rows])
        present_nodes = nodes[(min_eps <= eps) & (eps < max_eps)]
        if len(present_nodes):
            left_edges = centers[present_nodes] - widths[present_nodes] / 2
            candidates = present_nodes[left_edges.searchsorted(pixel_centers) - 1]
            is_covered = np.abs(pixel_centers - centers[candidates]) <= widths[candidates] / 2
            pixel_nodes[index, is_covered] = candidates[is_covered]
    return pixel_nodes
