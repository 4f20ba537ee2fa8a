"""The exit status of a command, and the report of its failure."""

import json
import signal
import sys
import traceback
from typing import Any, NamedTuple

import typer

from pgdbscan.common.errors import Error, InputError

_INTERRUPTED_STATUS = 130
_UsageError: Any = typer.BadParameter.__base__  # typer does not export this class.


class _Failure(NamedTuple):
    error: str
    hint: str | None
    exit_status: int


def run_app(app: typer.Typer, arguments: list[str]) -> int:
    """Run a command and return its exit status. A failure is reported on stderr, and with --json on stdout too."""
    as_json = "--json" in arguments  # The arguments may be impossible to parse.
    previous_handler = signal.getsignal(signal.SIGTERM)
    if as_json:  # Schedulers stop a job with SIGTERM, whose default action would print nothing.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        exit_status: int = app(arguments, prog_name="pgdbscan", standalone_mode=False) or 0
        if exit_status == _INTERRUPTED_STATUS:  # typer has caught a KeyboardInterrupt.
            raise KeyboardInterrupt
    except (Exception, KeyboardInterrupt) as error:
        failure = _report_failure(error)
        if as_json:
            print(json.dumps(failure._asdict()))
        return failure.exit_status
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    return exit_status


def _report_failure(error: Any) -> _Failure:
    """Print `error` to stderr, and return its description."""
    if isinstance(error, _UsageError):
        error.show()
        return _Failure(error.format_message(), "Run the command with --help for its arguments.", 2)
    if isinstance(error, Error):
        failure = _Failure(error.message, error.hint, 2 if isinstance(error, InputError) else 1)
    elif isinstance(error, MemoryError):
        failure = _Failure("out of memory; nothing was written", "Set a lower --memory-limit.", 1)
    elif isinstance(error, KeyboardInterrupt):
        failure = _Failure("interrupted", "Run it again: no output is ever partially written.", _INTERRUPTED_STATUS)
    else:
        traceback.print_exception(error)
        return _Failure(f"{type(error).__name__}: {error}", "This error is unexpected. Its traceback is on stderr.", 1)
    print(f"Error: {Error(failure.error, failure.hint)}", file=sys.stderr)
    return failure
