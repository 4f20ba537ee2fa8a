"""The command that installs an extra. It never requests pgdbscan from a package index, since it is not on PyPI."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, requires
from importlib.util import find_spec

_EXTRA_REQUIREMENT = re.compile(r"""(?P<requirement>.+?)\s*;\s*extra == ["'](?P<extra>[\w-]+)["']""")
_SELF_REQUIREMENT = re.compile(r"pgdbscan\s*\[(?P<extras>.+)\]")


def build_install_command(extra: str) -> str:
    """Return a command that lists the requirements of `extra`, so it does not need pgdbscan's original source."""
    try:
        requirements = list(dict.fromkeys(_iterate_requirements(extra)))
    except PackageNotFoundError:  # run from a checkout that was never installed
        requirements = []
    return " ".join(map(_quote_argument, [*_get_installer_command(), *(requirements or [f".[{extra}]"])]))


def _iterate_requirements(extra: str) -> Iterator[str]:
    for line in requires("pgdbscan") or ():
        if (match := _EXTRA_REQUIREMENT.fullmatch(line)) and match["extra"] == extra:
            if nested := _SELF_REQUIREMENT.fullmatch(match["requirement"]):
                for nested_extra in nested["extras"].split(","):
                    yield from _iterate_requirements(nested_extra.strip())
            else:
                yield match["requirement"]


def _get_installer_command() -> list[str]:
    """Return the install command for this interpreter. `pip` on the PATH may belong to another, and uv omits it."""
    if not find_spec("pip") and shutil.which("uv"):
        return ["uv", "pip", "install", "--python", sys.executable]
    return [sys.executable, "-m", "pip", "install"]


def _quote_argument(argument: str) -> str:
    if os.name != "nt":
        return shlex.quote(argument)
    return f'"{argument}"' if re.search(r"[\s<>]", argument) else argument
