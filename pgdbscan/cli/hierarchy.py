"""`pgdbscan hdbscan` and `pgdbscan optics`. An option has the name of the function's argument."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

import pgdbscan
from pgdbscan.cli import options
from pgdbscan.cli.database import Dsn, Local, resolve_dsn
from pgdbscan.cli.display import open_progress_bar, print_result
from pgdbscan.cli.options import create_option
from pgdbscan.common.errors import InputError

_Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace a target that holds other data, and the --plot file.")
]
_Measure = Annotated[str | None, create_option("planar|spheroid", "Override the measure.")]
_MemoryLimit = Annotated[
    str | None, create_option("SIZE", "Such as 2GB; more rows are refused. Default: half of the free memory.")
]


def hdbscan(
    min_cluster_size: Annotated[int, create_option("N", "The smallest number of rows in a cluster.")],
    table: options.Table = None,
    query: options.Query = None,
    minpoints: Annotated[
        int | None, create_option("N", "Rows within a core distance. Default: --min-cluster-size.")
    ] = None,
    selection: Annotated[
        str, create_option("eom|leaf", "Select the most stable clusters (default), or the leaves.")
    ] = "eom",
    selection_eps: Annotated[
        str | None, create_option("DISTANCE", "Clusters that split below this stay merged.")
    ] = None,
    max_cluster_size: Annotated[int | None, create_option("N", "Replace larger clusters by their descendants.")] = None,
    allow_single_cluster: Annotated[
        bool, typer.Option("--allow-single-cluster", help="Allow the root to be the only cluster.")
    ] = False,
    resolution: Annotated[str | None, create_option("DISTANCE", "Smaller distances count as this one.")] = None,
    into: options.Into = None,
    include: options.Include = None,
    column: options.Column = None,
    kind_column: options.KindColumn = None,
    plot: Annotated[str | None, create_option("PATH", "Draw the condensed tree to a .png or .svg file.")] = None,
    overwrite: _Overwrite = False,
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
    use_z: options.UseZ = False,
    z: options.Z = None,
    z_unit: options.ZUnit = None,
    measure: _Measure = None,
    jobs: options.Jobs = None,
    memory_limit: _MemoryLimit = None,
    dry_run: options.DryRun = False,
    dsn: Dsn = None,
    local: Local = False,
    as_json: options.AsJson = False,
) -> None:
    """Cluster points of varying density with HDBSCAN."""
    _run_command(pgdbscan.hdbscan, **locals())


def optics(
    minpoints: options.Minpoints,
    table: options.Table = None,
    query: options.Query = None,
    max_eps: Annotated[str | None, create_option("DISTANCE", "Rows farther apart do not reach each other.")] = None,
    min_cluster_size: options.MinClusterSize = None,
    xi: Annotated[
        float | None, create_option("FRACTION", "The change in reachability that bounds a cluster. Default: 0.05.")
    ] = None,
    eps: Annotated[
        str | None, create_option("DISTANCE", "Extract the clusters at this distance instead of by --xi.")
    ] = None,
    into: options.Into = None,
    include: options.Include = None,
    column: options.Column = None,
    kind_column: options.KindColumn = None,
    plot: Annotated[str | None, create_option("PATH", "Draw the reachability plot to a .png or .svg file.")] = None,
    overwrite: _Overwrite = False,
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
    use_z: options.UseZ = False,
    z: options.Z = None,
    z_unit: options.ZUnit = None,
    measure: _Measure = None,
    jobs: options.Jobs = None,
    memory_limit: _MemoryLimit = None,
    dry_run: options.DryRun = False,
    dsn: Dsn = None,
    local: Local = False,
    as_json: options.AsJson = False,
) -> None:
    """Order points by reachability with OPTICS, and extract clusters."""
    _run_command(pgdbscan.optics, **locals())


def _run_command(
    api_function: Callable[..., "pgdbscan.HdbscanResult | pgdbscan.OpticsResult"], table: str | None, query: str | None,
    derive: list[str] | None, plot: str | None, overwrite: bool, dsn: str | None, local: bool, as_json: bool,
    keep_ids_by: str | None, **arguments: Any,
) -> None:  # fmt: skip
    from pgdbscan.plotting.files import IMAGE_SUFFIXES, check_plot_path

    source, expressions = options.parse_source(table, query), options.parse_derive(derive)
    arguments["keep_ids"] = keep_ids_by or arguments["keep_ids"]
    if plot is not None:
        if arguments["dry_run"]:
            raise InputError("--plot writes a file, and --dry-run writes nothing", "Give one of them.")
        check_plot_path(plot, IMAGE_SUFFIXES, overwrite=overwrite)
    database = resolve_dsn(dsn, local)
    with open_progress_bar() as progress:
        result = api_function(database, source, derive=expressions, overwrite=overwrite, progress=progress, **arguments)
    if not as_json:
        print_result(result, as_json=False)  # The labels are committed, even if drawing fails.
    if plot is not None:
        result.plot(plot, overwrite=overwrite)
    if as_json:  # Last, because a failure prints its own object.
        print_result(result, as_json=True)
