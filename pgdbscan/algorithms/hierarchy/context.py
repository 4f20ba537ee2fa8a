"""The metric and the resources of an HDBSCAN or OPTICS run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pgdbscan.common.progress import Progress, ProgressCallback
from pgdbscan.kernels.threads import ThreadPool

_BATCH_COST = 2**22  # in neighbors, which is a fraction of a second
_SLICE_COST = 2**18


@dataclass(frozen=True)
class RunContext:
    threads: ThreadPool
    report_progress: ProgressCallback
    memory_budget_bytes: int
    semi_axes: tuple[float, float] | None = None  # of the spheroid; None on the plane

    def run_in_batches(self, step: str, item_count: int, item_cost: int, function: Callable[[int, int], None]) -> None:
        """Call `function(start, stop)` on the threads. Between batches, report progress and allow an interrupt."""
        for _ in self.iterate_batches(step, item_count, item_cost, function):
            pass

    def iterate_batches(
        self, step: str, item_count: int, item_cost: int, function: Callable[[int, int], None]
    ) -> Iterator[range]:
        """Do the same, and yield the items of each batch once it is complete."""
        batch_size = max(_BATCH_COST // item_cost, 1) * self.threads.thread_count
        for start in range(0, item_count, batch_size):
            self.report_progress(Progress(step, start, item_count))
            stop = min(start + batch_size, item_count)
            starts = range(start, stop, max(_SLICE_COST // item_cost, 1))
            self.threads.map(function, starts, [*starts[1:], stop])
            yield range(start, stop)
