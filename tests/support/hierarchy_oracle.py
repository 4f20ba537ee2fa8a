"""HDBSCAN and OPTICS by brute force, from the definitions. It shares no code with pgdbscan.

Rows are in key order. A row with a coordinate or weight that is not finite is skipped.
"""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
from sklearn.cluster import cluster_optics_dbscan, cluster_optics_xi
from sklearn.cluster._optics import _xi_cluster

UNIT_WEIGHT = 10**9
RELATIVE_ROUNDING_ERROR = 1e-12


class UndecidableTieError(Exception):
    """Two stabilities are so close that rounding decides which clusters are selected."""


def convert_to_geocentric(lonlat, semi_major, semi_minor):
    """Return geocentric coordinates for rows of (longitude, latitude) or (longitude, latitude, height)."""
    squared_axis_ratio = (semi_minor / semi_major) ** 2
    xyz = []
    for lon, lat, *heights in lonlat:
        lon, lat = math.radians(0 if abs(lat) == 90 else 180 if lon == -180 else lon), math.radians(lat)
        height = sum(heights)
        normal_radius = semi_major / math.sqrt(1 - (1 - squared_axis_ratio) * math.sin(lat) ** 2)
        axis_distance = (normal_radius + height) * math.cos(lat)
        z = (normal_radius * squared_axis_ratio + height) * math.sin(lat)
        xyz.append((axis_distance * math.cos(lon), axis_distance * math.sin(lon), z))
    return np.array(xyz)


def compute_distance_matrix(points):
    return np.sqrt(sum((axis[:, None] - axis) ** 2 for axis in points.T))


def compute_core_distances(distances, weights, minpoints):
    """Return each row's smallest radius that holds a weight of minpoints. `weights` are in fixed point."""
    is_enough = weights[np.argsort(distances)].cumsum(axis=1) >= minpoints * UNIT_WEIGHT
    return np.where(is_enough, np.sort(distances), np.inf).min(axis=1)


def _split_into_groups(points, weights, groups):
    """Yield the row indexes, distance matrix and fixed-point weights of each group."""
    weights = np.ones(len(points)) if weights is None else np.array(weights, float)
    rows_by_group = {}
    for row in np.flatnonzero(np.isfinite(points).all(axis=1) & np.isfinite(weights)):
        rows_by_group.setdefault(None if groups is None else groups[row], []).append(row)
    for rows in map(np.array, rows_by_group.values()):
        yield rows, compute_distance_matrix(points[rows]), np.rint(weights[rows] * UNIT_WEIGHT).astype(np.int64)


def _number_clusters(row_count, clusters, statistic_names):
    """Return the labels and an array for each statistic. A cluster is a dict of its rows and statistics."""
    clusters = sorted(clusters, key=lambda cluster: cluster["rows"].min())
    labels = np.full(row_count, -1)
    for cluster_id, cluster in enumerate(clusters):
        labels[cluster["rows"]] = cluster_id
    return {"labels": labels} | {name: np.array([cluster[name] for cluster in clusters]) for name in statistic_names}


def compute_hdbscan(
    points, min_cluster_size, *, minpoints=None, selection="eom", selection_eps=None, max_cluster_size=None,
    allow_single_cluster=False, resolution=None, weights=None, groups=None,
):  # fmt: skip
    """Return the fields of a result, and `stability_errors`, the rounding error that each stability may have."""
    probabilities, outlier_scores = np.full((2, len(points)), np.nan)
    clusters = []
    for rows, distances, group_weights in _split_into_groups(points, weights, groups):
        probabilities[rows] = outlier_scores[rows] = 0
        if group_weights.sum() < max(min_cluster_size, minpoints or 0) * UNIT_WEIGHT:
            continue
        core_distances = compute_core_distances(distances, group_weights, minpoints or min_cluster_size)
        merge_levels = _compute_merge_levels(distances, core_distances)
        positive_levels = merge_levels[merge_levels > 0]
        floor = resolution or (positive_levels.min() / 2 if len(positive_levels) else 1.0)
        tree = _CondensedTree(np.maximum(merge_levels, floor), group_weights, min_cluster_size)
        outlier_scores[rows] = 1 - tree.row_densest_levels / tree.row_levels
        for node in tree.select_nodes(selection, selection_eps or 0, max_cluster_size, allow_single_cluster):
            max_eps = node.max_eps if node.parent else selection_eps or node.min_eps
            members = node.rows[tree.row_levels[node.rows] <= max_eps]
            if len(members):
                probabilities[rows[members]] = np.minimum(1, node.min_eps / tree.row_levels[members])
                clusters.append(
                    {"rows": rows[members], "min_eps": min(node.min_eps, max_eps), "max_eps": max_eps,
                     "stabilities": float(node.stability), "stability_errors": tree.bound_rounding_error(node)}
                )  # fmt: skip
    fields = _number_clusters(len(points), clusters, ["min_eps", "max_eps", "stabilities", "stability_errors"])
    return SimpleNamespace(
        **fields, probabilities=probabilities, outlier_scores=outlier_scores, is_core=fields["labels"] >= 0
    )


def _compute_merge_levels(distances, core_distances):
    """Return, for each pair of rows, the smallest eps at which both are in one component.

    It is the minimum over all paths of the largest mutual reachability. The diagonal has the core distances.
    """
    mutual_reachability = np.maximum(distances, np.maximum.outer(core_distances, core_distances))
    merge_levels = np.diag(core_distances)
    is_visited = np.arange(len(distances)) == 0
    lightest_edges = mutual_reachability[0]
    for _ in range(len(distances) - 1):  # Prim's algorithm: a row's best paths start with its lightest edge.
        row = np.where(is_visited, np.inf, lightest_edges).argmin()
        neighbor = np.where(is_visited, mutual_reachability[row], np.inf).argmin()
        levels = np.maximum(merge_levels[neighbor, is_visited], lightest_edges[row])
        merge_levels[row, is_visited] = merge_levels[is_visited, row] = levels
        is_visited[row] = True
        lightest_edges = np.minimum(lightest_edges, mutual_reachability[row])
    return merge_levels


@dataclass(eq=False)
class _Node:
    parent: "_Node | None"
    rows: np.ndarray  # just below max_eps
    max_eps: float
    min_eps: float = math.nan
    size: int = 0  # in fixed point; what max_cluster_size limits
    stability: Fraction = Fraction(0)
    children: list = field(default_factory=list)

    def list_subtree(self):
        return [self, *(node for child in self.children for node in child.list_subtree())]


class _CondensedTree:
    """The candidate clusters of one group, built from the top by removing all edges of one level at a time."""

    def __init__(self, merge_levels, weights, min_cluster_size):
        self.merge_levels, self.weights, self.min_weight = merge_levels, weights, min_cluster_size * UNIT_WEIGHT
        self.row_levels, self.row_densest_levels = np.empty((2, len(weights)))
        self.root = self._build_node(None, np.arange(len(weights)), math.inf)

    def _build_node(self, parent, rows, max_eps):
        node, components = _Node(parent, rows, max_eps), [rows]
        while len(components) == 1:
            [remaining_rows] = components
            node.min_eps = self.merge_levels[remaining_rows[0], remaining_rows].max()
            self.row_levels[remaining_rows] = node.min_eps
            components = self._find_clusters_below(remaining_rows, node.min_eps)
        node.size = self.weights[rows if parent else remaining_rows].sum()
        max_eps_density = 1 / Fraction(max_eps) if parent else 0
        for level in np.unique(self.row_levels[rows]):
            weight = Fraction(int(self.weights[rows[self.row_levels[rows] == level]].sum()), UNIT_WEIGHT)
            node.stability += weight * (1 / Fraction(level) - max_eps_density)
        node.children = [self._build_node(node, component, node.min_eps) for component in components]
        own_rows = np.setdiff1d(rows, np.concatenate([[], *components]))
        self.row_densest_levels[own_rows] = min(descendant.min_eps for descendant in node.list_subtree())
        return node

    def _find_clusters_below(self, rows, level):
        """Return the components of at least min_cluster_size that `rows` form at an eps just below `level`."""
        rows, components = rows[self.merge_levels[rows, rows] < level], []
        while len(rows):
            is_connected = self.merge_levels[rows[0], rows] < level
            components.append(rows[is_connected])
            rows = rows[~is_connected]
        return [component for component in components if self.weights[component].sum() >= self.min_weight]

    def bound_rounding_error(self, node):
        return RELATIVE_ROUNDING_ERROR * (self.weights[node.rows] / UNIT_WEIGHT / self.row_levels[node.rows]).sum()

    def _is_arithmetic_exact(self, node):
        """Return whether the stabilities under `node` have only integer weights and levels that are powers of 2."""
        levels = [*self.row_levels[node.rows], *(other.min_eps for other in node.list_subtree())]
        mantissas, _ = np.frexp([*levels, node.max_eps] if node.parent else levels)
        return (mantissas == 0.5).all() and not (self.weights[node.rows] % UNIT_WEIGHT).any()

    def _select_by_excess_of_mass(self, node, max_weight):
        selected = [best for child in node.children for best in self._select_by_excess_of_mass(child, max_weight)]
        if node.size > max_weight:
            return selected
        advantage = node.stability - sum(best.stability for best in selected)
        if selected and abs(advantage) <= self.bound_rounding_error(node) and not self._is_arithmetic_exact(node):
            raise UndecidableTieError
        return [node] if advantage >= 0 else selected

    def select_nodes(self, selection, selection_eps, max_cluster_size, allow_single_cluster):
        top_nodes = [self.root] if allow_single_cluster else self.root.children
        if selection == "leaf":
            nodes = [node for top_node in top_nodes for node in top_node.list_subtree() if not node.children]
        else:
            max_weight = (max_cluster_size or math.inf) * UNIT_WEIGHT
            nodes = [node for top_node in top_nodes for node in self._select_by_excess_of_mass(top_node, max_weight)]
        selected = set()
        for node in nodes:
            if node.max_eps < selection_eps:
                while node not in top_nodes and node.max_eps <= selection_eps:
                    node = node.parent
            selected.add(node)
        return selected - {descendant for node in selected for descendant in node.list_subtree()[1:]}


def compute_optics(
    points, minpoints, *, max_eps=None, min_cluster_size=None, xi=None, eps=None, weights=None, groups=None
):
    """Return the fields of a result, with `group_orderings`, a list of each group's ordering."""
    all_reachability, all_core_distances = np.full((2, len(points)), np.nan)
    is_core = np.zeros(len(points), bool)
    clusters, group_orderings = [], []
    for rows, distances, group_weights in _split_into_groups(points, weights, groups):
        if max_eps is not None:
            distances[distances > max_eps] = np.inf
        core_distances = compute_core_distances(distances, group_weights, minpoints)
        ordering, reachability, predecessors = _order_rows(distances, core_distances)
        all_reachability[rows], all_core_distances[rows] = reachability, core_distances
        group_orderings.append(rows[ordering])
        if eps is None:
            candidates = _list_xi_candidates(ordering, reachability, predecessors, minpoints, xi or 0.05)
            min_weight = (min_cluster_size or minpoints) * UNIT_WEIGHT
        else:
            labels = cluster_optics_dbscan(
                reachability=reachability, core_distances=core_distances, ordering=ordering, eps=eps
            )
            candidates = [ordering[labels[ordering] == label] for label in range(labels.max() + 1)]
            min_weight = (min_cluster_size or 0) * UNIT_WEIGHT
        is_labeled = np.zeros(len(rows), bool)
        for members in candidates:
            if group_weights[members].sum() >= min_weight and not is_labeled[members].any():
                is_labeled[members] = True
                cluster_max_eps = reachability[members[1:]].max() if eps is None else eps
                is_core[rows[members]] = core_distances[members] <= cluster_max_eps
                min_eps = min(core_distances[members].min(), cluster_max_eps)
                clusters.append({"rows": rows[members], "min_eps": min_eps, "max_eps": cluster_max_eps})
    return SimpleNamespace(
        **_number_clusters(len(points), clusters, ["min_eps", "max_eps"]),
        group_orderings=group_orderings,
        reachability=all_reachability,
        core_distances=all_core_distances,
        is_core=is_core,
    )


def _order_rows(distances, core_distances):
    """Run the quadratic loop of OPTICS. Return the ordering, and each row's reachability and predecessor."""
    reachability, predecessors = np.full(len(distances), np.inf), np.full(len(distances), -1)
    is_pending, ordering = np.ones(len(distances), bool), []
    while len(pending_rows := np.flatnonzero(is_pending)):
        row = pending_rows[reachability[pending_rows].argmin()]  # the smallest index among ties
        ordering.append(row)
        is_pending[row] = False
        reachability_from_row = np.maximum(distances[row], core_distances[row])
        is_improved = is_pending & (reachability_from_row < reachability)
        reachability[is_improved], predecessors[is_improved] = reachability_from_row[is_improved], row
    return np.array(ordering), reachability, predecessors


def _list_xi_candidates(ordering, reachability, predecessors, minpoints, xi):
    """Return the rows of each of scikit-learn's xi clusters of any size, inner clusters first."""
    min_samples = min(minpoints, len(ordering))  # It limits a run of rows, so a larger value changes nothing.
    with np.errstate(divide="ignore", over="ignore"):
        if min_samples == 1:  # which the public function rejects
            ranges = _xi_cluster(reachability[ordering], predecessors[ordering], ordering, xi, 1, 2, True)
        else:
            _, ranges = cluster_optics_xi(
                reachability=reachability, predecessor=predecessors, ordering=ordering, min_samples=min_samples,
                min_cluster_size=2, xi=xi,
            )  # fmt: skip
    return [ordering[first : last + 1] for first, last in ranges]
