"""GDAL calls. GDAL interprets some paths as URLs or archives, so it only receives paths in a temporary directory."""

import shutil
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from pgdbscan.common.errors import Error, InputError
from pgdbscan.io.diagnostics import FileDiagnostics

_MIN_FREE_BYTES = 2**20
# pyogrio drops M only from the name of a layer's geometry type: the Arrow stream keeps the values.
_IRRELEVANT_WARNINGS = ("'crs' was not provided", "Measured (M) geometry types")


@contextmanager
def configure_gdal(options: Mapping[str, object]) -> Iterator[None]:
    previous_options = {name: pyogrio.get_gdal_config_option(name) for name in options}
    pyogrio.set_gdal_config_options(options)
    try:
        yield
    finally:
        pyogrio.set_gdal_config_options(previous_options)


@contextmanager
def open_gdal_path(path: Path, diagnostics: FileDiagnostics, problem: str, hint: str) -> Iterator[Path]:
    """Yield a temporary path for GDAL to use instead of `path`, and translate its errors and warnings."""
    with (
        tempfile.TemporaryDirectory(prefix="pgdbscan-") as directory,
        warnings.catch_warnings(record=True) as caught_warnings,
    ):
        warnings.simplefilter("always")
        temporary_path = Path(directory, "layer" + path.suffix.lower())

        def restore_path(message: object) -> str:
            return str(message).replace(str(temporary_path.with_suffix("")), str(path.with_suffix("")))

        try:
            yield temporary_path
        except (DataSourceError, DataLayerError) as error:
            if shutil.disk_usage(directory).free < _MIN_FREE_BYTES:  # GDAL's errors carry no errno
                raise Error(
                    f"{problem}: the temporary directory {tempfile.gettempdir()} is full",
                    "Set TMPDIR to a directory with more free space.",
                ) from error
            raise InputError(f"{problem}: {restore_path(error)}", hint) from None
    data_warnings = (warning for warning in caught_warnings if warning.category in (RuntimeWarning, UserWarning))
    for message in dict.fromkeys(restore_path(warning.message) for warning in data_warnings):
        if not message.startswith(_IRRELEVANT_WARNINGS):
            diagnostics.warn(message)
