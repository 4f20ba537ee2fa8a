"""`pgdbscan load`."""

from typing import Annotated, Any, cast

import typer

import pgdbscan
from pgdbscan.cli.database import Dsn, Local, resolve_dsn
from pgdbscan.cli.display import open_progress_bar, print_result
from pgdbscan.cli.options import AsJson, create_option, parse_definitions


def load(
    path: Annotated[
        str, typer.Argument(metavar="FILE", help="Such as .csv, .xlsx, .geojson, .gpkg, .zip or .parquet.")
    ],
    table: Annotated[str, typer.Argument(help="The table to create, written as in SQL.")],
    x: Annotated[str | None, create_option("COLUMN", "Longitude or easting. Default: found by name.")] = None,
    y: Annotated[str | None, create_option("COLUMN", "Latitude or northing.")] = None,
    wkt: Annotated[str | None, create_option("COLUMN", "Geometries as WKT, instead of --x and --y.")] = None,
    srid: Annotated[int | None, create_option("N", "EPSG code, if the file has none; 0 for plain numbers.")] = None,
    encoding: Annotated[str | None, create_option("NAME", "Such as cp1252 or utf-16. Default: UTF-8.")] = None,
    date_order: Annotated[str | None, create_option("dmy|mdy", "How to read a date such as 01/02/2024.")] = None,
    decimal_mark: Annotated[str | None, create_option(".|,", "How to read a number such as 155.000.")] = None,
    column_types: Annotated[list[str] | None, create_option("NAME=TYPE", "Such as plot=text. Repeatable.")] = None,
    layer: Annotated[str | None, create_option("NAME", "The layer or worksheet, if the file has several.")] = None,
    on_invalid: Annotated[str, create_option("error|skip", "With skip, malformed CSV rows are omitted.")] = "error",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the table if it exists.")] = False,
    dsn: Dsn = None,
    local: Local = False,
    as_json: AsJson = False,
) -> None:
    """Create a table, ready to cluster, from a file."""
    types = parse_definitions("--column-types", column_types, "plot=text")
    with open_progress_bar() as progress:
        loaded = pgdbscan.load(
            resolve_dsn(dsn, local), path, table, x=x, y=y, wkt=wkt, srid=srid, encoding=encoding,
            date_order=cast(Any, date_order), decimal_mark=cast(Any, decimal_mark), column_types=types, layer=layer,
            on_invalid=cast(Any, on_invalid), overwrite=overwrite, progress=progress,
        )  # fmt: skip
    print_result(loaded, as_json=as_json)
