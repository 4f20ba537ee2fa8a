"""`pgdbscan suggest`, `summarize` and `assign`."""

from typing import Annotated, Any, cast

import pgdbscan
from pgdbscan.cli import options
from pgdbscan.cli.database import Dsn, Local, resolve_dsn
from pgdbscan.cli.display import open_progress_bar, print_result
from pgdbscan.cli.options import create_option, parse_definitions
from pgdbscan.plotting.files import IMAGE_SUFFIXES, check_plot_path


def suggest(
    minpoints: Annotated[list[int], create_option("N", "Minimum neighbors of a core row. Repeatable.")],
    table: options.Table = None,
    query: options.Query = None,
    clustered_share: Annotated[
        float | None, create_option("FRACTION", "Search for the eps that puts this share of the rows in clusters.")
    ] = None,
    unit: Annotated[
        str | None, create_option("m|km|ft|mi|nmi|deg", "The unit of eps. Default: m, if the SRID is known.")
    ] = None,
    plot: Annotated[
        str | None, create_option("FILE", "Plot the k-distances and the trials to this PNG or SVG.")
    ] = None,
    overwrite: options.OverwriteFile = False,
    geom: options.Geom = None,
    key: options.Key = None,
    keyless: options.Keyless = False,
    on_invalid: options.OnInvalid = "error",
    where: options.Where = None,
    derive: options.Derive = None,
    group_by: options.GroupBy = None,
    weight: options.Weight = None,
    time: options.Time = None,
    time_eps: Annotated[list[str] | None, create_option("DURATION", "Maximum time difference. Repeatable.")] = None,
    use_z: options.UseZ = False,
    z: options.Z = None,
    z_unit: options.ZUnit = None,
    border: options.Border = True,
    min_cluster_size: options.MinClusterSize = None,
    measure: options.Measure = None,
    engine: options.Engine = "auto",
    jobs: options.Jobs = None,
    dsn: Dsn = None,
    local: Local = False,
    as_json: options.AsJson = False,
) -> None:
    """Evaluate about ten values of eps, and recommend one."""
    if plot is not None:
        check_plot_path(plot, IMAGE_SUFFIXES, overwrite=overwrite)
    source, database = options.parse_source(table, query), resolve_dsn(dsn, local)
    with open_progress_bar() as progress:
        suggestion = pgdbscan.suggest(
            database, source, _unwrap_single_value(minpoints), clustered_share=clustered_share,
            time_eps=_unwrap_single_value(time_eps), unit=unit, geom=geom, key=key, where=where,
            keyless=keyless, on_invalid=cast(Any, on_invalid),
            derive=options.parse_derive(derive), group_by=group_by, weight=weight, time=time,
            use_z=use_z, z=z, z_unit=z_unit, border=border, min_cluster_size=min_cluster_size,
            measure=measure, engine=cast(Any, engine), jobs=jobs, progress=progress,
        )  # fmt: skip
    if plot is not None:
        suggestion.plot(plot, overwrite=overwrite)
    print_result(suggestion, as_json=as_json)


def _unwrap_single_value(values: list[Any] | None) -> Any:
    return values[0] if values and len(values) == 1 else values or None


def summarize(
    labels: options.Labels,
    into: options.Into = None,
    count_by: Annotated[list[str] | None, create_option("COLUMN", "Count each of its values. Repeatable.")] = None,
    aggregate: Annotated[list[str] | None, create_option("NAME=SQL", "An additional aggregate. Repeatable.")] = None,
    outline: Annotated[str, create_option("close|convex", "A concave outline, or the convex hull.")] = "close",
    column: options.LabelColumn = None,
    overwrite: options.Overwrite = False,
    trust: options.Trust = False,
    allow_stale: options.AllowStale = False,
    dsn: Dsn = None,
    local: Local = False,
    as_json: options.AsJson = False,
) -> None:
    """Report each cluster's size, center, outline and area."""
    aggregates = parse_definitions("--aggregate", aggregate, "strongest=max(mag)")
    summary = pgdbscan.summarize(
        resolve_dsn(dsn, local), labels, into=into, count_by=count_by, aggregates=aggregates,
        outline=cast(Any, outline), column=column, overwrite=overwrite, trust=trust, allow_stale=allow_stale,
    )  # fmt: skip
    print_result(summary, as_json=as_json)


def assign(
    labels: options.Labels,
    table: options.Table = None,
    query: options.Query = None,
    into: options.Into = None,
    include: options.Include = None,
    geom: options.Geom = None,
    key: options.Key = None,
    keyless: options.Keyless = False,
    on_invalid: options.OnInvalid = "error",
    where: options.Where = None,
    derive: options.Derive = None,
    column: options.LabelColumn = None,
    overwrite: options.Overwrite = False,
    trust: options.Trust = False,
    allow_stale: options.AllowStale = False,
    dsn: Dsn = None,
    local: Local = False,
    as_json: options.AsJson = False,
) -> None:
    """Assign new rows to existing clusters."""
    source, database = options.parse_source(table, query), resolve_dsn(dsn, local)
    assignment = pgdbscan.assign(
        database, labels, source, into=into, geom=geom, key=key, where=where,
        keyless=keyless, on_invalid=cast(Any, on_invalid),
        derive=options.parse_derive(derive), include=include, column=column, overwrite=overwrite, trust=trust,
        allow_stale=allow_stale,
    )  # fmt: skip
    print_result(assignment, as_json=as_json)
