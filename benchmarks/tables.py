"""Load a workload's table: `id` from 1 in storage order as the primary key, `geom`, and a GiST index."""

import gzip
import sys
from pathlib import Path

import numpy as np
import psycopg
from psycopg import sql

from benchmarks.distributions import Points
from benchmarks.workloads import SCHEMA, FileSource, QuerySource, Workload

_BATCH_ROW_COUNT = 100_000
_ATTRIBUTES = """
    abs(hashint8(id) % 100) AS one_of_100, abs(hashint8(id) % 100000) AS one_of_100k,
    floor(ST_X(geom) / 1000)::int % 100 AS stripe,
    abs(hashint8(id + 1) % 5) / 2::float8 AS weight, abs(hashint8(id + 2) % 60)::float8 AS height,
    timestamptz '2024-01-01 00:00Z' + abs(hashint8(id + 3) % 2592000000) * interval '1 ms' AS seen
"""
_UTM_POINT_SQL = "ST_Point(x + 300000, y + 5000000, 32633)::geometry(Point, 32633)"


def is_loaded(connection: psycopg.Connection, workload: Workload) -> bool:
    return connection.execute("SELECT to_regclass(%s)", [workload.table]).fetchone() != (None,)


def load_table(connection: psycopg.Connection, workload: Workload, data_directory: Path | None) -> None:
    """Create the workload's table unless it exists. Creation is atomic, so an existing table is complete."""
    if is_loaded(connection, workload):
        return
    if workload.variant != "planar":
        load_table(connection, workload.with_variant("planar"), data_directory)
    print(f"loading {workload.table}", file=sys.stderr)
    with connection.transaction():
        connection.execute("CREATE EXTENSION IF NOT EXISTS postgis")
        connection.execute(f"CREATE SCHEMA IF NOT EXISTS {SCHEMA}")
        connection.execute("SET LOCAL synchronize_seqscans = off")  # Keeps rows in the order of their ids.
        if workload.variant == "attributes":
            source_query = f"SELECT id, geom, {_ATTRIBUTES} FROM {workload.with_variant('planar').table}"
        elif workload.variant != "planar":
            source_query = _build_lonlat_query(workload)
        elif isinstance(workload.source, FileSource):
            assert data_directory is not None
            source_query = _stage_file(connection, data_directory, workload.source, workload.scale)
        elif isinstance(workload.source, QuerySource):
            connection.execute("SELECT setseed(0)")
            source_query = workload.source.query.format(row_count=workload.row_count)
        else:
            source_query = _stage_points(connection, workload)
        connection.execute(f"CREATE TABLE {workload.table} AS {source_query}")
        connection.execute(f"ALTER TABLE {workload.table} ADD PRIMARY KEY (id)")
        index_expression = "geom" if workload.variant in ("planar", "attributes") else "(geom::geography)"
        connection.execute(f"CREATE INDEX ON {workload.table} USING gist ({index_expression})")
    connection.execute(f"VACUUM ANALYZE {workload.table}")


def fetch_points(dsn: str, workload: Workload) -> Points:
    """Return the coordinates of a loaded table of points, in the order of id."""
    coordinates = "float8send(ST_X(geom)) || float8send(ST_Y(geom))"
    with psycopg.connect(dsn) as connection:
        query = f"SELECT string_agg({coordinates}, '' ORDER BY id) FROM {workload.table}"
        [(packed,)] = connection.execute(query, binary=True)
    return np.frombuffer(packed, ">f8").astype(np.float64).reshape(-1, 2)


def _stage_points(connection: psycopg.Connection, workload: Workload) -> str:
    points = workload.generate_points()
    connection.execute("CREATE TEMP TABLE staged (x float8, y float8) ON COMMIT DROP")
    with connection.cursor().copy("COPY staged FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(["float8", "float8"])
        for start in range(0, len(points), _BATCH_ROW_COUNT):
            for point in points[start : start + _BATCH_ROW_COUNT].tolist():
                copy.write_row(point)
    return f"SELECT row_number() OVER () AS id, {_UTM_POINT_SQL} AS geom FROM staged"


def _stage_file(connection: psycopg.Connection, data_directory: Path, file: FileSource, scale: float) -> str:
    header, *lines = gzip.decompress((data_directory / file.name).read_bytes()).splitlines(keepends=True)
    columns = [sql.SQL("{} text").format(sql.Identifier(name)) for name in header.decode().strip().split(",")]
    connection.execute(sql.SQL("CREATE TEMP TABLE staged ({}) ON COMMIT DROP").format(sql.SQL(", ").join(columns)))
    with connection.cursor().copy("COPY staged FROM STDIN (FORMAT csv)") as copy:
        copy.write(b"".join(lines[: max(round(len(lines) * scale), 1)]))
    return f"SELECT row_number() OVER () AS id, geom FROM (SELECT {file.geometry} AS geom FROM staged) AS geometries"


def _build_lonlat_query(workload: Workload) -> str:
    unit = workload.meters_per_unit
    # Coordinates without a CRS are taken to lie in a UTM zone, which keeps their distances.
    georeferenced_sql = (
        f"CASE ST_SRID(geom) WHEN 0 THEN ST_SetSRID(ST_Scale(geom, {unit}, {unit}), 32633) ELSE geom END"
    )
    column_type = "geometry(Point, 4326)" if workload.variant == "lonlat" else "geography"
    planar = workload.with_variant("planar").table
    return f"SELECT id, ST_Transform({georeferenced_sql}, 4326)::{column_type} AS geom FROM {planar}"
