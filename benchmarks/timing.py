"""Time an implementation in a new process, so that its peak memory is isolated."""

import contextlib
import multiprocessing
import signal
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from benchmarks.implementations import Clustering, Implementation
from benchmarks.workloads import Workload

REPEAT_THRESHOLD_SECONDS = 5  # A longer run with nothing to warm up is not repeated.


class Measurement(NamedTuple):
    seconds: float
    peak_bytes: int | None
    clustering: Clustering


class ProcessExitError(Exception):
    """The process that ran an implementation exited without a measurement."""


def measure(
    implementation_class: type[Implementation],
    dsn: str,
    workload: Workload,
    repeat_count: int,
    timeout_seconds: int = 0,
) -> Measurement:
    """Raise TimeoutError if one run takes more than timeout_seconds, unless that is 0."""
    spawn_context = multiprocessing.get_context("spawn")
    receiver, sender = spawn_context.Pipe(duplex=False)
    arguments = sender, implementation_class, dsn, workload, repeat_count, timeout_seconds
    process = spawn_context.Process(target=_measure_in_current_process, args=arguments)
    with sender:
        process.start()
    try:
        with receiver, contextlib.suppress(EOFError):
            return receiver.recv()
    finally:
        process.join()
    if process.exitcode == -signal.SIGALRM:
        raise TimeoutError
    raise ProcessExitError(f"{implementation_class.__name__} exited with status {process.exitcode}")


def _measure_in_current_process(
    sender: Connection,
    implementation_class: type[Implementation],
    dsn: str,
    workload: Workload,
    repeat_count: int,
    timeout_seconds: int,
) -> None:
    """Take the memory and the output from the first run, and the time from the fastest run."""
    implementation = implementation_class(dsn, workload)

    def time_run() -> float:
        signal.alarm(timeout_seconds)  # Its default action terminates the process, even in native code.
        seconds, _ = time_call(implementation.run)
        signal.alarm(0)
        return seconds

    with implementation.prepare_trial():
        best_seconds = time_run()
        peak_bytes = implementation.get_peak_bytes()
        clustering = implementation.get_clustering()
    for _ in range(0 if not implementation.needs_warmup and best_seconds > REPEAT_THRESHOLD_SECONDS else repeat_count):
        with implementation.prepare_trial():
            best_seconds = min(best_seconds, time_run())
    sender.send(Measurement(best_seconds, peak_bytes, clustering))


def time_call(function: Callable[[], Any]) -> tuple[float, Any]:
    """Call `function`, and return the elapsed seconds and its result."""
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result
