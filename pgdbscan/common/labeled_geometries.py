"""The geometries and labels of a fitted estimator, in the form that `plot` draws."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgdbscan.common.arrays import Floats, Indexes


@dataclass(frozen=True, eq=False)
class LabeledGeometries:
    """Every array has one entry for each input row, in input order."""

    xy: Floats  # (n, 2): each point, or the center of each geometry's bounding box; NaN for a skipped row
    geometries: NDArray[np.object_] | None  # shapely geometries, or None if every row is a point
    labels: Indexes  # -1 for noise or a skipped row
    crs: Any  # a pyproj.CRS, or None if the input has none
    is_lonlat: bool  # whether xy is longitude and latitude in degrees
    meters_per_unit: float | None  # of a projected CRS
    eps: float | None  # in meters if is_lonlat, otherwise in coordinate units
    description: str  # the algorithm and its parameters
    groups: NDArray[Any] | None  # the group_by value of each row
    group_title: str = "group"  # the names of the group_by columns
