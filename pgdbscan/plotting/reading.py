"""Reading labeled rows from the database into arrays for plotting."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from pgdbscan.algorithms.hierarchy.settings import DEFAULT_XI
from pgdbscan.common.arrays import Flags, Indexes
from pgdbscan.common.errors import InputError
from pgdbscan.common.formatting import format_value
from pgdbscan.plotting.map_data import METERS_PER_DEGREE, MapData, MapSource, build_map_data
from pgdbscan.postgres.crs import read_crs
from pgdbscan.postgres.plan import RunPlan, StoredRunPlan, SummaryPlan
from pgdbscan.postgres.reading.memory_estimates import check_source_fits_memory
from pgdbscan.postgres.statements import Connection, execute, fetch_dicts, quote_identifier

_BYTES_PER_CHUNK = 2**21  # each chunk is aggregated into single values, which PostgreSQL limits to 1 GB
_POINT_DTYPE = np.dtype([("header", "V5"), ("xy", "<f8", 2), ("cluster", ">i4"), ("group", ">i4")])


class RowSelection(NamedTuple):
    where: str | None
    group_column: str | None  # None for the run's group_by


class _Rows(NamedTuple):
    source: MapSource
    points: NDArray[Any]  # of _POINT_DTYPE
    geometries: NDArray[Any] | None


def read_stored_labels(connection: Connection, plan: StoredRunPlan, selection: RowSelection) -> MapData:
    rows_sql = f"{plan.labels.labeled_rows_sql} AND pgdbscan_kind IS DISTINCT FROM 'skipped'"
    source, points, geometries = _read_rows(connection, plan, plan.labels.name, rows_sql, selection)
    return build_map_data(source, points["xy"], geometries, points["cluster"].astype(np.int32), points["group"])


def read_unwritten_labels(
    connection: Connection,
    plan: RunPlan,
    selection: RowSelection,
    keys: NDArray[Any],
    labels: Indexes,
    is_usable: Flags,
) -> MapData:
    """Join the arrays of a run, which are in key order, to the current rows of its source."""
    columns = [(column, quote_identifier(column.name)) for column in plan.source.key_columns]
    order_sql = ", ".join(column.order_sql.replace(column.alias, name, 1) for column, name in columns)
    key_sql = ", ".join(f"{name}::text" if column.category in ("S", "E") else name for column, name in columns)
    source_sql = f"{plan.scan.from_sql} WHERE {plan.scan.where_sql}"
    rows_sql = f"""(
        SELECT *, (row_number() OVER (ORDER BY {order_sql}))::integer - 1 AS pgdbscan_cluster FROM {source_sql}
        ) AS numbered_rows WHERE true"""
    source, points, geometries = _read_rows(connection, plan, plan.source.name, rows_sql, selection)
    current_keys = execute(connection, f"SELECT {key_sql} FROM {source_sql} ORDER BY {order_sql}")
    if [key if len(key) > 1 else key[0] for key in current_keys] != keys.tolist():
        raise InputError(f"the keys of {plan.source.name} have changed since the run", "Cluster it again.")
    row_indexes = points["cluster"]
    xy = np.where(is_usable[row_indexes, None], points["xy"], np.nan)
    return build_map_data(source, xy, geometries, labels[row_indexes], points["group"])


def read_tooltips(connection: Connection, plan: StoredRunPlan) -> dict[int, str]:
    """Return the summary statistics of each cluster as text, by cluster id."""
    query = SummaryPlan.build(connection, "_plan_cluster_statistics", plan.state).summary_query
    return {
        row["cluster_id"]: "\n".join(f"{format_value(name)}: {format_value(value)}" for name, value in row.items())
        for row in fetch_dicts(connection, query)
    }


def _read_rows(connection: Connection, plan: RunPlan, name: str, rows_sql: str, selection: RowSelection) -> _Rows:
    """Read the rows of `rows_sql`, the FROM and WHERE clauses of a query with the column pgdbscan_cluster."""
    group_columns = list(dict.fromkeys(column.name for column in plan.source.group_columns))
    if selection.group_column:
        column_names = [column_name for column_name, _ in plan.source.column_types]
        if selection.group_column not in column_names:
            raise InputError(
                f'facet "{selection.group_column}" is not a column of {plan.source.name}',
                f"Use one of: {', '.join(column_names)}.",
            )
        group_columns = [selection.group_column]
    check_source_fits_memory(connection, plan, 0, "drawing", "Cluster a part of the map with where, and draw that.")
    if selection.where:
        rows_sql += f" AND ({selection.where}\n)"
    chunks = execute(connection, _build_map_query(plan, rows_sql, group_columns))
    points = np.frombuffer(b"".join(chunk[0] for chunk in chunks), _POINT_DTYPE)
    wkb_values = np.array([wkb for chunk in chunks for wkb in chunk[1] or ()], object)
    geometries = None if plan.source.is_point_type else shapely.from_wkb(wkb_values, on_invalid="ignore")
    names = {int(index): format_value(text) for chunk in chunks for index, text in (chunk[2] or {}).items()}
    is_lonlat = plan.metric.crs_type == "lonlat" and plan.metric.unit_size == 1
    source = MapSource(
        name, _format_parameters(plan), _read_crs(connection, plan), is_lonlat, _convert_eps(plan),
        format_value(", ".join(group_columns)), [names[index] for index in range(len(names))],
    )  # fmt: skip
    return _Rows(source, points, geometries)


def _build_map_query(plan: RunPlan, rows_sql: str, group_columns: Sequence[str]) -> str:
    """Return a query with one row per chunk: its packed points, their geometries, and the names of its new groups."""
    postgis, geometry = plan.source.postgis_schema, plan.source.geometry_sql
    if plan.source.is_point_type:
        point, geometries, optimizer_fence = f"{postgis}.st_force2d(geom)", "NULL", ""
        row_bytes = str(_POINT_DTYPE.itemsize)
    else:
        is_finite = plan.metric.is_finite.render(plan.source.geometry_sql)
        geometry = f"CASE WHEN {is_finite} THEN {postgis}.st_force2d({postgis}.st_forcesfs({geometry})) END"
        point = f"coalesce({postgis}.st_closestpoint(geom, {postgis}.st_centroid(geom)), 'POINT EMPTY')"
        is_not_point = f"{postgis}.st_geometrytype(geom) <> 'ST_Point'"
        geometries = f"array_agg(CASE WHEN {is_not_point} THEN {postgis}.st_asbinary(geom) END)"
        row_bytes, optimizer_fence = f"{postgis}.st_memsize(geom)", "OFFSET 0"
    group_index, group_name = "0", "NULL::text"
    if quoted_names := list(map(quote_identifier, group_columns)):
        window = f"OVER (ORDER BY {', '.join(quoted_names)})"
        texts = ", ".join(f"coalesce({name}::text, 'NULL')" for name in quoted_names)
        group_index = f"(dense_rank() {window})::integer - 1"
        group_name = f"CASE WHEN rank() {window} = row_number() {window} THEN concat_ws(', ', {texts}) END"
    return f"""
        SELECT string_agg(
                {postgis}.st_asbinary({point}, 'NDR') || int4send(cluster) || int4send(group_index), ''::bytea),
            {geometries}, jsonb_object_agg(group_index, group_name) FILTER (WHERE group_name IS NOT NULL)
        FROM (
            SELECT *, sum({row_bytes}) OVER (ROWS UNBOUNDED PRECEDING) / {_BYTES_PER_CHUNK} AS chunk
            FROM (
                SELECT {geometry} AS geom, coalesce(pgdbscan_cluster, -1) AS cluster,
                    {group_index} AS group_index, {group_name} AS group_name
                FROM {rows_sql} AND NOT {postgis}.st_isempty({plan.source.geometry_sql})
                {optimizer_fence}) AS labeled_rows
            ) AS chunked_rows
        GROUP BY chunk"""


def _read_crs(connection: Connection, plan: RunPlan) -> Any:
    if plan.metric.crs_type == "none":
        return None
    crs = read_crs(connection, plan.source.postgis_schema, plan.metric.srid)
    return parse_crs(crs.definition or crs.proj_string)


def parse_crs(definition: str | None) -> Any:
    """Return a pyproj.CRS, or None if `definition` is missing or invalid."""
    import pyproj  # deferred: it is part of an extra

    try:
        return pyproj.CRS(definition)
    except pyproj.exceptions.CRSError:  # The map is then drawn in coordinate units.
        return None


def _convert_eps(plan: RunPlan) -> float | None:
    """Return DBSCAN's eps in coordinate units."""
    metric = plan.metric
    if plan.dbscan is None or metric.semi_axes is None:
        return plan.dbscan.eps if plan.dbscan else None
    return plan.dbscan.eps / (metric.unit_size or 1) / (METERS_PER_DEGREE if metric.crs_type == "lonlat" else 1)


def _format_parameters(plan: RunPlan) -> str:
    if plan.hierarchy is None:
        threshold = plan.threshold
        eps = f"{threshold.requested_eps:.12g}{threshold.requested_unit or ''}"
        return f"DBSCAN, eps {eps}, minpoints {threshold.minpoints}"
    values = asdict(plan.hierarchy.build_settings()) | plan.hierarchy.requested_distances
    if plan.hierarchy.algorithm == "optics" and values["eps"] is None:
        values["xi"] = values["xi"] or DEFAULT_XI
    given = [name if value is True else f"{name} {value}" for name, value in values.items() if value]
    return ", ".join([plan.hierarchy.algorithm.upper(), *given])
