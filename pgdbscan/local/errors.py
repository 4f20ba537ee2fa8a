"""The exception class of the embedded server."""

from pgdbscan.common.errors import DatabaseError


class LocalServerError(DatabaseError):
    """The embedded server could not be installed, started or stopped."""
