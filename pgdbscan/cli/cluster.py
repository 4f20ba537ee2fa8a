"""`pgdbscan cluster`."""

from typing import Annotated, Any, cast

import pgdbscan
from pgdbscan.cli import options
from pgdbscan.cli.dask import open_dask_executor
from pgdbscan.cli.database import Dsn, Local, resolve_dsn
from pgdbscan.cli.display import open_progress_bar, print_result
from pgdbscan.cli.options import create_option


def cluster(
    eps: Annotated[str, create_option("DISTANCE", "Radius of a neighborhood: 150m, 2km, 0.01deg, or CRS units.")],
    minpoints: options.Minpoints,
    table: options.Table = None,
    query: options.Query = None,
    into: options.Into = None,
    include: options.Include = None,
    column: options.Column = None,
    kind_column: options.KindColumn = None,
    overwrite: options.Overwrite = False,
    keep_ids: options.KeepIds = False,
    keep_ids_by: options.KeepIdsBy = None,
    force: options.Force = False,
    geom: options.Geom = None,
    key: options.Key = None,
    keyless: options.Keyless = False,
    on_invalid: options.OnInvalid = "error",
    where: options.Where = None,
    derive: options.Derive = None,
    group_by: options.GroupBy = None,
    weight: options.Weight = None,
    time: options.Time = None,
    time_eps: options.TimeEps = None,
    use_z: options.UseZ = False,
    z: options.Z = None,
    z_unit: options.ZUnit = None,
    border: options.Border = True,
    min_cluster_size: options.MinClusterSize = None,
    measure: options.Measure = None,
    engine: options.Engine = "auto",
    jobs: options.Jobs = None,
    memory_limit: options.MemoryLimit = None,
    dask: options.Dask = None,
    send_password: options.SendPassword = False,
    dry_run: options.DryRun = False,
    dsn: Dsn = None,
    local: Local = False,
    as_json: options.AsJson = False,
) -> None:
    """Cluster a table, a view or a query with DBSCAN."""
    source, database = options.parse_source(table, query), resolve_dsn(dsn, local)
    with open_dask_executor(dask) as executor, open_progress_bar() as progress:
        result = pgdbscan.cluster(
            database, source, eps, minpoints, geom=geom, key=key, where=where,
            keyless=keyless, on_invalid=cast(Any, on_invalid),
            derive=options.parse_derive(derive), group_by=group_by, weight=weight, time=time,
            time_eps=time_eps, use_z=use_z, z=z, z_unit=z_unit, border=border, min_cluster_size=min_cluster_size,
            measure=measure, into=into, include=include, column=column, kind_column=kind_column,
            overwrite=overwrite, keep_ids=cast(Any, keep_ids_by or keep_ids), force=force,
            engine=cast(Any, engine), jobs=jobs,
            memory_limit=memory_limit, executor=executor, send_password=send_password, progress=progress,
            dry_run=dry_run,
        )  # fmt: skip
    print_result(result, as_json=as_json)
