"""`assign`. The work is in `sql/analysis/assignment.sql`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from psycopg.rows import tuple_row

from pgdbscan.api.frames import build_label_frame
from pgdbscan.api.results import BaseResult, format_output_name, list_label_warnings
from pgdbscan.common.arrays import Indexes
from pgdbscan.common.formatting import append_warnings, list_invalid_row_warnings
from pgdbscan.common.parameters import Columns, LabelParameters, OnInvalid
from pgdbscan.kernels.records import KINDS
from pgdbscan.postgres.plan import AssignmentPlan, SourcePlan
from pgdbscan.postgres.planning import Source, open_planned_session
from pgdbscan.postgres.session import Database
from pgdbscan.postgres.statements import Connection, execute, fetch_rows

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False)
class Assignment(BaseResult):
    """The counts of the new rows, and their `keys` and `labels` in key order.

    Attributes
    ----------
    labels
        The cluster id of each new row, or -1 for none.
    invalid_rows
        With `on_invalid="skip"`, how many of the skipped rows are invalid, by reason.
    unlabeled_rows
        The number of rows that were added to the clustered source after its run, and were left out.
        None if the labels were not verified.
    """

    rows: int
    assigned: int
    noise: int
    skipped: int
    invalid_rows: dict[str, int]
    output: str | None
    seconds: float
    unlabeled_rows: int | None
    warnings: list[str]
    keys: NDArray[Any] = field(repr=False)
    labels: Indexes = field(repr=False)
    _kinds: NDArray[np.uint8] = field(repr=False)
    _key_names: tuple[str, ...] = field(repr=False)

    def to_frame(self) -> "DataFrame":
        """Return `cluster_id` and `kind`, indexed by key. Needs the `frames` extra."""
        return build_label_frame(self._key_names, self.keys, self.labels, self._kinds, {})

    def __str__(self) -> str:
        counts = f"{self.assigned:,} assigned, {self.noise:,} noise, {self.skipped:,} skipped"
        return append_warnings(f"Of {self.rows:,} new rows: {counts}\n{format_output_name(self.output)}", self.warnings)


def assign(
    db: Database,
    labels: str,
    source: Source,
    *,
    into: str | None = None,
    geom: str | None = None,
    key: Columns | None = None,
    keyless: bool = False,
    on_invalid: OnInvalid = "error",
    where: str | None = None,
    derive: Mapping[str, str] | None = None,
    include: Columns | None = None,
    column: str | None = None,
    overwrite: bool = False,
    trust: bool = False,
    allow_stale: bool = False,
) -> Assignment:
    """Give each new row the cluster of its core neighbor with the smallest key.

    With labels of `hdbscan` or `optics`, it gets the cluster of its nearest row, if within the cluster's max_eps.

    Distances are defined as in the run that wrote `labels`, and no existing label changes. `geom`, `key`,
    `where`, `derive` and `include` refer to the new rows.

    Parameters
    ----------
    db
        A connection string, a psycopg 3 connection, or a SQLAlchemy URL, engine, connection or session.
    labels
        A label table, or a source table with a label column.
    source
        A relation name, a `psycopg.sql` query, or a SQLAlchemy select, table or mapped class.
    into
        The table to write the new labels to.
    geom
        The geometry or geography column. Default: the only one.
    key
        The columns that identify a row. Default: the primary key, a unique index, or id, fid or gid.
    keyless
        Use no key, and copy the source's columns to `into`. Default: only if no key is found.
    on_invalid
        "error", or "skip" to skip and count rows with an invalid geometry, weight or time, such as POINT(181 91).
    where
        A SQL filter.
    derive
        Computed columns, as SQL expressions by name.
    include
        Columns to copy to `into`.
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
    Assignment
        The counts, and the keys and labels of the new rows.

    Raises
    ------
    InputError
        If an argument, a privilege or the data is wrong.
    DatabaseError
        If the connection or the server fails.

    Examples
    --------
    >>> pgdbscan.assign(db, "crime_labels", "todays_crimes", into="todays_labels")
    """
    parameters = LabelParameters(
        labels=labels, into=into, geom=geom, key=key, where=where, derive=derive, include=include,
        keyless=keyless, on_invalid=on_invalid,
        column=column, overwrite=overwrite, trust=trust, allow_stale=allow_stale,
    )  # fmt: skip
    request, start_time = parameters.build_request(), perf_counter()
    with open_planned_session(db, AssignmentPlan, "_assign", request, writes=True, source=source, work_mem="256MB") as (
        session,
        plan,
    ):
        keys, cluster_ids, kinds = _read_assigned_labels(session.connection, plan.source)
        execute(session.connection, f"DROP TABLE {plan.source.copy_table}")
    counts, verification = plan.assignment_counts, plan.verification
    invalid_rows = plan.source.invalid_row_counts
    warnings = list_invalid_row_warnings(invalid_rows) + list_label_warnings(verification)
    return Assignment(
        counts.rows, counts.assigned, counts.noise, counts.skipped, invalid_rows, plan.target_table,
        perf_counter() - start_time, verification.unlabeled_row_count, warnings, keys, cluster_ids, kinds,
        plan.source.key_names,
    )  # fmt: skip


def _read_assigned_labels(
    connection: Connection, source: SourcePlan
) -> tuple[NDArray[Any], Indexes, NDArray[np.uint8]]:
    aliases = ", ".join(column.alias for column in source.key_columns)
    query = f"SELECT coalesce(cluster_id, -1), kind, {aliases} FROM {source.copy_table} ORDER BY {source.key_order_sql}"
    rows = fetch_rows(connection, query, tuple_row)
    key_dtype = np.int64 if source.is_integer_key else object
    keys = np.fromiter((row[2] if len(row) == 3 else row[2:] for row in rows), key_dtype, len(rows))
    cluster_ids = np.fromiter((row[0] for row in rows), np.int32, len(rows))
    return keys, cluster_ids, np.fromiter((KINDS.index(row[1]) for row in rows), np.uint8, len(rows))
