"""The ground distance of a map's x unit, and the length of its scale bar."""

import math
from typing import NamedTuple

import numpy as np

from pgdbscan.common.arrays import Floats
from pgdbscan.plotting.map_data import MapSource
from pgdbscan.plotting.view import View

_MAX_BAR_FRACTION = 0.22  # of the view's width
_MAX_SCALE_VARIATION = 0.05  # Above it, the bar's text says where it applies.

Units = tuple[tuple[str, float], ...]  # names and ground lengths, ascending


class ScaleBar(NamedTuple):
    length: float  # in x units
    text: str


def choose_units(source: MapSource, view: View) -> Units:
    if view.to_lonlat is None:
        return (("units", 1),)
    if source.crs and "foot" in source.crs.axis_info[0].unit_name.lower():
        return ("ft", 0.3048), ("mi", 1609.344)
    return ("m", 1), ("km", 1000)


def measure_scale(source: MapSource, view: View, xy: Floats) -> Floats:
    """Return the ground length of an x unit at each point: in meters, or 1 without a CRS. NaN where undefined."""
    if view.to_lonlat is None:
        return np.ones(len(xy))
    step = np.array([view.size[0] / 1000, 0])
    import pyproj  # deferred: it is part of an extra

    ellipsoid = (source.crs and source.crs.get_geod()) or pyproj.Geod(ellps="WGS84")
    start, end = view.to_lonlat(xy - step / 2), view.to_lonlat(xy + step / 2)
    distances = ellipsoid.inv(*(coordinates.tolist() for coordinates in (*start.T, *end.T)))[2]
    return np.asarray(np.array(distances) / step[0])


def compute_scale_bar(source: MapSource, view: View) -> ScaleBar | None:
    """Return a bar of a round length that is true at the view's center, or None if the scale is undefined there."""
    center, offset = (view.low + view.high) / 2, (view.high - view.low) * (0, 0.4)
    scales = measure_scale(source, view, np.array([center, center - offset, center + offset]))
    max_length = _MAX_BAR_FRACTION * view.size[0] * scales[0]
    if not 0 < max_length < math.inf:
        return None
    units = choose_units(source, view)
    name, unit_length = next((unit for unit in reversed(units) if unit[1] <= max_length), units[0])
    power = 10.0 ** math.floor(math.log10(max_length / unit_length))
    value = power * next((digit for digit in (5, 2) if digit * power * unit_length <= max_length), 1)
    is_uniform = np.allclose(scales, scales[0], rtol=_MAX_SCALE_VARIATION)
    return ScaleBar(value * unit_length / scales[0], f"{value:,.10g} {name}{'' if is_uniform else ' at map center'}")
