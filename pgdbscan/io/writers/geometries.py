"""The geometries that each format can store, and their coordinate system."""

import pyarrow as pa

from pgdbscan.common.errors import InputError
from pgdbscan.io.formats import Format
from pgdbscan.io.writers.profile import Profile
from pgdbscan.io.writers.stream import Column, RowStream, render_sql
from pgdbscan.postgres.crs import Crs, read_crs

LINEAR_TYPES = {
    *("Point", "LineString", "Polygon", "MultiPoint", "MultiLineString", "MultiPolygon", "GeometryCollection")
}
GEOPACKAGE_HINT = "Export to a .gpkg or .csv file."


def check_geometries(profile: Profile, file_format: Format) -> None:
    """Refuse geometries that `file_format` would alter."""
    if file_format in (Format.CSV, Format.GEOPACKAGE):
        return
    base_types = {name.removeprefix("Multi") for name in profile.geometry_types}
    is_shapefile = file_format == Format.SHAPEFILE
    if nonlinear_types := profile.geometry_types - LINEAR_TYPES:
        problem = f"curves or surfaces ({', '.join(sorted(nonlinear_types))})"
    elif profile.has_m and not is_shapefile:
        problem = "M values"
    elif profile.has_m and len(profile.dimensions) > 1:
        problem = "M values in a mix of dimensions"
    elif is_shapefile and (len(base_types) > 1 or "GeometryCollection" in base_types):
        problem = "collections, or a mix of points, lines and polygons"
    elif file_format == Format.FLATGEOBUF and len(base_types) > 1 and profile.has_z:
        problem = "Z values in a mix of geometry types"
    else:
        return
    raise InputError(f"cannot write {problem} to the {file_format} format", GEOPACKAGE_HINT)


def build_wkb_column(stream: RowStream, name: str, geometry_sql: str) -> Column:
    return Column(name, render_sql(stream.rows, "encode(st_asbinary($a), 'hex')", geometry_sql), pa.binary())


def read_stream_crs(stream: RowStream) -> Crs:
    return read_crs(stream.connection, stream.rows.postgis_schema, stream.rows.srid)
