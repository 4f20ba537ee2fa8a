"""Progress on stderr, and results on stdout."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any, Protocol

from pgdbscan.common.progress import Progress, ProgressCallback

_logger = logging.getLogger("pgdbscan")


class Printable(Protocol):
    def as_dict(self) -> dict[str, Any]: ...


@contextmanager
def open_progress_bar() -> Iterator[ProgressCallback | None]:
    """Yield a callback that draws a progress bar, or None if stderr is not a terminal. With --verbose it logs."""
    if _logger.isEnabledFor(logging.DEBUG):
        yield _create_step_logger()
        return
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress as rich
    from rich.console import Console

    columns = rich.TextColumn("{task.description:<10}"), rich.BarColumn(), rich.TaskProgressColumn()
    with rich.Progress(*columns, rich.TimeElapsedColumn(), console=Console(stderr=True), transient=True) as bar:

        def update_bar(progress: Progress) -> None:
            for task in bar.tasks:
                if task.description == progress.step:
                    bar.update(task.id, completed=progress.done, total=progress.total)
                    return
                bar.remove_task(task.id)
            bar.add_task(progress.step, completed=progress.done, total=progress.total)

        yield update_bar


def _create_step_logger() -> ProgressCallback:
    current_step = None

    def log_step(progress: Progress) -> None:
        nonlocal current_step
        if progress.step != current_step:
            current_step = progress.step
            _logger.debug("step: %s", current_step)

    return log_step


def print_result(result: Printable, *, as_json: bool) -> None:
    print(json.dumps(result.as_dict(), default=_encode_json_value) if as_json else result)


def _encode_json_value(value: object) -> float | str:
    return float(value) if isinstance(value, Decimal) else str(value)
