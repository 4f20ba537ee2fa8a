"""`pgdbscan export`."""

from typing import Annotated

import typer

import pgdbscan
from pgdbscan.cli.database import Dsn, Local, resolve_dsn
from pgdbscan.cli.display import open_progress_bar, print_result
from pgdbscan.cli.options import AllowStale, AsJson, LabelColumn, Labels, OverwriteFile, Trust

DataFile = Annotated[
    str,
    typer.Argument(metavar="FILE", help="A .csv, .tsv, .csv.gz, .geojson, .geojsonl, .parquet, .fgb, .gpkg or .shp."),
]


def export(
    labels: Labels,
    path: DataFile,
    column: LabelColumn = None,
    overwrite: OverwriteFile = False,
    trust: Trust = False,
    allow_stale: AllowStale = False,
    dsn: Dsn = None,
    local: Local = False,
    as_json: AsJson = False,
) -> None:
    """Write labeled rows, an assignment or a summary to a file."""
    database = resolve_dsn(dsn, local)
    with open_progress_bar() as progress:
        exported = pgdbscan.export(
            database, labels, path, column=column, overwrite=overwrite, trust=trust, allow_stale=allow_stale,
            progress=progress,
        )  # fmt: skip
    print_result(exported, as_json=as_json)
