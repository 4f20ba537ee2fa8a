"""`compare_runs`. The work is in `sql/analysis/comparison.sql`."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import TYPE_CHECKING, Any

from pgdbscan.api.frames import import_frame_package
from pgdbscan.api.results import BaseResult, decode_geometries, list_label_warnings
from pgdbscan.common.formatting import append_warnings
from pgdbscan.common.parameters import ComparisonParameters
from pgdbscan.postgres.crs import read_crs
from pgdbscan.postgres.plan import ComparisonPlan
from pgdbscan.postgres.planning import open_planned_session
from pgdbscan.postgres.session import Database
from pgdbscan.postgres.statements import execute, fetch_dicts

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

_CHANGE_NAMES = ("persisted", "born", "retired", "split", "merged")
_INTEGER_COLUMNS = ("old_id", "new_id", "old_size", "new_size")
_GEOMETRY_COLUMNS = ("old_center", "new_center")


@dataclass(frozen=True)
class Comparison(BaseResult):
    """How the clusters of two runs correspond.

    Attributes
    ----------
    changes
        One dict for each match or unmatched cluster, with old_id, new_id, old_size, new_size, shift, change,
        and the shapely points old_center and new_center. The values of a missing side are None.
    counts
        The number of changes that are persisted, born, retired, split and merged.
    adjusted_rand_index
        The agreement of the labels, with all unclustered rows as one class. None unless both runs have the same rows.
    changed_kind
        The number of rows whose kind differs. None unless both runs have the same rows, and store their kinds.
    """

    changes: list[dict[str, Any]] = field(repr=False)
    counts: dict[str, int]
    adjusted_rand_index: float | None
    changed_kind: int | None
    output: str | None
    seconds: float
    warnings: list[str]
    _crs: str | None = field(repr=False)

    def as_dict(self) -> dict[str, Any]:
        """Return every field, ready for JSON. A center is [x, y]."""
        changes = [
            change | {name: change[name] and list(change[name].coords[0]) for name in _GEOMETRY_COLUMNS}
            for change in self.changes
        ]
        return super().as_dict() | {"changes": changes}

    def to_frame(self) -> "GeoDataFrame":
        """Return the changes. The active geometry is `new_center`. Needs the `frames` extra."""
        geopandas = import_frame_package("geopandas")
        frame = geopandas.GeoDataFrame(self.changes, columns=[*_INTEGER_COLUMNS, "shift", "change", *_GEOMETRY_COLUMNS])
        frame = frame.astype(dict.fromkeys(_INTEGER_COLUMNS, "Int64") | {"shift": float})
        centers = {name: geopandas.GeoSeries(frame[name], crs=self._crs) for name in _GEOMETRY_COLUMNS}
        return frame.assign(**centers).set_geometry("new_center")

    def _select_displayed_fields(self) -> dict[str, Any]:
        return super().as_dict()

    def __str__(self) -> str:
        lines = ["Clusters: " + ", ".join(f"{count:,} {name}" for name, count in self.counts.items())]
        if self.adjusted_rand_index is not None:
            lines.append(f"Adjusted Rand index: {self.adjusted_rand_index:.4f}")
        if self.changed_kind is not None:
            lines.append(f"Rows that changed kind: {self.changed_kind:,}")
        lines.append(f"The comparison is in {self.output}" if self.output else "Nothing was written")
        return append_warnings("\n".join(lines), self.warnings)


def compare_runs(
    db: Database,
    old_labels: str,
    new_labels: str | None = None,
    *,
    into: str | None = None,
    old_group: Mapping[str, object] | None = None,
    new_group: Mapping[str, object] | None = None,
    old_column: str | None = None,
    new_column: str | None = None,
    overwrite: bool = False,
    trust: bool = False,
    allow_stale: bool = False,
) -> Comparison:
    """Match the clusters of two runs, or of two groups of one run, by their location.

    Parameters
    ----------
    db
        A connection string, a psycopg 3 connection, or a SQLAlchemy URL, engine, connection or session.
    old_labels, new_labels
        Each a label table, or a source table with a label column. `new_labels` defaults to `old_labels`.
    into
        The table to write the comparison to.
    old_group, new_group
        Compare only the rows with these values of group_by columns, such as `{"year": 2013}`.
    old_column, new_column
        The label column, if that table has several.
    overwrite
        Allow replacing a target that holds other data.
    trust
        Follow the run metadata of another role, even if that runs its SQL with the caller's privileges.
    allow_stale
        Use the labels even if clustered rows have changed or were deleted.

    Returns
    -------
    Comparison
        One dict for each match or unmatched cluster.

    Raises
    ------
    InputError
        If an argument, a privilege or the data is wrong.
    DatabaseError
        If the connection or the server fails.

    Examples
    --------
    >>> pgdbscan.compare_runs(db, "labels_2013", "labels_2014", into="differences").counts
    """
    parameters = ComparisonParameters(
        old_labels=old_labels, new_labels=new_labels, into=into, old_group=old_group, new_group=new_group,
        old_column=old_column, new_column=new_column, overwrite=overwrite, trust=trust, allow_stale=allow_stale,
    )  # fmt: skip
    request, writes, start_time = parameters.build_request(), into is not None, perf_counter()
    planned_session = open_planned_session(
        db, ComparisonPlan, "_compare_runs", request, writes=writes, work_mem="256MB"
    )
    with planned_session as (session, plan):
        comparison = plan.comparison
        changes = fetch_dicts(session.connection, comparison.changes_query)
        if comparison.temporary_table:
            execute(session.connection, f"DROP TABLE {comparison.temporary_table}")
        crs = read_crs(session.connection, plan.postgis_schema, plan.summary_srid)
    decode_geometries(changes, _GEOMETRY_COLUMNS)
    counts = Counter(change["change"] for change in changes)
    warnings = [warning for verification in comparison.verifications for warning in list_label_warnings(verification)]
    return Comparison(
        changes, {name: counts[name] for name in _CHANGE_NAMES}, comparison.adjusted_rand_index,
        comparison.changed_kind, plan.target_table, perf_counter() - start_time, list(dict.fromkeys(warnings)),
        crs.definition or crs.proj_string,
    )  # fmt: skip
