"""Starting and stopping the server, including after a crash or an interrupted start."""

import contextlib
import shlex
from collections.abc import Callable, Iterator
from functools import partial

import filelock
import psutil

from pgdbscan.local.account import create_home_directory, create_private_directory, get_server_ids
from pgdbscan.local.errors import LocalServerError
from pgdbscan.local.initdb import create_data_directory
from pgdbscan.local.layout import PORT, Layout
from pgdbscan.local.probe import is_ready
from pgdbscan.local.programs import install_programs, run_program

_TIMEOUT_OPTION = "--timeout=3600"  # Recovery after a crash, or the last checkpoint, can take many minutes.


def start_server(layout: Layout, progress: Callable[[str, int, int], None]) -> None:
    with _translate_os_errors(layout):
        create_home_directory(layout)
        with filelock.FileLock(layout.lock_file, mode=0o600):
            if is_ready(layout):  # A concurrent call started it.
                return
            install_programs(layout, partial(progress, "Installing PostgreSQL and PostGIS"))
            if not layout.data_directory.exists():
                progress("Creating the database", 0, 1)
                create_data_directory(layout)
            progress("Starting the server", 0, 1)
            _stop_postgres(layout)  # Stop a server whose socket is missing, or whose start or stop was interrupted.
            _launch_postgres(layout)
            progress("Starting the server", 1, 1)


def stop_server(layout: Layout) -> bool:
    with _translate_os_errors(layout):
        if not layout.directory.exists():
            return False
        with filelock.FileLock(layout.lock_file, mode=0o600):
            was_running = _stop_postgres(layout)
            with contextlib.suppress(OSError):
                layout.socket_directory.rmdir()
            return was_running


def _launch_postgres(layout: Layout) -> None:
    create_private_directory(layout.socket_directory)
    # After a reboot these may contain a reused pid, which PostgreSQL would treat as a running server.
    layout.pid_file.unlink(missing_ok=True)
    layout.socket.with_name(f"{layout.socket.name}.lock").unlink(missing_ok=True)
    options = shlex.join(["-h", "", "-k", str(layout.socket_directory), "-p", str(PORT)])
    layout.log_file.touch(mode=0o600)
    with layout.log_file.open("a") as log:
        run_program(layout, "pg_ctl", "start", "-D", layout.data_directory, "-o", options, _TIMEOUT_OPTION, log=log)


def _stop_postgres(layout: Layout) -> bool:
    if not _has_live_process(layout):
        return False
    run_program(layout, "pg_ctl", "stop", "-D", layout.data_directory, "--mode=fast", _TIMEOUT_OPTION)
    return True


def _has_live_process(layout: Layout) -> bool:
    """Return whether the pid file identifies this layout's server, and not a process that reused the pid."""
    try:
        process = psutil.Process(int(layout.pid_file.read_bytes().partition(b"\n")[0]))
        is_alive = process.status() != psutil.STATUS_ZOMBIE
        if not (is_alive and process.uids().real == get_server_ids()[0] and process.name() == "postgres"):
            return False
    except (FileNotFoundError, ValueError, psutil.Error):
        return False
    try:
        return layout.data_directory.samefile(process.cwd())
    except psutil.AccessDenied:  # In a container, even root may be unable to inspect another account's process.
        return str(layout.data_directory) in " ".join(process.cmdline())
    except (FileNotFoundError, psutil.NoSuchProcess):
        return False


@contextlib.contextmanager
def _translate_os_errors(layout: Layout) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LocalServerError(
            f"The embedded server cannot use {layout.home}: {error}",
            "Set PGDBSCAN_HOME to a directory that you own, on a file system with free space and without noexec.",
        ) from error
