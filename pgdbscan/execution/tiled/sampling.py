"""Counting and sampling the rows, and splitting their extent into tiles that follow their density."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np

from pgdbscan.common.arrays import Floats
from pgdbscan.execution.tiled.boxes import BoxSpace, contains_points
from pgdbscan.postgres.plan import RunPlan, ScanSpec
from pgdbscan.postgres.reading.query import build_rows_query, join_aliases
from pgdbscan.postgres.reading.rows import InvalidRowError
from pgdbscan.postgres.statements import Connection, execute

_SAMPLE_ROW_COUNT = 40_000
_MAX_READ_RATIO = 8  # Once a tile reads this many rows for each that it owns, splitting it gains little.


@dataclass(frozen=True)
class Tile:
    box: Floats  # The tile owns the rows whose first vertex is in this box,
    halo_box: Floats  # and reads all that intersect this one.
    expected_row_count: int  # in halo_box
    collapses_duplicates: bool = False
    attempt: int = 1  # also prevents a scheduler from returning a cached failure


@dataclass(frozen=True)
class SourceSample:
    row_count: int
    boxes: Floats  # of the sampled rows
    sampling_rate: float
    record_bytes: float  # the mean size of a row's key and group records
    max_latitude: float  # north or south
    min_height: float
    checksum: int


def sample_source(connection: Connection, plan: RunPlan, scan: ScanSpec) -> SourceSample:
    """Sample the rows of `scan`. This also checks the key, whose duplicates could be in two tiles."""
    source, metric, postgis = plan.source, plan.metric, plan.source.postgis_schema
    rows = f"({build_rows_query(plan, scan, with_ranks=False)}) AS source_rows"
    duplicate_query = f"SELECT 1 FROM {rows} GROUP BY {source.key_order_sql} HAVING count(*) > 1 LIMIT 1"
    if not (source.is_unique_key or scan.tile_filter_sql) and execute(connection, duplicate_query):
        raise InvalidRowError
    west, south, east, north, bottom = (
        f"{postgis}.st_{side}(row_geometry::{postgis}.box3d)" for side in ("xmin", "ymin", "xmax", "ymax", "zmin")
    )
    # No edge extends farther from its vertices than the geometry is wide.
    latitude = f"greatest(-{south}, {north}) + {east} - {west}" if metric.semi_axes else "0"
    if metric.semi_axes and source.is_point_type:
        latitude = f"abs({postgis}.st_y(row_geometry))"
    height = bottom if metric.semi_axes and metric.has_z else "0"
    [(row_count, max_latitude, min_height, checksum)] = execute(
        connection,
        f"SELECT count(*), max(nullif({latitude}, 'NaN'::float8)), min(nullif({height}, '-Infinity'::float8)),"
        f" sum({'row_hash' if plan.output else 0}) FROM {rows}",
    )

    rate = min(1.0, max(_SAMPLE_ROW_COUNT / max(row_count, 1), 1e-4))
    record_columns = source.group_columns + (() if source.is_integer_key else source.key_columns)
    size = f"octet_length(record_send(ROW({join_aliases(record_columns)}))) + 32" if record_columns else "0"
    query = f"SELECT {west}, {south}, {east}, {north}, {size} FROM {rows} WHERE random() < {rate}"
    sample = np.array(execute(connection, query), np.float64).reshape(-1, 5)
    boxes, record_bytes = (sample[np.isfinite(sample).all(axis=1), :4], float(sample[:, 4].sum() / max(len(sample), 1)))
    return SourceSample(row_count, boxes, rate, record_bytes, max_latitude or 0, min_height or 0, int(checksum or 0))


def split_into_tiles(
    box: Floats, sample: SourceSample, space: BoxSpace, target_row_count: int, *, must_split: bool = False
) -> list[Tile]:
    """Return tiles that read about `target_row_count` rows, or more where no split helps. The largest is last."""
    radii = (sample.boxes[:, 2:] / 2 - sample.boxes[:, :2] / 2).max(axis=1)
    # With this padding, most geometries at an edge fit the first halo. It only saves time, so a tile that
    # exceeded the budget gets none.
    padding = 4 * float(np.quantile(radii, 0.999, method="lower")) if len(radii) and not must_split else 0

    def split_box(part: Floats, nearby_boxes: Floats, min_tile_count: int) -> Iterator[Tile]:
        owned = nearby_boxes[contains_points(part, nearby_boxes), :2]
        row_count = round(len(nearby_boxes) / sample.sampling_rate)
        tile_count, splits = max(ceil(row_count / target_row_count), min_tile_count), []
        if tile_count > 1 and len(owned) * _MAX_READ_RATIO > len(nearby_boxes):
            for halves in _bisect_box(part, owned, tile_count // 2 / tile_count):
                masks = [space.overlaps_box(nearby_boxes, space.add_halo(half, padding)) for half in halves]
                splits.append([(half, nearby_boxes[mask]) for half, mask in zip(halves, masks, strict=True)])
        if not splits:
            yield Tile(part, space.add_halo(part, padding), row_count)
        # Take the split with the fewest rows that are read twice.
        for half, boxes in min(splits, key=lambda split: sum(len(boxes) for _, boxes in split), default=()):
            yield from split_box(half, boxes, 1)

    return sorted(split_box(box, sample.boxes, 2 if must_split else 1), key=lambda tile: tile.expected_row_count)


def _bisect_box(box: Floats, points: Floats, low_share: float) -> Iterator[tuple[Floats, Floats]]:
    """Yield a split along each axis on which `points` differ, with about `low_share` of them below it."""
    for axis in np.argsort(points.min(axis=0) / 2 - points.max(axis=0) / 2):  # the longer axis first
        values = np.sort(points[:, axis])
        above = values[max(int(low_share * len(values)), np.searchsorted(values, values[0], side="right")) :]
        if len(above):
            low, high = box.copy(), box.copy()
            low[2 + axis] = high[axis] = above[0]
            yield low, high
