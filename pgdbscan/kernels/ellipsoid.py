"""Conversion of geodetic coordinates to geocentric (ECEF) coordinates."""

import math

from pgdbscan.common.arrays import Floats
from pgdbscan.kernels.compile import kernel


@kernel
def convert_to_geocentric(
    start: int, stop: int, lonlat: Floats, semi_major: float, semi_minor: float, xyz: Floats
) -> None:
    """Write the geocentric coordinates of rows `start` to `stop` to `xyz`, float64 (n, 3), in meters.

    `lonlat` is float64 (n, 2 or 3): longitude and latitude in degrees, and optionally the height in meters.
    """
    squared_axis_ratio = (semi_minor / semi_major) ** 2
    for row in range(start, stop):
        lon, lat = math.radians(lonlat[row, 0]), math.radians(lonlat[row, 1])
        height = lonlat[row, 2] if lonlat.shape[1] == 3 else 0.0
        sin_lat, cos_lat = math.sin(lat), math.cos(lat)
        normal_radius = semi_major / math.sqrt(1 - (1 - squared_axis_ratio) * sin_lat**2)
        xyz[row, 0] = (normal_radius + height) * cos_lat * math.cos(lon)
        xyz[row, 1] = (normal_radius + height) * cos_lat * math.sin(lon)
        xyz[row, 2] = (normal_radius * squared_axis_ratio + height) * sin_lat
