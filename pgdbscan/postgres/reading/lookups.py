"""regionQuery: ST_DWithin lookups over a GiST index, for rows that are identified by their ctid."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgdbscan.algorithms.dbscan.index import MAX_CANDIDATES, Region
from pgdbscan.common.arrays import Flags, Indexes, Integers
from pgdbscan.postgres.binary_format import TID, decode_array
from pgdbscan.postgres.plan import RunPlan, ScanSpec
from pgdbscan.postgres.reading.chunks import Chunk
from pgdbscan.postgres.reading.geos_wkb import build_geos_wkb_sql
from pgdbscan.postgres.snapshots import ReaderPool
from pgdbscan.postgres.statements import Connection, execute
from pgdbscan.postgres.steps import call_step

# Only a plain index scan stops at the LIMIT, and the planner cannot know how small the search boxes are.
LOOKUP_SETTINGS = {
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_indexscan": "on",
    "enable_tidscan": "on",
}

_BATCH_SIZE = 1024


def has_spatial_index(connection: Connection, plan: RunPlan, scan: ScanSpec) -> bool:
    indexed_type = "geography" if plan.metric.semi_axes and not plan.metric.has_z else "geometry"
    return bool(call_step(connection, "_has_spatial_index", plan.state, scan.from_sql, scan.indexed_sql, indexed_type))


def build_region_query(plan: RunPlan, scan: ScanSpec) -> str:
    """Return the query from seed addresses to each candidate's seed, and each neighbor's seed and address.

    It omits the filter, which might select other rows this time. The caller drops rows that it has not read.
    """
    postgis, seed = plan.source.postgis_schema, "pgdbscan_a.operand"
    is_within = plan.threshold.is_within.render(seed, scan.operand_sql)
    if scan.where_sql != "true":  # ST_DWithin would raise an error for another SRID.
        has_srid = f"{postgis}.st_srid({plan.source.geometry_sql}) = {plan.metric.srid or 0}"
        is_within = f"CASE WHEN {has_srid} THEN {is_within} END"
    names = ["number::int", "row_id", *(["table_id"] if scan.has_children else [])]
    return f"""
        SELECT array_send(array_agg(candidate.number::int)),
            {", ".join(f"array_send(array_agg(candidate.{name}) FILTER (WHERE is_near))" for name in names)}
        FROM {_build_address_join(scan, "a")}, LATERAL (
            SELECT pgdbscan_input.number, ctid AS row_id, tableoid AS table_id, {is_within} AS is_near
            FROM {scan.from_sql}
            WHERE {scan.indexed_sql} OPERATOR({postgis}.&&) {plan.threshold.search_box.render(seed)}
            LIMIT {MAX_CANDIDATES}) AS candidate"""


def _build_address_join(scan: ScanSpec, sides: str) -> str:
    """Return a FROM list that fetches one row for each letter of `sides`, from two address arrays for each."""
    parameters = ", ".join(f"${number}" for number in range(1, 2 * len(sides) + 1))
    names = ", ".join(f"{side}_row, {side}_table" for side in sides)
    tables = [f"unnest({parameters}) WITH ORDINALITY AS pgdbscan_input ({names}, number)"]
    for side in sides:
        same_table = f"AND tableoid = pgdbscan_input.{side}_table" if scan.has_children else ""
        tables.append(
            f"LATERAL (SELECT {scan.operand_sql} AS operand FROM {scan.from_sql}"
            f" WHERE ctid = pgdbscan_input.{side}_row {same_table} OFFSET 0) AS pgdbscan_{side}"
        )
    return ", ".join(tables)


class GistIndex:
    """The server's spatial index as the index engine uses it, with rows identified by rank."""

    def __init__(self, pool: ReaderPool, plan: RunPlan, scan: ScanSpec, addresses: Chunk) -> None:
        self.supports_region_query = scan.is_indexed
        self._pool, self._plan, self._scan = pool, plan, scan
        self._row_ids = addresses["row_id"]
        self._table_ids = addresses.get("table_id", np.zeros(len(self._row_ids), np.uint32))
        self._tables = np.unique(self._table_ids) if scan.has_children else np.zeros(1, np.uint32)
        packed = self._pack_addresses(self._row_ids, self._table_ids)
        self._rank_by_address = np.argsort(packed, kind="stable").astype(np.int32)
        self._sorted_addresses = packed[self._rank_by_address]

    def region_query(self, batches: Iterable[Indexes]) -> Iterator[Region]:
        statement = build_region_query(self._plan, self._scan)

        def query_batch(connection: Connection, seeds: Indexes) -> Region:
            [(candidates, seed, row_ids, *table_ids)] = execute(connection, statement, *self._get_addresses(seeds))
            tables = decode_array(table_ids[0], np.uint32) if table_ids else self._tables
            packed = self._pack_addresses(decode_array(row_ids, TID), tables)
            indexes = np.searchsorted(self._sorted_addresses[:-1], packed)
            was_read = self._sorted_addresses[indexes] == packed
            counts = np.bincount(decode_array(candidates, np.int32) - 1, minlength=len(seeds))
            neighbors = self._rank_by_address[indexes[was_read]]
            return Region(decode_array(seed, np.int32)[was_read] - 1, neighbors, counts < MAX_CANDIDATES)

        return self._pool.map(query_batch, batches)

    def evaluate_pairs(self, a: Indexes, b: Indexes) -> Flags:
        is_within = self._plan.threshold.is_within.render("pgdbscan_a.operand", "pgdbscan_b.operand")
        from_sql = _build_address_join(self._scan, "ab")
        statement = f"SELECT array_send(array_agg(number)) FROM {from_sql} WHERE {is_within}"

        def query_batch(connection: Connection, start: int) -> Integers:
            batch = slice(start, start + _BATCH_SIZE)
            addresses = *self._get_addresses(a[batch]), *self._get_addresses(b[batch])
            return np.asarray(decode_array(execute(connection, statement, *addresses)[0][0], np.int64) + start - 1)

        is_near = np.zeros(len(a), np.bool_)
        for pair_indexes in self._pool.map(query_batch, range(0, len(a), _BATCH_SIZE)):
            is_near[pair_indexes] = True
        return is_near

    def fetch_geometries(self, ranks: Indexes) -> list[bytes | None]:
        """Return the WKB of each row, or None for a geometry type that GEOS lacks."""
        statement = f"""
            SELECT {build_geos_wkb_sql(self._plan.source.postgis_schema)}
            FROM {_build_address_join(self._scan, "a")} ORDER BY number"""

        def query_batch(connection: Connection, start: int) -> list[tuple[Any, ...]]:
            return execute(connection, statement, *self._get_addresses(ranks[start : start + _BATCH_SIZE]))

        return [wkb for rows in self._pool.map(query_batch, range(0, len(ranks), _BATCH_SIZE)) for (wkb,) in rows]

    def _get_addresses(self, ranks: Indexes) -> tuple[NDArray[Any], NDArray[np.uint32]]:
        return self._row_ids[ranks], self._table_ids[ranks]

    def _pack_addresses(self, row_ids: NDArray[Any], table_ids: NDArray[np.uint32]) -> Integers:
        """Return one integer for each address, which is negative if no row of its table was read."""
        table = np.searchsorted(self._tables[:-1], table_ids)
        table[self._tables[table] != table_ids] = -1
        packed: Integers = table << 48 | row_ids["block"].astype(np.int64) << 16 | row_ids["offset"]
        return packed
