"""`pgdbscan install`."""

import json
from pathlib import Path
from typing import Annotated

import typer

import pgdbscan
from pgdbscan.cli.database import Dsn, Local, resolve_dsn
from pgdbscan.cli.options import AsJson


def install(
    print_only: Annotated[bool, typer.Option("--print", help="Print the script, and run nothing.")] = False,
    uninstall: Annotated[bool, typer.Option("--uninstall", help="Remove the functions. Tables are kept.")] = False,
    extension_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Only write the files for CREATE EXTENSION there.")
    ] = None,
    plpython: Annotated[
        bool, typer.Option("--plpython", help="Also run the compiled kernels in PL/Python. Requires a superuser.")
    ] = False,
    python_path: Annotated[
        list[str] | None, typer.Option(metavar="DIR", help="Where the server's Python finds pgdbscan. Repeatable.")
    ] = None,
    dsn: Dsn = None,
    local: Local = False,
    as_json: AsJson = False,
) -> None:
    """Install or upgrade the SQL functions, in the schema pgdbscan."""
    database = None if print_only or extension_dir else resolve_dsn(dsn, local)
    installation = pgdbscan.install(
        database, plpython=plpython, python_path=python_path or (), uninstall=uninstall, extension_dir=extension_dir
    )
    if as_json:
        versions = {"previous_version": installation.previous_version, "version": installation.version}
        print(json.dumps(versions | ({"script": installation} if print_only else {})))
    elif print_only:
        print(installation, end="")
    elif extension_dir:
        print(f"Wrote the extension's files to {extension_dir}. Next: CREATE EXTENSION pgdbscan CASCADE;")
    elif uninstall:
        print("Removed the SQL functions.")
    else:
        print(f"{_format_versions(installation)} Try: SELECT * FROM pgdbscan.cluster('crimes', 150, 30, unit => 'm');")


def _format_versions(installation: "pgdbscan.Installation") -> str:
    if installation.version is None:
        return "Installed the PL/Python functions beside the extension."
    if installation.previous_version is None:
        return f"Installed pgdbscan {installation.version}."
    return f"Installed pgdbscan {installation.version} over {installation.previous_version}."
