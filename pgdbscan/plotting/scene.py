"""Everything that the static map and the HTML map share: projected rows, view, colors, panels and headings."""

from typing import NamedTuple

import numpy as np

from pgdbscan.common.arrays import Floats, Indexes
from pgdbscan.common.errors import InputError
from pgdbscan.common.formatting import format_count, format_value
from pgdbscan.plotting.basemap import TileServer
from pgdbscan.plotting.colors import choose_colors
from pgdbscan.plotting.map_data import MapData
from pgdbscan.plotting.panels import Panel, are_groups_overlapping, build_panel, list_largest_groups
from pgdbscan.plotting.view import View, compute_layout

_MAX_FACET_COUNT = 24
_FALLBACK_FACET_COUNT = 12  # the groups that are drawn by default if there are too many
_MAX_FILTER_OPTION_COUNT = 300
_MIN_FACET_RATIO, _MIN_RATIO, _MAX_RATIO = 0.62, 0.76, 2.6  # of the view's width to its height


class MapOptions(NamedTuple):
    title: str | None
    where: str | None
    bbox: Floats | None
    facet: str | bool | None
    label_count: int | None
    tile_server: TileServer | None
    is_html: bool


class Scene(NamedTuple):
    map_data: MapData
    view: View
    colors: Indexes  # see `choose_colors`
    panels: list[Panel]  # for HTML, all rows and then the options of the filter
    is_faceted: bool
    outside_count: int
    title: str
    notes: list[str]  # the lines under the title
    warnings: list[str]


def build_scene(map_data: MapData, options: MapOptions) -> Scene:
    map_data, view = compute_layout(map_data, options.bbox, mercator=options.tile_server is not None)
    is_faceted = are_groups_overlapping(map_data, view) if options.facet is None else bool(options.facet)
    groups, warnings = _select_groups(map_data, options, is_faceted)
    if options.bbox is None:
        min_ratio = _MIN_FACET_RATIO if len(groups) > 1 else _MIN_RATIO
        view = view.expand_to_ratio(float(np.clip(np.divide(*view.size), min_ratio, _MAX_RATIO)))
    source, is_in_view = map_data.source, view.contains(map_data.xy)
    if not is_in_view.any():
        raise InputError(
            f"bbox contains no row of {source.name}", "Pass (xmin, ymin, xmax, ymax) in the source's coordinates."
        )
    panels = [build_panel(map_data, is_in_view, group) for group in groups]
    outside_count = int(np.count_nonzero(~is_in_view))
    clauses = [source.description]
    if source.group_names:
        clauses.append(f"by {source.group_title}")
    if options.where:
        clauses.append(f"where {options.where}")
    counts = format_counts(len(map_data.xy), len(map_data.cluster_ids), outside_count)
    notes = [format_value("; ".join(clauses)), counts, *warnings]
    if options.tile_server:
        notes.append(format_value(options.tile_server.attribution))
    title = format_value(options.title or source.name.removeprefix("public."))
    return Scene(
        map_data, view, choose_colors(map_data, view), panels, is_faceted, outside_count, title, notes, warnings
    )


def format_counts(row_count: int, cluster_count: int, outside_count: int) -> str:
    outside = f", {outside_count:,} outside the view" if outside_count else ""
    return f"{format_count(cluster_count, 'cluster')} in {format_count(row_count, 'row')}{outside}"


def _select_groups(map_data: MapData, options: MapOptions, is_faceted: bool) -> tuple[list[int | None], list[str]]:
    """Return the group index of each panel, where None is all rows, and a warning if groups are omitted."""
    source, group_count = map_data.source, len(map_data.source.group_names)
    if options.facet and not group_count:
        raise InputError("facet=True needs a run with group_by", "Name a column, or omit facet.")
    if options.is_html:
        max_count = _MAX_FILTER_OPTION_COUNT
    elif not is_faceted:
        return [None], []
    else:
        max_count = _MAX_FACET_COUNT if options.facet or group_count <= _MAX_FACET_COUNT else _FALLBACK_FACET_COUNT
    warnings = []
    if group_count > max_count:
        if options.facet:
            raise InputError(
                f"facet {source.group_title} has {group_count:,} values, and the limit is {max_count}",
                "Select fewer values with where, or choose another column.",
            )
        action = "can be selected" if options.is_html else "are drawn"
        warnings.append(
            f"Only the {max_count} largest of {group_count:,} groups {action}. Filter the rows to see others."
        )
    groups = list_largest_groups(map_data, max_count)
    return ([None, *groups] if options.is_html else [*groups]), warnings
