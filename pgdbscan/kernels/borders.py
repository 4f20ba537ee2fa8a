"""DBSCAN's border rows for several values of eps at once. m is the number of locations; distances are squared."""

from typing import NamedTuple

from pgdbscan.common.arrays import Flags, Floats, Indexes
from pgdbscan.kernels.compile import inlined, kernel
from pgdbscan.kernels.components import NONE
from pgdbscan.kernels.locations import (
    LocationTree,
    Point,
    build_leaf_finder,
    compute_box_distance,
    compute_point_distance,
    get_locations,
    get_point,
    start_search,
    widen,
)


class Cuts(NamedTuple):
    """Ascending values of eps, each bracketed by two distances."""

    inner: Floats  # float64 (cuts,): a pair within it is within eps
    outer: Floats  # float64 (cuts,): a pair beyond it is beyond eps
    is_undecided: Flags  # bool (cuts,): whether a distance between the two could change a label
    assigned_core_row: Indexes  # int32 (cuts, m): the first core row within eps of a location that is not core, or NONE


@inlined
def _compute_lower_bound(tree: LocationTree, min_core: Floats, node: int, point: Point) -> float:
    return max(compute_box_distance(tree.box, node, point), min_core[node])


_find_next_leaf = build_leaf_finder(_compute_lower_bound)


@kernel
def assign_borders(
    start: int, stop: int, tree: LocationTree, core: Floats, min_core: Floats, first_row: Indexes, stack: Indexes,
    cuts: Cuts,
) -> None:  # fmt: skip
    """Fill in `cuts` for locations `start` to `stop`. `core` and `first_row` have the shape (m,), `min_core` (nodes,).

    A location is not core only below its core distance, so the search covers fewer than minpoints rows.
    """
    for location in range(start, stop):
        cut_count = 0
        while cut_count < len(cuts.outer) and cuts.outer[cut_count] < core[location]:
            cut_count += 1
        if not cut_count:
            continue
        point, bound = get_point(tree.xyz, location), widen(cuts.outer[cut_count - 1])
        leaf, cursor = start_search(tree, location)
        while leaf != NONE:
            for other in get_locations(tree, leaf):
                level, cut = max(compute_point_distance(tree.xyz, other, point), core[other]), cut_count - 1
                while cut >= 0 and level <= cuts.outer[cut]:
                    if level > cuts.inner[cut]:
                        cuts.is_undecided[cut] = True
                    if not 0 <= cuts.assigned_core_row[cut, location] < first_row[other]:
                        cuts.assigned_core_row[cut, location] = first_row[other]
                    cut -= 1
            leaf, cursor = _find_next_leaf(tree, min_core, point, bound, stack, cursor)
