"""The writer of the formats that GDAL handles: GeoPackage, FlatGeobuf and Shapefile."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyogrio

from pgdbscan.io.formats import Format
from pgdbscan.io.gdal import configure_gdal, open_gdal_path
from pgdbscan.io.names import generate_unique_name
from pgdbscan.io.writers import dbf
from pgdbscan.io.writers.columns import rename_columns
from pgdbscan.io.writers.destination import Destination
from pgdbscan.io.writers.geometries import GEOPACKAGE_HINT, LINEAR_TYPES, build_wkb_column, read_stream_crs
from pgdbscan.io.writers.profile import Profile
from pgdbscan.io.writers.stream import Column, RowStream, build_schema, render_sql

_DRIVERS = {Format.GEOPACKAGE: "GPKG", Format.FLATGEOBUF: "FlatGeobuf", Format.SHAPEFILE: "ESRI Shapefile"}
_GDAL_OPTIONS = {
    "OGR_GPKG_MAX_RAM_USAGE_RTREE": 160 * 2**20,  # Beyond it, GDAL continues the index on disk.
    "OGR_SQLITE_CACHE": 48,  # in MB
    # The file is temporary, so it needs no crash recovery.
    "OGR_SQLITE_JOURNAL": "OFF",
    "OGR_SQLITE_SYNCHRONOUS": "OFF",
}
_MAX_THREADED_RTREE_ROWS = 3_000_000  # The queue of that thread grows without bound once the index is on disk.
_MAX_INDEXED_FLATGEOBUF_ROWS = 1_500_000  # GDAL builds that index in memory.


def write_layer(stream: RowStream, columns: list[Column], profile: Profile, destination: Destination) -> None:
    is_shapefile, path = destination.format == Format.SHAPEFILE, destination.path
    if is_shapefile:
        columns = rename_columns(columns, [], destination, dbf.MAX_NAME_BYTES)
    names = [column.name for column in columns]
    geometry_sql, geometry_type = _unify_geometries(stream, profile, destination)
    geometry_column = build_wkb_column(stream, generate_unique_name("geom", names), geometry_sql)
    options, crs = _choose_layer_options(names, geometry_column.name, profile, destination), read_stream_crs(stream)
    columns = [*columns, geometry_column]
    if is_shapefile:
        schema, batches = dbf.build_dbf_schema(columns), dbf.read_dbf_batches(stream, columns, destination.diagnostics)
    else:
        schema, batches = build_schema(columns), stream.read_batches(columns)
    hint = GEOPACKAGE_HINT if is_shapefile else "Choose another name or format."
    with open_gdal_path(path, destination.diagnostics, f"cannot write {path}", hint) as temporary_path:
        gdal_options = _GDAL_OPTIONS | {"OGR_GPKG_ALLOW_THREADED_RTREE": profile.row_count <= _MAX_THREADED_RTREE_ROWS}
        with configure_gdal(gdal_options), _open_reader(schema, batches) as reader:
            pyogrio.write_arrow(
                reader,
                str(temporary_path),
                layer=None if is_shapefile else re.sub(r"\W|^(?=gpkg|sqlite_)", "_", path.stem),
                driver=_DRIVERS[destination.format],
                geometry_name=geometry_column.name,
                geometry_type=geometry_type,
                crs=crs.definition,
                encoding="UTF-8",
                layer_options=options,
            )
        if is_shapefile:
            dbf.declare_float_fields(temporary_path.with_suffix(".dbf"), columns)
        _stage_files(temporary_path, destination)


def _unify_geometries(stream: RowStream, profile: Profile, destination: Destination) -> tuple[str, str]:
    """Return the SQL that converts the geometries to one type where possible, and pyogrio's name for that type."""
    template, types = "$a", profile.geometry_types
    if len(types) == 2 and f"Multi{min(types, key=len)}" in types:
        template, types = "st_multi($a)", frozenset({max(types, key=len)})
    if len(profile.dimensions) > 1 and destination.format != Format.GEOPACKAGE:
        destination.diagnostics.warn("Some geometries have no Z coordinate, so it is 0 in those.")
        template = f"st_force3d({template})"
    is_uniform = len(types) == 1 and types <= LINEAR_TYPES and not profile.has_m
    is_uniform &= len(profile.dimensions) == 1 or destination.format != Format.GEOPACKAGE
    type_name = min(types) + " Z" * profile.has_z if is_uniform else "Unknown"
    return render_sql(stream.rows, template, profile.geometry_sql), type_name


def _choose_layer_options(
    names: list[str], geometry_name: str, profile: Profile, destination: Destination
) -> dict[str, str]:
    if destination.format == Format.GEOPACKAGE:
        return {"FID": generate_unique_name("fid", names), "GEOMETRY_NAME": geometry_name}
    is_too_large = profile.row_count > _MAX_INDEXED_FLATGEOBUF_ROWS
    if destination.format == Format.FLATGEOBUF and (is_too_large or profile.has_null_geometry):
        reason = f"over {_MAX_INDEXED_FLATGEOBUF_ROWS:,} rows" if is_too_large else "NULL geometries"
        destination.diagnostics.warn(f"The file has no spatial index, because it has {reason}.")
        return {"SPATIAL_INDEX": "NO"}
    return {}


@contextmanager
def _open_reader(schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatchReader]:
    """Yield a reader of `batches`. An exception cannot pass through GDAL, so it ends the stream and is raised later."""
    errors: list[BaseException] = []

    def generate_batches() -> Iterator[pa.RecordBatch]:
        try:
            yield from batches
        except BaseException as error:
            errors.append(error)

    yield pa.RecordBatchReader.from_batches(schema, generate_batches())
    if errors:
        raise errors[0]


def _stage_files(temporary_path: Path, destination: Destination) -> None:
    """Copy GDAL's files to their replacements, and delete the sidecar files that it did not write."""
    for path in destination.list_files():
        written_path = temporary_path.with_suffix(path.suffix.lower())
        if written_path.exists():
            with destination.replacement.open(path) as file, written_path.open("rb") as written_file:
                shutil.copyfileobj(written_file, file, 2**20)
        else:
            destination.replacement.delete(path)
