"""Selecting clusters from the condensed tree, by scikit-learn's rules."""

import numpy as np

from pgdbscan.algorithms.hdbscan.condensing import Hierarchy
from pgdbscan.algorithms.hierarchy.settings import HdbscanSettings
from pgdbscan.common.arrays import Flags, Indexes
from pgdbscan.kernels.components import NONE
from pgdbscan.kernels.condense import find_selected_ancestors, propagate_minimums, select_by_excess_of_mass


def select_clusters(hierarchy: Hierarchy, settings: HdbscanSettings) -> Indexes:
    """Return the selected node that contains each node, or NONE."""
    parent, node_count = hierarchy.parent, len(hierarchy.parent)
    is_allowed = (parent != NONE) | settings.allow_single_cluster
    if settings.selection == "leaf":
        is_selected = is_allowed & (np.bincount(parent + 1, minlength=node_count + 1)[1:] == 0)
    else:
        is_small = hierarchy.selected_size <= (settings.max_cluster_size or np.inf)
        is_selected = np.empty(node_count, np.bool_)
        select_by_excess_of_mass(parent, hierarchy.stability, is_allowed & is_small, np.zeros(node_count), is_selected)
    ancestors = _find_ancestors(parent, is_selected)
    if not settings.selection_eps:
        return ancestors
    # A cluster that split off below selection_eps is replaced with its ancestor at that level.
    is_selected = ancestors == np.arange(node_count)
    min_split_eps = np.where(is_selected, hierarchy.max_eps, np.inf)
    propagate_minimums(parent, min_split_eps)
    is_replaced = (min_split_eps < settings.selection_eps) & (hierarchy.max_eps <= settings.selection_eps)
    is_selected[parent[is_replaced & (parent != NONE)]] = True
    return _find_ancestors(parent, is_selected & is_allowed)


def _find_ancestors(parent: Indexes, is_selected: Flags) -> Indexes:
    ancestors = np.empty_like(parent)
    find_selected_ancestors(parent, is_selected, ancestors)
    return ancestors
