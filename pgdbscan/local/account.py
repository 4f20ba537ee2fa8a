"""The server's operating system account, and the directories that only it can access.

An unprivileged user's server runs as that user. PostgreSQL refuses to run as root, and a shared account such as
`nobody` would expose the data to its other processes, so root's server runs as a dedicated account.
"""

import os
import pwd
import shutil
import stat
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import IO

from pgdbscan.common.errors import InputError
from pgdbscan.local.errors import LocalServerError
from pgdbscan.local.layout import Layout

SYSTEM_ACCOUNT = "pgdbscan"


def is_root() -> bool:
    return os.geteuid() == 0


def get_server_ids() -> tuple[int, int]:
    """Return the server's uid and gid. For root, the first call adds the system account."""
    if not is_root():
        return os.geteuid(), os.getegid()
    try:
        account = pwd.getpwnam(SYSTEM_ACCOUNT)
    except KeyError:
        account = _add_system_account()
    return account.pw_uid, account.pw_gid


def run_as_server(
    command: list[str | Path],
    *,
    environment: dict[str, str] | None = None,
    stdin: str = "",
    output: IO[str] | int = subprocess.PIPE,
) -> subprocess.CompletedProcess[str]:
    """Run `command` as the server's account, without the caller's environment, such as its PG* and PROJ_*."""
    user, group = get_server_ids() if is_root() else (None, None)
    return subprocess.run(
        command,
        input=stdin,
        stdout=output,
        stderr=subprocess.STDOUT,
        errors="replace",
        env={"PATH": os.defpath, "LC_ALL": "C", **(environment or {})},
        cwd="/",
        user=user,
        group=group,
        extra_groups=[] if is_root() else None,
    )


def create_home_directory(layout: Layout) -> None:
    """Create the missing directories so that the server can traverse them, whatever the umask."""
    for directory in (*reversed(layout.directory.parents), layout.directory):
        if not directory.exists():
            directory.mkdir(exist_ok=True)
            directory.chmod(0o755 if is_root() else 0o700)
    if is_root() and run_as_server(["test", "-x", layout.directory]).returncode:
        raise InputError(
            f'The server runs as the account "{SYSTEM_ACCOUNT}", which cannot enter {layout.home}',
            "Unset PGDBSCAN_HOME, or set it to a directory that other accounts can traverse.",
        )


def create_private_directory(directory: Path) -> None:
    """Create a directory that only the server's account can access, or verify an existing one."""
    with suppress(FileExistsError):
        directory.mkdir(mode=0o700)
        os.lchown(directory, *get_server_ids())
    if not is_private_directory(directory):
        raise LocalServerError(
            f"{directory} is accessible to other users, or owned by another user",
            "Remove it, or set PGDBSCAN_HOME to another directory.",
        )


def is_private_directory(directory: Path) -> bool:
    status = directory.lstat()
    return stat.S_ISDIR(status.st_mode) and not status.st_mode & 0o077 and status.st_uid == get_server_ids()[0]


def _add_system_account() -> pwd.struct_passwd:
    reason = "useradd was not found"
    if useradd := shutil.which("useradd", path="/usr/sbin:/sbin:/usr/bin:/bin"):
        no_login_options = ["--no-create-home", "--home-dir=/nonexistent", "--shell=/bin/false"]
        command = [useradd, "--system", "--user-group", *no_login_options, SYSTEM_ACCOUNT]
        reason = subprocess.run(command, capture_output=True, text=True).stderr.strip()
    try:
        return pwd.getpwnam(SYSTEM_ACCOUNT)  # Also succeeds where a concurrent start was first to add it.
    except KeyError:
        raise LocalServerError(
            f'PostgreSQL does not run as root, and adding the account "{SYSTEM_ACCOUNT}" failed: {reason}',
            "Run pgdbscan as an unprivileged user, or create that account manually.",
        ) from None
