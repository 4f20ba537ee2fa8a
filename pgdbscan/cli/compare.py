"""`pgdbscan compare`."""

from typing import Annotated

import typer

import pgdbscan
from pgdbscan.cli import options
from pgdbscan.cli.database import Dsn, Local, resolve_dsn
from pgdbscan.cli.display import print_result
from pgdbscan.cli.options import create_option, parse_definitions

_Group = Annotated[list[str] | None, create_option("COLUMN=VALUE", "Compare only this group. Repeatable.")]


def compare(
    old_labels: options.Labels,
    new_labels: Annotated[str | None, typer.Argument(help="The later output. Default: the same one.")] = None,
    into: options.Into = None,
    old_group: _Group = None,
    new_group: _Group = None,
    old_column: options.LabelColumn = None,
    new_column: options.LabelColumn = None,
    overwrite: options.Overwrite = False,
    trust: options.Trust = False,
    allow_stale: options.AllowStale = False,
    dsn: Dsn = None,
    local: Local = False,
    as_json: options.AsJson = False,
) -> None:
    """Match the clusters of two runs, or of two groups, by location."""
    comparison = pgdbscan.compare_runs(
        resolve_dsn(dsn, local), old_labels, new_labels, into=into,
        old_group=parse_definitions("--old-group", old_group, "year=2013"),
        new_group=parse_definitions("--new-group", new_group, "year=2014"),
        old_column=old_column, new_column=new_column, overwrite=overwrite, trust=trust, allow_stale=allow_stale,
    )  # fmt: skip
    print_result(comparison, as_json=as_json)
