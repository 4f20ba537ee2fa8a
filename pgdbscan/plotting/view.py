"""The projection and the visible extent of a map."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from pgdbscan.common.arrays import Flags, Floats, Integers
from pgdbscan.common.errors import InputError
from pgdbscan.plotting.map_data import METERS_PER_DEGREE, MapData, MapSource

MERCATOR_RADIUS = 6378137
_MERCATOR_LIMIT = 85.0511
_POLAR_LATITUDE = 60
_OUTLIER_FRACTION = 0.02  # of the rows, on each side, may be outliers
_OUTLIER_DISTANCE = 1.5  # from the other rows, in multiples of their extent
_SPARSE_NOISE_FRACTION = 0.005  # of the rows, on each side, may be cropped if they are noise
_MIN_CROP_GAIN = 1.25  # the factor by which cropping must enlarge the map

Transform = Callable[[Floats], Floats]


class View(NamedTuple):
    low: Floats
    high: Floats
    aspect: float = 1  # the displayed length of a y unit divided by that of an x unit
    to_lonlat: Transform | None = None  # None if the coordinates cannot be located on the Earth

    @property
    def size(self) -> Floats:
        """Width and height, in one unit."""
        return (self.high - self.low) * (1, self.aspect)

    def contains(self, xy: Floats) -> Flags:
        x, y = xy.T
        return np.asarray((x >= self.low[0]) & (x <= self.high[0]) & (y >= self.low[1]) & (y <= self.high[1]))

    def compute_grid_cells(self, xy: Floats, cell_count: int) -> Integers:
        """Return each point's column and row in a square grid with `cell_count` cells along the longer side."""
        scaled: Floats = (xy - self.low) * (np.array([1, self.aspect]) * cell_count / self.size.max())
        return scaled.clip(0, cell_count).astype(np.int64)

    def expand_to_ratio(self, ratio: float) -> "View":
        """Return the smallest view around this one whose width is `ratio` times its height."""
        width = max(self.size[0], self.size[1] * ratio)
        center, half_size = (self.low + self.high) / 2, np.array([width, width / ratio / self.aspect]) / 2
        return self._replace(low=center - half_size, high=center + half_size)


def compute_layout(map_data: MapData, bbox: Floats | None, *, mercator: bool) -> tuple[MapData, View]:
    """Project the coordinates for display, and choose the view: `bbox`, or else the rows without their outliers."""
    source = map_data.source
    frame_xy = _select_framed_points(map_data) if bbox is None else _sample_bbox(bbox, source.is_lonlat)
    to_lonlat = _create_lonlat_transform(source)
    if mercator and not source.is_lonlat:
        if to_lonlat is None or not np.isfinite(frame_xy := to_lonlat(frame_xy)).all():
            raise InputError(
                f"a base map needs a coordinate system, and {source.name} has none that covers the view",
                "Set the SRID and cluster again, or omit basemap.",
            )
        meters_per_unit = source.crs.axis_info[0].unit_conversion_factor
        eps_scale = meters_per_unit / METERS_PER_DEGREE if source.crs.is_projected else 1
        map_data = _transform_rows(map_data, to_lonlat, eps_scale)
    aspect = 1.0
    if mercator or source.is_lonlat:
        map_data, frame_xy, aspect, to_lonlat = _project_lonlat(map_data, frame_xy, mercator=mercator)
    low, high = np.array([(column.min(), column.max()) for column in frame_xy.T]).T
    view = View(low, high, aspect, to_lonlat)
    if bbox is None:
        margin = (0.03 * view.size.max() or max(1e-5 * np.abs(low).max(), 1e-3)) / np.array([1, aspect])
        view = view._replace(low=low - margin, high=high + margin)
    return map_data, view


def _create_lonlat_transform(source: MapSource) -> Transform | None:
    if source.is_lonlat:
        return np.asarray
    if source.crs is None or not (source.crs.is_projected or source.crs.is_geographic):
        return None
    import pyproj  # deferred: it is part of an extra

    try:
        transformer = pyproj.Transformer.from_crs(source.crs, 4326, always_xy=True)
    except pyproj.exceptions.ProjError:  # The CRS belongs to another celestial body.
        return None

    def transform_points(xy: Floats) -> Floats:
        lonlat = np.column_stack(transformer.transform(xy[:, 0], xy[:, 1]))
        return np.where(np.isfinite(lonlat), lonlat, np.nan)

    return transform_points


def _transform_rows(map_data: MapData, transform: Transform, eps_scale: float = 1) -> MapData:
    source = map_data.source._replace(eps=map_data.source.eps and map_data.source.eps * eps_scale)
    return map_data._replace(source=source, xy=transform(map_data.xy), line_xy=transform(map_data.line_xy))


def _project_lonlat(map_data: MapData, frame_xy: Floats, *, mercator: bool) -> tuple[MapData, Floats, float, Transform]:
    """Return the projected rows and frame, the aspect, and the inverse projection."""
    wrap_longitudes = partial(_wrap_longitudes, west=_choose_west_edge(frame_xy[:, 0]))
    map_data, frame_xy = _transform_rows(map_data, wrap_longitudes), wrap_longitudes(frame_xy)
    map_data = map_data._replace(line_xy=_break_lines_at_edge(map_data.line_xy))
    longitudes, latitudes = frame_xy.T
    aspect = 1 / max(math.cos(math.radians((latitudes.min() + latitudes.max()) / 2)), 1e-6)
    if mercator:
        map_data = _transform_rows(map_data, _project_mercator, METERS_PER_DEGREE * aspect)
        return map_data, _project_mercator(frame_xy), 1, _invert_mercator
    if np.ptp(longitudes) > 120 and max(latitudes.min(), -latitudes.max()) > _POLAR_LATITUDE:
        pole_sign = math.copysign(1, latitudes[0])
        project = partial(_project_polar, pole_sign=pole_sign)
        return _transform_rows(map_data, project), project(frame_xy), 1, partial(_invert_polar, pole_sign=pole_sign)
    return map_data, frame_xy, aspect, np.asarray


def _sample_bbox(bbox: Floats, is_lonlat: bool) -> Floats:
    """Return points along the edges of `bbox`, which are curved in another projection."""
    left, bottom, right, top = bbox
    if bottom >= top or left == right or (left > right and not is_lonlat):
        raise InputError(f"bbox {tuple(bbox.tolist())} is empty", "Pass (xmin, ymin, xmax, ymax).")
    if is_lonlat and (np.abs(bbox) > (360, 90, 360, 90)).any():
        raise InputError(f"bbox {tuple(bbox.tolist())} is not in longitude and latitude", "Use the source's CRS.")
    x = np.linspace(left, right + 360 * (left > right), 361)
    if is_lonlat:
        x[x > 180] -= 360
    return np.stack(np.meshgrid(x, np.linspace(bottom, top, 9)), axis=-1).reshape(-1, 2)


def _select_framed_points(map_data: MapData) -> Floats:
    """Return the points and vertices of the rows that are neither distant outliers nor sparse peripheral noise."""
    xy = map_data.xy
    is_framed = _find_inliers(xy)
    if map_data.source.is_lonlat:
        xy = _wrap_longitudes(xy, _choose_west_edge(xy[is_framed, 0]))
        is_framed = _find_inliers(xy) & (is_framed | map_data.xy.any(axis=1))
    sample = xy[is_framed]
    low = np.quantile(sample, _SPARSE_NOISE_FRACTION, axis=0, method="lower")
    high = np.quantile(sample, 1 - _SPARSE_NOISE_FRACTION, axis=0, method="higher")
    margin = 0.03 * (high - low).max()
    is_central = is_framed & (View(low - margin, high + margin).contains(xy) | (map_data.cluster_indexes >= 0))
    if any(np.ptp(column[is_framed]) > _MIN_CROP_GAIN * np.ptp(column[is_central]) > 0 for column in xy.T):
        is_framed = is_central
    is_framed_vertex = is_framed[map_data.line_rows] & np.isfinite(map_data.line_xy[:, 0])
    return np.vstack([map_data.xy[is_framed], map_data.line_xy[is_framed_vertex]])


def _find_inliers(xy: Floats) -> Flags:
    """Return a mask that excludes distant outliers. Rows at (0 0) do not affect the threshold."""
    sample = xy[xy.any(axis=1)] if xy.any() else xy
    low = np.quantile(sample, _OUTLIER_FRACTION, axis=0, method="higher")
    high = np.quantile(sample, 1 - _OUTLIER_FRACTION, axis=0, method="lower")
    if (high <= low).all():
        low, high = sample.min(axis=0), sample.max(axis=0)
    margin = _OUTLIER_DISTANCE * (high - low).max()
    return View(low - margin, high + margin).contains(xy)


def _choose_west_edge(longitudes: Floats) -> float:
    """Return the longitude of the map's left edge: -180, unless the data has a much wider gap elsewhere."""
    occupied_degrees = np.flatnonzero(np.bincount((longitudes + 180).clip(0, 359).astype(np.int64)))
    gaps = np.diff(occupied_degrees, append=occupied_degrees[0] + 360)
    widest_index = gaps.argmax()
    gap_center = float(occupied_degrees[widest_index] + gaps[widest_index] / 2 - 180)
    return gap_center if gaps[widest_index] > gaps[-1] + 30 else -180


def _wrap_longitudes(xy: Floats, west: float) -> Floats:
    return xy if west == -180 else np.column_stack([(xy[:, 0] - west) % 360 + west, xy[:, 1]])


def _break_lines_at_edge(line_xy: Floats) -> Floats:
    """Insert a break where a line wraps around the map's edge, so that it is not drawn across the map."""
    is_wrapped = np.abs(np.diff(line_xy[:, 0], prepend=np.nan)) > 180
    return np.where(is_wrapped[:, None], np.nan, line_xy)


def _project_mercator(xy: Floats) -> Floats:
    latitudes = np.radians(xy[:, 1].clip(-_MERCATOR_LIMIT, _MERCATOR_LIMIT))
    x, y = np.radians(xy[:, 0]), np.arcsinh(np.tan(latitudes))
    return np.column_stack([MERCATOR_RADIUS * x, MERCATOR_RADIUS * y])


def _project_polar(xy: Floats, pole_sign: float) -> Floats:
    """Azimuthal equidistant, about the north pole if `pole_sign` is 1 and the south pole if it is -1."""
    angle, distance = np.radians(xy[:, 0]), 90 - pole_sign * xy[:, 1]
    return np.column_stack([distance * np.sin(angle), -pole_sign * distance * np.cos(angle)])


def _invert_mercator(xy: Floats) -> Floats:
    x, y = xy.T / MERCATOR_RADIUS
    return np.column_stack([np.degrees(x), np.degrees(np.arctan(np.sinh(y)))])


def _invert_polar(xy: Floats, pole_sign: float) -> Floats:
    x, y = xy.T
    return np.column_stack([np.degrees(np.arctan2(x, -pole_sign * y)), pole_sign * (90 - np.hypot(x, y))])
