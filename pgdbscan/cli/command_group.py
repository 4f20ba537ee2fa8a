"""What every command accepts and refuses without declaring it: --verbose, --json, --version and repeated options."""

import logging
from collections import Counter
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import pgdbscan
from pgdbscan.common.errors import InputError

# Commands, contexts and options are typed as Any: depending on its version, typer uses click's classes or private ones.


class CommandGroup(TyperGroup):
    """The root of the commands."""

    def __init__(self, **attributes: Any) -> None:
        super().__init__(**attributes)
        version_option, verbose_option, json_option = _create_options()
        self.params.append(version_option)
        _add_options(self, verbose_option, json_option)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, arguments = super().resolve_command(ctx, args)
        _refuse_repeated_options(command, typer.Context(command or self, ctx, name), arguments)
        return name, command, arguments


def _create_options() -> list[Any]:
    """Return options whose values no command function receives. typer builds options only from a signature."""
    template = typer.Typer(add_completion=False)

    @template.command()
    def declare_options(
        version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
        verbose: Annotated[bool, typer.Option("--verbose", callback=_enable_logging, help="Log to stderr.")] = False,
        as_json: Annotated[bool, typer.Option("--json", help="Print a failure as one JSON object.")] = False,
    ) -> None: ...

    options = typer.main.get_command(template).params
    for option in options:
        option.expose_value = False
    return options


def _add_options(command: Any, verbose_option: Any, json_option: Any) -> None:
    command.params.append(verbose_option)
    if isinstance(command, TyperGroup):
        for subcommand in command.commands.values():
            _add_options(subcommand, verbose_option, json_option)
    elif not any("--json" in parameter.opts for parameter in command.params):
        command.params.append(json_option)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"pgdbscan {pgdbscan.__version__}")
        raise typer.Exit


def _enable_logging(context: typer.Context, is_verbose: bool) -> None:
    """Write the records of the logger pgdbscan to stderr until the command ends. Other libraries stay silent."""
    logger = logging.getLogger("pgdbscan")
    if is_verbose and (previous_level := logger.level) != logging.DEBUG:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)
        context.call_on_close(lambda: logger.removeHandler(handler))
        context.call_on_close(lambda: logger.setLevel(previous_level))


def _refuse_repeated_options(command: Any, context: Any, arguments: list[str]) -> None:
    """The parser would keep only the last value. Repeating a flag that has no negated form loses nothing."""
    _, _, given_parameters = command.make_parser(context).parse_args(list(arguments))
    for option, count in Counter(given_parameters).items():
        if count > 1 and not option.multiple and (option.secondary_opts or not option.is_flag):
            flags = "/".join(option.opts + option.secondary_opts)
            raise InputError(f"{flags} takes one value, and is given {count} times", "Give it once.")
