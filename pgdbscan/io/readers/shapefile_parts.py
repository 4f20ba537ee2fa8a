"""Collecting the files of one Shapefile from a directory or a zip archive."""

import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from pgdbscan.common.errors import InputError
from pgdbscan.io.formats import Format
from pgdbscan.io.limits import check_compression_ratio
from pgdbscan.io.readers.gdal_layer import DAMAGED_FILE_HINT, link_file, read_header
from pgdbscan.io.readers.layer_choice import choose_layer

_REQUIRED_SUFFIXES = (".shp", ".shx", ".dbf")
_SUFFIXES = (*_REQUIRED_SUFFIXES, ".prj", ".cpg")


def collect_parts(path: Path, requested_layer: str | None, shp_path: Path) -> None:
    """Link or extract the files of the Shapefile at `path` to `shp_path` and its siblings."""
    if path.suffix.lower() == ".zip":
        try:
            with zipfile.ZipFile(path) as archive:
                stem = _extract_parts(archive, path.stat().st_size, requested_layer, shp_path)
        # zipfile raises RuntimeError for encryption and for an unsupported compression method.
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
            raise InputError(f"cannot read the zip archive {path}: {error}", DAMAGED_FILE_HINT) from None
    else:
        stem = str(path.with_suffix(""))
        read_header(path, Format.SHAPEFILE, path)
        link_file(path, shp_path)
        for suffix in _SUFFIXES[1:]:
            if part_path := next(filter(Path.is_file, map(path.with_suffix, (suffix, suffix.upper()))), None):
                link_file(part_path, shp_path.with_suffix(suffix))
    for suffix in _REQUIRED_SUFFIXES:
        if not shp_path.with_suffix(suffix).exists():
            raise InputError(f"{stem}{suffix} is missing", "Keep a Shapefile's files in one directory.")


def _extract_parts(archive: zipfile.ZipFile, archive_bytes: int, requested_layer: str | None, shp_path: Path) -> str:
    """Extract one Shapefile and return its name. The names of members never determine an output path."""
    stems = [
        name[: -len(".shp")]
        for name in archive.namelist()
        if name.lower().endswith(".shp") and not PurePosixPath(name).name.startswith("._")  # macOS metadata
    ]
    if not stems:
        raise InputError("the zip archive has no Shapefile", "Extract it, and pass the path of the file to load.")
    layers = {PurePosixPath(stem).name: stem for stem in stems}
    if len(layers) < len(stems) or requested_layer in stems:
        layers = {stem: stem for stem in stems}
    stem = layers[choose_layer(list(layers), requested_layer)]
    members = {member.filename.lower(): member for member in archive.infolist()}
    parts = {suffix: member for suffix in _SUFFIXES if (member := members.get(stem.lower() + suffix))}
    check_compression_ratio(archive_bytes, sum(member.file_size for member in parts.values()))
    for suffix, member in parts.items():
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # The others have no bounded read.
            raise InputError(f"{member.filename} is not compressed with Deflate", "Extract the archive first.")
        with archive.open(member) as source, shp_path.with_suffix(suffix).open("wb") as target:
            shutil.copyfileobj(source, target)  # zipfile stops at file_size.
    return stem
