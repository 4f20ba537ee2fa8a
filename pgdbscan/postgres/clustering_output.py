"""The labels of a run, as the label writer and the result take them."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from pgdbscan.algorithms.hierarchy.outputs import HdbscanOutput, OpticsOutput
from pgdbscan.algorithms.numbering import Labels
from pgdbscan.common.resources import Engine
from pgdbscan.postgres.reading.rows import SourceRows


class LabelChunk(NamedTuple):
    rows: SourceRows
    labels: Labels


class ClusteringOutput(NamedTuple):
    chunks: Iterable[LabelChunk]  # every row once; can be iterated repeatedly
    row_count: int
    cluster_count: int
    engine: Engine
    lookup_count: int = 0
    origin_row_count: int = 0  # rows at (0 0)
    checksum: int = 0  # of the source, if the run has an output
    tile_count: int = 1
    column_values: Mapping[str, NDArray[Any]] = {}  # for the plan's value_columns, in the order of the chunks' rows
    hierarchy: HdbscanOutput | OpticsOutput | None = None


class LabelCounts(NamedTuple):
    noise_count: int
    skipped_count: int
    largest_cluster_row_count: int  # in the largest cluster of each group, summed over the groups
    group_count: int  # groups that have a cluster; without group_by, all rows are one group
