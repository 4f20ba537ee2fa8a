"""The writer of GeoJSON (RFC 7946), as one FeatureCollection or as one Feature per line."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
import pyarrow as pa
import shapely

from pgdbscan.common.errors import InputError
from pgdbscan.io.arrays import get_text_buffer, join_texts
from pgdbscan.io.formats import LONLAT_SRID, Format
from pgdbscan.io.writers.antimeridian import cut_at_antimeridian
from pgdbscan.io.writers.destination import Destination
from pgdbscan.io.writers.geometries import build_wkb_column, read_stream_crs
from pgdbscan.io.writers.profile import Profile
from pgdbscan.io.writers.stream import Column, RowStream, render_sql
from pgdbscan.io.writers.text import format_numbers, read_text_batches
from pgdbscan.postgres.plan import FileRows

_LONLAT_HEIGHT_SRID = 4979
# Divides a geometry's edges, if it is wide enough in lon/lat to have one that spans half the globe.
_TRANSFORM_DENSIFIED = """CASE WHEN st_xmax({0}) - st_xmin({0}) > '180' THEN st_transform(
    st_segmentize($a, (st_xmax($a) - st_xmin($a) + st_ymax($a) - st_ymin($a)) / '8'), {1}) ELSE {0} END"""


def write_geojson(stream: RowStream, columns: list[Column], profile: Profile, destination: Destination) -> None:
    rows, is_collection = stream.rows, destination.format == Format.GEOJSON
    columns = [_convert_to_json(rows, column) for column in columns]
    geometry_column = build_wkb_column(stream, "", _build_lonlat_sql(stream, profile, destination))
    has_shortest_edges = rows.is_spheroid or rows.crs_type != "lonlat"
    prefix, suffix = (",\n", "}}") if is_collection else ("", "}}\n")
    with destination.replacement.open(destination.path) as file, _translate_transform_errors(rows):
        file.write(b'{"type":"FeatureCollection","features":[' * is_collection)
        for index, (*arrays, wkb) in enumerate(read_text_batches(stream, [*columns, geometry_column])):
            geometries = shapely.from_wkb(wkb.to_numpy(zero_copy_only=False), on_invalid="fix")
            geometries = shapely.orient_polygons(cut_at_antimeridian(geometries, has_shortest_edges))
            parts = [f'{prefix}{{"type":"Feature","geometry":', pa.array(shapely.to_geojson(geometries), pa.string())]
            for column, array in zip(columns, arrays, strict=True):
                opening = ',"properties":{' if column is columns[0] else ","
                parts += [f"{opening}{json.dumps(column.name, ensure_ascii=False)}:", format_numbers(array, column)]
            features = join_texts(
                *(part if isinstance(part, str) else part.fill_null("null") for part in parts), suffix
            )
            file.write(get_text_buffer(features)[is_collection and index == 0 :])  # The first has no comma.
        file.write(b"\n]}\n" * is_collection)


def _convert_to_json(rows: FileRows, column: Column) -> Column:
    if column.type in (pa.bool_(), pa.int64(), pa.float64()):
        return column
    return column._replace(sql=render_sql(rows, "to_json(($a)::text)", column.sql))


def _build_lonlat_sql(stream: RowStream, profile: Profile, destination: Destination) -> str:
    rows, srid = stream.rows, LONLAT_SRID
    if rows.srid in (None, LONLAT_SRID):
        return profile.geometry_sql
    if rows.crs_type == "none":
        raise InputError(
            f"GeoJSON is in lon/lat, and {rows.name} has no coordinate system",
            "Set the SRID and cluster again, or export to another format.",
        )
    if profile.has_z and read_stream_crs(stream).is_compound:
        srid = _LONLAT_HEIGHT_SRID
        destination.diagnostics.warn(
            "Heights are converted to meters. They refer to the WGS 84 ellipsoid only if the server has the "
            f"geoid grid for SRID {rows.srid}. A .gpkg file keeps the vertical datum."
        )
    template = f"st_transform($a, {srid})"
    if not (rows.is_spheroid or rows.crs_type == "lonlat" or profile.geometry_types <= {"Point", "MultiPoint"}):
        template = _TRANSFORM_DENSIFIED.format(template, srid)
    return render_sql(rows, template, profile.geometry_sql)


@contextmanager
def _translate_transform_errors(rows: FileRows) -> Iterator[None]:
    try:
        yield
    except psycopg.errors.InternalError_ as error:
        if not (message := error.diag.message_primary or "").startswith("transform: "):
            raise
        raise InputError(
            f"the server cannot transform {rows.name} from SRID {rows.srid} to lon/lat: {message}",
            "Either its PROJ lacks a datum grid (install proj-data), or a row is outside the area of that SRID. "
            "A .gpkg, .parquet or .csv file needs no transformation.",
        ) from None
