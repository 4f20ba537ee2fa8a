"""The writer of GeoParquet 1.1, with WKB geometries."""

import json
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from pgdbscan.common.errors import InputError
from pgdbscan.io.formats import LONLAT_SRID, Format, require_module
from pgdbscan.io.names import generate_unique_name
from pgdbscan.io.writers.destination import Destination
from pgdbscan.io.writers.geometries import build_wkb_column, read_stream_crs
from pgdbscan.io.writers.profile import Profile
from pgdbscan.io.writers.stream import Column, RowStream, build_schema

_ROW_GROUP_BYTES = 16 * 2**20


def write_geoparquet(stream: RowStream, columns: list[Column], profile: Profile, destination: Destination) -> None:
    geometry_name = generate_unique_name("geometry", (column.name for column in columns))
    description = _describe_geometry_column(stream, profile)
    metadata = {"version": "1.1.0", "primary_column": geometry_name, "columns": {geometry_name: description}}
    text_names = [column.name for column in columns if column.type == pa.string()]
    columns = [*columns, build_wkb_column(stream, geometry_name, profile.geometry_sql)]
    schema = build_schema(columns).with_metadata({"geo": json.dumps(metadata)})
    with (
        destination.replacement.open(destination.path) as file,
        pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=text_names) as writer,
    ):
        batches, size_bytes = [], 0
        for batch in stream.read_batches(columns):
            batches.append(batch)
            size_bytes += batch.get_total_buffer_size()
            if size_bytes >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(batches))
                batches, size_bytes = [], 0
        if batches:
            writer.write_table(pa.Table.from_batches(batches))


def _describe_geometry_column(stream: RowStream, profile: Profile) -> dict[str, Any]:
    # The list of types must be exact, or empty if it is unknown.
    suffix = " Z" * profile.has_z
    geometry_types = sorted(name + suffix for name in profile.geometry_types) if len(profile.dimensions) == 1 else []
    description: dict[str, Any] = {"encoding": "WKB", "geometry_types": geometry_types}
    if stream.rows.srid != LONLAT_SRID:  # Without the key crs, a reader assumes WGS 84 lon/lat.
        definition = read_stream_crs(stream).definition
        description["crs"] = definition and _convert_to_projjson(definition)
    return description


def _convert_to_projjson(definition: str) -> dict[str, Any]:
    require_module("pyproj", Format.GEOPARQUET)
    import pyproj

    try:
        return dict(pyproj.CRS(definition).to_json_dict())
    except pyproj.exceptions.CRSError as error:
        raise InputError(
            f"cannot describe the coordinate system: {error}", "Correct spatial_ref_sys, or export to a .csv file."
        ) from None
