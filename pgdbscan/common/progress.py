"""Progress reporting."""

from collections.abc import Callable
from typing import NamedTuple

from pgdbscan.common.errors import InputError


class Progress(NamedTuple):
    """The argument of a `progress` callback.

    Attributes
    ----------
    step
        The name of the current step.
    done
        The number of rows, or tiles, that the step has processed.
    total
        The number that it will process, or None if unknown.
    """

    step: str
    done: int = 0
    total: int | None = None


ProgressCallback = Callable[[Progress], object]


def ignore_progress(_: Progress) -> None:
    """The default progress callback."""


def parse_progress(progress: ProgressCallback | None) -> ProgressCallback:
    if progress is not None and not callable(progress):
        raise InputError(f"progress must be callable, got {progress!r}", "Pass a function of one Progress.")
    return progress or ignore_progress
