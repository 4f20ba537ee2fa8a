"""The parameters that decide how a run is executed. None of them changes the labels."""

import os
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Literal, get_args

from pgdbscan.common.errors import InputError
from pgdbscan.common.memory import compute_memory_budget
from pgdbscan.common.parameters import parse_boolean, parse_integer
from pgdbscan.common.progress import ProgressCallback, parse_progress

Engine = Literal["auto", "index", "grid"]

_MAX_JOB_COUNT = 256


@dataclass(frozen=True)
class Resources:
    engine: Engine
    job_count: int
    memory_budget_bytes: int  # for rows, excluding the interpreter and the kernels
    report_progress: ProgressCallback
    executor: Executor | None
    send_password: bool  # whether tasks for remote workers include the connection's secrets
    is_dry_run: bool = False


def parse_resources(
    engine: Engine,
    jobs: int | None,
    progress: ProgressCallback | None,
    memory_limit: int | str | None = None,
    executor: Executor | None = None,
    send_password: bool = False,
    dry_run: bool = False,
) -> Resources:
    if engine not in get_args(Engine):
        raise InputError(f"unknown engine {engine!r}", "Use auto, index or grid.")
    if not isinstance(executor, Executor | None):
        raise InputError(
            f"executor must be a concurrent.futures.Executor, got a {type(executor).__qualname__}",
            "For Dask, pass client.get_executor().",
        )
    budget_bytes, send_password = (compute_memory_budget(memory_limit), parse_boolean("send_password", send_password))
    job_count, is_dry_run = parse_job_count(jobs), parse_boolean("dry_run", dry_run)
    return Resources(engine, job_count, budget_bytes, parse_progress(progress), executor, send_password, is_dry_run)


def parse_job_count(jobs: int | None) -> int:
    """Return `jobs`, or by default the number of processors that this process may use."""
    if jobs is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not 1 <= parse_integer("jobs", jobs) <= _MAX_JOB_COUNT:
        raise InputError(f"jobs must be from 1 to {_MAX_JOB_COUNT}, got {jobs}", "Omit it to use every processor.")
    return int(jobs)
