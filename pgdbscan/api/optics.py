"""`optics`: OPTICS on a table, a view or a query."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pgdbscan.algorithms.hierarchy.outputs import OpticsOutput
from pgdbscan.api.hierarchy_results import OpticsArrays
from pgdbscan.api.hierarchy_run import HierarchyResult, explain_dbscan_options
from pgdbscan.api.run import run_clustering
from pgdbscan.common.parameters import Columns, KeepIds, OnInvalid, OpticsParameters
from pgdbscan.common.progress import ProgressCallback
from pgdbscan.common.resources import parse_resources
from pgdbscan.postgres.planning import Source
from pgdbscan.postgres.session import Database


@dataclass(frozen=True, eq=False, kw_only=True)
class OpticsResult(HierarchyResult, OpticsArrays):
    """The counts and arrays of an OPTICS run. Arrays with one entry per row are in key order."""

    _output: OpticsOutput = field(repr=False)


@explain_dbscan_options
def optics(
    db: Database,
    source: Source,
    minpoints: int,
    *,
    max_eps: float | str | None = None,
    min_cluster_size: int | None = None,
    xi: float | None = None,
    eps: float | str | None = None,
    geom: str | None = None,
    key: Columns | None = None,
    keyless: bool = False,
    on_invalid: OnInvalid = "error",
    where: str | None = None,
    derive: Mapping[str, str] | None = None,
    group_by: Columns | None = None,
    weight: str | None = None,
    use_z: bool = False,
    z: str | None = None,
    z_unit: str | None = None,
    measure: str | None = None,
    into: str | None = None,
    include: Columns | None = None,
    column: str | None = None,
    kind_column: str | None = None,
    overwrite: bool = False,
    keep_ids: KeepIds = False,
    force: bool = False,
    jobs: int | None = None,
    memory_limit: int | str | None = None,
    progress: ProgressCallback | None = None,
    dry_run: bool = False,
) -> OpticsResult:
    """Run exact OPTICS on the points of a table, view or query.

    The labels go to the table `into`, with the columns `ordering`, `reachability` and `core_distance`, to a
    `column` of the source, or only to the result. A run that fails changes nothing.

    Parameters
    ----------
    db
        A connection string, a psycopg 3 connection, or a SQLAlchemy URL, engine, connection or session.
    source
        A relation name, a `psycopg.sql` query, or a SQLAlchemy select, table or mapped class.
    minpoints
        A row's core distance is to this nearest row, counting itself.
    max_eps
        Larger core distances and reachabilities are infinite: 500, "500m" or "0.01deg". Default: no limit.
    min_cluster_size
        The smallest number of rows, or total weight, of a cluster. Default: `minpoints`, or with `eps` no limit.
    xi
        The relative change in reachability that bounds a cluster. Default: 0.05, unless `eps` is given.
    eps
        Extract the clusters at this distance, as DBSCAN would, instead of by `xi`.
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
    group_by
        Columns whose values define groups. Each group is clustered separately.
    weight
        A numeric column. A row counts as that many coincident rows.
    use_z
        Measure in 3-D, with the Z coordinate of the geometry.
    z
        Measure in 3-D, with heights from this column.
    z_unit
        The unit of `z`: "m", "km", "ft", "mi" or "nmi". Default: meters on the spheroid, otherwise coordinate units.
    measure
        "planar" or "spheroid". Without any distance, the default for lon/lat and world projections is "spheroid".
    into
        The label table to write.
    include
        Columns to copy to `into`.
    column
        The column of the source to write cluster ids to.
    kind_column
        With `column`, a column for the kind: core, border, noise or skipped.
    overwrite
        Allow replacing a target that holds other data.
    keep_ids
        Clusters inherit the ids that they have in the output: by shared rows with True or "rows", or by the overlap
        of their footprints with "location".
    force
        Keep ids even if most rows were deleted, or most keys have another geometry.
    jobs
        The number of threads and reading connections. Default: one per processor.
    memory_limit
        A size such as "2GB". Rows that need more are refused. Default: half of the free memory.
    progress
        A function that is called with each `Progress`.
    dry_run
        Cluster the rows and match their ids, but write nothing. The result's `dry_run` has the plan.

    Returns
    -------
    OpticsResult
        The counts, and the keys, labels, ordering, reachability and core distances as arrays.

    Raises
    ------
    InputError
        If an argument, a privilege or the data is wrong, or the rows do not fit in memory.
    DatabaseError
        If the connection or the server fails.

    Examples
    --------
    >>> pgdbscan.optics(db, "crimes", minpoints=30, xi=0.05, into="valleys")
    """
    request = OpticsParameters(
        minpoints=minpoints, max_eps=max_eps, min_cluster_size=min_cluster_size, xi=xi, eps=eps,
        geom=geom, key=key, where=where, derive=derive, group_by=group_by, weight=weight, use_z=use_z, z=z,
        keyless=keyless, on_invalid=on_invalid,
        z_unit=z_unit,
        measure=measure, into=into, include=include, column=column, kind_column=kind_column, overwrite=overwrite,
        keep_ids=keep_ids, force=force,
    ).build_request()  # fmt: skip
    return run_clustering(
        db, source, request, parse_resources("auto", jobs, progress, memory_limit, dry_run=dry_run), OpticsResult
    )
