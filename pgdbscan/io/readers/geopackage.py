"""The GeoPackage reader."""

import re
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from pgdbscan.common.errors import InputError
from pgdbscan.io.diagnostics import FileDiagnostics, format_excerpt
from pgdbscan.io.formats import Format
from pgdbscan.io.limits import check_column_count, check_row_size
from pgdbscan.io.readers.gdal_layer import DAMAGED_FILE_HINT, link_file, open_gdal_layer, open_input_path, read_header
from pgdbscan.io.readers.layer_choice import choose_layer
from pgdbscan.io.readers.source import Batch, ReadOptions, RowSource

_VERSION_OFFSET, _WAL_VERSION = 18, 2  # in the SQLite header
_NUMERIC_TYPE = re.compile("(TINY|SMALL|MEDIUM|BIG)?INT|INTEGER|REAL|FLOAT|DOUBLE|BOOLEAN", re.IGNORECASE)
_METADATA_RELATIONS = """
    SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND (name LIKE 'gpkg%' OR name LIKE 'rtree%')
"""


@contextmanager
def open_geopackage(path: Path, options: ReadOptions, diagnostics: FileDiagnostics) -> Iterator[RowSource]:
    header = read_header(path, Format.GEOPACKAGE, path)
    with open_input_path(path, diagnostics) as gdal_path:
        if header[_VERSION_OFFSET] == _WAL_VERSION:  # In WAL mode, a reader creates files beside a link's target.
            shutil.copyfile(path, gdal_path)
            if (wal_path := Path(f"{path.resolve()}-wal")).is_file():
                shutil.copyfile(wal_path, f"{gdal_path}-wal")
        else:
            link_file(path, gdal_path)
        try:
            with closing(sqlite3.connect(f"{gdal_path.as_uri()}?mode=ro", uri=True)) as connection:
                layer, geometry_name = _choose_checked_layer(connection, options.layer)
                geometry_count = _scan_layer(connection, layer, geometry_name)
        except sqlite3.Error as error:
            raise InputError(f"cannot read {path}: {error}", DAMAGED_FILE_HINT) from None
        with open_gdal_layer(gdal_path, path, layer=layer, LIST_ALL_TABLES="NO") as source:
            yield replace(source, batches=_count_geometries(source.batches, geometry_count, diagnostics))


def _choose_checked_layer(connection: sqlite3.Connection, requested_layer: str | None) -> tuple[str, str]:
    """Return the names of the layer and its geometry column, after checking every relation that GDAL will query."""
    connection.set_authorizer(
        lambda action, *_: sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_RECURSIVE else sqlite3.SQLITE_OK
    )
    for (name,) in connection.execute(_METADATA_RELATIONS).fetchall():
        _check_relation(connection, name)
    rows = connection.execute("SELECT table_name, column_name FROM gpkg_geometry_columns ORDER BY rowid")
    geometry_columns = {str(table): str(column) for table, column in rows}
    layers = list(geometry_columns)
    if requested_layer is None:
        layers = [name for name in layers if _check_relation(connection, name)] or layers
    layer = choose_layer(layers, requested_layer)
    _check_relation(connection, layer)
    return layer, geometry_columns[layer]


def _scan_layer(connection: sqlite3.Connection, layer: str, geometry_name: str) -> int:
    """Return the number of geometries. Refuse an oversized one, and text in a numeric column, which GDAL reads as 0."""
    columns = connection.execute("SELECT name, type FROM pragma_table_info(?)", [layer]).fetchall()
    check_column_count(len(columns) - 2)  # without the fid and the geometry
    numeric_names = [name for name, declared_type in columns if _NUMERIC_TYPE.fullmatch(declared_type)]
    length = f"length({_quote_name(geometry_name)})"
    aggregates = [f"count({length})", f"max({length})", *(f"max({_quote_name(name)})" for name in numeric_names)]
    query = f"SELECT {', '.join(aggregates)} FROM {_quote_name(layer)}"
    geometry_count, max_bytes, *maximums = connection.execute(query).fetchone()
    check_row_size(max_bytes or 0, f"a geometry of the layer {layer}")
    for name, maximum in zip(numeric_names, maximums, strict=True):
        if isinstance(maximum, str):  # SQLite sorts text after numbers.
            problem = f"the numeric column {name} has the text {format_excerpt(maximum)}"
            raise InputError(problem, "Correct that value, or declare the column as TEXT.")
    return int(geometry_count)


def _count_geometries(batches: Iterable[Batch], expected_count: int, diagnostics: FileDiagnostics) -> Iterator[Batch]:
    """Pass `batches` on, and warn if GDAL returned NULL for a geometry with an invalid header."""
    for batch in batches:
        expected_count -= len(batch.columns[-1]) - batch.columns[-1].null_count
        yield batch
    if expected_count > 0:
        diagnostics.warn(f"Some rows are loaded without a position: cannot read {expected_count:,} of the geometries.")


def _check_relation(connection: sqlite3.Connection, name: str) -> bool:
    """Return whether the relation has rows, and refuse one that plain SQLite cannot query.

    GDAL adds modules and functions that open other files and URLs, and a recursive view may never end.
    """
    try:
        return bool(connection.execute(f"SELECT * FROM {_quote_name(name)} LIMIT 1").fetchone())
    except sqlite3.Error as error:
        hint = "Save the layer as an ordinary table. Virtual tables, recursion and extension functions are refused."
        raise InputError(f"cannot read the table or view {name}: {error}", hint) from None


def _quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
