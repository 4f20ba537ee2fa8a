"""The install, uninstall and extension scripts, built from `sql/` and `migrations/`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Self

from pgdbscan.postgres.literals import convert_to_escape_strings

_SQL_DIRECTORY = files("pgdbscan.sql")


@dataclass(frozen=True)
class Release:
    version: str
    migrations: tuple[str, ...]  # in order; the first is number 1
    functions: tuple[str, ...]

    @classmethod
    def load_current(cls) -> Self:
        return cls(version("pgdbscan"), _read_scripts(files("pgdbscan.migrations")), read_function_scripts())

    def build_install_script(self, *, as_extension: bool = False) -> str:
        """Return the script that installs this release, or upgrades any earlier release to it."""
        steps = [
            f"    IF applied < {number} THEN\n{_wrap_in_execute(text)}    END IF;\n"
            for number, text in enumerate(self.migrations, start=1)
        ]
        return _render_template(
            "setup/install.sql",
            version=self.version,
            last_migration=str(len(self.migrations)),
            schema="" if as_extension else (_SQL_DIRECTORY / "setup" / "create_schema.sql").read_text("utf-8"),
            names=self._list_object_names(),
            privileges=_render_template("setup/privileges.sql"),
            steps="".join(steps + [_wrap_in_execute(text) for text in self.functions]),
        )

    def build_uninstall_script(self) -> str:
        # The function's body is inlined, because the script also runs where no function is installed.
        [body] = re.findall(
            r"(?s)FUNCTION pgdbscan\._drop_orphaned_metadata\(.*?\$body\$(.*?)\$body\$", "".join(self.functions)
        )
        return _render_template("setup/uninstall.sql", names=self._list_object_names(), drop_orphaned_metadata=body)

    def _list_object_names(self) -> str:
        """Return the comma-separated names of the functions, types, tables and views that are installed."""
        template = (_SQL_DIRECTORY / "setup" / "install.sql").read_text("utf-8")
        created_names = re.findall(
            r"(?:FUNCTION|CREATE TYPE|CREATE TABLE|CREATE VIEW) pgdbscan\.(\w+)",
            "".join((template, *self.migrations, *self.functions, build_plpython_script())),
        )
        return ",".join(sorted(set(created_names)))

    def write_extension(self, directory: Path) -> None:
        """Write the control file, the install script, and an update script for each release found in `directory`."""
        directory.mkdir(parents=True, exist_ok=True)
        earlier_versions = {path.stem.split("--")[1] for path in directory.glob("pgdbscan--*.sql")} - {self.version}
        script = self.build_install_script(as_extension=True)
        for name in (self.version, *(f"{old_version}--{self.version}" for old_version in earlier_versions)):
            (directory / f"pgdbscan--{name}.sql").write_text(script, "utf-8")
        control = _render_template("setup/pgdbscan.control", version=self.version)
        (directory / "pgdbscan.control").write_text(control, "utf-8")


def read_function_scripts() -> tuple[str, ...]:
    """Return the text of every file that defines stored functions, in installation order."""
    directories = "plan", "output", "analysis", "tracking", "engine", "api"
    return tuple(text for directory in directories for text in _read_scripts(_SQL_DIRECTORY / directory))


def build_plpython_script(directories: Sequence[str] = ()) -> str:
    # Escape dollar signs in the Python literal, so that no path can close the function's dollar quotes.
    return _render_template("setup/plpython.sql", directories=ascii(list(directories)).replace("$", r"\x24"))


def _read_scripts(directory: Traversable) -> tuple[str, ...]:
    names = sorted(entry.name for entry in directory.iterdir() if entry.name.endswith(".sql"))
    return tuple((directory / name).read_text("utf-8") for name in names)


def _wrap_in_execute(text: str) -> str:
    return f"    EXECUTE $script$\n{convert_to_escape_strings(text)}$script$;\n"


def _render_template(template: str, **values: str) -> str:
    text = _SQL_DIRECTORY.joinpath(*template.split("/")).read_text("utf-8")
    return re.sub(r"@(\w+)@", lambda placeholder: values[placeholder[1]], text)
