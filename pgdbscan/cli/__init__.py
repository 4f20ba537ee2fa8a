"""The `pgdbscan` command. Its modules import the library lazily, so that `--help` starts quickly."""

import atexit
import gc
import sys

import typer

from pgdbscan.cli import (
    analysis,
    cluster,
    compare,
    demo,
    export,
    hierarchy,
    install,
    load,
    local,
    metadata,
    operations,
    plot,
    refresh,
)
from pgdbscan.cli.command_group import CommandGroup
from pgdbscan.cli.failures import run_app

app = typer.Typer(
    help="Exact DBSCAN, HDBSCAN and OPTICS for the rows of a PostGIS table.",
    cls=CommandGroup,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(cluster.cluster)
app.command()(hierarchy.hdbscan)
app.command()(hierarchy.optics)
app.command()(analysis.suggest)
app.command()(analysis.summarize)
app.command()(analysis.assign)
app.command()(compare.compare)
app.command()(plot.plot)
app.command(help="Update labels, keeping their cluster ids, or a summary.")(refresh.refresh)
app.command("track", help="Log changes to the source, so that refresh is incremental.")(refresh.refresh)
app.command()(refresh.untrack)
app.command("list")(operations.list_outputs)
app.command("status")(operations.print_status)
app.command("drop")(operations.drop_output)
app.command("metadata")(metadata.print_metadata)
app.command()(load.load)
app.command()(export.export)
app.command()(demo.demo)
app.command()(install.install)
app.add_typer(local.app, name="local")


def main() -> None:
    # Skip the garbage collections at exit: traversing numba's objects takes a sixth of a small run.
    atexit.register(gc.freeze)
    sys.exit(run_app(app, sys.argv[1:]))
