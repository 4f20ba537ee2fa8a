"""`pgdbscan refresh`, `track` and `untrack`."""

import json
from functools import partial
from typing import Annotated, Any, cast

import typer

import pgdbscan
from pgdbscan.cli import options
from pgdbscan.cli.dask import open_dask_executor
from pgdbscan.cli.database import Dsn, Local, resolve_dsn
from pgdbscan.cli.display import open_progress_bar, print_result
from pgdbscan.common.errors import InputError


def refresh(
    context: typer.Context,
    labels: options.Labels,
    column: options.LabelColumn = None,
    trust: options.Trust = False,
    force: options.Force = False,
    summaries: Annotated[bool, typer.Option("--summaries", help="Also refresh the labels' summaries.")] = False,
    allow_stale: Annotated[bool, typer.Option("--allow-stale", help="Summarize even if the source changed.")] = False,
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
    """Run `refresh` or `track`, which take the same options."""
    is_track = context.info_name == "track"
    if dry_run and is_track:
        raise InputError("track has no dry run", "Preview its first refresh with refresh --dry-run.")
    if (summaries or allow_stale) and is_track:
        raise InputError("track does not refresh summaries", "Run refresh --summaries afterwards.")
    refresh_output = partial(pgdbscan.refresh, dry_run=dry_run, summaries=summaries, allow_stale=allow_stale)
    api_function = pgdbscan.track if is_track else refresh_output
    database = resolve_dsn(dsn, local)
    with open_dask_executor(dask) as executor, open_progress_bar() as progress:
        result = api_function(
            database, labels, column=column, trust=trust, force=force, engine=cast(Any, engine), jobs=jobs,
            memory_limit=memory_limit, executor=executor, send_password=send_password, progress=progress,
        )  # fmt: skip
    if is_track and result.tracking_limitation:
        raise InputError(
            f"{result.output} was refreshed, but cannot be tracked: {result.tracking_limitation}",
            "Remove that cause and run track again, or use refresh without tracking, which runs in full.",
        )
    print_result(result, as_json=as_json)


def untrack(
    labels: options.Labels,
    column: options.LabelColumn = None,
    dsn: Dsn = None,
    local: Local = False,
    as_json: options.AsJson = False,
) -> None:
    """Remove the triggers and the log that track created."""
    was_tracked = pgdbscan.untrack(resolve_dsn(dsn, local), labels, column=column)
    message = f"{labels} {'is no longer' if was_tracked else 'was not'} tracked"
    print(json.dumps({"was_tracked": was_tracked}) if as_json else message)
