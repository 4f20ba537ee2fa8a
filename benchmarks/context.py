"""State that suites share: tables loaded on demand, and cached measurements."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import psycopg

from benchmarks import tables
from benchmarks.agreement import matches_neighbor_sample
from benchmarks.implementations import Implementation
from benchmarks.neighbor_sample import NeighborSample, query_neighbor_sample
from benchmarks.timing import Measurement, measure
from benchmarks.workloads import WORKLOADS, FileSource, Workload

_VERIFIED_ROW_COUNT = 1000


@dataclass
class BenchmarkContext:
    dsn: str
    data_directory: Path | None
    scale: float
    repeat_count: int
    peer_names: list[str]
    peer_timeout_seconds: int
    file_suffixes: list[str]
    _measured: dict[tuple[type[Implementation], Workload], Measurement] = field(default_factory=dict)

    def get_workload(self, name: str) -> Workload:
        return replace(WORKLOADS[name], scale=self.scale)

    def find_missing_file(self, workload: Workload) -> str | None:
        """Return the name of the workload's file if it is neither in data_directory nor loaded."""
        source = workload.source
        if not isinstance(source, FileSource) or (self.data_directory and (self.data_directory / source.name).exists()):
            return None
        with self._connect() as connection:
            return None if tables.is_loaded(connection, workload) else source.name

    def measure(
        self, implementation_class: type[Implementation], workload: Workload, timeout_seconds: int = 0
    ) -> Measurement:
        if (implementation_class, workload) not in self._measured:
            if implementation_class.needs_table(workload):
                with self._connect() as connection:
                    tables.load_table(connection, workload, self.data_directory)
            self._measured[implementation_class, workload] = measure(
                implementation_class, self.dsn, workload, self.repeat_count, timeout_seconds
            )
        return self._measured[implementation_class, workload]

    def query_neighbor_sample(self, workload: Workload, row_count: int, sample_size: int) -> NeighborSample:
        with self._connect() as connection:
            return query_neighbor_sample(connection, workload, row_count, sample_size)

    def verify_sample(self, workload: Workload, subject: Measurement) -> bool:
        """Check a sample of rows with ST_DWithin, for runs that no baseline can check in full."""
        neighbor_sample = self.query_neighbor_sample(workload, len(subject.clustering.labels), _VERIFIED_ROW_COUNT)
        return matches_neighbor_sample(subject.clustering, neighbor_sample, workload.minpoints)

    def _connect(self) -> psycopg.Connection:
        return psycopg.connect(self.dsn, autocommit=True)
