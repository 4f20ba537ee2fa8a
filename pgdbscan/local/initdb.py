"""Creation of the embedded server's data directory."""

import secrets
import shutil

import psutil

from pgdbscan.local.account import create_private_directory
from pgdbscan.local.layout import DATABASE, SUPERUSER, Layout
from pgdbscan.local.programs import run_program


def create_data_directory(layout: Layout) -> None:
    """Run initdb in a temporary directory and rename it, so that the data directory appears atomically."""
    for stale_directory in layout.directory.glob("unfinished-*"):
        shutil.rmtree(stale_directory, ignore_errors=True)
    # Use a unique name: the initdb of a killed start may still be writing to the previous one.
    temporary_directory = layout.directory / f"unfinished-{secrets.token_hex(4)}"
    create_private_directory(temporary_directory)
    run_program(
        layout,
        "initdb",
        f"--pgdata={temporary_directory}",
        f"--username={SUPERUSER}",
        "--auth-local=trust",  # The permissions of the socket directory control access.
        "--auth-host=reject",
        "--encoding=UTF8",
        "--locale-provider=builtin",  # Unlike libc's collations, it does not change with an operating system upgrade.
        "--builtin-locale=C.UTF-8",
        *(f"--set={name}={value}" for name, value in _compute_server_settings().items()),
    )
    single_user_arguments = ["--single", "-D", str(temporary_directory), "-c", "exit_on_error=on", DATABASE]
    run_program(layout, "postgres", *single_user_arguments, stdin="CREATE EXTENSION postgis\n")
    temporary_directory.rename(layout.data_directory)


def _compute_server_settings() -> dict[str, str]:
    """Return the initial postgresql.conf settings, tuned for one user's large queries."""
    memory_megabytes = psutil.virtual_memory().total // 2**20
    return {
        "listen_addresses": "",
        "shared_buffers": f"{min(memory_megabytes // 8, 2048)}MB",
        "maintenance_work_mem": f"{min(memory_megabytes // 16, 1024)}MB",
        "work_mem": "64MB",
        "max_wal_size": "4GB",
        "random_page_cost": "1.1",
        "jit": "off",  # PostGIS's declared costs trigger JIT compilation for queries too short to benefit.
        "shared_preload_libraries": "postgis-3",  # Avoids loading it in each new connection.
    }
