"""`pgdbscan plot`."""

from typing import Annotated

import typer

import pgdbscan
from pgdbscan.cli import options
from pgdbscan.cli.database import Dsn, Local, resolve_dsn
from pgdbscan.cli.display import print_result
from pgdbscan.cli.options import create_option
from pgdbscan.common.errors import InputError


def plot(
    labels: options.Labels,
    path: Annotated[str, typer.Argument(help="A .png, an .svg, or an interactive .html file.")],
    title: Annotated[str | None, create_option("TEXT", "Default: the name of the labels.")] = None,
    where: options.Where = None,
    bbox: Annotated[str | None, create_option("XMIN,YMIN,XMAX,YMAX", "The view, in the source's coordinates.")] = None,
    facet: Annotated[str | None, create_option("COLUMN", "Draw one panel for each of its values.")] = None,
    no_facet: Annotated[bool, typer.Option("--no-facet", help="Draw overlapping groups on a single map.")] = False,
    label_top: Annotated[int | None, create_option("N", "Label the N largest clusters.")] = None,
    basemap: Annotated[bool, typer.Option("--basemap", help="Show OpenStreetMap under the rows.")] = False,
    tiles: Annotated[str | None, create_option("URL", "Another base map, with {z}, {x} and {y}.")] = None,
    attribution: Annotated[str | None, create_option("TEXT", "The credit for --tiles.")] = None,
    column: options.LabelColumn = None,
    overwrite: options.OverwriteFile = False,
    trust: options.Trust = False,
    allow_stale: options.AllowStale = False,
    dsn: Dsn = None,
    local: Local = False,
    as_json: options.AsJson = False,
) -> None:
    """Draw the clusters as a map."""
    if no_facet and facet is not None:
        raise InputError("--facet conflicts with --no-facet", "Give one of them.")
    bounds = None if bbox is None else _parse_bbox(bbox)
    picture = pgdbscan.plot(
        resolve_dsn(dsn, local), labels, path, title=title, where=where, bbox=bounds,
        facet=False if no_facet else facet, label_top=label_top, basemap=tiles or basemap, attribution=attribution,
        column=column, overwrite=overwrite, trust=trust, allow_stale=allow_stale,
    )  # fmt: skip
    print_result(picture, as_json=as_json)


def _parse_bbox(text: str) -> list[float]:
    try:
        return [float(value) for value in text.split(",")]
    except ValueError:
        raise InputError(f"--bbox must be four numbers, got {text}", "Write --bbox=-90.3,38.5,-90.1,38.8.") from None
