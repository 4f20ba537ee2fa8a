"""The data sets and their clustering parameters."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from benchmarks import distributions
from benchmarks.distributions import Points

SCHEMA = "pgdbscan_benchmark"
TableVariant = Literal["planar", "lonlat", "geography", "attributes"]


@dataclass(frozen=True)
class GeneratedSource:
    distribution: Callable[[int], Points]
    row_count: int


@dataclass(frozen=True)
class QuerySource:
    query: str  # selects id, geom and any other columns, for the placeholder {row_count}
    row_count: int


@dataclass(frozen=True)
class FileSource:
    name: str  # of a gzipped CSV file with a header
    geometry: str  # SQL over its columns, which are text


@dataclass(frozen=True)
class Workload:
    name: str
    source: GeneratedSource | QuerySource | FileSource
    eps: float  # in the unit of the planar coordinates
    minpoints: int
    meters_per_unit: float = 1
    variant: TableVariant = "planar"
    scale: float = 1  # the fraction of the rows to use
    options: tuple[tuple[str, Any], ...] = ()

    def with_variant(self, variant: TableVariant) -> Self:
        return replace(self, variant=variant)

    def with_options(self, **options: Any) -> Self:
        return replace(self, variant="attributes", options=tuple(options.items()))

    @property
    def table(self) -> str:
        suffix = "" if self.scale == 1 else f"_{round(self.scale * 1e6)}ppm"
        return f"{SCHEMA}.{self.name}_{self.variant}{suffix}"

    @property
    def distance(self) -> float:
        """eps as ST_DWithin takes it for this table variant."""
        return self.eps if self.variant in ("planar", "attributes") else self.eps * self.meters_per_unit

    @property
    def row_count(self) -> int:
        assert not isinstance(self.source, FileSource)
        return max(round(self.source.row_count * self.scale), 1)

    def generate_points(self) -> Points:
        assert isinstance(self.source, GeneratedSource)
        return self.source.distribution(self.row_count)


def _build_projection_sql(srid: int) -> str:
    return f"ST_Transform(ST_Point(lon::float8, lat::float8, 4326), {srid})::geometry(Point, {srid})"


_UNPROJECTED_POINT_SQL = "ST_Point(x::float8, y::float8)::geometry(Point)"
# Liechtenstein is small, so thirty copies lie side by side.
_TRANSLATED_COPIES_SQL = (
    "ST_Translate(ST_Transform(ST_GeomFromText(wkt, 4326), 32632), 20000 * generate_series(0, 29), 0)"
)

WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("sparse_20k", GeneratedSource(distributions.generate_sparse, 20_000), 50, 5),
        Workload("hotspot_20k", GeneratedSource(distributions.generate_hotspots, 20_000), 50, 10),
        Workload("sparse_1m", GeneratedSource(distributions.generate_sparse, 1_000_000), 50, 5),
        Workload("hotspot_1m", GeneratedSource(distributions.generate_hotspots, 1_000_000), 50, 10),
        Workload("sparse_10m", GeneratedSource(distributions.generate_sparse, 10_000_000), 50, 5),
        Workload("hotspot_10m", GeneratedSource(distributions.generate_hotspots, 10_000_000), 50, 10),
        Workload("duplicates", GeneratedSource(distributions.generate_duplicates, 1_000_000), 50, 5),
        Workload("two_dense_cells", GeneratedSource(distributions.generate_two_dense_cells, 1_000_000), 50, 5),
        Workload("lattice", GeneratedSource(distributions.generate_lattice, 1_000_000), 50, 5),
        Workload("line", GeneratedSource(distributions.generate_line, 1_000_000), 50, 5),
        Workload("crime", FileSource("stlouis_crime.csv.gz", _UNPROJECTED_POINT_SQL), 300, 50, meters_per_unit=0.3048),
        Workload("quakes", FileSource("norcal_earthquakes.csv.gz", _build_projection_sql(3857)), 1000, 20),
        Workload("cities", FileSource("geonames_cities500.csv.gz", _build_projection_sql(6933)), 10_000, 5),
        Workload("buildings", FileSource("liechtenstein_buildings.csv.gz", _TRANSLATED_COPIES_SQL), 30, 5),
        Workload("roads", FileSource("liechtenstein_roads.csv.gz", _TRANSLATED_COPIES_SQL), 10, 3),
    ]
}
