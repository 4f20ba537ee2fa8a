"""Validation of the read options, and the choice of a reader."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Protocol, cast, get_args

from pgdbscan.common.errors import InputError
from pgdbscan.common.parameters import parse_text
from pgdbscan.common.paths import FilePath
from pgdbscan.io.diagnostics import FileDiagnostics
from pgdbscan.io.formats import Format, detect_format, require_module
from pgdbscan.io.readers.source import DateOrder, DecimalMark, OnInvalid, ReadOptions, RowSource
from pgdbscan.io.readers.text import ENCODING_HINT

_Reader = Callable[[Path, ReadOptions, FileDiagnostics], AbstractContextManager[RowSource]]
_READER_NAMES = {
    Format.CSV: "csv:open_csv",
    Format.EXCEL: "excel:open_workbook",
    Format.FLATGEOBUF: "gdal_layer:open_flatgeobuf",
    Format.GEOJSON: "geojson:open_geojson",
    Format.GEOJSON_LINES: "geojson:open_geojson_lines",
    Format.GEOPACKAGE: "geopackage:open_geopackage",
    Format.GEOPARQUET: "arrow:open_parquet",
    Format.GPX: "gpx:open_gpx",
    Format.KML: "kml:open_kml",
    Format.SHAPEFILE: "shapefile:open_shapefile",
}
_LAYERED_FORMATS = Format.EXCEL, Format.GEOPACKAGE, Format.GPX, Format.KML, Format.SHAPEFILE


class Frame(Protocol):
    """A GeoDataFrame, a DataFrame or an Arrow table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


def prepare_reader(
    source: FilePath | Frame, options: ReadOptions, diagnostics: FileDiagnostics
) -> AbstractContextManager[RowSource]:
    """Validate the arguments, and return a context manager that opens `source`."""
    if not isinstance(source, str | os.PathLike):
        from pgdbscan.io.readers.arrow import is_frame, open_frame

        if is_frame(source):
            _check_options(options, None)
            return open_frame(source, options, diagnostics)
    path, file_format = detect_format(cast(FilePath, source))
    _check_options(options, file_format)
    return _open_file(path, file_format, options, diagnostics)


def _check_options(options: ReadOptions, file_format: Format | None) -> None:
    for name in ("x", "y", "wkt", "encoding", "layer"):
        if (value := getattr(options, name)) is not None:
            parse_text(name, value)
    for name, choices in (("date_order", DateOrder), ("decimal_mark", DecimalMark), ("on_invalid", OnInvalid)):
        if (value := getattr(options, name)) not in (getattr(ReadOptions, name), *get_args(choices)):
            raise InputError(f"unknown {name} {value!r}", f"Use {' or '.join(map(repr, get_args(choices)))}.")
    if bool(options.x) != bool(options.y) or (options.x and (options.wkt or options.x == options.y)):
        raise InputError("a position is two columns, x and y, or one, wkt", "Pass both x and y, or wkt alone.")
    if options.layer and file_format not in _LAYERED_FORMATS:
        raise InputError(f"{file_format or 'a frame'} has no layers", "Omit layer.")
    try:
        "".encode(options.encoding or "utf-8")
    except (LookupError, UnicodeError):
        raise InputError(f"unknown encoding {options.encoding!r}", ENCODING_HINT) from None


@contextmanager
def _open_file(
    path: Path, file_format: Format, options: ReadOptions, diagnostics: FileDiagnostics
) -> Iterator[RowSource]:
    try:
        with _import_reader(file_format)(path, options, diagnostics) as source:
            yield source
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}", "Check the path.") from None


def _import_reader(file_format: Format) -> _Reader:
    """Import only the reader that is needed, since some have slow or optional dependencies."""
    if file_format in (Format.FLATGEOBUF, Format.GEOPACKAGE, Format.SHAPEFILE):
        require_module("pyogrio", file_format)
    return cast(_Reader, resolve_name(f"{__package__}.{_READER_NAMES[file_format]}"))
