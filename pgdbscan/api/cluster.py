"""`cluster`: DBSCAN on a table, a view or a query."""

from collections.abc import Mapping
from concurrent.futures import Executor
from datetime import timedelta

from pgdbscan.api.cluster_result import Result
from pgdbscan.api.run import run_clustering
from pgdbscan.common.parameters import ClusterParameters, Columns, KeepIds, OnInvalid
from pgdbscan.common.progress import ProgressCallback
from pgdbscan.common.resources import Engine, parse_resources
from pgdbscan.postgres.planning import Source
from pgdbscan.postgres.session import Database


def cluster(
    db: Database,
    source: Source,
    eps: float | str,
    minpoints: int,
    *,
    geom: str | None = None,
    key: Columns | None = None,
    keyless: bool = False,
    on_invalid: OnInvalid = "error",
    where: str | None = None,
    derive: Mapping[str, str] | None = None,
    group_by: Columns | None = None,
    weight: str | None = None,
    time: str | None = None,
    time_eps: str | float | timedelta | None = None,
    use_z: bool = False,
    z: str | None = None,
    z_unit: str | None = None,
    border: bool = True,
    min_cluster_size: int | None = None,
    measure: str | None = None,
    into: str | None = None,
    include: Columns | None = None,
    column: str | None = None,
    kind_column: str | None = None,
    overwrite: bool = False,
    keep_ids: KeepIds = False,
    force: bool = False,
    engine: Engine = "auto",
    jobs: int | None = None,
    memory_limit: int | str | None = None,
    executor: Executor | None = None,
    send_password: bool = False,
    progress: ProgressCallback | None = None,
    dry_run: bool = False,
) -> Result:
    """Run exact DBSCAN on the rows of a table, view or query.

    The labels go to the table `into`, to a `column` of the source, or only to the result. A run that fails
    changes nothing.

    Parameters
    ----------
    db
        A connection string, a psycopg 3 connection, or a SQLAlchemy URL, engine, connection or session.
    source
        A relation name, a `psycopg.sql` query, or a SQLAlchemy select, table or mapped class.
    eps
        The maximum distance between neighbors: 150, "150m" or "0.01deg".
    minpoints
        The number of neighbors, including the row itself, that makes a row core.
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
        Columns whose values must be equal for rows to be neighbors.
    weight
        A numeric column. A row is core if the weights of its neighbors reach `minpoints`.
    time
        A date, timestamp or numeric column in which neighbors must also be close.
    time_eps
        The maximum difference in `time` between neighbors, such as "10min".
    use_z
        Measure in 3-D, with the Z coordinate of the geometry.
    z
        Measure in 3-D, with heights from this column.
    z_unit
        The unit of `z`: "m", "km", "ft", "mi" or "nmi". Default: meters on the spheroid, otherwise coordinate units.
    border
        If false, border rows are noise (DBSCAN*).
    min_cluster_size
        Clusters with fewer rows become noise.
    measure
        "planar" or "spheroid", to override the default for projected data.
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
    engine
        "auto", "index" or "grid". All give the same labels.
    jobs
        The number of threads and reading connections. Default: one per processor.
    memory_limit
        A size such as "2GB". Rows that need more are clustered in tiles. Default: half of the free memory.
    executor
        Runs the tiles, for example on Dask workers.
    send_password
        Include the connection's secrets in tasks for remote workers.
    progress
        A function that is called with each `Progress`.
    dry_run
        Cluster the rows and match their ids, but write nothing. The result's `dry_run` has the plan.

    Returns
    -------
    Result
        The counts, and the keys and labels as arrays.

    Raises
    ------
    InputError
        If an argument, a privilege or the data is wrong.
    DatabaseError
        If the connection or the server fails.

    Examples
    --------
    >>> pgdbscan.cluster(db, "crimes", eps="150m", minpoints=30, into="crime_labels")
    """
    parameters = ClusterParameters(
        eps=eps, minpoints=minpoints, geom=geom, key=key, where=where, derive=derive, group_by=group_by,
        keyless=keyless, on_invalid=on_invalid,
        weight=weight, time=time, time_eps=time_eps, use_z=use_z, z=z, z_unit=z_unit, border=border,
        min_cluster_size=min_cluster_size, measure=measure, into=into, include=include, column=column,
        kind_column=kind_column, overwrite=overwrite, keep_ids=keep_ids, force=force,
    )  # fmt: skip
    request = parameters.build_request()
    resources = parse_resources(engine, jobs, progress, memory_limit, executor, send_password, dry_run)
    return run_clustering(db, source, request, resources, Result)
