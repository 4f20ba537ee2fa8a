"""Validation of a plot's output path."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from pgdbscan.common.errors import InputError, MissingExtraError
from pgdbscan.common.paths import FilePath, check_writable

IMAGE_SUFFIXES = (".png", ".svg")


def check_plot_path(path: FilePath | None, suffixes: Sequence[str], *, overwrite: bool) -> Path | None:
    """Validate the suffix and writability of `path`, if there is one, and that the plot extra is installed."""
    if path is not None and (not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in suffixes):
        raise InputError(f"cannot draw to {path}", f"Pass a path that ends in one of: {', '.join(suffixes)}.")
    output_path = None if path is None else Path(path).expanduser()
    if not all(map(find_spec, ("bokeh" if is_html_path(output_path) else "matplotlib", "pyproj"))):
        raise MissingExtraError("Drawing", "plot")
    if output_path:
        check_writable(output_path, overwrite=overwrite)
    return output_path


def is_html_path(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() == ".html"
