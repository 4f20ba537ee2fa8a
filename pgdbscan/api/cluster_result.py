"""What `cluster` returns, and the part of it that all algorithms share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pgdbscan.api.frames import build_label_frame
from pgdbscan.api.results import IdChanges, format_output_name
from pgdbscan.common.arrays import Flags, Indexes
from pgdbscan.common.formatting import append_warnings, format_count
from pgdbscan.kernels.records import CORE
from pgdbscan.postgres.clustering_output import ClusteringOutput, LabelChunk
from pgdbscan.postgres.plan import RunPlan
from pgdbscan.postgres.reading.rows import SourceRows

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False, kw_only=True)
class RunResult(IdChanges):
    """The counts of a run. Its arrays are in key order, and are built on first access.

    Attributes
    ----------
    rows
        The number of rows, which `noise` and `skipped` are part of.
    clusters
        The number of clusters.
    invalid_rows
        With `on_invalid="skip"`, how many of the skipped rows are invalid, by reason.
    warnings
        Signs of a result that is correct but probably unintended.
    output
        The table or column that was written.
    """

    rows: int
    clusters: int
    noise: int
    skipped: int
    invalid_rows: dict[str, int]
    measure: str
    seconds: float
    warnings: list[str]
    output: str | None
    _plan: RunPlan = field(repr=False)
    _chunks: Iterable[LabelChunk] = field(repr=False)
    _kept_ids: Indexes | None = field(repr=False)
    _key_names: tuple[str, ...] = field(repr=False)
    _decode_keys: Callable[[SourceRows], NDArray[Any]] = field(repr=False)

    @cached_property
    def keys(self) -> NDArray[Any]:
        """The keys: int64 for an integer key, otherwise objects, which are tuples for several columns."""
        return self._concatenate_in_key_order(self._decode_keys(chunk.rows) for chunk in self._chunks)

    @cached_property
    def labels(self) -> Indexes:
        """The cluster id of each row, or -1 for none."""
        numbers = self._concatenate_in_key_order(chunk.labels.cluster_id for chunk in self._chunks)
        return numbers if self._kept_ids is None else np.append(self._kept_ids, np.int32(-1))[numbers]

    @cached_property
    def is_core(self) -> Flags:
        """Whether each row is core."""
        return self._concatenate_in_key_order(chunk.labels.kind == CORE for chunk in self._chunks)

    def to_frame(self) -> "DataFrame":
        """Return `cluster_id`, `kind` and the algorithm's value columns, indexed by key. Needs the `frames` extra."""
        kinds = self._concatenate_in_key_order(chunk.labels.kind for chunk in self._chunks)
        return build_label_frame(self._key_names, self.keys, self.labels, kinds, self._list_column_values())

    def _list_column_values(self) -> dict[str, NDArray[Any]]:
        return {}

    def _concatenate_in_key_order(self, arrays: Iterable[NDArray[Any]]) -> NDArray[Any]:
        first, *others = arrays
        if not others:
            return first
        order = np.argsort(np.concatenate([chunk.rows.ranks for chunk in self._chunks]), kind="stable")
        return np.concatenate([first, *others])[order]

    @staticmethod
    def _select_own_fields(plan: RunPlan, output: ClusteringOutput) -> dict[str, Any]:
        """Return the values of the fields that a subclass adds."""
        raise NotImplementedError

    def _format_method(self) -> str:
        raise NotImplementedError

    def __str__(self) -> str:
        lines = [
            f"{format_count(self.clusters, 'cluster')} in {format_count(self.rows, 'row')}: "
            f"{self.rows - self.noise - self.skipped:,} clustered, {self.noise:,} noise, {self.skipped:,} skipped",
            f"{self.seconds:.2f} s, {self._format_method()}",
            format_output_name(self.output),
        ]
        return append_warnings("\n".join(lines + self._format_id_changes()), self.warnings)


@dataclass(frozen=True, eq=False, kw_only=True)
class Result(RunResult):
    """The counts of a DBSCAN run. Its arrays are in key order, and are built on first access.

    Attributes
    ----------
    lookups
        The number of neighborhoods and pairs that ST_DWithin evaluated.
    tiles
        The number of tiles, which is 1 if the rows fit in memory.
    """

    engine: str
    lookups: int
    tiles: int

    @staticmethod
    def _select_own_fields(plan: RunPlan, output: ClusteringOutput) -> dict[str, Any]:
        return {"engine": output.engine, "lookups": output.lookup_count, "tiles": output.tile_count}

    def _format_method(self) -> str:
        tiles = f", {self.tiles:,} tiles" if self.tiles > 1 else ""
        return f"{self.engine} engine, {self.measure} distances{tiles}"
