"""`pgdbscan metadata`."""

import json

import pgdbscan
from pgdbscan.cli import options
from pgdbscan.cli.database import Dsn, Local, resolve_dsn


def print_metadata(
    output: options.OutputName,
    column: options.LabelColumn = None,
    dsn: Dsn = None,
    local: Local = False,
) -> None:
    """Print the parameters, counts and checksum of the run that wrote an output, as JSON."""
    print(json.dumps(pgdbscan.read_metadata(resolve_dsn(dsn, local), output, column=column), indent=2))
