"""Rows that no tile lists. Their number is unbounded, so the driver reads them one chunk at a time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pgdbscan.algorithms.numbering import Labels
from pgdbscan.execution.tiled.tile import TiledRun, TileOutput
from pgdbscan.kernels.components import NONE
from pgdbscan.kernels.records import SKIPPED
from pgdbscan.postgres.clustering_output import LabelChunk
from pgdbscan.postgres.reading.rows import read_row_chunks
from pgdbscan.postgres.session import Session


def label_skipped_rows(session: Session, run: TiledRun) -> Iterator[LabelChunk]:
    source, is_finite = run.plan.source, run.plan.metric.is_finite.render("row_geometry")
    is_skipped = f"(({is_finite} AND {source.has_values_sql}) IS NOT TRUE)"
    scan = replace(run.scan, tile_filter_sql=is_skipped, expects_points=source.is_point_type)
    for rows, *_ in read_row_chunks(session.connection, run.plan, scan):
        row_count = np.count_nonzero(~rows.is_usable)
        labels = Labels(np.full(row_count, NONE, np.int32), np.full(row_count, SKIPPED, np.uint8), 0)
        yield LabelChunk(rows.select(~rows.is_usable), labels)


def label_duplicate_rows(session: Session, run: TiledRun, output: TileOutput) -> Iterator[tuple[LabelChunk, int]]:
    """Give each collapsed row the label of its first duplicate. Yield the chunks and their rows at (0 0)."""
    first_rows, labels = output.chunk
    if not len(first_rows.ranks):
        yield output.chunk, 0
        return
    scan = replace(run.build_scan(output.halo_box), duplicates="list", expects_points=run.plan.source.is_point_type)
    for rows, points, extra_columns, _ in read_row_chunks(session.connection, run.plan, scan):
        indexes = np.searchsorted(first_rows.ranks[:-1], extra_columns["first_duplicate"])
        is_owned = first_rows.ranks[indexes] == extra_columns["first_duplicate"]
        chunk = LabelChunk(rows.select(rows.is_usable).select(is_owned), labels.select(indexes[is_owned]))
        yield chunk, int(np.count_nonzero(is_owned[points.find_zero_coordinate_indexes()]))
