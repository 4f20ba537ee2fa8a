"""Converting the components of any engine to cluster ids and kinds."""

from typing import NamedTuple

import numpy as np

from pgdbscan.algorithms.dbscan.neighborhood import Components
from pgdbscan.common.arrays import Bytes, Flags, Indexes, Integers
from pgdbscan.kernels.components import NONE, number_components
from pgdbscan.kernels.records import NOISE, SKIPPED


class Labels(NamedTuple):
    """The label of every row, in key order."""

    cluster_id: Indexes  # -1 for none
    kind: Bytes  # CORE, BORDER, NOISE or SKIPPED
    cluster_count: int

    def select(self, selection: Flags | Integers) -> "Labels":
        return Labels(self.cluster_id[selection], self.kind[selection], self.cluster_count)


def number_clusters(
    components: Components,
    is_usable: Flags,
    *,
    border: bool = True,
    min_cluster_size: int = 1,
    sizes: Integers | None = None,
) -> Labels:
    """Label all rows, given the components of those that `is_usable` marks. The other rows are skipped.

    `sizes` is the number of rows that each entry of `components` represents; by default, one.
    """
    is_core, component, _ = components
    if not border:
        component = np.where(is_core, component, NONE)
    if min_cluster_size > 1:
        component_sizes = np.bincount(component + 1, sizes)
        component = np.where(component_sizes[component + 1] >= min_cluster_size, component, NONE)
    id_by_component = np.full(len(component) + 1, NONE, np.int32)  # Index -1 maps NONE to itself.
    cluster_count = number_components(is_core, component, id_by_component)
    cluster_id = id_by_component.take(component)
    is_member = cluster_id != NONE
    kind = np.uint8(NOISE) - is_member - (is_member & is_core)
    if len(kind) == len(is_usable):
        return Labels(cluster_id, kind, cluster_count)
    labels = Labels(np.full(len(is_usable), NONE, np.int32), np.full(len(is_usable), SKIPPED, np.uint8), cluster_count)
    labels.cluster_id[is_usable], labels.kind[is_usable] = cluster_id, kind
    return labels
