"""Options that several commands share."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from pgdbscan.common.errors import InputError

if TYPE_CHECKING:
    from psycopg import sql


def create_option(metavar: str, help_text: str) -> Any:
    return typer.Option(metavar=metavar, help=help_text, show_default=False)


Minpoints = Annotated[int, create_option("N", "Minimum neighbors of a core row, itself included.")]
Table = Annotated[str | None, typer.Argument(help="Table or view, written as in SQL.")]
Query = Annotated[str | None, create_option("SQL", "Read this query's rows instead of a table.")]
Into = Annotated[str | None, create_option("TABLE", "Write the result to this table.")]
Include = Annotated[list[str] | None, create_option("COLUMN", "Copy this column to --into. Repeatable.")]
Column = Annotated[str | None, create_option("NAME", "Write cluster ids to this column of the source.")]
KindColumn = Annotated[str | None, create_option("NAME", "Write core, border, noise or skipped to this column.")]
KeepIds = Annotated[bool, typer.Option("--keep-ids", help="Keep the cluster ids of the existing output.")]
KeepIdsBy = Annotated[str | None, create_option("rows|location", "Keep ids, by shared rows or by overlapping area.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a target that pgdbscan did not write.")]
OverwriteFile = Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")]
Geom = Annotated[str | None, create_option("COLUMN", "The spatial column, if there are several.")]
Key = Annotated[list[str] | None, create_option("COLUMN", "Identifies a row. Repeatable. Default: primary key.")]
Keyless = Annotated[bool, typer.Option("--keyless", help="Use no key, even if the source has a column id.")]
OnInvalid = Annotated[str, create_option("error|skip", "With skip, rows such as POINT(181 91) are skipped.")]
Where = Annotated[str | None, create_option("SQL", "Read only the rows that match this filter.")]
Derive = Annotated[list[str] | None, create_option("NAME=SQL", "A computed column. Repeatable.")]
GroupBy = Annotated[list[str] | None, create_option("COLUMN", "Cluster each group separately. Repeatable.")]
Weight = Annotated[str | None, create_option("COLUMN", "Sum these weights instead of counting rows.")]
Time = Annotated[str | None, create_option("COLUMN", "Neighbors must also be within --time-eps in this column.")]
TimeEps = Annotated[str | None, create_option("DURATION", "Maximum time difference: 10min, 2h, 7d, or a number.")]
UseZ = Annotated[bool, typer.Option("--use-z", help="Measure in 3-D, with the geometry's Z.")]
Z = Annotated[str | None, create_option("COLUMN", "Measure in 3-D, with these heights.")]
ZUnit = Annotated[str | None, create_option("m|km|ft|mi|nmi", "The unit of --z. Default: that of the measure.")]
Border = Annotated[bool, typer.Option(help="With --no-border, border rows are noise (DBSCAN*).")]
MinClusterSize = Annotated[int | None, create_option("N", "Smaller clusters become noise.")]
Measure = Annotated[str | None, create_option("planar|spheroid", "Override the measure on projected data.")]
Engine = Annotated[str, create_option("auto|index|grid", "All engines give the same labels.")]
Jobs = Annotated[int | None, create_option("N", "Threads and connections. Default: one per CPU.")]
Labels = Annotated[str, typer.Argument(help="The table that cluster wrote, or wrote a column to.")]
OutputName = Annotated[str, typer.Argument(help="A table that pgdbscan wrote, or wrote a column to.")]
LabelColumn = Annotated[str | None, create_option("NAME", "The label column, if that table has several.")]
Trust = Annotated[bool, typer.Option("--trust", help="Follow another role's run metadata, even if that runs its SQL.")]
AllowStale = Annotated[bool, typer.Option("--allow-stale", help="Use the labels even if the source has changed.")]
Force = Annotated[bool, typer.Option("--force", help="Keep ids even if most rows were deleted or moved.")]
SendPassword = Annotated[bool, typer.Option("--send-password", help="Send the password to the Dask workers.")]
MemoryLimit = Annotated[
    str | None, create_option("SIZE", "Such as 2GB; more rows run in tiles. Default: half of the free memory.")
]
Dask = Annotated[str | None, create_option("ADDRESS", "Run the tiles on the workers of this Dask scheduler.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Report the plan and the id changes, and write nothing.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


def parse_source(table: str | None, query: str | None) -> "str | sql.SQL":
    from psycopg import sql

    if table is not None and query is None:
        return table
    if table is None and query is not None:
        return sql.SQL(query)
    raise InputError("give either a table or --query", "Run the command with --help for its arguments.")


def parse_derive(definitions: list[str] | None) -> dict[str, str]:
    return parse_definitions("--derive", definitions, "year=extract(year FROM seen)")


def parse_definitions(flag: str, definitions: list[str] | None, example: str) -> dict[str, str]:
    expressions: dict[str, str] = {}
    for definition in definitions or ():
        name, separator, expression = (part.strip() for part in definition.partition("="))
        if not separator:
            raise InputError(f"{flag} {definition} has no name", f'Write {flag} "{example}".')
        if name in expressions:
            raise InputError(f"{flag} defines {name} twice", "Give each column a unique name.")
        expressions[name] = expression
    return expressions
