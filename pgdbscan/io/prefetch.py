"""Overlapping the stages of a stream. Arrow, GDAL and libpq release the GIL."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")


def prefetch(items: Iterable[_Item]) -> Iterator[_Item]:
    """Yield `items`, none of which is None, while another thread produces the next one."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, iterator, None)
        while (item := future.result()) is not None:
            future = executor.submit(next, iterator, None)
            yield item
