"""Reading the definition of an SRID from spatial_ref_sys."""

import re
from typing import NamedTuple

from pgdbscan.postgres.statements import Connection, execute


class Crs(NamedTuple):
    definition: str | None  # an EPSG code or WKT
    is_compound: bool
    proj_string: str | None = None  # only if there is no definition


def read_crs(connection: Connection, postgis_schema: str, srid: int | None) -> Crs:
    query = f"SELECT auth_name, auth_srid, srtext, proj4text FROM {postgis_schema}.spatial_ref_sys WHERE srid = $1"
    for authority, code, wkt, proj_string in execute(connection, query, srid or 0):
        is_compound = (wkt or "").startswith("COMP")
        if authority == "EPSG":
            return Crs(f"EPSG:{code}", is_compound)
        if re.match(r"[A-Z_]+\[", wkt or ""):  # GDAL would interpret other text as a path or a URL.
            return Crs(wkt, is_compound)
        return Crs(None, False, proj_string or None)
    return Crs(None, False)
