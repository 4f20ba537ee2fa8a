"""The options --dsn and --local, which select a command's database."""

import os
from typing import Annotated

import typer

from pgdbscan.cli.local import start_local
from pgdbscan.common.errors import InputError

Dsn = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Connection string. Default: PGDBSCAN_DSN, else libpq's PG* variables."),
]
Local = Annotated[bool, typer.Option("--local", help="Use the embedded PostGIS, and start it if necessary.")]


def resolve_dsn(dsn: str | None, local: bool) -> str:
    """Return the connection string. With `local`, start the embedded server first."""
    if local and dsn is not None:
        raise InputError("--dsn and --local are both given", "Choose one database.")
    if local:
        return start_local()
    return os.environ.get("PGDBSCAN_DSN", "") if dsn is None else dsn
