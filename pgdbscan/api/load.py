"""`load`: create a table from a file."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from time import perf_counter

from pgdbscan.api.results import BaseResult
from pgdbscan.common.formatting import append_warnings, format_value
from pgdbscan.common.parameters import Parameters, parse_integer, parse_text
from pgdbscan.common.paths import FilePath
from pgdbscan.common.progress import ProgressCallback, ignore_progress
from pgdbscan.io.diagnostics import FileDiagnostics
from pgdbscan.io.loading.columns import parse_column_types
from pgdbscan.io.loading.crs import resolve_crs
from pgdbscan.io.loading.loader import Loader
from pgdbscan.io.loading.scan import scan_source
from pgdbscan.io.loading.spool import Spool
from pgdbscan.io.readers.dispatch import Frame, prepare_reader
from pgdbscan.io.readers.source import DateOrder, DecimalMark, OnInvalid, ReadOptions
from pgdbscan.postgres.plan import LoadPlan
from pgdbscan.postgres.planning import open_planned_session
from pgdbscan.postgres.session import Database


@dataclass(frozen=True)
class Loaded(BaseResult):
    """A table that was created from a file.

    Attributes
    ----------
    table
        The name of the table.
    rows
        The number of rows loaded.
    without_position
        The number of loaded rows whose `geom` is NULL.
    left_out
        The line numbers of the omitted rows: totals, notes, repeated headers, and those that `on_invalid` skipped.
    key
        The primary key column.
    geometry_type
        The geometry type of `geom`.
    srid
        The SRID of `geom`.
    position
        The columns from which `geom` was built.
    columns
        The SQL type of each column except `geom`.
    warnings
        What was omitted, renamed or assumed.
    seconds
        The elapsed time.
    """

    table: str
    rows: int
    without_position: int
    left_out: list[int]
    key: str
    geometry_type: str
    srid: int
    position: list[str]
    columns: dict[str, str]
    warnings: list[str]
    seconds: float

    def __str__(self) -> str:
        null_geometry_text = f", {self.without_position:,} without a position" if self.without_position else ""
        position_text = f", from {' and '.join(self.position)}" if self.position else ""
        lines = [
            f"Loaded {self.rows:,} rows into {self.table}{null_geometry_text}",
            f"geom: {self.geometry_type}, SRID {self.srid}{position_text}",
            f"Key: {self.key}",
            f"Columns: {', '.join(f'{name} ({type})' for name, type in self.columns.items())}",
        ]
        return append_warnings("\n".join(map(format_value, lines)), self.warnings)


def load(
    db: Database,
    path: FilePath | Frame,
    table: str,
    *,
    x: str | None = None,
    y: str | None = None,
    wkt: str | None = None,
    srid: int | None = None,
    encoding: str | None = None,
    date_order: DateOrder | None = None,
    decimal_mark: DecimalMark | None = None,
    column_types: Mapping[str, str] | None = None,
    layer: str | None = None,
    on_invalid: OnInvalid = "error",
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
) -> Loaded:
    """Create a table from a file or a frame, with a primary key and an indexed column `geom`.

    Parameters
    ----------
    db
        A connection string, a psycopg 3 connection, or a SQLAlchemy URL, engine, connection or session.
    path
        The path of a local file, whose suffix selects the format. Or a GeoDataFrame, a DataFrame or an Arrow table.
    table
        The table to create.
    x
        The column of longitudes or eastings. Default: found by name.
    y
        The column of latitudes or northings.
    wkt
        The column of geometries, instead of `x` and `y`.
    srid
        The EPSG code, if the file has none, or 0 for plain numbers.
    encoding
        The text encoding. Default: UTF-8, or what a Shapefile declares.
    date_order
        "dmy" or "mdy", for dates such as 01/02/2024.
    decimal_mark
        "." or ",", for numbers such as 155.000.
    column_types
        SQL types in place of the inferred ones, such as `{"plot": "text"}`.
    layer
        The layer or worksheet, if the file has several.
    on_invalid
        "error" or "skip", for a CSV row with an unpaired quote or the wrong number of fields.
    overwrite
        Replace the table if it exists.
    progress
        Called with a `Progress` after each batch.

    Returns
    -------
    Loaded
        The counts and columns. Its `warnings` list whatever was omitted, renamed or assumed.

    Raises
    ------
    InputError
        If an argument, a privilege or the data is wrong.
    DatabaseError
        If the connection or the server fails.

    Examples
    --------
    >>> pgdbscan.load(db, "shops.csv", "shops", encoding="cp1252")
    """
    request = Parameters(into=parse_text("table", table), overwrite=overwrite).build_request()
    options = ReadOptions(
        x=x, y=y, wkt=wkt, srid=None if srid is None else parse_integer("srid", srid), encoding=encoding,
        date_order=date_order, decimal_mark=decimal_mark, column_types=parse_column_types(column_types or {}),
        layer=layer, on_invalid=on_invalid,
    )  # fmt: skip
    diagnostics, progress, start_time = FileDiagnostics(), progress or ignore_progress, perf_counter()
    reader = prepare_reader(path, options, diagnostics)
    with (
        open_planned_session(db, LoadPlan, "_plan_load", request, writes=True) as (session, plan),
        tempfile.TemporaryFile(prefix="pgdbscan-") as spool_file,
    ):
        with reader as source:
            crs = resolve_crs(session.connection, plan, source.crs, options.srid)
            scanned = scan_source(source, crs, Spool(spool_file), options, diagnostics, progress)
        loaded = Loader(session, plan, scanned, options, diagnostics, progress).load_table(crs)
    return Loaded(
        table=plan.target_table,
        rows=scanned.spool.row_count,
        without_position=scanned.spool.row_count - loaded.geometry_count,
        left_out=diagnostics.omitted_lines,
        key=loaded.key,
        geometry_type=loaded.geometry_kind.modifier,
        srid=loaded.geometry_kind.srid,
        position=scanned.position.names,
        columns=loaded.sql_types,
        warnings=diagnostics.warnings,
        seconds=perf_counter() - start_time,
    )
