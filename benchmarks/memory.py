"""Peak resident memory, in bytes."""

import resource
from pathlib import Path

import psycopg


def get_process_peak_bytes() -> int:
    # On Linux, ru_maxrss starts at the parent's size. It is the fallback for macOS, which counts in bytes.
    return _read_peak_rss_bytes("self") or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def get_backend_peak_bytes(connection: psycopg.Connection) -> int | None:
    """Includes the shared buffers that the backend touched. None unless the server runs on this machine."""
    is_local = connection.info.host.startswith("/") or connection.info.hostaddr in ("127.0.0.1", "::1")
    # A container's or a tunnel's port is local too, but there the pid means some other process.
    return _read_peak_rss_bytes(str(connection.info.backend_pid), "Name:\tpostgres") if is_local else None


def _read_peak_rss_bytes(pid: str, first_line: str = "") -> int | None:
    try:
        status = Path("/proc", pid, "status").read_text()
    except OSError:
        return None
    if not status.startswith(first_line):
        return None
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
