"""`plot`: draw stored labels, a result, a comparison or a fitted estimator as a map."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast, runtime_checkable

import numpy as np

from pgdbscan.api.plot_comparison import ComparisonInput, read_comparison
from pgdbscan.api.results import BaseResult, list_label_warnings
from pgdbscan.common.arrays import Floats
from pgdbscan.common.errors import InputError
from pgdbscan.common.formatting import append_warnings
from pgdbscan.common.labeled_geometries import LabeledGeometries
from pgdbscan.common.parameters import LabelParameters, parse_boolean, parse_integer, parse_number, parse_text
from pgdbscan.common.paths import FilePath
from pgdbscan.plotting.basemap import parse_basemap
from pgdbscan.plotting.chart import build_chart, render_figure
from pgdbscan.plotting.files import IMAGE_SUFFIXES, check_plot_path, is_html_path
from pgdbscan.plotting.map_data import MapData, convert_labeled_geometries
from pgdbscan.plotting.reading import RowSelection, read_stored_labels, read_tooltips, read_unwritten_labels
from pgdbscan.plotting.scene import MapOptions, build_scene, format_counts
from pgdbscan.postgres.plan import LabelVerification, StoredRunPlan
from pgdbscan.postgres.planning import open_planned_session
from pgdbscan.postgres.session import Database, open_session

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from pgdbscan.api.cluster_result import RunResult
    from pgdbscan.api.compare import Comparison

_MAX_LABEL_COUNT = 100


@runtime_checkable
class Estimator(Protocol):
    def _get_labeled_geometries(self) -> LabeledGeometries: ...


class _MapInput(NamedTuple):
    map_data: MapData
    tooltips: dict[int, str]
    verification: LabelVerification = LabelVerification(False, None, False)


@dataclass(frozen=True)
class Picture(BaseResult):
    """A map. Unless it is an HTML file, it displays inline in a notebook.

    Attributes
    ----------
    path
        The file that was written, or None.
    rows
        The number of rows with coordinates.
    clusters
        The number of clusters.
    outside
        The number of rows outside the view.
    seconds
        The elapsed time.
    unlabeled_rows
        The number of rows that were added to the clustered source after its run, and were omitted.
        None if the labels were not verified.
    warnings
        How the source differs from its stored labels, and which groups were omitted.
    figure
        The matplotlib figure, or None for an HTML map.
    """

    path: str | None
    rows: int
    clusters: int
    outside: int
    seconds: float
    unlabeled_rows: int | None
    warnings: list[str]
    figure: "Figure | None" = field(repr=False, compare=False)

    def _repr_html_(self) -> str | None:
        return None if self.figure else super()._repr_html_()  # A notebook would prefer HTML to the image.

    def _repr_png_(self) -> bytes | None:
        return render_figure(self.figure, "png") if self.figure else None

    def __str__(self) -> str:
        location = f"\nThe map is in {self.path}" if self.path else ""
        return append_warnings(format_counts(self.rows, self.clusters, self.outside) + location, self.warnings)


def plot(
    db: "Database | Estimator",
    labels: "str | RunResult | Comparison | FilePath | None" = None,
    path: FilePath | None = None,
    *,
    title: str | None = None,
    where: str | None = None,
    bbox: Sequence[float] | None = None,
    facet: str | bool | None = None,
    label_top: int | None = None,
    basemap: bool | str = False,
    attribution: str | None = None,
    column: str | None = None,
    overwrite: bool = False,
    trust: bool = False,
    allow_stale: bool = False,
) -> Picture:
    """Draw the clusters as a map.

    Parameters
    ----------
    db
        A connection string, a psycopg 3 connection, or a SQLAlchemy URL, engine, connection or session.
        Or a fitted estimator, in which case the second argument is `path`.
    labels
        A label table, a source table with a label column, or the result of `cluster`, `hdbscan` or `optics`.
        Or the table or the result of `compare_runs`.
    path
        A .png or .svg file, or an interactive .html file that needs no network. Default: write nothing.
    title
        Default: the name of the labels.
    where
        Draw only the rows that match this SQL filter on the source's columns.
    bbox
        The view, as (xmin, ymin, xmax, ymax) in the source's coordinates. Default: the rows, without outliers.
    facet
        A column with one panel for each value, True for the run's groups, or False for a single map.
        Default: the run's groups, if their clusters overlap.
    label_top
        How many of the largest clusters show their rank and row count. Default: 10, or 3 for each of several panels.
    basemap
        Map tiles under the rows: True for OpenStreetMap, or a URL with {z}, {x} and {y}.
    attribution
        The credit for the tiles of a `basemap` URL. Default: its host name.
    column
        The label column, if the table has several.
    overwrite
        Replace the file if it exists.
    trust
        Follow the run metadata of another role, even if that runs its SQL with the caller's privileges.
    allow_stale
        Use the labels even if clustered rows have changed or were deleted.

    Returns
    -------
    Picture
        The figure, the path and the counts.

    Raises
    ------
    InputError
        If an argument, a privilege or the data is wrong.
    DatabaseError
        If the connection or the server fails.

    Examples
    --------
    >>> pgdbscan.plot(db, "crime_labels", "map.png", facet="year")
    """
    start_time = perf_counter()
    if isinstance(db, Estimator) and path is None:
        labels, path = None, cast(Any, labels)
    overwrite = parse_boolean("overwrite", overwrite)
    output_path = check_plot_path(path, (*IMAGE_SUFFIXES, ".html"), overwrite=overwrite)
    options = MapOptions(
        title=None if title is None else parse_text("title", title),
        where=None if where is None else parse_text("where", where),
        bbox=None if bbox is None else _parse_bbox(bbox),
        facet=facet if facet is None or isinstance(facet, bool) else parse_text("facet", facet),
        label_count=None if label_top is None else _parse_label_count(label_top),
        tile_server=parse_basemap(basemap, None if attribution is None else parse_text("attribution", attribution)),
        is_html=is_html_path(output_path),
    )
    if isinstance(db, Estimator):
        map_input = _read_estimator(db, labels, options)
    else:
        parameters = LabelParameters(labels=cast(Any, labels), column=column, trust=trust, allow_stale=allow_stale)
        if labels is None or isinstance(db, BaseResult):
            raise InputError(
                "plot needs a database and labels, or a fitted estimator",
                'Call plot(db, "label_table"), plot(db, result) or plot(estimator).',
            )
        if comparison := read_comparison(db, parameters):
            return _plot_comparison(comparison, options, output_path, start_time)
        map_input = _read_database(db, parameters, options)

    scene, figure = build_scene(map_input.map_data, options), None
    if output_path and options.is_html:
        from pgdbscan.plotting.html_map import draw_html_map

        draw_html_map(scene, options, map_input.tooltips, output_path)
    else:
        from pgdbscan.plotting.image import draw_image

        figure = build_chart(draw_image(scene, options), output_path).figure
    return Picture(
        str(output_path) if output_path else None, len(scene.map_data.xy), len(scene.map_data.cluster_ids),
        scene.outside_count, perf_counter() - start_time, map_input.verification.unlabeled_row_count,
        list_label_warnings(map_input.verification) + scene.warnings, figure,
    )  # fmt: skip


def _plot_comparison(comparison: ComparisonInput, options: MapOptions, path: Path | None, start_time: float) -> Picture:
    from pgdbscan.plotting.comparison import draw_comparison

    figure, row_count, outside_count = draw_comparison(*comparison, options)
    chart, cluster_count = build_chart(figure, path), len(comparison.changes)
    return Picture(chart.path, row_count, cluster_count, outside_count, perf_counter() - start_time, None, [], figure)


def _read_estimator(estimator: Estimator, labels: object, options: MapOptions) -> _MapInput:
    rows = estimator._get_labeled_geometries()
    if labels is not None or options.where or options.facet not in (None, True, False, rows.group_title):
        raise InputError(
            "labels, where and a facet other than group_by need a database, and an estimator has none",
            "Use bbox to select an area, and facet=True for the estimator's groups.",
        )
    return _MapInput(convert_labeled_geometries(rows, "Clusters"), {})


def _read_database(db: Database, parameters: LabelParameters, options: MapOptions) -> _MapInput:
    selection = RowSelection(options.where, options.facet if isinstance(options.facet, str) else None)
    if hasattr(parameters.labels, "_plan"):  # An isinstance test would import numba.
        result = cast("RunResult", parameters.labels)
        parameters = replace(parameters, labels=result.output or "")
        if result.output is None or not _has_stored_run(db, result, parameters):
            is_usable = result._concatenate_in_key_order(chunk.rows.is_usable for chunk in result._chunks)
            with open_session(db, writes=False) as session:
                arrays = result.keys, result.labels, is_usable
                return _MapInput(read_unwritten_labels(session.connection, result._plan, selection, *arrays), {})
    request = parameters.build_request()
    with open_planned_session(db, StoredRunPlan, "_plan_stored_run", request, work_mem="256MB") as (session, plan):
        map_data = read_stored_labels(session.connection, plan, selection)
        tooltips = read_tooltips(session.connection, plan) if options.is_html else {}
    return _MapInput(map_data, tooltips, plan.verification)


def _has_stored_run(db: Database, result: "RunResult", parameters: LabelParameters) -> bool:
    """Return whether the output of `result` still has its parameters, which a later run may have replaced."""
    with open_planned_session(db, StoredRunPlan, "_plan_stored_run", parameters.build_request()) as (_, stored_plan):
        stored_run, own_run = (
            (
                plan.source.name,
                plan.source.group_columns,
                plan.scan.select_sql,
                plan.scan.where_sql,
                plan.dbscan,
                plan.hierarchy,
            )
            for plan in (stored_plan, result._plan)
        )
    return stored_run == own_run


def _parse_bbox(bbox: object) -> Floats:
    values = list(bbox) if isinstance(bbox, Iterable) and not isinstance(bbox, str) else []
    if len(values) != 4:
        raise InputError(f"bbox must be four numbers, got {bbox!r}", "Pass (xmin, ymin, xmax, ymax).")
    return np.array([parse_number("bbox", value) for value in values])


def _parse_label_count(label_top: object) -> int:
    if not 0 <= (count := parse_integer("label_top", label_top)) <= _MAX_LABEL_COUNT:
        raise InputError(f"label_top must be from 0 to {_MAX_LABEL_COUNT}, got {count}", "Pass 0 for no labels.")
    return count
