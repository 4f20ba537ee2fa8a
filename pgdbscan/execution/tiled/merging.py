"""Merging the local clusters of tiles. Labels are spooled to a temporary file, not held in memory."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator

import numpy as np

from pgdbscan.algorithms.dbscan.neighborhood import Components
from pgdbscan.algorithms.numbering import Labels, number_clusters
from pgdbscan.common.arrays import Indexes, Integers
from pgdbscan.common.errors import Error
from pgdbscan.kernels.components import NONE, find_roots, union_pairs
from pgdbscan.kernels.records import CORE, NOISE
from pgdbscan.postgres.clustering_output import LabelChunk


class LabelSpool:
    """Label chunks in a temporary file, which lasts as long as this object."""

    def __init__(self) -> None:
        self.row_count = 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._entries: list[tuple[int, int]] = []  # the file offset and the cluster offset of each chunk

    def write_chunk(self, chunk: LabelChunk, cluster_offset: int) -> None:
        self.row_count += len(chunk.rows.ranks)
        self._entries.append((self._file.seek(0, os.SEEK_END), cluster_offset))
        try:
            pickle.dump(chunk, self._file, protocol=5)
            self._file.flush()
        except OSError as error:
            raise Error(
                f"cannot write the labels of the tiles to {tempfile.gettempdir()}: {error.strerror}",
                "Set TMPDIR to a directory with more free space.",
            ) from None

    def read_chunks(self) -> Iterator[tuple[LabelChunk, Indexes]]:
        """Yield each chunk with the local cluster of each row, numbered across all tiles."""
        for file_offset, cluster_offset in self._entries:
            self._file.seek(file_offset)
            chunk: LabelChunk = pickle.load(self._file)
            ids = chunk.labels.cluster_id
            yield chunk, np.where(ids == NONE, ids, ids + np.int32(cluster_offset))


class TileMerger:
    """Collects the local clusters of tiles. After `merge_clusters`, it iterates chunks with global ids."""

    def __init__(self) -> None:
        self.spool = LabelSpool()
        self.local_cluster_count = self.cluster_count = 0
        self._boundaries: list[tuple[Integers, Indexes]] = []
        self._global_ids = np.empty(0, np.int32)  # by local cluster

    def add_tile(self, cluster_count: int, boundary_ranks: Integers, boundary_clusters: Indexes) -> int:
        """Return the offset of the tile's clusters among all local clusters."""
        offset = self.local_cluster_count
        self.local_cluster_count += cluster_count
        self._boundaries.append((boundary_ranks, boundary_clusters + np.int32(offset)))
        return offset

    def merge_clusters(self, min_cluster_size: int) -> None:
        """Merge local clusters that share a core row, and assign global cluster ids."""
        count, parent = self.local_cluster_count, np.arange(self.local_cluster_count, dtype=np.int32)
        all_ranks, boundary_clusters = (np.concatenate(column) for column in zip(*self._boundaries, strict=True))
        self._boundaries.clear()
        boundary_ranks, first_indexes, inverse = np.unique(all_ranks, return_index=True, return_inverse=True)
        union_pairs(parent, boundary_clusters, boundary_clusters[first_indexes][inverse])

        min_core_rank, sizes = np.full(count, np.iinfo(np.int64).max), np.zeros(count + 1, np.int64)
        for (rows, labels), local_clusters in self.spool.read_chunks():
            np.add.at(sizes, local_clusters, 1)  # Index -1 accumulates the rows without a cluster.
            core_ranks, core_clusters = rows.ranks[labels.kind == CORE], local_clusters[labels.kind == CORE]
            np.minimum.at(min_core_rank, core_clusters, core_ranks)
            if len(boundary_ranks):
                indexes = np.searchsorted(boundary_ranks[:-1], core_ranks)
                is_boundary = boundary_ranks[indexes] == core_ranks
                union_pairs(parent, core_clusters[is_boundary], boundary_clusters[first_indexes[indexes[is_boundary]]])

        # Number the local clusters as if each were one core row with its smallest core rank.
        order = np.argsort(min_core_rank).astype(np.int32)
        roots, all_true = np.empty_like(order), np.ones(count, np.bool_)
        find_roots(parent, order, roots)
        labels = number_clusters(
            Components(all_true, roots), all_true, min_cluster_size=min_cluster_size, sizes=sizes[order]
        )
        self._global_ids = np.full(count + 1, NONE, np.int32)
        self._global_ids[order], self.cluster_count = labels.cluster_id, labels.cluster_count

    def __iter__(self) -> Iterator[LabelChunk]:
        for (rows, labels), local_clusters in self.spool.read_chunks():
            cluster_id = self._global_ids[local_clusters]
            kind = np.where(cluster_id == NONE, np.maximum(labels.kind, NOISE), labels.kind)
            yield LabelChunk(rows, Labels(cluster_id, kind, self.cluster_count))

    def __reduce__(self) -> tuple[type[list[LabelChunk]], tuple[list[LabelChunk]]]:
        """Pickle as a list of chunks, since the temporary file cannot be pickled."""
        return list, (list(self),)
