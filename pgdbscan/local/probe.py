"""A readiness check for the server that avoids the cost of importing a driver."""

import socket

from pgdbscan.local.account import is_private_directory
from pgdbscan.local.layout import Layout

_STATUS_LINE_INDEX = 7  # in postmaster.pid


def is_ready(layout: Layout) -> bool:
    try:
        # Check both: the socket opens before recovery ends, and the pid file remains after a crash.
        status = layout.pid_file.read_bytes().splitlines()[_STATUS_LINE_INDEX].strip()
        if status != b"ready" or not is_private_directory(layout.socket_directory):
            return False
        with socket.socket(socket.AF_UNIX) as probe:
            probe.connect(str(layout.socket))
    except (OSError, IndexError):
        return False
    return True
