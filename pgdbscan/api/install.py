"""Installation and removal of the stored functions."""

from collections.abc import Sequence
from functools import partial
from os import PathLike
from pathlib import Path

from pgdbscan.common.errors import InputError
from pgdbscan.common.paths import translate_write_error
from pgdbscan.postgres.installer import Release, build_plpython_script
from pgdbscan.postgres.locks import retry_on_lock_timeout
from pgdbscan.postgres.session import Database, open_session
from pgdbscan.postgres.statements import execute, execute_script


class Installation(str):
    """The SQL script of `install`, with the versions of the stored functions before and after it.

    Attributes
    ----------
    previous_version
        The release that was replaced, or None if there was none.
    version
        The release that was installed. Both are None if the call installed no release in a database.
    """

    previous_version: str | None = None
    version: str | None = None


def install(
    db: "Database | None",
    *,
    plpython: bool = False,
    python_path: str | Sequence[str] = (),
    uninstall: bool = False,
    extension_dir: str | PathLike[str] | None = None,
) -> Installation:
    """Install or upgrade the schema `pgdbscan`, in one transaction.

    Parameters
    ----------
    db
        The database, or None to only build the script.
    plpython
        Also create the PL/Python function that runs the compiled kernels. Requires a superuser.
    python_path
        The directories in which the server's Python finds this package.
    uninstall
        Remove the functions instead. Users' tables are kept.
    extension_dir
        Write the files for CREATE EXTENSION to this directory instead.

    Returns
    -------
    Installation
        The SQL script, as a `str` that also has `previous_version` and `version`.

    Raises
    ------
    InputError
        If an argument, a privilege or the data is wrong.
    DatabaseError
        If the connection or the server fails.

    Examples
    --------
    >>> pgdbscan.install(db)
    """
    directories = [python_path] if isinstance(python_path, str) else list(python_path)
    if plpython + uninstall + (extension_dir is not None) > 1:
        raise InputError("plpython, uninstall and extension_dir are mutually exclusive", "Pass only one of them.")
    if directories and not plpython:
        raise InputError("python_path needs plpython", "Pass both, or neither.")
    release = Release.load_current()
    if extension_dir is not None:
        try:
            release.write_extension(Path(extension_dir))
        except OSError as error:
            raise translate_write_error(
                error,
                f"cannot write the extension's files to {extension_dir}",
                "Pass a writable directory. The server reads $(pg_config --sharedir)/extension.",
            ) from None
        return Installation(release.build_install_script(as_extension=True))

    script = release.build_uninstall_script() if uninstall else release.build_install_script()
    plpython_script = build_plpython_script(directories) if plpython else ""
    if db is None:
        return Installation(script + plpython_script)
    with open_session(db, writes=True) as session:
        if plpython and execute(session.connection, "SELECT 1 FROM pg_extension WHERE extname = 'pgdbscan'"):
            script = ""  # The extension already provides the other functions.
        # A migration locks the change log, and writers to tracked sources queue behind that lock.
        retry_on_lock_timeout(session.connection, partial(execute_script, session.connection, script + plpython_script))
        installation = Installation(script + plpython_script)
        if script and not uninstall:
            [(previous_version,)] = execute(session.connection, "SHOW pgdbscan.previous_version")
            installation.previous_version, installation.version = previous_version or None, release.version
    return installation
