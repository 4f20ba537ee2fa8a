"""Bounding boxes in the coordinates of the row geometries, and the extent of eps in those coordinates.

A box is (west, south, east, north), and functions take one box or an array of them. On the spheroid a box
may extend past 180 degrees, which means that it continues across the antimeridian.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pgdbscan.algorithms.dbscan.neighborhood import PointSet
from pgdbscan.common.arrays import Flags, Floats
from pgdbscan.postgres.plan import RunPlan, ScanSpec
from pgdbscan.postgres.reading.query import reads_block_ranges

INFINITE_BOX = np.array([-np.inf, -np.inf, np.inf, np.inf])

_OUTWARD_SIGNS = np.array([-1.0, -1.0, 1.0, 1.0])
_WORLD_BOX = np.array([-180.0, -90.0, 180.0, 90.0])
_MAX_COORDINATE = 1e300
# A geometry this wide may cross the antimeridian or contain a pole. The edges of a narrower one extend north
# or south of its vertices by less than its width divided by _BULGE_DIVISOR.
_MAX_WIDTH_DEGREES, _BULGE_DIVISOR = 90, 8


@dataclass(frozen=True)
class BoxSpace:
    """Box arithmetic on the plane or on the spheroid."""

    search_radius: float  # eps with a margin for rounding; on the spheroid, an angle in degrees
    is_spheroid: bool
    max_latitude: float = 90  # of any row. Near a pole, eps spans every longitude.

    @classmethod
    def from_plan(cls, plan: RunPlan, max_latitude: float, min_height: float) -> Self:
        eps = plan.threshold.eps * (1 + 1e-9) + 1e-149
        if not plan.metric.semi_axes:
            return cls(eps, is_spheroid=False)
        major, minor = plan.metric.semi_axes
        # Below the surface, the same distance is a larger angle.
        radius = minor**2 / major + (min(0, min_height) - eps if plan.metric.has_z else 0)
        angle = float(np.degrees((eps + 0.02) / radius)) if radius > eps else 360.0
        return cls(angle, is_spheroid=True, max_latitude=min(max_latitude, 90))

    def expand_by_eps(self, boxes: Floats, padding: float = 0) -> Floats:
        """Return boxes that contain every neighbor of anything in `boxes`, and `padding` more."""
        if not self.is_spheroid:
            return np.asarray(boxes + _OUTWARD_SIGNS * (self.search_radius + padding + 1e-12 * np.abs(boxes)))
        expanded: Floats = boxes + _OUTWARD_SIGNS * (self.search_radius + padding)
        latitude = np.abs(expanded[..., 1::2]).max(axis=-1, keepdims=True)
        width = self.search_radius / np.cos(np.radians(np.minimum(latitude, 90))) + padding
        expanded[..., ::2] = boxes[..., ::2] + _OUTWARD_SIGNS[::2] * np.minimum(width, 360)
        return expanded

    def add_halo(self, box: Floats, padding: float = 0) -> Floats:
        """Return a box that contains the neighbors of the neighbors of every point in `box`."""
        return self.expand_by_eps(self.expand_by_eps(self.clip_to_world(box)), padding)

    def clip_to_world(self, box: Floats) -> Floats:
        limits = np.array([180, self.max_latitude] * 2)
        return np.clip(box, -limits, limits) if self.is_spheroid else box

    def compute_bounding_boxes(self, points: PointSet) -> Floats:
        boxes = np.hstack([points.bounds.low[:, :2], points.bounds.high[:, :2]])
        if self.is_spheroid:
            width = boxes[:, 2] - boxes[:, 0]
            boxes[:, 1::2] += _OUTWARD_SIGNS[1::2] * width[:, None] / _BULGE_DIVISOR
            boxes[width >= _MAX_WIDTH_DEGREES] = _WORLD_BOX
        return boxes

    def align_longitudes(self, boxes: Floats, box: Floats) -> Floats:
        """Shift each of `boxes` by the multiple of 360 degrees that brings it closest to `box`."""
        if not self.is_spheroid:
            return boxes
        turns = np.rint((box[::2].mean() - boxes[:, ::2].mean(axis=1)) / 360)
        return np.asarray(boxes + turns[:, None] * [360, 0, 360, 0])

    def overlaps_box(self, boxes: Floats, box: Floats) -> Flags:
        boxes = self.align_longitudes(boxes, box)
        return np.asarray((boxes[:, :2] <= box[2:]).all(axis=1) & (boxes[:, 2:] >= box[:2]).all(axis=1))

    def is_inside_box(self, boxes: Floats, box: Floats) -> Flags:
        inside = self.align_longitudes(boxes, box) * _OUTWARD_SIGNS <= box * _OUTWARD_SIGNS
        if self.is_spheroid:
            inside |= np.array([box[2] - box[0] >= 360, box[1] <= -90, box[2] - box[0] >= 360, box[3] >= 90])
        return np.asarray(inside.all(axis=1))

    def compute_envelope(self, box: Floats, boxes: Floats) -> Floats:
        stacked = np.vstack([box, self.align_longitudes(boxes, box)])
        return np.asarray((stacked * _OUTWARD_SIGNS).max(axis=0) * _OUTWARD_SIGNS)

    def build_filter_sql(self, plan: RunPlan, scan: ScanSpec, box: Floats) -> str:
        """Return a condition that is true for every row geometry that intersects `box`, and maybe others."""
        postgis, geometry, conditions = plan.source.postgis_schema, "row_geometry", []
        if self.is_spheroid and not plan.source.is_point_type:
            width = f"({postgis}.st_xmax({geometry}::{postgis}.box3d) - {postgis}.st_xmin({geometry}::{postgis}.box3d))"
            geometry = f"{postgis}.st_expand({geometry}, '0', {width} / '{_BULGE_DIVISOR}')"
            conditions.append(f"{width} >= '{_MAX_WIDTH_DEGREES}'")
        for shift in (0, -360, 360) if self.is_spheroid else (0,):
            shifted = box + np.array([shift, 0, shift, 0])
            if not shift or (shifted[0] <= 180.001 and shifted[2] >= -180.001):
                conditions.append(_build_overlap_sql(plan, scan, geometry, shifted))
        return f"({' OR '.join(conditions)})"


def _build_overlap_sql(plan: RunPlan, scan: ScanSpec, geometry: str, box: Floats) -> str:
    if plan.source.is_point_type and reads_block_ranges(plan, scan):  # Without an index, this beats &&.
        return f"{geometry}::pg_catalog.point OPERATOR(pg_catalog.<@) '{tuple(box.tolist())}'::pg_catalog.box"
    postgis = plan.source.postgis_schema
    corners = ", ".join(f"'{value!r}'" for value in np.clip(box, -_MAX_COORDINATE, _MAX_COORDINATE).tolist())
    return f"{geometry} OPERATOR({postgis}.&&) {postgis}.st_makeenvelope({corners})"


def contains_points(box: Floats, coordinates: Floats) -> Flags:
    """Test against the half-open `box`, so that adjacent boxes contain each point exactly once."""
    x, y = coordinates[:, 0], coordinates[:, 1]
    return np.asarray((x >= box[0]) & (x < box[2]) & (y >= box[1]) & (y < box[3]))
