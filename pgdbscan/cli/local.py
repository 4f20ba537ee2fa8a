"""`pgdbscan local`: the embedded PostGIS."""

import typer

import pgdbscan.local

app = typer.Typer(help="Run an embedded PostGIS, which keeps its data between runs.", no_args_is_help=True)


@app.command()
def start() -> None:
    """Start the server, installing it on first use, and print its URL."""
    typer.echo(start_local())


@app.command()
def stop() -> None:
    """Stop the server. Its data is kept."""
    was_running = pgdbscan.local.stop()
    typer.echo("Stopped the embedded server." if was_running else "It was not running.", err=True)


@app.command()
def url() -> None:
    """Print the server's URL, as in: psql "$(pgdbscan local url)"."""
    # Print the URL even if the server is stopped: with an empty string, psql would use another database.
    typer.echo(pgdbscan.local.url())
    if not pgdbscan.local.is_running():
        typer.echo("The embedded server is not running. Start it with: pgdbscan local start", err=True)


def start_local() -> str:
    """Start the server with a progress bar on stderr, and return its URL."""
    if pgdbscan.local.is_running():
        return pgdbscan.local.url()
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Starting the server")
        return pgdbscan.local.start(
            lambda step, done, total: bar.update(task, description=step, completed=done, total=total)
        )
