"""The statements that read the source in chunks, with each column of a chunk packed into one value."""

from pgdbscan.algorithms.dbscan.neighborhood import WEIGHT_SCALE
from pgdbscan.kernels.wkb import ENVELOPE_MARKER
from pgdbscan.postgres.plan import RunPlan, ScanSpec, SourceColumn, SourcePlan

BLOCKS_PER_CHUNK = 128

_ROWS_PER_CHUNK = 32768
_MAX_INLINE_GEOMETRY_BYTES = 2000  # as stored
_EMPTY_WKB = r"E'\\x010700000000000000'::bytea"
_BYTE_COMPARABLE_TYPES = {
    "bool", "date", "int2", "int4", "int8", "text", "timestamp", "timestamptz", "uuid", "varchar"
}  # fmt: skip


def reads_block_ranges(plan: RunPlan, scan: ScanSpec) -> bool:
    """Return whether the chunk query reads the blocks $1 to $2. A filter is left to the planner instead."""
    is_selective = scan.is_selective or scan.where_sql != "true"
    is_sorted = _needs_ranks(plan.source, scan) or _numbers_groups_in_server(plan.source)
    is_sorted |= scan.duplicates != "keep" or plan.source.time_tick_query is not None
    return scan.is_table and not (scan.has_children or is_selective or is_sorted)


def build_rows_query(
    plan: RunPlan, scan: ScanSpec, *, with_ranks: bool = True, extra_sql: str = "", block_filter: str = "true"
) -> str:
    """Return the query for the rows of `scan`.

    If only the server can sort the keys, `with_ranks` adds each row's `rank` among all rows. Of identical
    rows, duplicates="collapse" returns the first with the weight of all, and "list" returns each with the
    rank of the first as `first_duplicate`.
    """
    source = plan.source
    is_stored = scan.is_table and scan.indexed_sql == scan.row_geometry_sql and not source.has_derived_columns
    is_cheap = is_stored or (source.is_point_type and scan.row_geometry_sql == source.geometry_sql)
    fence = "" if is_cheap else "OFFSET 0"  # Otherwise the geometry is computed at each use.
    rows = f"SELECT {scan.select_sql}{extra_sql} FROM {scan.from_sql} WHERE {scan.where_sql} AND {block_filter} {fence}"
    if with_ranks and _needs_ranks(source, scan):
        rows = f"SELECT *, rank() OVER (ORDER BY {source.key_order_sql}) AS rank FROM ({rows}) AS unranked"
    if scan.tile_filter_sql:
        rows = f"SELECT * FROM ({rows}) AS all_rows WHERE {scan.tile_filter_sql}"
        if block_filter != "true":  # Otherwise the planner may search the whole index for each block range.
            rows += " IS TRUE"
    return rows if scan.duplicates == "keep" else _group_duplicates(plan, scan, rows)


def build_chunk_query(plan: RunPlan, scan: ScanSpec, *, with_addresses: bool) -> tuple[list[str], str]:
    """Return the column names of a chunk, and the statement that returns one row for each chunk."""
    columns = _build_chunk_columns(plan, scan, with_addresses)
    select_sql = ", ".join(columns.values())
    extra_sql = ", ctid AS row_id, tableoid AS table_id" if with_addresses else ""
    if reads_block_ranges(plan, scan):
        last_block = f"pg_relation_size({scan.relation_oid}::oid) / current_setting('block_size')::bigint"
        block_filter = f"""ctid >= format('(%s,0)', pgdbscan_block)::tid
            AND ctid < format('(%s,0)', pgdbscan_block + {BLOCKS_PER_CHUNK})::tid"""
        rows = build_rows_query(plan, scan, extra_sql=extra_sql, block_filter=block_filter)
        return list(columns), f"""
            SELECT chunk.*
            FROM generate_series($1::bigint, coalesce($2::bigint, {last_block}), {BLOCKS_PER_CHUNK})
                AS pgdbscan_chunk (pgdbscan_block),
            LATERAL (SELECT {select_sql} FROM ({rows}) AS source_rows) AS chunk"""  # fmt: skip
    rows, numbers = build_rows_query(plan, scan, extra_sql=extra_sql), "row_number() OVER () AS row_number"
    if plan.source.time_tick_query:
        rows = plan.source.time_tick_query.render(rows)
    if _numbers_groups_in_server(plan.source):
        numbers = f"dense_rank() OVER (ORDER BY {plan.source.group_order_sql}) AS group_number, {numbers}"
    numbered = f"SELECT *, {numbers} FROM ({rows}) AS source_rows"
    return list(columns), f"SELECT {select_sql} FROM ({numbered}) AS numbered GROUP BY row_number / {_ROWS_PER_CHUNK}"


def join_aliases(columns: tuple[SourceColumn, ...]) -> str:
    return ", ".join(column.alias for column in columns)


def _needs_ranks(source: SourcePlan, scan: ScanSpec) -> bool:
    return not (source.is_integer_key or scan.sorts_keys_in_client or scan.is_ranked)


def _numbers_groups_in_server(source: SourcePlan) -> bool:
    """Return whether equal groups can differ in their bytes, so that the client cannot number them."""
    return not all(
        column.is_written and (column.type_name in _BYTE_COMPARABLE_TYPES or column.category == "E")
        for column in source.group_columns
    )


def _build_rank_sql(source: SourcePlan, scan: ScanSpec) -> str:
    if source.is_integer_key:
        return "key_1::bigint"
    return "0::bigint" if scan.sorts_keys_in_client else "rank"


def _group_duplicates(plan: RunPlan, scan: ScanSpec, rows: str) -> str:
    source, rank = plan.source, _build_rank_sql(plan.source, scan)
    values = "row_geometry, time_value" if source.has_time else "row_geometry"
    weight = "weight" if scan.has_weight else "1"
    scaled = f"(least(greatest({weight}, 0), {plan.threshold.minpoints}) * {WEIGHT_SCALE}::float8)::bigint"
    grouped = f"""
        SELECT *, min({rank}) OVER duplicates AS first_duplicate,
            (sum({scaled}) OVER duplicates / {WEIGHT_SCALE})::float8 AS total_weight
        FROM ({rows}) AS single_rows WHERE {source.has_values_sql}
        WINDOW duplicates AS (PARTITION BY {", ".join(filter(None, [values, source.group_order_sql]))})"""
    if scan.duplicates == "list":
        return grouped
    columns = join_aliases(source.key_columns + source.group_columns + source.include_columns)
    return f"""SELECT {columns}, {values}{"" if source.is_integer_key else ", rank"}, total_weight AS weight, row_hash
        FROM ({grouped}) AS grouped WHERE {rank} = first_duplicate"""


def _build_chunk_columns(plan: RunPlan, scan: ScanSpec, with_addresses: bool) -> dict[str, str]:
    """Return the aggregate for each column of a chunk. The values of a skipped row are placeholders."""
    source = plan.source
    optional_arrays = {
        "first_duplicate": scan.duplicates == "list",
        "group_number": _numbers_groups_in_server(source),
        "known_core": scan.has_known_cores,
        "row_id": with_addresses,
        "table_id": with_addresses and scan.has_children,
    }
    arrays = {"rank": _build_rank_sql(source, scan)}
    arrays |= {name: name for name, is_read in optional_arrays.items() if is_read}
    if scan.has_weight or scan.duplicates == "collapse":
        arrays["weight"] = "coalesce(weight, '0')"
    if source.has_time:  # The digits are a valid date and a valid integer.
        time_column = "time_ticks" if plan.source.time_tick_query else "time_value"
        arrays["time_value"] = f"coalesce({time_column}, '20000101')"

    streams = {"wkb": f"coalesce(CASE WHEN {source.has_values_sql} THEN {_build_wkb_sql(plan)} END, {_EMPTY_WKB})"}
    key_columns = () if source.is_integer_key else source.key_columns
    for role, role_columns in (("key", key_columns), ("group", source.group_columns)):
        if casts := [f"{column.alias}::{column.sql_type}" for column in role_columns if column.is_written]:
            streams[role] = f"record_send(ROW({', '.join(casts)}))"
    columns = {name: f"array_send(array_agg({value}))" for name, value in arrays.items()}
    columns |= {name: f"string_agg({value}, ''::bytea)" for name, value in streams.items()}
    # Tiles overlap, so their checksum is computed with the sample of the source.
    has_checksum = plan.output and not scan.tile_filter_sql
    return columns | {
        "is_invalid": f"bool_or({source.is_invalid_sql})",
        "checksum": "sum(row_hash)" if has_checksum else "0",
    }


def _build_wkb_sql(plan: RunPlan) -> str:
    """Return the EWKB of a row, or for a large geometry that of its envelope and its first vertex."""
    postgis = plan.source.postgis_schema
    wkb = f"{postgis}.st_asewkb(row_geometry, 'NDR')"
    if plan.source.is_point_type:
        return wkb
    return rf"""CASE WHEN pg_column_size(row_geometry) <= {_MAX_INLINE_GEOMETRY_BYTES} THEN {wkb}
        WHEN {plan.metric.is_finite.render("row_geometry")} THEN E'\\x{ENVELOPE_MARKER:02}'::bytea
            || {postgis}.st_asewkb({postgis}.st_envelope(row_geometry), 'NDR')
            || {postgis}.st_asewkb({postgis}.st_geometryn({postgis}.st_points(row_geometry), 1), 'NDR') END"""
