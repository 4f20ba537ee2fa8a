"""Run one prepared ST_DWithin statement per sampled row, as a timing baseline and as a correctness check."""

import time
from typing import NamedTuple

import numpy as np
import psycopg
from numpy.typing import NDArray

from benchmarks.workloads import Workload


class NeighborSample(NamedTuple):
    neighbors: dict[int, NDArray[np.int64]]  # Keys and values are row indexes: id - 1.
    seconds_per_row: float


def query_neighbor_sample(
    connection: psycopg.Connection, workload: Workload, row_count: int, sample_size: int
) -> NeighborSample:
    cast = "" if workload.variant == "planar" else "::geography"
    query = f"""
        SELECT other.id FROM {workload.table} AS one, {workload.table} AS other
        WHERE one.id = %s AND ST_DWithin(other.geom{cast}, one.geom{cast}, {workload.distance})
    """
    sample = np.random.default_rng(0).choice(row_count, min(sample_size, row_count), replace=False).tolist()
    neighbors = {}
    seconds = 0.0
    with connection.transaction(), connection.cursor(binary=True) as cursor:
        cursor.execute("SET LOCAL jit = off")
        for row_index in sample:
            started = time.perf_counter()
            neighbor_ids = cursor.execute(query, [row_index + 1], prepare=True).fetchall()
            seconds += time.perf_counter() - started
            neighbors[row_index] = np.array(neighbor_ids, np.int64).ravel() - 1
    return NeighborSample(neighbors, seconds / len(sample))
