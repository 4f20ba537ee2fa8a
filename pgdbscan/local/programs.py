"""Install PostgreSQL and PostGIS from conda-forge, and run their programs."""

import asyncio
import shutil
import subprocess
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

import rattler
from rattler.exceptions import GatewayError, InstallerError, SolverError
from rattler.install import InstallerReporter

from pgdbscan.local.account import is_root, run_as_server
from pgdbscan.local.errors import LocalServerError
from pgdbscan.local.layout import POSTGIS_VERSION, POSTGRESQL_VERSION, Layout

_PACKAGES = [f"postgresql {POSTGRESQL_VERSION}.*", f"postgis {POSTGIS_VERSION}.*"]


def install_programs(layout: Layout, report_progress: Callable[[int, int], None]) -> None:
    """Install the packages if they are missing. `report_progress` receives the installed and total counts."""
    # Packages embed their installation path, so a marker file is used instead of an atomic rename.
    marker = layout.program_directory / "complete"
    if marker.exists():
        return
    report_progress(0, 1)
    shutil.rmtree(layout.program_directory, ignore_errors=True)
    try:
        _run_coroutine(_install_packages(layout.program_directory, report_progress))
    except (GatewayError, InstallerError, SolverError) as error:
        raise LocalServerError(
            f"Could not install PostgreSQL and PostGIS from conda-forge: {error}",
            "The first start needs the network and 1 GB of disk. Try again, or pass --dsn.",
        ) from error
    if is_root():  # Under a strict umask the server's account could not read its own programs.
        subprocess.run(["chmod", "-R", "go+rX", layout.program_directory], check=True)
    marker.touch()


def run_program(layout: Layout, name: str, *arguments: str | Path, stdin: str = "", log: IO[str] | None = None) -> None:
    """Run one of PostgreSQL's programs, and raise LocalServerError with its last output lines if it fails."""
    share = layout.program_directory / "share"
    environment = {
        "GDAL_DATA": str(share / "gdal"),
        "PROJ_DATA": str(share / "proj"),
        "PROJ_NETWORK": "OFF",
        # Otherwise PROJ loads grids from /tmp/proj, which any user can write to.
        "PROJ_USER_WRITABLE_DIRECTORY": str(share / "proj"),
    }
    command = [layout.program_directory / "bin" / name, *arguments]
    process = run_as_server(command, environment=environment, stdin=stdin, output=log or subprocess.PIPE)
    if process.returncode:
        output = Path(log.name).read_text(errors="replace") if log else process.stdout
        raise LocalServerError(
            "\n".join([f"The embedded server's {name} failed:", *output.splitlines()[-8:]]),
            f"Correct that and try again. The server's files are in {layout.directory}",
        )


def _run_coroutine(coroutine: Coroutine[None, None, None]) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # This thread already runs an event loop, as in a notebook, and event loops cannot be nested.
        with ThreadPoolExecutor(1) as executor:
            return executor.submit(asyncio.run, coroutine).result()
    return asyncio.run(coroutine)


async def _install_packages(prefix: Path, report_progress: Callable[[int, int], None]) -> None:
    virtual_packages = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], _PACKAGES, virtual_packages=virtual_packages)
    # mypy treats the reporter's empty default methods as abstract.
    counter = _PackageCounter(len(records), report_progress)  # type: ignore[abstract]
    await rattler.install(records, prefix, reporter=counter)


class _PackageCounter(InstallerReporter):
    def __init__(self, package_count: int, report_progress: Callable[[int, int], None]) -> None:
        self._installed_count = 0
        self._package_count = package_count
        self._report_progress = report_progress

    def on_transaction_operation_complete(self, operation: int) -> None:
        self._installed_count += 1
        self._report_progress(self._installed_count, self._package_count)
