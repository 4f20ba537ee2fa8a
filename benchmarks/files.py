"""load and export through the command line, against ogr2ogr."""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio

import pgdbscan
from benchmarks import tables
from benchmarks.context import BenchmarkContext
from benchmarks.implementations import Clustering
from benchmarks.report import ReportRow, print_skipped_row
from benchmarks.timing import Measurement
from benchmarks.workloads import SCHEMA, Workload

_REPEAT_THRESHOLD_SECONDS = 30  # A longer command runs once.
_SOURCE_TABLE, _LABEL_TABLE, _LOADED_TABLE = (f"{SCHEMA}.file_{name}" for name in ("source", "labels", "loaded"))
_ATTRIBUTES = """
    id::integer, 'site ' || abs(hashint8(id) % 100000) AS name, abs(hashint8(id + 1) % 100)::integer AS category,
    abs(hashint8(id + 2) % 100000) / 100::float8 AS amount,
    timestamp '2024-01-01' + abs(hashint8(id + 3) % 2592000) * interval '1 s' AS seen
"""
_GEO_METADATA = {
    "version": "1.0.0",
    "primary_column": "geometry",
    "columns": {"geometry": {"encoding": "WKB", "geometry_types": ["Point"]}},
}
_SCHEMA = pa.schema(
    {
        "id": "int32",
        "name": "string",
        "category": "int32",
        "amount": "float64",
        "seen": "timestamp[ms]",
        "geometry": "binary",
    },
    {"geo": json.dumps(_GEO_METADATA)},
)
_LABELED_ROWS_QUERY = (
    f"SELECT source.*, cluster_id, kind FROM {_SOURCE_TABLE} AS source JOIN {_LABEL_TABLE} USING (id) ORDER BY id"
)
_OGR_LOAD_OPTIONS = (
    "-f PostgreSQL --config PG_USE_COPY YES -gt unlimited -nln file_loaded -nlt POINT -a_srs EPSG:4326 "
    f"-lco SCHEMA={SCHEMA} -lco GEOMETRY_NAME=geom -lco FID=id -lco SPATIAL_INDEX=GIST"
)
# A process inherits the peak memory of its parent, so a small process starts the command and reports on it.
_LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - started, peak * (1 if sys.platform == "darwin" else 1024))
"""


class FileFormat(NamedTuple):
    suffix: str
    driver: str
    ogr_load_options: str = ""
    ogr_export_options: str = ""


FILE_FORMATS = [
    FileFormat(
        "csv",
        "CSV",
        "-oo AUTODETECT_TYPE=YES -oo X_POSSIBLE_NAMES=lon -oo Y_POSSIBLE_NAMES=lat",
        "-lco GEOMETRY=AS_WKT",
    ),
    FileFormat("gpkg", "GPKG", ogr_export_options="-gt unlimited"),
    FileFormat("parquet", "Parquet"),
    FileFormat("fgb", "FlatGeobuf", ogr_export_options="-lco SPATIAL_INDEX=NO"),
    FileFormat("geojson", "GeoJSON"),
]


def compare_with_ogr2ogr(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    drivers = shutil.which("ogr2ogr") and subprocess.check_output(["ogr2ogr", "--formats"], text=True).split()
    if not drivers or "PostgreSQL" not in drivers:
        print_skipped_row(workload.name, "not run: needs ogr2ogr with the PostgreSQL driver on the PATH")
        return
    for file_format, name, subject, measure_baseline in _measure_commands(context, workload):
        if file_format.driver in drivers:
            baseline = measure_baseline()
            yield ReportRow(name, subject, baseline, subject.clustering.is_valid and baseline.clustering.is_valid)
        else:
            note = f"no baseline: ogr2ogr lacks the driver {file_format.driver}"
            yield ReportRow(
                name, subject, subject._replace(seconds=np.nan, peak_bytes=None), subject.clustering.is_valid, note
            )


def compare_file_sizes(context: BenchmarkContext, workload: Workload) -> Iterator[ReportRow]:
    baselines = [baseline for _, _, baseline, _ in _measure_commands(context, context.get_workload("sparse_1m"))]
    for (_, name, subject, _), baseline in zip(_measure_commands(context, workload), baselines, strict=True):
        yield ReportRow(name, subject, baseline, subject.clustering.is_valid and baseline.clustering.is_valid)


def _measure_commands(
    context: BenchmarkContext, workload: Workload
) -> Iterator[tuple[FileFormat, str, Measurement, Callable[[], Measurement]]]:
    """Yield each command's format, name and measurement, and a function that measures the same job in ogr2ogr."""
    with psycopg.connect(context.dsn, autocommit=True) as connection, tempfile.TemporaryDirectory() as directory:
        row_count = _create_tables(connection, context, workload)
        measure = partial(_measure_command, context.repeat_count, row_count)
        drop_table = partial(connection.execute, f"DROP TABLE IF EXISTS {_LOADED_TABLE}")
        count_loaded_rows = partial(_count_loaded_rows, connection)
        ogr_database = f"PG:{psycopg.conninfo.make_conninfo(context.dsn, application_name='ogr2ogr')}"
        for file_format in (file_format for file_format in FILE_FORMATS if file_format.suffix in context.file_suffixes):
            path, output_path = (Path(directory, f"{stem}.{file_format.suffix}") for stem in ("input", "output"))
            _write_input_file(connection, path)

            measure_load = partial(measure, drop_table, count_loaded_rows)
            subject = measure_load(
                [sys.executable, "-m", "pgdbscan", "load", path, _LOADED_TABLE, "--dsn", context.dsn]
            )
            options = f"{_OGR_LOAD_OPTIONS} {file_format.ogr_load_options}".split()
            yield (
                file_format,
                f"load {path.suffix}",
                subject,
                partial(measure_load, ["ogr2ogr", *options, ogr_database, path]),
            )
            drop_table()
            path.unlink()

            measure_export = partial(measure, partial(output_path.unlink, True), partial(_count_file_rows, output_path))
            subject = measure_export(
                [sys.executable, "-m", "pgdbscan", "export", _LABEL_TABLE, output_path, "--dsn", context.dsn]
            )
            options = ["-f", file_format.driver, *file_format.ogr_export_options.split(), "-sql", _LABELED_ROWS_QUERY]
            yield (
                file_format,
                f"export {path.suffix}",
                subject,
                partial(measure_export, ["ogr2ogr", *options, output_path, ogr_database]),
            )
            output_path.unlink()
        connection.execute(f"DROP TABLE {_LABEL_TABLE}, {_SOURCE_TABLE}")


def _measure_command(
    repeat_count: int,
    row_count: int,
    remove_output: Callable[[], object],
    count_output_rows: Callable[[], int],
    command: list[str | Path],
) -> Measurement:
    """Return the shortest time and the highest peak memory. The output is valid if it has `row_count` rows."""
    times: list[float] = []
    peak_bytes = 0
    while not times or (len(times) <= repeat_count and min(times) < _REPEAT_THRESHOLD_SECONDS):
        remove_output()
        seconds, size_bytes = subprocess.check_output([sys.executable, "-c", _LAUNCHER, *command]).split()
        times.append(float(seconds))
        peak_bytes = max(peak_bytes, int(size_bytes))
    return Measurement(
        min(times), peak_bytes, Clustering(np.empty(row_count, np.int32), None, count_output_rows() == row_count)
    )


def _create_tables(connection: psycopg.Connection, context: BenchmarkContext, workload: Workload) -> int:
    """Create a table of lon/lat points with five attributes, and its labels. Return the row count."""
    lonlat = workload.with_variant("lonlat")
    tables.load_table(connection, lonlat, context.data_directory)
    connection.execute(f"DROP TABLE IF EXISTS {_LABEL_TABLE}, {_SOURCE_TABLE}")
    geometry = "ST_SnapToGrid(geom, 1e-7)::geometry(Point, 4326) AS geom"
    connection.execute(
        f"CREATE TABLE {_SOURCE_TABLE} AS SELECT {_ATTRIBUTES}, {geometry} FROM {lonlat.table} ORDER BY 1"
    )
    connection.execute(f"ALTER TABLE {_SOURCE_TABLE} ADD PRIMARY KEY (id)")
    result = pgdbscan.cluster(context.dsn, _SOURCE_TABLE, f"{lonlat.distance}m", lonlat.minpoints, into=_LABEL_TABLE)
    connection.execute(f"VACUUM ANALYZE {_SOURCE_TABLE}, {_LABEL_TABLE}")
    return result.rows


def _write_input_file(connection: psycopg.Connection, path: Path) -> None:
    """Write the source table without labels. The CSV file has lon and lat columns."""
    columns = "id, name, category, amount, seen"
    if path.suffix == ".csv":
        lonlat = "round(ST_X(geom)::numeric, 7) AS lon, round(ST_Y(geom)::numeric, 7) AS lat"
        query = f"SELECT {columns}, {lonlat} FROM {_SOURCE_TABLE} ORDER BY id"
        with (
            path.open("wb") as file,
            connection.cursor().copy(f"COPY ({query}) TO STDOUT (FORMAT csv, HEADER)") as copy,
        ):
            file.writelines(copy)
        return
    with connection.transaction(), connection.cursor("input_rows", binary=True) as cursor:
        cursor.execute(f"SELECT {columns}, ST_AsBinary(geom) FROM {_SOURCE_TABLE} ORDER BY id")
        batches = (
            pa.record_batch(list(zip(*rows, strict=True)), _SCHEMA)
            for rows in iter(partial(cursor.fetchmany, 100_000), [])
        )
        if path.suffix == ".parquet":
            with pq.ParquetWriter(path, _SCHEMA) as writer:
                for batch in batches:
                    writer.write_batch(batch)
        else:
            pyogrio.write_arrow(
                pa.RecordBatchReader.from_batches(_SCHEMA, batches),
                path,
                geometry_name="geometry",
                geometry_type="Point",
                crs="EPSG:4326",
            )


def _count_loaded_rows(connection: psycopg.Connection) -> int:
    """Return the number of rows with a geometry, or 0 unless the table has a primary key and a GiST index."""
    [(row_count,)] = connection.execute(f"""
        SELECT count(geom) FROM {_LOADED_TABLE} WHERE 2 = (
            SELECT count(*) FROM pg_index WHERE indrelid = '{_LOADED_TABLE}'::regclass
            AND (indisprimary OR pg_get_indexdef(indexrelid) LIKE '%USING gist%'))
    """)
    return row_count


def _count_file_rows(path: Path) -> int:
    if path.suffix == ".parquet":
        return pq.read_metadata(path).num_rows
    return pyogrio.read_info(path, force_feature_count=True)["features"]
