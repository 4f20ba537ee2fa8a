"""Memory sizes, the free memory, and the budget of a run."""

import numbers
import re
from contextlib import suppress
from pathlib import Path

import psutil

from pgdbscan.common.errors import InputError

BASE_MEMORY_BYTES = 220 * 10**6  # the interpreter, the kernels and buffers that do not grow with the rows
MIN_MEMORY_LIMIT_BYTES = 250 * 10**6
_ROOT = Path("/")
_SIZE_PATTERN = re.compile(r"\s*(\d{1,19}\.?\d{0,9}|\.\d{1,9})\s*(?:([kmgt])(i?)b?|b)?\s*", re.IGNORECASE | re.ASCII)


class MemoryLimitError(Exception):
    """The rows exceed the memory budget. The caller runs in tiles, or raises an InputError."""


def compute_memory_budget(memory_limit: object) -> int:
    """Return the bytes available for rows under `memory_limit`. The default is half of the free memory."""
    if memory_limit is None:
        return max(get_free_memory() // 2, MIN_MEMORY_LIMIT_BYTES - BASE_MEMORY_BYTES)
    if (limit_bytes := parse_size(memory_limit)) < MIN_MEMORY_LIMIT_BYTES:
        raise InputError(
            f"memory_limit {memory_limit} is too small: the program itself requires {format_size(BASE_MEMORY_BYTES)}",
            f"Allow at least {format_size(MIN_MEMORY_LIMIT_BYTES)}.",
        )
    return limit_bytes - BASE_MEMORY_BYTES


def check_free_memory(required_bytes: int, task: str, hint: str) -> None:
    """Refuse a `task` that cannot be split if `required_bytes`, a lower bound, exceeds the free memory."""
    if required_bytes > (free_bytes := max(get_free_memory(), MIN_MEMORY_LIMIT_BYTES - BASE_MEMORY_BYTES)):
        sizes = f"over {format_size(required_bytes)} of memory, and {format_size(free_bytes)} is free"
        raise InputError(f"{task} requires {sizes}", hint)


def parse_size(value: object) -> int:
    """Convert a memory_limit such as "2GB" to bytes."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (match := _SIZE_PATTERN.fullmatch(str(value)) if is_number or isinstance(value, str) else None):
        raise InputError(
            f"memory_limit must be a size, got {value!r}", "Write 400MB, 2GB, 1.5GiB, or a number of bytes."
        )
    power = " kmgt".index((match[2] or " ").lower())
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def format_size(size_bytes: int) -> str:
    """Format a byte count, rounded up, in a form that `parse_size` accepts."""
    return f"{-(-size_bytes // 10**8) / 10:g}GB" if size_bytes > 10**9 else f"{-(-size_bytes // 10**7) * 10}MB"


def get_free_memory() -> int:
    """Return the free bytes of the machine, or of this process's most restrictive control group if lower."""
    free_byte_counts = [psutil.virtual_memory().available]
    cgroup_file = _ROOT / "proc/self/cgroup"
    for line in cgroup_file.read_text().splitlines() if cgroup_file.exists() else ():
        _, controllers, path = line.split(":", 2)
        name = "memory.limit_in_bytes" if "memory" in controllers else "memory.max"
        for group in (Path(path), *Path(path).parents):
            limit_file = _ROOT / "sys/fs/cgroup" / controllers / group.relative_to("/") / name
            if limit_file.exists() and (text := limit_file.read_text().strip()).isdigit():
                process_bytes = max(psutil.Process().memory_info().rss, BASE_MEMORY_BYTES)
                free_byte_counts.append(int(text) - max(_read_cgroup_usage(limit_file.parent), process_bytes))
    return int(min(free_byte_counts))


def _read_cgroup_usage(directory: Path) -> int:
    """Return the bytes used by all processes of a control group, excluding reclaimable page cache. 0 if unknown."""
    for usage_file, prefix in (("memory.current", ""), ("memory.usage_in_bytes", "total_")):  # v2, v1
        with suppress(OSError):
            counters = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
            cache_bytes = sum(int(counters.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))
            return int((directory / usage_file).read_text()) - cache_bytes
    return 0
