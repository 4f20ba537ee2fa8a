"""The public functions. They import lazily, so that a running server is detected in milliseconds."""

from collections.abc import Callable
from importlib.util import find_spec

from pgdbscan.common.errors import MissingExtraError
from pgdbscan.local.layout import get_layout


def start(progress: Callable[[str, int, int], None] | None = None) -> str:
    """Start the embedded server unless it is running, installing it on first use.

    The server keeps running after the calling process exits.

    Parameters
    ----------
    progress
        Called with the name of the current step, its completed count and its total count.

    Returns
    -------
    str
        The server's connection URL.

    Raises
    ------
    InputError
        If the platform or PGDBSCAN_HOME is unsupported.
    ImportError
        If the "local" extra is not installed.
    LocalServerError
        If the installation or the start fails.

    Examples
    --------
    >>> db = pgdbscan.local.start()
    """
    if not is_running():
        _require_extra()
        from pgdbscan.local.control import start_server

        start_server(get_layout(), progress or (lambda step, done, total: None))
    return url()


def stop() -> bool:
    """Stop the embedded server, keeping its data.

    Returns
    -------
    bool
        Whether the server was running.

    Raises
    ------
    InputError
        If the platform or PGDBSCAN_HOME is unsupported.
    ImportError
        If the "local" extra is not installed.
    LocalServerError
        If the server cannot be stopped.

    Examples
    --------
    >>> pgdbscan.local.stop()
    """
    layout = get_layout()
    _require_extra()
    from pgdbscan.local.control import stop_server

    return stop_server(layout)


def url() -> str:
    """Return the embedded server's connection URL, whether or not it is running.

    Returns
    -------
    str
        A URL for libpq and psycopg.

    Raises
    ------
    InputError
        If the platform or PGDBSCAN_HOME is unsupported.

    Examples
    --------
    >>> connection = psycopg.connect(pgdbscan.local.url())
    """
    return get_layout().url


def is_running() -> bool:
    """Check whether the embedded server is running.

    Returns
    -------
    bool
        Whether the server accepts connections.

    Raises
    ------
    InputError
        If the platform or PGDBSCAN_HOME is unsupported.

    Examples
    --------
    >>> pgdbscan.local.is_running()
    """
    layout = get_layout()  # Raises InputError on the platforms where the next import would fail.
    from pgdbscan.local.probe import is_ready

    return is_ready(layout)


def _require_extra() -> None:
    if not all(find_spec(module) for module in ("filelock", "psutil", "rattler")):
        raise MissingExtraError("The embedded server", "local")
