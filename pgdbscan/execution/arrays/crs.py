"""Classifying a coordinate system by the rules of `sql/plan/crs.sql`, and converting it to longitude and latitude."""

import math
import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pgdbscan.common.arrays import Floats
from pgdbscan.common.errors import InputError
from pgdbscan.common.parameters import parse_boolean

CrsKind = Literal["none", "geography", "lonlat", "regional", "world"]

_WGS84_SRID = 4326
_WGS84_SEMI_AXES = 6378137.0, 6378137.0 * (1 - 1 / 298.257223563)
_REGIONAL_METHOD = re.compile(
    r"transverse.mercator|gauss|oblique|conic|albers|azimuthal|stereographic|cassini|krovak|zealand|tunisia|bonne"
    r"|urban|guam",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class CoordinateSystem:
    kind: CrsKind  # geography is lon/lat on which a distance without a unit is in meters
    unit_size: float = 1  # in meters, or for lon/lat in degrees
    crs: Any = None  # a pyproj.CRS
    lonlat_crs: Any = None  # the CRS for measuring on the spheroid, if the coordinates must be converted to it
    semi_axes: tuple[float, float] = _WGS84_SEMI_AXES
    is_geocentric: bool = False

    @property
    def is_angular(self) -> bool:
        return self.kind in ("geography", "lonlat")

    def convert_to_lonlat(self, coordinates: Floats) -> Floats:
        """Convert (n, 2 or 3) coordinates to `lonlat_crs`. A height is kept, and a non-finite row stays non-finite."""
        from pyproj import Transformer

        transformer = Transformer.from_crs(self.crs, self.lonlat_crs, always_xy=True)
        converted, axes = coordinates.copy(), slice(3 if self.is_geocentric else 2)
        converted[:, axes] = np.column_stack(transformer.transform(*coordinates[:, axes].T))
        is_invalid = np.isfinite(coordinates).all(axis=1) & ~np.isfinite(converted).all(axis=1)
        if is_invalid.any():
            raise InputError(
                f"the coordinates {coordinates[is_invalid][0].tolist()} are outside the domain of {self.crs.name}",
                "Remove that row, or set the actual CRS with set_crs.",
            )
        return converted


def describe_crs(crs: Any, *, lonlat: bool) -> CoordinateSystem:
    """Describe `crs`, a pyproj.CRS or None. With `lonlat`, None means WGS 84."""
    lonlat = parse_boolean("lonlat", lonlat)
    if crs is None:
        return CoordinateSystem("geography" if lonlat else "none")
    horizontal = crs
    while horizontal.is_compound or horizontal.is_bound:
        horizontal = horizontal.sub_crs_list[0] if horizontal.is_compound else horizontal.source_crs
    if lonlat and not horizontal.is_geographic:
        raise InputError(f"lonlat is True, but the CRS is {crs.name}", "Omit lonlat: the CRS determines the unit.")
    if horizontal.geodetic_crs is None:  # an engineering CRS
        return CoordinateSystem("regional", _get_unit_size(horizontal), crs)

    base = horizontal.geodetic_crs
    if not base.is_geographic or _get_unit_size(base) != 1:
        base = type(crs).from_epsg(_WGS84_SRID)
    return CoordinateSystem(
        "geography" if lonlat else _classify_crs(horizontal),
        _get_unit_size(horizontal),
        crs,
        None if base == horizontal else base,
        (base.ellipsoid.semi_major_metre, base.ellipsoid.semi_minor_metre),
        horizontal.is_geocentric,
    )


def _classify_crs(crs: Any) -> CrsKind:
    if crs.is_geographic:
        return "lonlat"
    # Some of Esri's world maps share a method with regional projections.
    is_world_map = crs.name.startswith(("World_", "Sphere_"))
    if crs.is_geocentric or (not is_world_map and _REGIONAL_METHOD.search(crs.coordinate_operation.method_name)):
        return "regional"
    return "world"


def _get_unit_size(crs: Any) -> float:
    """Return the size in meters or degrees, to the 16 digits that `spatial_ref_sys` has."""
    factor = crs.axis_info[0].unit_conversion_factor
    return round(math.degrees(factor), 12) if crs.is_geographic else float(f"{factor:.16g}")
