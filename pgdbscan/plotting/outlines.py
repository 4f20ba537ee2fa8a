"""Cluster outlines in display coordinates: a morphological closing, at no finer a resolution than is visible.

The outlines of `summarize` need a database, and cover whole clusters at full resolution whatever the view.
"""

import numpy as np
import shapely

from pgdbscan.common.arrays import Floats
from pgdbscan.plotting.map_data import MapData
from pgdbscan.plotting.panels import Panel
from pgdbscan.plotting.view import View

_MAX_STRIP_COUNT = 160  # across a cluster's diagonal; it bounds the cost of one outline
_EROSION = 0.6  # as a fraction of the dilation; the rest is the margin


def compute_outline(map_data: MapData, view: View, panel: Panel, rank: int, min_radius: float) -> list[Floats]:
    """Return the rings around the panel's cluster at `rank`. `min_radius` is in x units."""
    scale, origin = np.array([1, view.aspect]), panel.low[rank]
    xy = (map_data.xy[panel.get_members(rank)] - origin) * scale
    line_xy = map_data.line_xy[panel.get_member_vertices(rank)]
    # Vertices far outside the view would coarsen the radius.
    is_near = View(2 * view.low - view.high, 2 * view.high - view.low).contains(line_xy)
    line_xy = (np.where(is_near[:, None], line_xy, np.nan) - origin) * scale
    diagonal = float(np.hypot(*np.nanmax(np.abs(np.vstack([xy, line_xy])), axis=0)))
    # Without an eps, the radius is estimated from the mean spacing of the rows.
    eps = (map_data.source.eps or 0) * view.aspect or diagonal * min(1.5 / np.sqrt(len(xy)), 0.25)
    radius = max(eps, diagonal / _MAX_STRIP_COUNT, min_radius)
    hulls = _compute_run_hulls(np.vstack([xy, _sample_lines(line_xy, radius)]) / radius)
    area = shapely.GeometryCollection(hulls).buffer(1, quad_segs=4).buffer(-_EROSION, quad_segs=4)
    rings = shapely.get_rings(shapely.get_parts(area))
    return [shapely.get_coordinates(ring) * radius / scale + origin for ring in rings]


def _sample_lines(line_xy: Floats, spacing: float) -> Floats:
    """Return the vertices of NaN-separated lines, and points at most `spacing` apart between them."""
    starts, steps = line_xy[:-1], np.diff(line_xy, axis=0)
    counts = np.nan_to_num(np.hypot(*steps.T) // spacing).astype(np.int64)
    segments = np.repeat(np.arange(len(counts)), counts)
    fractions = (np.arange(len(segments)) - (counts.cumsum() - counts)[segments] + 1) / (counts[segments] + 1)
    return np.vstack([line_xy[np.isfinite(line_xy[:, 0])], starts[segments] + steps[segments] * fractions[:, None]])


def _compute_run_hulls(xy: Floats) -> list[shapely.Geometry]:
    """Return the convex hull of the points in each horizontal run of occupied unit cells."""
    cells = np.floor(xy).astype(np.int64) @ (1, 8 * _MAX_STRIP_COUNT)
    order = np.argsort(cells)
    runs = np.cumsum(np.diff(cells[order], prepend=cells[order[0]]) > 1)
    # Each point is repeated, since a line needs two. Lines are much faster to build than multipoints.
    lines = shapely.linestrings(xy[order].repeat(2, axis=0), indices=runs.repeat(2))
    return list(shapely.convex_hull(np.asarray(lines)))
