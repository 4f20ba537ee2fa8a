"""Choosing where a source's geometries come from."""

from collections.abc import Sequence

import pyarrow as pa

from pgdbscan.common.errors import InputError
from pgdbscan.io.diagnostics import FileDiagnostics
from pgdbscan.io.loading.coordinates import PointColumns
from pgdbscan.io.loading.crs import Crs
from pgdbscan.io.loading.geometries import GeometryColumn, has_geometries
from pgdbscan.io.positions import choose_pair, create_missing_position_error, find_positions
from pgdbscan.io.readers.source import ReadOptions, RowSource

Position = PointColumns | GeometryColumn


def choose_position(
    source: RowSource, first_columns: Sequence[pa.Array], crs: Crs, options: ReadOptions, diagnostics: FileDiagnostics
) -> Position:
    """Return the format's own geometries, else a column of geometries, else the coordinates that `crs` describes."""
    header = source.schema.names
    if source.geometry_index is not None:
        if options.position_names:
            raise InputError("the source has its own geometries", "Omit x, y and wkt.")
        return GeometryColumn(source.geometry_index, [], diagnostics, is_lonlat=source.is_lonlat)
    if source.position and not options.position_names:
        if len(indexes := source.position.indexes) == 2:
            return PointColumns(header, source.position, diagnostics, is_signed=True)
        return GeometryColumn(indexes[0], [header[indexes[0]]], diagnostics)
    candidates = list(find_positions(header, options.position_names))
    pairs = [candidate for candidate in candidates if len(candidate.indexes) > 1]
    has_coordinates = any(first_columns[pair.indexes[0]].is_valid().true_count for pair in pairs)
    for index in (candidate.indexes[0] for candidate in candidates if candidate not in pairs):
        if has_geometries(values := first_columns[index].drop_null()) or not (len(values) or has_coordinates):
            # Beside projected coordinates, geometries that fit lon/lat are likely to be in degrees.
            return GeometryColumn(index, [header[index]], diagnostics, is_lonlat=crs.is_projected and bool(pairs))
    if not pairs:
        raise create_missing_position_error(header, options.position_names)
    return PointColumns(header, choose_pair(header, pairs, is_projected=crs.is_projected), diagnostics)
