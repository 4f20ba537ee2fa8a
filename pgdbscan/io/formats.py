"""The supported file formats, detected by suffix only."""

import os
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path

from pgdbscan.common.errors import InputError, MissingExtraError
from pgdbscan.common.paths import FilePath

LONLAT_SRID = 4326
# The start of a text that a spreadsheet evaluates as a formula, in the syntax of both re and RE2. CSV export adds one
# apostrophe to a match and load removes it, so leading apostrophes match too. Full-width signs count.
FORMULA_PATTERN = "'*(?:[\t\r\n]|[\\s\xa0\u3000]*[-=+@\uff0d\uff1d\uff0b\uff20])"


class Format(StrEnum):
    CSV = "CSV"
    EXCEL = "Excel"
    FLATGEOBUF = "FlatGeobuf"
    GEOJSON = "GeoJSON"  # or Esri JSON
    GEOJSON_LINES = "newline-delimited GeoJSON"
    GEOPACKAGE = "GeoPackage"
    GEOPARQUET = "GeoParquet"
    GPX = "GPX"
    KML = "KML"
    SHAPEFILE = "Shapefile"


_WRITABLE_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz"), Format.CSV),
    **dict.fromkeys((".geojson", ".json"), Format.GEOJSON),
    **dict.fromkeys((".geojsonl", ".geojsons", ".ndjson", ".jsonl"), Format.GEOJSON_LINES),
    **dict.fromkeys((".parquet", ".geoparquet"), Format.GEOPARQUET),
    ".fgb": Format.FLATGEOBUF,
    ".gpkg": Format.GEOPACKAGE,
    ".shp": Format.SHAPEFILE,
}
_READABLE_FORMATS = _WRITABLE_FORMATS | {
    **dict.fromkeys((".tab", ".tab.gz", ".txt.gz"), Format.CSV),
    **dict.fromkeys((".xlsx", ".xlsm"), Format.EXCEL),
    ".zip": Format.SHAPEFILE,
    ".gpx": Format.GPX,
    ".kml": Format.KML,
}


def detect_format(path: FilePath, *, for_writing: bool = False) -> tuple[Path, Format]:
    formats = _WRITABLE_FORMATS if for_writing else _READABLE_FORMATS
    if isinstance(path, str | os.PathLike) and "\0" not in (name := os.fspath(path)):
        if "://" in name:
            raise InputError(f"{name} is not a local file", "Pass the path of a file on this machine.")
        for suffix, file_format in formats.items():
            if name.lower().endswith(suffix):
                return Path(os.path.expanduser(name)), file_format  # noqa: PTH111 (Path's raises on ~nobody)
    raise InputError(f"cannot detect the format of {path}", f"Pass a path that ends in one of: {', '.join(formats)}.")


def require_module(module_name: str, file_format: Format) -> None:
    if not find_spec(module_name):
        raise MissingExtraError(f"The {file_format} format", "files")


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"
