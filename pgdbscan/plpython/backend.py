"""Interrupts and errors in a PostgreSQL backend."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pgdbscan.common.errors import InputError
from pgdbscan.kernels.threads import ThreadPool

_SLICE_LENGTH = 2**14


def check_interrupts(plpy: Any) -> None:
    plpy.execute("SELECT 1")  # The server acts on a cancel request or statement_timeout only during a statement.


class InterruptiblePool(ThreadPool):
    """Runs a kernel on the backend's own thread, and checks for interrupts before each slice."""

    def __init__(self, plpy: Any) -> None:
        super().__init__(1)
        self._plpy = plpy

    def run(self, item_count: int, function: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        for start in range(0, max(item_count, 1), _SLICE_LENGTH):
            check_interrupts(self._plpy)
            function(start, min(start + _SLICE_LENGTH, item_count), *args, **kwargs)


@contextmanager
def translate_input_errors(plpy: Any) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        plpy.error(error.message, hint=error.hint, sqlstate="22023")
