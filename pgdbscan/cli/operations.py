"""`pgdbscan list`, `status` and `drop`."""

import json
from typing import Annotated

import typer

import pgdbscan
from pgdbscan.cli import options
from pgdbscan.cli.database import Dsn, Local, resolve_dsn
from pgdbscan.cli.display import print_result
from pgdbscan.common.formatting import format_table, format_value


def list_outputs(dsn: Dsn = None, local: Local = False, as_json: options.AsJson = False) -> None:
    """List the outputs that this role may read."""
    outputs = pgdbscan.list_outputs(resolve_dsn(dsn, local))
    if as_json:
        print(json.dumps({"outputs": [entry.as_dict() for entry in outputs]}))
        return
    rows = [
        {
            "output": entry.output,
            "algorithm": entry.algorithm or "",
            "input": entry.error or ", ".join(entry.labels) or entry.source or "a query",
            "rows": "" if entry.rows is None else entry.rows,
            "finished_at": entry.finished_at or "",
        }
        for entry in outputs
    ]
    print(format_table(rows) or "There are no outputs")


def print_status(
    output: options.OutputName,
    column: options.LabelColumn = None,
    trust: options.Trust = False,
    dsn: Dsn = None,
    local: Local = False,
    as_json: options.AsJson = False,
) -> None:
    """Print an output's parameters, counts and backlog, and whether it is stale."""
    print_result(pgdbscan.get_status(resolve_dsn(dsn, local), output, column=column, trust=trust), as_json=as_json)


def drop_output(
    output: options.OutputName,
    column: Annotated[str | None, options.create_option("NAME", "Drop this label column of the table.")] = None,
    summaries: Annotated[bool, typer.Option("--summaries", help="Also drop the summaries of these labels.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Drop labels that have summaries, and keep those.")] = False,
    dsn: Dsn = None,
    local: Local = False,
    as_json: options.AsJson = False,
) -> None:
    """Drop an output with its metadata and tracking. Any other table is refused."""
    names = pgdbscan.drop_output(resolve_dsn(dsn, local), output, column=column, summaries=summaries, force=force)
    print(json.dumps({"dropped": names}) if as_json else format_value(f"Dropped {', '.join(names)}"))
