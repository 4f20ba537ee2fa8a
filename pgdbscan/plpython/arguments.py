"""Decoding and validating the arguments of the PL/Python functions, and encoding their labels."""

from typing import Any, NamedTuple

import numpy as np

from pgdbscan.algorithms.dbscan.neighborhood import NO_GEOMETRY_BOUNDS, PointSet
from pgdbscan.algorithms.numbering import Labels
from pgdbscan.common.arrays import Flags
from pgdbscan.kernels.records import NOISE, SKIPPED
from pgdbscan.kernels.space import GeometryBounds
from pgdbscan.postgres.binary_format import decode_array
from pgdbscan.postgres.reading.chunks import Chunk, decode_chunk


class SortedRows(NamedTuple):
    points: PointSet  # the usable rows, in key order
    is_usable: Flags  # for all rows, in key order
    order: Any  # the index or slice that sorts the input by key


def decode_points(rank: bytes, *arrays: bytes | None) -> SortedRows:
    """Decode the arrays of a `pgdbscan._rows` value, from `rank` to `group_number`, in `array_send` format."""
    dtypes = {"x": "f8", "y": "f8", "z": "f8", "weight": "f8", "time_value": "i8", "group_number": "i8"}
    columns = {"rank": decode_array(rank, np.int64)}
    for (name, dtype), data in zip(dtypes.items(), arrays, strict=True):
        if data is not None:
            columns[name] = decode_array(data, dtype).reshape(len(columns["rank"]))
    columns["is_usable"] = np.logical_and.reduce([np.isfinite(columns[axis]) for axis in "xyz" if axis in columns])
    columns["coordinates"] = np.column_stack([columns.pop(axis) for axis in "xyz" if axis in columns])
    return _sort_rows(columns)


def decode_geometries(plan: dict[str, Any], values: dict[str, bytes | None]) -> SortedRows:
    """Decode the `values` of a chunk. Those that a run does not need are None."""
    present_values = {name: data for name, data in values.items() if data is not None}
    return _sort_rows(decode_chunk(present_values, plan["name"], has_z=bool(plan["has_z"]), expects_points=False))


def _sort_rows(columns: Chunk) -> SortedRows:
    ranks = columns.pop("rank")
    # Rows are usually in key order and all usable, in which case slices avoid copies.
    order: Any = slice(None) if (ranks[1:] > ranks[:-1]).all() else np.argsort(ranks)
    is_usable = columns.pop("is_usable")[order]
    selection = order if is_usable.all() else np.arange(len(ranks))[order][is_usable]
    if not isinstance(selection, slice):
        for name, array in columns.items():
            columns[name] = array.take(selection, axis=0)
    points = PointSet.from_columns(
        columns["coordinates"],
        [columns[name] for name in ("group_number", "time_value") if name in columns],
        columns.get("weight"),
        GeometryBounds(*map(columns.pop, GeometryBounds._fields)) if "low" in columns else NO_GEOMETRY_BOUNDS,
    )
    return SortedRows(points, is_usable, order)


def encode_labels(labels: Labels, order: Any) -> dict[str, Any]:
    """Return a `pgdbscan._labels` value, in the order of the input."""
    code = np.empty(len(labels.kind), np.int32)
    code[order] = 4 * (labels.cluster_id + 1) + labels.kind
    return {
        "rank": None,
        "code": code.tolist(),
        "clusters": labels.cluster_count,
        "noise": np.count_nonzero(labels.kind == NOISE),
        "skipped": np.count_nonzero(labels.kind == SKIPPED),
    }


def parse_semi_axes(plan: dict[str, Any]) -> tuple[float, float] | None:
    semi_axes = plan.get("semi_axes")
    return (float(semi_axes[0]), float(semi_axes[1])) if semi_axes else None


def are_valid_points(points: PointSet, semi_axes: tuple[float, float] | None) -> bool:
    return bool(
        points.coordinates.shape[1] >= 2
        and (points.weights is None or ((points.weights >= 0) & (points.weights < np.inf)).all())
        and all(0.5 < semi_axis < 1e12 for semi_axis in semi_axes or ())
    )
