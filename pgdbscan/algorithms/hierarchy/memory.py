"""The memory that HDBSCAN and OPTICS need. Neither can run in tiles."""

from pgdbscan.algorithms.dbscan.neighborhood import MAX_ROW_COUNT
from pgdbscan.common.errors import InputError
from pgdbscan.common.memory import BASE_MEMORY_BYTES, format_size

# The peak, including the coordinates. Duplicates and weights can make the graph of OPTICS much smaller than minpoints
# suggests, so it is checked separately, as its edges are counted.
ROW_BYTES = 260
NEIGHBOR_BYTES = 4  # of an edge in the graph of OPTICS

_ROWS_HINT = "Cluster a part of the rows, or use DBSCAN, which runs in tiles"


def check_memory(
    algorithm: str, row_count: int, required_bytes: float, memory_budget_bytes: int, hint: str = _ROWS_HINT
) -> None:
    """Refuse a run whose rows need more than `memory_budget_bytes`."""
    if row_count > MAX_ROW_COUNT:
        raise InputError(f"{algorithm} takes at most {MAX_ROW_COUNT:,} rows, got {row_count:,}", f"{hint}.")
    if required_bytes > memory_budget_bytes:
        required, limit = (format_size(int(size) + BASE_MEMORY_BYTES) for size in (required_bytes, memory_budget_bytes))
        raise InputError(
            f"{algorithm} on {row_count:,} rows needs about {required} of memory, and the limit is {limit}",
            f"{hint}, or set memory_limit to {required} or more.",
        )
