"""The scale bar and the cluster labels of a static map. Lengths are in points from the panel's lower left corner."""

from typing import NamedTuple

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Bbox

from pgdbscan.common.arrays import Flags, Floats
from pgdbscan.plotting.scale import ScaleBar

TEXT_COLOR = "#222222"
_FONT_SIZE = 9
_LABEL_PADDING = 4
_LABEL_DISTANCES = (8, 22, 38, 58, 85, 120)
_DIRECTIONS = [np.array([np.cos(angle), np.sin(angle)]) for angle in np.radians(range(0, 360, 30))]
_CELL_SIZE = 4
_HIDDEN_CELL_COST, _CROSSING_COST = 7, 60
_BAR_OFFSET = 12


class Label(NamedTuple):
    text: str
    anchor: Floats
    color: str


def measure_text(text: str, font_size: float = _FONT_SIZE, weight: str = "normal") -> float:
    font = FontProperties(size=font_size, weight=weight)
    return float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0])


def draw_scale_bar(axes: Axes, bar: ScaleBar, panel_size: Floats) -> Bbox:
    """Draw `bar` in the lower left corner, and return the area that it covers."""
    length = bar.length / np.ptp(axes.get_xlim()) * panel_size[0]
    x, y = ((np.array([(0, 3), (0, 0), (length, 0), (length, 3)]) + _BAR_OFFSET) / panel_size).T
    axes.plot(x, y, color=TEXT_COLOR, linewidth=1.3, transform=axes.transAxes, zorder=6, gid="scale_bar")
    axes.annotate(
        bar.text, (_BAR_OFFSET, _BAR_OFFSET + 7), xycoords="axes points", fontsize=_FONT_SIZE, color=TEXT_COLOR,
        bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1}, zorder=6, gid="scale_text",
    )  # fmt: skip
    return Bbox.from_bounds(0, 0, max(length, measure_text(bar.text)) + 2 * _BAR_OFFSET, 3 * _BAR_OFFSET)


def draw_labels(axes: Axes, labels: list[Label], member_xy: Floats, panel_size: Floats, obstacles: list[Bbox]) -> None:
    """Draw each label where it hides the fewest `member_xy`. A label for which no position is free is omitted."""
    cell_edges = [np.arange(0, length + _CELL_SIZE, _CELL_SIZE) for length in panel_size]
    has_member = np.histogram2d(member_xy[:, 0], member_xy[:, 1], cell_edges)[0] > 0
    occupied = [*obstacles, *(Bbox([label.anchor - 6, label.anchor + 6]) for label in labels)]
    drawn: list[shapely.Geometry] = []  # the leader lines and boxes
    for text, anchor, color in labels:
        boxes = [
            box
            for box in _list_candidate_boxes(text, anchor)
            if min(box.min) >= 0 and (panel_size >= box.max).all() and not box.count_overlaps(occupied)
        ]
        if not boxes:
            continue
        box = min(boxes, key=lambda box: _compute_cost(box, anchor, has_member, drawn))
        occupied.append(box)
        leader = np.array([anchor, box.get_points().mean(axis=0)])
        drawn += [shapely.LineString(leader), shapely.box(*box.extents)]
        x, y = (leader / panel_size).T
        axes.plot(x, y, color=TEXT_COLOR, linewidth=0.6, transform=axes.transAxes, zorder=7)
        axes.text(
            x[1], y[1], text, transform=axes.transAxes, ha="center", va="center", size=_FONT_SIZE, color=TEXT_COLOR,
            bbox={"boxstyle": "round,pad=0.25", "facecolor": "white", "edgecolor": color, "linewidth": 1.2},
            zorder=8, gid="cluster_label",
        )  # fmt: skip


def _list_candidate_boxes(text: str, anchor: Floats) -> list[Bbox]:
    half_size = np.array([measure_text(text), _FONT_SIZE]) / 2 + _LABEL_PADDING
    centers = [
        anchor + direction * (distance + half_size) for distance in _LABEL_DISTANCES for direction in _DIRECTIONS
    ]
    return [Bbox([center - half_size, center + half_size]) for center in centers]


def _compute_cost(box: Bbox, anchor: Floats, has_member: Flags, drawn: list[shapely.Geometry]) -> float:
    """Return the length of the leader line, plus penalties for hidden rows and for crossing other labels."""
    (left, bottom), (right, top) = (box.get_points() // _CELL_SIZE).astype(int)
    hidden_count = has_member[left : right + 1, bottom : top + 1].sum()
    leader = shapely.LineString([anchor, box.get_points().mean(axis=0)])
    crossing_count = np.sum(shapely.intersects(leader, drawn) | shapely.intersects(shapely.box(*box.extents), drawn))
    return float(leader.length + _HIDDEN_CELL_COST * hidden_count + _CROSSING_COST * crossing_count)
