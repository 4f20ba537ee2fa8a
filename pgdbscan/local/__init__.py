"""An embedded PostGIS server, for use without an existing database."""

from pgdbscan.local.errors import LocalServerError
from pgdbscan.local.server import is_running, start, stop, url

__all__ = ["LocalServerError", "is_running", "start", "stop", "url"]
