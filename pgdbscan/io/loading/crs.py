"""The SRID of a loaded table: from the file or the caller, and checked against the coordinates."""

from typing import NamedTuple

from pgdbscan.common.errors import InputError
from pgdbscan.io.diagnostics import format_excerpt
from pgdbscan.postgres.plan import LoadPlan
from pgdbscan.postgres.statements import Connection
from pgdbscan.postgres.steps import call_step

SRID_HINT = "Pass the EPSG code with the option srid, such as 4326 for lon/lat, or 0 for plain numbers."


class Crs(NamedTuple):
    srid: int | None  # None if neither the file nor the caller names one
    is_lonlat: bool = False

    @property
    def is_projected(self) -> bool:
        return bool(self.srid) and not self.is_lonlat


def resolve_crs(connection: Connection, plan: LoadPlan, file_crs: int | str | None, requested_srid: int | None) -> Crs:
    if requested_srid is None and isinstance(file_crs, str):
        raise InputError(f"the file's CRS has no EPSG code: {format_excerpt(file_crs)}", SRID_HINT)
    file_srid = file_crs if isinstance(file_crs, int) else None
    if requested_srid and file_srid and file_srid != requested_srid:
        raise InputError(
            f"the file has SRID {file_srid}, not {requested_srid}",
            "Omit srid: it does not transform. If the file's SRID is wrong, pass 0, then use UpdateGeometrySRID.",
        )
    if not (srid := file_srid if requested_srid is None else requested_srid):
        return Crs(srid)
    crs_type = call_step(connection, "_classify_srid", plan.state, str(srid))
    if crs_type == "none":
        raise InputError(f"SRID {srid} is not in this database's spatial_ref_sys", SRID_HINT)
    return Crs(srid, crs_type == "lonlat")
