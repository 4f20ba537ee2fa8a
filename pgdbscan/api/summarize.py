"""`summarize`. The work is in `sql/analysis/summary.sql`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal

from pgdbscan.api.frames import import_frame_package
from pgdbscan.api.results import BaseResult, decode_geometries, list_label_warnings
from pgdbscan.common.formatting import append_warnings, format_table
from pgdbscan.common.parameters import Columns, LabelParameters
from pgdbscan.postgres.crs import read_crs
from pgdbscan.postgres.plan import SummaryPlan
from pgdbscan.postgres.planning import open_planned_session
from pgdbscan.postgres.session import Database
from pgdbscan.postgres.statements import fetch_dicts

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

_GEOMETRY_COLUMNS = ("center", "outline")
_MAX_PRINTED_CLUSTERS = 10


@dataclass(frozen=True)
class Summary(BaseResult):
    """The statistics and geometries of each cluster.

    Attributes
    ----------
    clusters
        One dict for each cluster, ordered by cluster_id. Its center and outline are shapely objects.
    unlabeled_rows
        The number of rows that were added to the clustered source after its run, and were left out.
        None if the labels were not verified.
    """

    clusters: list[dict[str, Any]] = field(repr=False)
    output: str | None
    seconds: float
    unlabeled_rows: int | None
    warnings: list[str]
    _column_names: tuple[str, ...] = field(repr=False)
    _crs: str | None = field(repr=False)

    def largest(self, count: int) -> list[dict[str, Any]]:
        """Return the `count` clusters with the most rows."""
        return sorted(self.clusters, key=lambda cluster: -cluster["size"])[:count]

    def as_dict(self) -> dict[str, Any]:
        """Return everything except the outlines, ready for JSON. A center is [x, y]."""
        clusters = [
            _drop_geometries(cluster) | {"center": cluster["center"] and list(cluster["center"].coords[0])}
            for cluster in self.clusters
        ]
        return {"clusters": clusters} | super().as_dict()

    def to_frame(self) -> "GeoDataFrame":
        """Return the clusters by cluster_id. The active geometry is `outline`. Needs the `frames` extra."""
        geopandas = import_frame_package("geopandas")
        frame = geopandas.GeoDataFrame(self.clusters, columns=self._column_names).set_index("cluster_id")
        geometries = {name: geopandas.GeoSeries(frame.pop(name), crs=self._crs) for name in ("outline", "center")}
        return frame.assign(**geometries).set_geometry("outline")

    def _select_displayed_fields(self) -> dict[str, Any]:
        clusters = [_drop_geometries(cluster) for cluster in self.largest(len(self.clusters))]
        return {"clusters": clusters} | super().as_dict()

    def __str__(self) -> str:
        rows = [_drop_geometries(cluster) for cluster in self.largest(_MAX_PRINTED_CLUSTERS)]
        table = f"The largest {len(rows)} of {len(self.clusters):,} clusters:\n{format_table(rows)}"
        written = f"The summary is in {self.output}" if self.output else "Nothing was written"
        return append_warnings(f"{table if rows else 'There are no clusters'}\n{written}", self.warnings)


def summarize(
    db: Database,
    labels: str,
    *,
    into: str | None = None,
    count_by: Columns | None = None,
    aggregates: Mapping[str, str] | None = None,
    outline: Literal["close", "convex"] = "close",
    column: str | None = None,
    overwrite: bool = False,
    trust: bool = False,
    allow_stale: bool = False,
) -> Summary:
    """Compute the size, center, outline and area of each cluster.

    Labels of `hdbscan` add stability, min_eps and max_eps, and labels of `optics` add min_eps and max_eps.

    Parameters
    ----------
    db
        A connection string, a psycopg 3 connection, or a SQLAlchemy URL, engine, connection or session.
    labels
        A label table, or a source table with a label column.
    into
        The table to write the summary to.
    count_by
        Columns whose values are counted for each cluster.
    aggregates
        Further columns, as SQL aggregates by name.
    outline
        "close" follows the cluster to about eps, or its own max_eps, and "convex" is its convex hull.
    column
        The label column, if the table has several.
    overwrite
        Allow replacing a target that holds other data.
    trust
        Follow the run metadata of another role, even if that runs its SQL with the caller's privileges.
    allow_stale
        Use the labels even if clustered rows have changed or were deleted.

    Returns
    -------
    Summary
        One dict for each cluster.

    Raises
    ------
    InputError
        If an argument, a privilege or the data is wrong.
    DatabaseError
        If the connection or the server fails.

    Examples
    --------
    >>> pgdbscan.summarize(db, "quake_labels", aggregates={"strongest": "max(mag)"}).largest(3)
    """
    parameters = LabelParameters(
        labels=labels, into=into, count_by=count_by, aggregates=aggregates, outline=outline, column=column,
        overwrite=overwrite, trust=trust, allow_stale=allow_stale,
    )  # fmt: skip
    request, writes, start_time = parameters.build_request(), into is not None, perf_counter()
    with open_planned_session(db, SummaryPlan, "_summarize", request, writes=writes, work_mem="256MB") as (
        session,
        plan,
    ):
        clusters = fetch_dicts(session.connection, plan.summary_query)
        crs = read_crs(session.connection, plan.postgis_schema, plan.summary_srid)
    decode_geometries(clusters, _GEOMETRY_COLUMNS)
    unlabeled_row_count, warnings = (plan.verification.unlabeled_row_count, list_label_warnings(plan.verification))
    return Summary(
        clusters, plan.target_table, perf_counter() - start_time, unlabeled_row_count, warnings,
        plan.summary_column_names, crs.definition or crs.proj_string,
    )  # fmt: skip


def _drop_geometries(cluster: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in cluster.items() if name not in _GEOMETRY_COLUMNS}
