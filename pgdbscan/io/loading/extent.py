"""Checking the loaded coordinates against the range of lon/lat."""

from typing import NamedTuple

from pgdbscan.common.errors import InputError
from pgdbscan.io.diagnostics import FileDiagnostics, format_excerpt
from pgdbscan.io.formats import LONLAT_SRID
from pgdbscan.io.loading.crs import SRID_HINT, Crs
from pgdbscan.io.loading.geometries import GeometryColumn
from pgdbscan.io.loading.positions import Position
from pgdbscan.io.loading.spool import Spool
from pgdbscan.postgres.plan import LoadPlan
from pgdbscan.postgres.statements import Connection, execute

_EXTENT = """
    SELECT value_count, geometry_count, {postgis}.st_xmin(box), {postgis}.st_xmax(box),
        greatest(-{postgis}.st_ymin(box), {postgis}.st_ymax(box))
    FROM (SELECT pg_catalog.count(geom), pg_catalog.count(*) FILTER (WHERE NOT {postgis}.st_isempty(geom)),
        {postgis}.st_extent(geom) FROM {table}) AS extent (value_count, geometry_count, box)
"""
_ROWS_OUT_OF_RANGE = """
    SELECT index, pg_catalog.left({postgis}.st_astext(geom), 100), pg_catalog.count(*) OVER ()
    FROM (SELECT geom, pg_catalog.row_number() OVER (ORDER BY ctid) - 1 FROM {table}) AS numbered (geom, index)
    WHERE greatest(-{postgis}.st_xmin(geom), {postgis}.st_xmax(geom)) > 180
        OR greatest(-{postgis}.st_ymin(geom), {postgis}.st_ymax(geom)) > 90
    ORDER BY index LIMIT 1
"""


class Extent(NamedTuple):
    value_count: int
    geometry_count: int  # without the empty ones
    min_x: float
    max_x: float
    max_absolute_y: float

    @property
    def is_lonlat(self) -> bool:
        return max(-self.min_x, self.max_x) <= 180 and self.max_absolute_y <= 90


def measure_extent(connection: Connection, plan: LoadPlan) -> Extent:
    return Extent(*execute(connection, _EXTENT.format(postgis=plan.postgis_schema, table=plan.target_table))[0])


def can_shift_longitudes(connection: Connection, plan: LoadPlan, extent: Extent) -> bool:
    """Return whether the longitudes are from 0 to 360, in geometries that a shift of their vertices would preserve."""
    postgis = plan.postgis_schema
    query = f"SELECT 1 FROM {plan.target_table} WHERE {postgis}.st_xmax(geom) - {postgis}.st_xmin(geom) >= 180 LIMIT 1"
    is_in_range = extent.min_x >= 0 and 180 < extent.max_x <= 360 and extent.max_absolute_y <= 90
    return is_in_range and not execute(connection, query)


def choose_srid(extent: Extent, crs: Crs, position: Position, diagnostics: FileDiagnostics) -> int:
    """Return the SRID of the table. Coordinates that may be degrees or not are refused."""
    names = " and ".join(position.names)
    if crs.is_projected and position.is_lonlat and names and extent.is_lonlat:
        raise InputError(
            f"SRID {crs.srid} is projected, but the coordinates in {names} are degrees",
            "Omit srid: it does not transform. Or name the projected columns with the options x and y.",
        )
    if crs.srid is not None:
        return crs.srid
    if isinstance(position, GeometryColumn) and position.has_srid_prefix:  # It is SRID=0.
        return 0
    if position.is_lonlat:
        return LONLAT_SRID
    if not extent.is_lonlat:
        diagnostics.warn(
            "The file names no CRS, and its numbers are not lon/lat, so the SRID is 0. Set the option srid."
        )
        return 0
    if len(position.names) == 2:
        raise InputError(f"the file names no CRS, and {names} may be degrees or not", SRID_HINT)
    diagnostics.warn(f"The file names no CRS, and its geometries are assumed to be lon/lat. {SRID_HINT}")
    return LONLAT_SRID


def report_rows_out_of_range(
    connection: Connection, plan: LoadPlan, extent: Extent, crs: Crs, spool: Spool, diagnostics: FileDiagnostics
) -> None:
    """Refuse coordinates that cannot be lon/lat. If the CRS is declared and most rows fit it, only warn."""
    query = _ROWS_OUT_OF_RANGE.format(postgis=plan.postgis_schema, table=plan.target_table)
    if rows := execute(connection, query):
        [(index, wkt, row_count)] = rows
        row = diagnostics.format_row_numbers([spool.find_row_number(index)])
        problem = f"{format_excerpt(wkt)} in {row} cannot be lon/lat"
        if not crs.srid or 2 * row_count > extent.geometry_count:
            raise InputError(problem, f"Correct it, and check that x and y are not swapped. {SRID_HINT}")
        diagnostics.warn(f"{problem}. To cluster, correct or filter out such rows ({row_count:,} in all).")
