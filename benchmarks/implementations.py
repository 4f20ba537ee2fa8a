"""The implementations that are timed. Each is constructed and run in its own process."""

import contextlib
import os
import sysconfig
from abc import ABC, abstractmethod
from collections.abc import Iterator
from importlib import import_module
from typing import Literal, NamedTuple

import numpy as np
import psycopg
from numpy.typing import NDArray

import pgdbscan
from benchmarks.memory import get_backend_peak_bytes, get_process_peak_bytes
from benchmarks.workloads import SCHEMA, Workload


class Clustering(NamedTuple):
    labels: NDArray[np.int32]  # by id; -1 is no cluster
    is_core: NDArray[np.bool_] | None
    is_valid: bool = True


class Implementation(ABC):
    needs_warmup = True  # whether a first run can be much slower than the next, as when it loads kernels

    def __init__(self, dsn: str, workload: Workload) -> None:
        self.dsn = dsn
        self.workload = workload

    @classmethod
    def needs_table(cls, workload: Workload) -> bool:
        return False

    @abstractmethod
    def run(self) -> None:
        """The timed part."""

    @abstractmethod
    def get_clustering(self) -> Clustering: ...

    @contextlib.contextmanager
    def prepare_trial(self) -> Iterator[None]:
        """Run the untimed setup and teardown around one trial."""
        yield

    def get_peak_bytes(self) -> int | None:
        return get_process_peak_bytes()


class TableImplementation(Implementation):
    """Reads a table, and writes a new label table with a primary key."""

    connection: psycopg.Connection

    @classmethod
    def needs_table(cls, workload: Workload) -> bool:
        return True

    @property
    def output(self) -> str:
        return f"{SCHEMA}.labels_{os.getpid()}"

    @contextlib.contextmanager
    def prepare_trial(self) -> Iterator[None]:
        with psycopg.connect(self.dsn, autocommit=True) as self.connection:
            try:
                yield
            finally:
                self.connection.execute(f"DROP TABLE IF EXISTS {self.output}")

    def fetch_column(self, integer_expression: str) -> NDArray[np.int32]:
        query = f"SELECT string_agg(int4send({integer_expression}), '' ORDER BY id) FROM {self.output}"
        [(packed,)] = self.connection.execute(query, binary=True)
        return np.frombuffer(packed, ">i4").astype(np.int32)


class Cluster(TableImplementation):
    engine: Literal["auto", "index"] = "auto"
    memory_limit: str | None = None

    def run(self) -> None:
        workload = self.workload
        eps = f"{workload.distance}m" if workload.variant == "lonlat" else workload.distance
        pgdbscan.cluster(
            self.dsn,
            workload.table,
            eps=eps,
            minpoints=workload.minpoints,
            measure="planar" if workload.variant == "planar" else None,
            into=self.output,
            engine=self.engine,
            memory_limit=self.memory_limit,
            **dict(workload.options),
        )

    def get_clustering(self) -> Clustering:
        return Clustering(self.fetch_column("coalesce(cluster_id, -1)"), self.fetch_column("(kind = 'core')::int") == 1)


class ClusterWithIndexEngine(Cluster):
    engine = "index"
    needs_warmup = False  # kernel loading is negligible compared with its region queries


class ClusterTiled(Cluster):
    memory_limit = "400MB"
    needs_warmup = False


class StoredFunction(Cluster):
    """`pgdbscan.cluster_into`, installed for each trial in a transaction that is rolled back."""

    needs_warmup = False
    plpython = False

    def __init__(self, dsn: str, workload: Workload) -> None:
        super().__init__(dsn, workload)
        self.connection = psycopg.connect(dsn, autocommit=True)  # one for all runs, so PL/Python stays warm

    @contextlib.contextmanager
    def prepare_trial(self) -> Iterator[None]:
        with self.connection.transaction(force_rollback=True):
            python_path = os.environ.get("PGDBSCAN_TEST_PYTHON_PATH", sysconfig.get_path("purelib"))
            pgdbscan.install(self.connection, plpython=self.plpython, python_path=python_path if self.plpython else ())
            if not self.plpython:
                self.connection.execute("DROP FUNCTION IF EXISTS pgdbscan._label_with_kernels")
            yield

    def run(self) -> None:
        workload = self.workload
        options = {"time_column" if name == "time" else name: value for name, value in workload.options}
        named_arguments = "".join(f", {name} => %s" for name in options)
        values = [list(value) if isinstance(value, tuple) else value for value in options.values()]
        self.connection.execute(
            f"SELECT pgdbscan.cluster_into(%s, %s, %s, %s, measure => 'planar'{named_arguments})",
            [workload.table, self.output, workload.eps, workload.minpoints, *values],
        )

    def get_peak_bytes(self) -> int | None:
        return get_backend_peak_bytes(self.connection)


class StoredFunctionWithKernels(StoredFunction):
    needs_warmup = True
    plpython = True


class BuiltIn(TableImplementation):
    needs_warmup = False

    def run(self) -> None:
        # No ORDER BY, which would cost the baseline a sort: a scan from the first block is in the order of id.
        self.connection.execute("SET synchronize_seqscans = off")
        groups = ", ".join(dict(self.workload.options).get("group_by", ()))
        over = f"PARTITION BY {groups}" if groups else ""
        window = f"ST_ClusterDBSCAN(geom, {self.workload.eps}, {self.workload.minpoints}) OVER ({over})"
        select_list = ", ".join(filter(None, ["id", groups, f"{window} AS cluster_id"]))
        with self.connection.transaction():
            self.connection.execute(f"CREATE TABLE {self.output} AS SELECT {select_list} FROM {self.workload.table}")
            self.connection.execute(f"ALTER TABLE {self.output} ADD PRIMARY KEY (id)")

    def get_clustering(self) -> Clustering:
        groups = dict(self.workload.options).get("group_by", ())  # each of 100 groups numbers clusters from 0
        group_offset_sql = "".join(f" * 100 + {group}" for group in groups)
        return Clustering(self.fetch_column(f"coalesce(cluster_id {group_offset_sql}, -1)"), None)

    def get_peak_bytes(self) -> int | None:
        return get_backend_peak_bytes(self.connection)


class ArrayImplementation(Implementation):
    """Takes an array of points, and returns arrays of labels and core flags."""

    labels: NDArray[np.integer]
    is_core: NDArray[np.bool_]

    def __init__(self, dsn: str, workload: Workload) -> None:
        super().__init__(dsn, workload)
        self.points = workload.generate_points()

    def get_clustering(self) -> Clustering:
        return Clustering(self.labels.astype(np.int32), self.is_core)


class ClusterPoints(ArrayImplementation):
    def run(self) -> None:
        workload = self.workload
        self.labels, self.is_core = pgdbscan.cluster_points(self.points, eps=workload.eps, minpoints=workload.minpoints)


class ParallelDbscan(ArrayImplementation):
    """The PyPI package `dbscan`, by Wang, Gu and Shun."""

    needs_warmup = False

    def __init__(self, dsn: str, workload: Workload) -> None:
        super().__init__(dsn, workload)
        # Imported here, so that it adds neither to this baseline's time nor to the other implementations' memory.
        self.dbscan = import_module("dbscan").DBSCAN

    def run(self) -> None:
        self.labels, self.is_core = self.dbscan(self.points, self.workload.eps, self.workload.minpoints)
