"""Validation of output paths, and atomic file replacement."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

from pgdbscan.common.errors import Error, InputError

FilePath = str | os.PathLike[str]

_STORAGE_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EIO}


def check_writable(path: Path, *, overwrite: bool) -> None:
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write to the directory {path.parent}", "Create it, or choose another path.")
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        raise InputError(f"{path} exists, and is a directory", "Choose another name.")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists", "Choose another name, or set overwrite to replace it.")


class FileReplacement:
    """Replaces files when its block ends without an exception, so a failure leaves the old files intact."""

    def __init__(self) -> None:
        self._temporary_paths: dict[Path, Path | None] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        try:
            if exception_type is None:
                self._commit()
        finally:
            for temporary_path in self._temporary_paths.values():
                if temporary_path and os.path.lexists(temporary_path):
                    temporary_path.unlink()

    @contextmanager
    def open(self, path: Path) -> Iterator[BinaryIO]:
        """Open the replacement of `path`. If `path` exists, its permissions apply before any content is written."""
        temporary_path = self._temporary_paths[path] = path.with_name(f".pgdbscan-{secrets.token_hex(6)}")
        with _translate_os_errors(path):
            is_replacement = path.is_file()
            mode = 0o600 if is_replacement else 0o666
            with open(temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                if is_replacement:
                    _copy_permissions(path, temporary_path)
                yield file

    def delete(self, path: Path) -> None:
        self._temporary_paths[path] = None

    def _commit(self) -> None:
        for path, temporary_path in self._temporary_paths.items():
            with _translate_os_errors(path):
                if temporary_path:
                    temporary_path.replace(path)
                else:
                    path.unlink(missing_ok=True)


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Write each path's bytes. No file is replaced until all are written."""
    with FileReplacement() as replacement:
        for path, content in contents.items():
            with replacement.open(path) as file:
                file.write(content)


def translate_write_error(error: OSError, message: str, input_hint: str) -> Error:
    """Convert an OSError. A storage failure is not an InputError, since the same call can succeed later."""
    message = f"{message}: {error.strerror}"
    if error.errno in _STORAGE_ERRNOS:
        return Error(message, "Check the free space and the quota of that file system, and run it again.")
    return InputError(message, input_hint)


@contextmanager
def _translate_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise translate_write_error(error, f"cannot write {path}", "Choose another name.") from None


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the mode and ACL, and the owner and group where this process may set them."""
    source_status = source.stat()
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(destination, -1, source_status.st_gid)
            os.chown(destination, source_status.st_uid, -1)
    if hasattr(os, "removexattr"):
        with suppress(OSError):  # an ACL inherited from the directory could grant more than the source's
            os.removexattr(destination, "system.posix_acl_access")
    with suppress(PermissionError):  # some file systems have fixed modes
        if destination.stat().st_gid == source_status.st_gid:
            shutil.copystat(source, destination)
        else:  # the source's group permissions must not pass to another group
            destination.chmod(stat.S_IMODE(source_status.st_mode) & ~stat.S_IRWXG)
