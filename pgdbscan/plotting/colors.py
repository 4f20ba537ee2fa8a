"""Cluster colors, chosen so that adjacent clusters on the map differ."""

import numpy as np

from pgdbscan.common.arrays import Indexes, Integers
from pgdbscan.plotting.map_data import MapData
from pgdbscan.plotting.view import View

# The last entry is the noise color.
PALETTE = (
    *("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#17becf"),
    *("#e377c2", "#bcbd22", "#8c564b", "#1b2a78", "#0b5d3b"),
    "#c4c4c4",
)
NOISE_COLOR_INDEX = len(PALETTE) - 1
_FINEST_GRID_SIZE = 2048
_SCALE_COUNT = 5  # Each scale triples the cell width and divides the penalty for equal colors by _PENALTY_DECAY.
_PENALTY_DECAY = 30
_MAX_OPTIMIZED_COUNT = 20_000  # Smaller clusters cycle through the palette.
_MAX_PAIR_COUNT = 100_000  # per scale; more pairs are sampled


def choose_colors(map_data: MapData, view: View) -> Indexes:
    """Return a PALETTE index for each cluster index, and a last one for noise. Greedy, largest cluster first."""
    sizes = np.bincount(map_data.cluster_indexes + 1, minlength=len(map_data.cluster_ids) + 1)[1:]
    optimized_clusters = np.argsort(-sizes, kind="stable")[:_MAX_OPTIMIZED_COUNT]
    pair_clusters, pair_neighbors, penalties = _find_adjacent_clusters(map_data, view, optimized_clusters)
    pair_offsets = np.searchsorted(pair_clusters, np.arange(len(sizes) + 1))
    colors = np.arange(len(sizes) + 1, dtype=np.int32) % NOISE_COLOR_INDEX
    colors[optimized_clusters] = colors[-1] = NOISE_COLOR_INDEX
    usage_counts = np.zeros(NOISE_COLOR_INDEX)
    for cluster in optimized_clusters:
        pair_range = slice(pair_offsets[cluster], pair_offsets[cluster + 1])
        neighbor_colors = colors[pair_neighbors[pair_range]]
        color_penalties = np.bincount(neighbor_colors, penalties[pair_range], len(PALETTE))[:NOISE_COLOR_INDEX]
        colors[cluster] = (color_penalties + usage_counts / (len(sizes) + 1)).argmin()
        usage_counts[colors[cluster]] += 1
    return colors


def _find_adjacent_clusters(map_data: MapData, view: View, clusters: Integers) -> tuple[Integers, Integers, Integers]:
    """Return both directions of each pair of adjacent clusters, sorted by the first, and the pair's penalty."""
    is_visible_member = np.isin(map_data.cluster_indexes, clusters) & view.contains(map_data.xy)
    column, row = view.compute_grid_cells(map_data.xy[is_visible_member], _FINEST_GRID_SIZE).T
    cluster = map_data.cluster_indexes[is_visible_member]
    grid_size, cluster_count = _FINEST_GRID_SIZE + 2, max(len(map_data.cluster_ids), 1)
    pairs, penalties = [], []
    for scale in range(_SCALE_COUNT):
        cell, cluster = np.divmod(_sort_unique((column * grid_size + row) * cluster_count + cluster), cluster_count)
        column, row = np.divmod(cell, grid_size)
        scale_pairs = np.empty(0, np.int64)
        # Two adjacent cells share a 2 x 2 block in one of these four shifted grids.
        for column_shift, row_shift in np.ndindex(2, 2):
            blocks = (column + column_shift) // 2 * grid_size + (row + row_shift) // 2
            block, block_clusters = np.divmod(_sort_unique(blocks * cluster_count + cluster), cluster_count)
            for offset in (1, 2, 3):
                is_same_block = block[offset:] == block[:-offset]
                new_pairs = (
                    block_clusters[offset:][is_same_block] * cluster_count + block_clusters[:-offset][is_same_block]
                )
                scale_pairs = _sort_unique(np.concatenate([scale_pairs, new_pairs]))
                scale_pairs = scale_pairs[:: len(scale_pairs) // _MAX_PAIR_COUNT + 1]
        first, second = np.divmod(scale_pairs, cluster_count)
        pairs.append(np.concatenate([scale_pairs, second * cluster_count + first]))
        penalties.append(np.full(len(pairs[-1]), _PENALTY_DECAY ** (_SCALE_COUNT - scale)))
        column, row = column // 3, row // 3
    all_pairs = np.concatenate(pairs)
    order = np.argsort(all_pairs)
    return *np.divmod(all_pairs[order], cluster_count), np.concatenate(penalties)[order]


def _sort_unique(values: Integers) -> Integers:
    """Return the sorted distinct values, which must not be negative. np.unique uses hashing, which is slower."""
    ascending = np.sort(values)
    return ascending.compress(np.diff(ascending, prepend=-1) != 0)
