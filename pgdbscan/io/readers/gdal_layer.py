"""Reading a layer through GDAL's Arrow stream."""

import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyogrio

from pgdbscan.common.errors import InputError
from pgdbscan.io.diagnostics import FileDiagnostics
from pgdbscan.io.formats import Format
from pgdbscan.io.gdal import configure_gdal, open_gdal_path
from pgdbscan.io.limits import BATCH_BYTES, check_column_count, check_row_size
from pgdbscan.io.readers.geoarrow import parse_crs
from pgdbscan.io.readers.source import ReadOptions, RowSource, number_rows

DAMAGED_FILE_HINT = "Fetch or save it again."
_MAX_BATCH_ROWS = 65_536
# GDAL selects a driver by content. Each signature has a NUL, which ends the search of the drivers for text formats.
_SIGNATURES = {
    Format.FLATGEOBUF: rb"fgb\x03fgb.{4}\0",
    Format.GEOPACKAGE: rb"SQLite format 3\0.{52}GP",
    Format.SHAPEFILE: rb"\0\0\x27\x0a",
}


@contextmanager
def open_flatgeobuf(path: Path, options: ReadOptions, diagnostics: FileDiagnostics) -> Iterator[RowSource]:
    read_header(path, Format.FLATGEOBUF, path)
    with open_input_path(path, diagnostics) as gdal_path:
        link_file(path, gdal_path)
        # The driver's own Arrow stream has invalid offsets after a NULL geometry.
        with configure_gdal({"OGR_FLATGEOBUF_STREAM_BASE_IMPL": True}), open_gdal_layer(gdal_path, path) as source:
            yield source


def open_input_path(path: Path, diagnostics: FileDiagnostics) -> AbstractContextManager[Path]:
    return open_gdal_path(path, diagnostics, f"cannot read {path}", DAMAGED_FILE_HINT)


def read_header(path: Path, file_format: Format, display_path: Path) -> bytes:
    """Return the first 100 bytes of `path`, which must have the signature of `file_format`."""
    with path.open("rb") as file:
        header = file.read(100)
    if not re.match(_SIGNATURES[file_format], header, re.DOTALL):
        raise InputError(f"{display_path} is not in the {file_format} format", "Give it the suffix of its real format.")
    return header


def link_file(path: Path, link_path: Path) -> None:
    try:
        link_path.symlink_to(path.resolve())
    except OSError:  # Windows requires a privilege for symbolic links.
        shutil.copyfile(path, link_path)


@contextmanager
def open_gdal_layer(
    gdal_path: Path, display_path: Path, *, deleted_count: int = 0, **gdal_options: str | None
) -> Iterator[RowSource]:
    """Open a layer. `deleted_count` is the number of features that GDAL counts but does not return."""
    info = pyogrio.read_info(gdal_path, **gdal_options)
    check_column_count(len(info["fields"]))
    row_count = info["features"] - deleted_count  # negative if unknown
    total_bytes = sum(path.stat().st_size for path in gdal_path.parent.iterdir())
    with pyogrio.raw.open_arrow(
        gdal_path,
        return_fids=bool(info["fid_column"]),
        batch_size=min(BATCH_BYTES * row_count // total_bytes + 1, _MAX_BATCH_ROWS) if row_count > 0 else 1024,
        use_pyarrow=True,
        datetime_as_string=True,  # An Arrow timestamp cannot tell a local time from one with an offset.
        **gdal_options,
    ) as (meta, reader):
        if not meta["geometry_type"]:
            raise InputError(f"{display_path} has no geometries", "Check how it was saved.")
        yield RowSource(
            schema=reader.schema,
            batches=number_rows(_read_batches(reader, row_count, display_path), max(row_count, 0)),
            geometry_index=len(reader.schema) - 1,
            crs=None if re.match(r'\w+\["Undefined', meta["crs"] or "") else parse_crs(meta["crs"]),
        )


def _read_batches(reader: pa.RecordBatchReader, expected_count: int, path: Path) -> Iterator[pa.RecordBatch]:
    row_count = 0
    try:
        for batch in reader:
            batch.validate(full=True)  # GDAL does not check that text is UTF-8.
            for column in batch.columns:
                if column.type in (pa.binary(), pa.string()):
                    check_row_size(pc.max(pc.binary_length(column)).as_py() or 0, f"a feature of {path}")
            row_count += batch.num_rows
            yield batch
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot read {path}: {error}", DAMAGED_FILE_HINT) from None
    if row_count < expected_count:
        raise InputError(f"{path} is truncated: it has {row_count:,} of {expected_count:,} features", DAMAGED_FILE_HINT)
