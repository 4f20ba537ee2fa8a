"""Benchmarks of suggest, summarize, assign and plot. Each starts from a label table and validates its result."""

import contextlib
import tempfile
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path

import pgdbscan
from benchmarks.implementations import Cluster, Clustering

_NEW_ROW_COUNT = 10_000
_MAX_FILE_BYTES = 25e6


class Analysis(Cluster):
    directory: Path

    @property
    def analysis_table(self) -> str:
        return f"{self.output}_written"

    @contextlib.contextmanager
    def prepare_trial(self) -> Iterator[None]:
        with super().prepare_trial(), tempfile.TemporaryDirectory() as directory:
            self.directory = Path(directory)
            super().run()
            self.connection.execute(f"ANALYZE {self.output}")
            try:
                yield
            finally:
                self.connection.execute(f"DROP TABLE IF EXISTS {self.analysis_table}")

    def get_peak_bytes(self) -> None:
        return None  # the peak would be that of the run that created the labels

    def get_clustering(self) -> Clustering:
        return super().get_clustering()._replace(is_valid=self.validate_result())

    @abstractmethod
    def validate_result(self) -> bool: ...

    def is_query_true(self, query: str) -> bool:
        return self.connection.execute(query).fetchall() == [(True,)]


class Suggest(Analysis):
    def run(self) -> None:
        self.suggestion = pgdbscan.suggest(self.dsn, self.workload.table, self.workload.minpoints)

    def validate_result(self) -> bool:
        result = pgdbscan.cluster(self.dsn, self.workload.table, self.suggestion.eps, self.workload.minpoints)
        return (self.suggestion.eps, result.clusters) in [trial[:2] for trial in self.suggestion.sweep]


class Summarize(Analysis):
    def run(self) -> None:
        pgdbscan.summarize(self.dsn, self.output, into=self.analysis_table)

    def validate_result(self) -> bool:
        return self.is_query_true(f"""
            SELECT bool_and(ST_IsValid(outline) AND size = members AND ST_Covers(outline, geometries))
            FROM {self.analysis_table} FULL JOIN (
                SELECT cluster_id, count(*) AS members, ST_Collect(geom) AS geometries
                FROM {self.output} JOIN {self.workload.table} USING (id) WHERE cluster_id >= 0 GROUP BY 1
            ) AS clusters USING (cluster_id)""")


class Assign(Analysis):
    """Assigns rows that are already clustered, so each must get its existing label."""

    def run(self) -> None:
        pgdbscan.assign(self.dsn, self.output, self.workload.table, where=self.new_row_filter, into=self.analysis_table)

    @property
    def new_row_filter(self) -> str:
        """Select the last rows. The first have the smallest keys, and would match themselves immediately."""
        return f"id > (SELECT max(id) - {_NEW_ROW_COUNT} FROM {self.workload.table})"

    def validate_result(self) -> bool:
        return self.is_query_true(f"""SELECT bool_and(new.cluster_id IS NOT DISTINCT FROM old.cluster_id)
            FROM {self.analysis_table} AS new JOIN {self.output} AS old USING (id)""")


class PlotPng(Analysis):
    name = "map.png"

    def run(self) -> None:
        self.plot_result = pgdbscan.plot(self.dsn, self.output, self.directory / self.name)

    def validate_result(self) -> bool:
        has_all_rows = self.is_query_true(f"SELECT count(*) = {self.plot_result.rows} FROM {self.output}")
        return has_all_rows and (self.directory / self.name).stat().st_size < _MAX_FILE_BYTES


class PlotHtml(PlotPng):
    name = "map.html"
