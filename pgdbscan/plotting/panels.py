"""The division of a map into one panel per group, and the ranking of each panel's clusters."""

from typing import NamedTuple

import numpy as np

from pgdbscan.common.arrays import Flags, Floats, Indexes, Integers
from pgdbscan.plotting.map_data import MapData
from pgdbscan.plotting.view import View

_OVERLAP_GRID_SIZE = 256
_MIN_OVERLAP_FRACTION = 0.3  # of the clustered rows


class Panel(NamedTuple):
    """The rows of one group or of all groups. The cluster arrays list the clusters in view, largest first."""

    group_index: int | None
    rows: Integers  # the indexes of the rows in view
    line_vertices: Integers  # indexes into line_xy, sorted by cluster index
    line_clusters: Indexes  # the cluster index of each of line_vertices
    clusters: Indexes  # cluster indexes
    sizes: Integers  # row counts, including the rows outside the view
    low: Floats  # (n, 2): the bounds of the rows in view
    high: Floats
    members: Integers  # row indexes, sorted by cluster index
    member_ranges: Integers  # (n, 2): each cluster's start and stop in members

    def get_members(self, rank: int) -> Integers:
        return self.members[slice(*self.member_ranges[rank])]

    def get_member_vertices(self, rank: int) -> Integers:
        start, stop = self.line_clusters.searchsorted(self.clusters[rank] + np.arange(2, dtype=np.int32))
        return self.line_vertices[start:stop]


def build_panel(map_data: MapData, is_in_view: Flags, group_index: int | None) -> Panel:
    is_selected = np.full(len(map_data.xy), True) if group_index is None else map_data.group_indexes == group_index
    rows = np.flatnonzero(is_selected & is_in_view)
    members = rows[map_data.cluster_indexes[rows] >= 0]
    members = members[np.argsort(map_data.cluster_indexes[members])]
    starts = np.flatnonzero(np.diff(map_data.cluster_indexes[members], prepend=-1))
    clusters = map_data.cluster_indexes[members[starts]]
    sizes = np.bincount(map_data.cluster_indexes[is_selected] + 1, minlength=1)[clusters + 1]
    order = np.argsort(-sizes, kind="stable")
    xy, ranges = map_data.xy[members], np.column_stack([starts, np.append(starts, len(members))[1:]])
    low, high = np.minimum.reduceat(xy, starts)[order], np.maximum.reduceat(xy, starts)[order]
    line_vertices = np.flatnonzero(is_selected[map_data.line_rows])
    line_vertices = line_vertices[np.argsort(map_data.cluster_indexes[map_data.line_rows[line_vertices]], stable=True)]
    line_clusters = map_data.cluster_indexes[map_data.line_rows[line_vertices]]
    return Panel(
        group_index,
        rows,
        line_vertices,
        line_clusters,
        clusters[order],
        sizes[order],
        low,
        high,
        members,
        ranges[order],
    )


def list_largest_groups(map_data: MapData, max_count: int) -> list[int]:
    """Return the indexes of the `max_count` groups with the most rows, ascending."""
    sizes = np.bincount(map_data.group_indexes, minlength=len(map_data.source.group_names))
    return sorted(np.argsort(-sizes, kind="stable")[: min(max_count, len(map_data.source.group_names))].tolist())


def are_groups_overlapping(map_data: MapData, view: View) -> bool:
    """Return whether the clusters of different groups would be drawn over each other."""
    if len(map_data.source.group_names) < 2:
        return False
    is_member = (map_data.cluster_indexes >= 0) & view.contains(map_data.xy)
    cells = view.compute_grid_cells(map_data.xy[is_member], _OVERLAP_GRID_SIZE) @ (_OVERLAP_GRID_SIZE + 1, 1)
    groups, cell_groups = map_data.group_indexes[is_member], np.zeros((_OVERLAP_GRID_SIZE + 1) ** 2, np.int32)
    cell_groups[cells] = groups
    is_shared = np.isin(cells, cells[cell_groups[cells] != groups])
    return bool(is_shared.sum() > _MIN_OVERLAP_FRACTION * len(cells))
