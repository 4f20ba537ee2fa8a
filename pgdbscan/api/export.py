"""`export`: write labeled rows, an assignment or a summary to a file."""

from dataclasses import dataclass, replace
from time import perf_counter

from pgdbscan.api.results import BaseResult, list_label_warnings
from pgdbscan.common.formatting import append_warnings, format_count
from pgdbscan.common.parameters import LabelParameters, parse_boolean
from pgdbscan.common.paths import FilePath, FileReplacement, check_writable
from pgdbscan.common.progress import Progress, ProgressCallback, parse_progress
from pgdbscan.io.diagnostics import FileDiagnostics
from pgdbscan.io.formats import detect_format
from pgdbscan.io.writers.destination import Destination
from pgdbscan.postgres.plan import FilePlan
from pgdbscan.postgres.planning import open_planned_session
from pgdbscan.postgres.session import Database


@dataclass(frozen=True)
class Exported(BaseResult):
    """A file that was written.

    Attributes
    ----------
    path
        The path of the file.
    rows
        The number of rows written.
    clusters
        The number of clusters.
    unlabeled_rows
        The number of rows that were added to the source after the run, and were omitted.
    warnings
        What was omitted, renamed or converted.
    seconds
        The elapsed time.
    """

    path: str
    rows: int
    clusters: int
    unlabeled_rows: int
    warnings: list[str]
    seconds: float

    def __str__(self) -> str:
        rows, clusters = format_count(self.rows, "row"), format_count(self.clusters, "cluster")
        return append_warnings(f"Wrote {rows}, with {clusters}, to {self.path}", self.warnings)


def export(
    db: Database,
    labels: str,
    path: FilePath,
    *,
    column: str | None = None,
    overwrite: bool = False,
    trust: bool = False,
    allow_stale: bool = False,
    progress: ProgressCallback | None = None,
) -> Exported:
    """Write the source's rows, with `cluster_id` and `kind`, to a file.

    The further columns of a label table of `hdbscan` or `optics`, such as `probability`, are written too.
    A summary is written with its outlines as the geometry.

    Parameters
    ----------
    db
        A connection string, a psycopg 3 connection, or a SQLAlchemy URL, engine, connection or session.
    labels
        A label table, a source table with a label column, or a table that `assign` or `summarize` wrote.
    path
        The file. Its suffix selects CSV, GeoJSON, newline-delimited GeoJSON, GeoParquet, FlatGeobuf,
        GeoPackage or Shapefile.
    column
        The label column, if the table has several.
    overwrite
        Replace the file if it exists.
    trust
        Follow the run metadata of another role, even if that runs its SQL with the caller's privileges.
    allow_stale
        Use the labels even if clustered rows have changed or were deleted.
    progress
        Called with a `Progress` at each step, and as rows are written.

    Returns
    -------
    Exported
        The path, the counts and any warnings.

    Raises
    ------
    InputError
        If an argument, a privilege or the data is wrong.
    DatabaseError
        If the connection or the server fails.

    Examples
    --------
    >>> pgdbscan.export(db, "crime_labels", "crimes.gpkg")
    """
    from pgdbscan.io.writers.dispatch import write_rows  # Lazily, because it loads pyarrow.

    request = LabelParameters(labels=labels, column=column, trust=trust, allow_stale=allow_stale).build_request()
    overwrite, report_progress = parse_boolean("overwrite", overwrite), parse_progress(progress)
    start_time = perf_counter()
    destination = Destination(*detect_format(path, for_writing=True), FileReplacement(), FileDiagnostics(unit="row"))
    for file in reversed(destination.list_files()):
        check_writable(file, overwrite=overwrite)
    report_progress(Progress("planning"))
    # The session ends first, because it may verify the labels again.
    with destination.replacement, open_planned_session(db, FilePlan, "_plan_file_rows", request) as (session, plan):
        counts = write_rows(session, plan, destination, report_progress)
    verification = replace(plan.verification, unlabeled_row_count=counts.unlabeled_row_count)
    warnings, seconds = (
        destination.diagnostics.warnings + list_label_warnings(verification),
        perf_counter() - start_time,
    )
    return Exported(str(destination.path), *counts, warnings, seconds)
