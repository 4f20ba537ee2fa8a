"""Running a kernel over slices of its input on several threads."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_MIN_SLICE_LENGTH = 4096
_SLICES_PER_THREAD = 8


class ThreadPool:
    """A pool of Python threads. Unlike numba's, it is fork-safe and can be interrupted between slices."""

    def __init__(self, thread_count: int) -> None:
        self.thread_count = thread_count
        self._executor = ThreadPoolExecutor(thread_count, thread_name_prefix="pgdbscan")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown(cancel_futures=True)

    def map(self, function: Callable[..., _Result], *iterables: Iterable[Any]) -> list[_Result]:
        """A pool of one thread starts none, because a PostgreSQL backend must stay single-threaded."""
        return list((map if self.thread_count == 1 else self._executor.map)(function, *iterables))

    def run(
        self,
        item_count: int,
        function: Callable[Concatenate[int, int, _Arguments], None],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> None:
        """Call `function(start, stop, ...)` on slices that cover `range(item_count)`."""
        slice_count = min(item_count // _MIN_SLICE_LENGTH, self.thread_count * _SLICES_PER_THREAD)
        if slice_count < 2 or self.thread_count == 1:
            function(0, item_count, *args, **kwargs)
            return
        offsets = [item_count * index // slice_count for index in range(slice_count + 1)]
        for future in [self._executor.submit(function, *bounds, *args, **kwargs) for bounds in pairwise(offsets)]:
            future.result()
