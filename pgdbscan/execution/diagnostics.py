"""Counting labels, and warning about results that are correct but probably unintended."""

from typing import Any, NamedTuple

import numpy as np

from pgdbscan.algorithms.dbscan.neighborhood import PointSet
from pgdbscan.algorithms.numbering import Labels
from pgdbscan.common.arrays import Integers
from pgdbscan.common.formatting import list_invalid_row_warnings
from pgdbscan.kernels.records import NOISE, SKIPPED, Records
from pgdbscan.postgres.clustering_output import ClusteringOutput, LabelCounts
from pgdbscan.postgres.plan import RunPlan, SourcePlan
from pgdbscan.postgres.reading.rows import SourceRows

_DOMINANT_SHARE = 0.9
_MIN_GROUP_ROW_COUNT = 20  # Among fewer rows, a single cluster is expected.
_MIN_ORIGIN_ROW_COUNT = 5


def get_largest_cluster_sizes(cluster_sizes: Integers, cluster_groups: Integers) -> Integers:
    """Return the size of the largest cluster of each group, given each cluster's size and group number."""
    largest_sizes = np.zeros(cluster_groups.max(initial=-1) + 1, np.int64)
    np.maximum.at(largest_sizes, cluster_groups, cluster_sizes)
    return largest_sizes


def count_labels(output: ClusteringOutput, source: SourcePlan) -> LabelCounts:
    # A group_by column that is also a key column is only in the key's record.
    group_names = {column.name for column in source.group_columns}
    key_fields = [index for index, column in enumerate(source.key_columns) if column.name in group_names]
    sizes, noise_count, skipped_count = np.zeros(output.cluster_count + 1, np.int64), 0, 0
    cluster_groups = np.zeros(output.cluster_count, np.int64)
    group_numbers: dict[tuple[bytes, ...], int] = {}  # by binary fields, which are equal across tiles
    for rows, labels in output.chunks:
        if group_names:
            clustered_rows = np.flatnonzero(labels.cluster_id >= 0)
            cluster_ids, first_indexes = np.unique(labels.cluster_id[clustered_rows], return_index=True)
            cluster_groups[cluster_ids] = [
                group_numbers.setdefault(_read_group_fields(rows, index, key_fields), len(group_numbers))
                for index in clustered_rows[first_indexes].tolist()
            ]
        np.add.at(sizes, labels.cluster_id, 1)  # Index -1 accumulates the rows without a cluster.
        noise_count += int(np.count_nonzero(labels.kind == NOISE))
        skipped_count += int(np.count_nonzero(labels.kind == SKIPPED))
    largest_sizes = get_largest_cluster_sizes(sizes[:-1], cluster_groups)
    return LabelCounts(noise_count, skipped_count, int(largest_sizes.sum()), int(np.count_nonzero(largest_sizes)))


def _read_group_fields(rows: SourceRows, index: int, key_fields: list[int]) -> tuple[bytes, ...]:
    """Return the binary values that identify the group of row `index`."""
    fields = _split_record(rows.groups, index)
    if key_fields:
        fields += [field for number, field in enumerate(_split_record(rows.keys, index)) if number in key_fields]
    return tuple(fields)


def _split_record(records: Records, index: int) -> list[bytes]:
    """Return the fields of record `index`, each with its type and length, or none if `records` is empty."""
    record = records.data[slice(*records.spans[index])].tobytes() if len(records.spans) else b""
    fields, start = [], 4
    while start < len(record):
        stop = start + 8 + max(int.from_bytes(record[start + 4 : start + 8], signed=True), 0)
        fields.append(record[start:stop])
        start = stop
    return fields


class _Hints(NamedTuple):
    noise: str  # for a result that is all noise
    dominance: str  # for one that is nearly all one cluster
    origin: str = "exclude them with where"


def _select_hints(algorithm: str, settings: dict[str, Any]) -> _Hints:
    if algorithm == "dbscan" or "eps" in settings:
        noise_hint = "check the unit of eps, then try a larger eps or a smaller minpoints"
        return _Hints(noise_hint, "check the unit of eps, or try a smaller one")
    if algorithm == "optics":
        larger_limit = ", or a larger max_eps" if "max_eps" in settings else ""
        return _Hints(f"try a smaller xi, minpoints or min_cluster_size{larger_limit}", "try a smaller xi or minpoints")
    noise_hint = "try a smaller min_cluster_size or minpoints"
    if not settings.get("allow_single_cluster"):
        noise_hint += ", or allow_single_cluster"
    if settings.get("selection_eps"):
        return _Hints(noise_hint, "check the unit of selection_eps, or try a smaller one")
    if settings.get("selection") == "leaf":
        return _Hints(noise_hint, "try a smaller min_cluster_size")
    return _Hints(noise_hint, "try selection leaf, or max_cluster_size")


def list_warnings(output: ClusteringOutput, counts: LabelCounts, plan: RunPlan) -> list[str]:
    algorithm = plan.hierarchy.algorithm if plan.hierarchy else "dbscan"
    settings = plan.hierarchy.settings if plan.hierarchy else {"minpoints": plan.threshold.minpoints}
    hints = _select_hints(algorithm, settings)
    warnings = _build_warnings(output.row_count, output.origin_row_count, counts, settings["minpoints"], hints)
    return list_invalid_row_warnings(plan.source.invalid_row_counts) + warnings


def list_array_warnings(
    labels: Labels, points: PointSet, algorithm: str, options: dict[str, Any], *, has_crs: bool
) -> list[str]:
    """Return the warnings of a run without a database. `points` has the rows that are not skipped."""
    cluster_groups = np.zeros(labels.cluster_count + 1, np.int64)  # Index -1 takes the rows without a cluster.
    if "group_by" in options:
        cluster_groups[labels.cluster_id[labels.kind != SKIPPED]] = points.attributes[:, 0]
    sizes = np.bincount(labels.cluster_id + 1, minlength=1)
    largest_sizes = get_largest_cluster_sizes(sizes[1:], cluster_groups[:-1])
    row_count = len(labels.kind)
    skipped_count = row_count - len(points.coordinates)
    counts = LabelCounts(
        int(sizes[0]) - skipped_count, skipped_count, int(largest_sizes.sum()), int(np.count_nonzero(largest_sizes))
    )
    hints = _select_hints(algorithm, options)._replace(origin="remove them, or set their coordinates to NaN")
    if not has_crs:
        hints = hints._replace(dominance=f"{hints.dominance}; for longitude and latitude, pass lonlat=True")
    return _build_warnings(row_count, len(points.find_zero_coordinate_indexes()), counts, options["minpoints"], hints)


def _build_warnings(
    row_count: int, origin_row_count: int, counts: LabelCounts, minpoints: int, hints: _Hints
) -> list[str]:
    warnings = []
    usable_count = row_count - counts.skipped_count
    has_enough_rows = usable_count >= _MIN_GROUP_ROW_COUNT * max(counts.group_count, 1)
    if row_count and not usable_count:
        warnings.append("every row was skipped: its geometry, weight, time or z is NULL, empty or not finite")
    elif usable_count and not counts.largest_cluster_row_count:
        warnings.append(f"every row is noise; {hints.noise}")
    elif has_enough_rows and counts.largest_cluster_row_count >= _DOMINANT_SHARE * usable_count:
        subject = "one cluster per group" if counts.group_count > 1 else "one cluster"
        warnings.append(
            f"{subject} holds {counts.largest_cluster_row_count / usable_count:.0%} of the rows; {hints.dominance}"
        )
    if origin_row_count >= min(max(minpoints, 2), _MIN_ORIGIN_ROW_COUNT):
        warnings.append(f"{origin_row_count:,} rows lie at (0 0), which often means a missing position; {hints.origin}")
    return warnings
