"""The paths of the embedded server's files. They must not change between releases."""

import os
import re
import sys
import zlib
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from pgdbscan.common.errors import InputError

POSTGRESQL_VERSION = "18"
POSTGIS_VERSION = "3.6"
SUPERUSER = "postgres"
DATABASE = "postgres"
PORT = 5432  # Only names the socket file; nothing listens on TCP.

# A socket's path is limited to 103 bytes on macOS, and libpq reads a comma in it as a list of hosts.
_VALID_SOCKET_DIRECTORY = re.compile(r"[\w/.-]{1,88}", re.ASCII)
# initdb and pg_ctl put paths between double quotes for the shell.
_SHELL_METACHARACTERS = re.compile(r'["$`\\\n]')
# conda-forge's binaries reserve 255 bytes for the path of their installation.
_MAX_HOME_BYTES = 220


class Layout(NamedTuple):
    home: Path

    @property
    def directory(self) -> Path:
        """The directory of this PostgreSQL major version, since no other version can open its data."""
        return self.home / f"postgresql-{POSTGRESQL_VERSION}"

    @property
    def program_directory(self) -> Path:
        return self.directory / f"postgis-{POSTGIS_VERSION}"

    @property
    def data_directory(self) -> Path:
        return self.directory / "data"

    @property
    def pid_file(self) -> Path:
        return self.data_directory / "postmaster.pid"

    @property
    def log_file(self) -> Path:
        return self.directory / "server.log"

    @property
    def lock_file(self) -> Path:
        return self.directory / "lock"

    @property
    def socket_directory(self) -> Path:
        default_directory = self.directory / "socket"
        if _VALID_SOCKET_DIRECTORY.fullmatch(str(default_directory)):
            return default_directory
        # Not TMPDIR, which differs between the shells of one user.
        return Path(f"/tmp/pgdbscan-{os.geteuid()}-{zlib.crc32(bytes(self.directory)):08x}")

    @property
    def socket(self) -> Path:
        return self.socket_directory / f".s.PGSQL.{PORT}"

    @property
    def url(self) -> str:
        return f"postgresql://{SUPERUSER}@/{DATABASE}?host={quote(str(self.socket_directory))}&port={PORT}"


def get_layout() -> Layout:
    if os.name != "posix":
        raise InputError("The embedded server runs on Linux and macOS only", "Use WSL, or pass --dsn.")
    configured_home = os.environ.get("PGDBSCAN_HOME")
    home = (Path(configured_home).expanduser() if configured_home else _get_default_home()).resolve()
    if _SHELL_METACHARACTERS.search(str(home)) or len(bytes(home)) > _MAX_HOME_BYTES:
        raise InputError(
            f"PostgreSQL cannot run from {home}",
            f'Set PGDBSCAN_HOME to a path of at most {_MAX_HOME_BYTES} bytes without any of " $ ` \\',
        )
    return Layout(home)


def _get_default_home() -> Path:
    if os.geteuid() == 0:
        return Path("/var/lib/pgdbscan")  # The server's account cannot enter root's home.
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support/pgdbscan"
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "pgdbscan"
