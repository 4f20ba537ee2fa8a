"""A distance predicate that passes geometries back to the server, without reading the source again."""

import importlib
import os
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from pgdbscan.algorithms.dbscan.neighborhood import DistancePredicate, Neighborhood, PointSet
from pgdbscan.algorithms.dbscan.pair_cache import PairCache
from pgdbscan.common.arrays import Flags, Indexes, Integers
from pgdbscan.postgres.binary_format import decode_array
from pgdbscan.postgres.reading.geos_wkb import build_geos_wkb_sql

_BATCH_BYTES = 2**20
_POSTGIS_SCHEMA_QUERY = """
    SELECT extnamespace::pg_catalog.regnamespace AS name FROM pg_catalog.pg_extension
    WHERE extname OPERATOR(pg_catalog.=) 'postgis'"""


class GeometryStore:
    """The EWKB of the usable rows. That of a rank has `sizes[rank]` bytes, from `wkb[starts[rank]]`."""

    def __init__(self, plpy: Any, pair_query: str, wkb: bytes, starts: Integers, sizes: Integers) -> None:
        self._wkb, self._starts, self._sizes = wkb, starts, sizes
        # GEOS must parse only what PostGIS wrote, so neither this schema nor the query comes from the caller.
        postgis = plpy.execute(_POSTGIS_SCHEMA_QUERY)[0]["name"]
        wkb_query = f"SELECT {build_geos_wkb_sql(postgis)} AS wkb FROM pg_catalog.unnest($1) AS operand"
        self._wkb_statement = plpy.prepare(wkb_query, [f"{postgis}.geometry[]"])
        self._pair_statement = plpy.prepare(pair_query, [f"{postgis}.geometry[]"] * 2)

    def evaluate_pairs(self, a: Indexes, b: Indexes) -> Flags:
        is_neighbor = np.empty(len(a), np.bool_)
        for batch in _split_into_batches(self._sizes[a] + self._sizes[b]):
            [row] = self._pair_statement.execute([self._encode_hex(a[batch]), self._encode_hex(b[batch])])
            is_neighbor[batch] = decode_array(row["is_neighbor"], np.bool_)
        return is_neighbor

    def fetch_geometries(self, ranks: Indexes) -> list[bytes | None]:
        """Return the WKB of each row, or None for a geometry type that GEOS lacks."""
        batches = (self._encode_hex(ranks[batch]) for batch in _split_into_batches(self._sizes[ranks]))
        return [row["wkb"] for batch in batches for row in self._wkb_statement.execute([batch])]

    def _encode_hex(self, ranks: Indexes) -> list[str]:
        """Unlike ST_GeomFromEWKB, hexadecimal input accepts whatever a column can hold, such as an unclosed ring."""
        wkb, starts = self._wkb, self._starts[ranks]
        stops = starts + self._sizes[ranks]
        return [wkb[start:stop].hex() for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]


def build_geometry_predicate(store: GeometryStore, points: PointSet, neighborhood: Neighborhood) -> DistancePredicate:
    """Return the predicate, with the prefilter if this platform can load a second GEOS library."""
    predicate = PairCache(store.evaluate_pairs)
    if not hasattr(os, "RTLD_DEEPBIND"):
        return predicate
    # The server loads PostGIS's GEOS with RTLD_GLOBAL. If shapely's GEOS binds to those symbols, the backend crashes.
    flags = sys.getdlopenflags()
    sys.setdlopenflags(flags | os.RTLD_DEEPBIND)
    try:
        importlib.import_module("shapely")
    finally:
        sys.setdlopenflags(flags)
    from pgdbscan.algorithms.dbscan.prefilter import GeosPrefilter

    return GeosPrefilter(predicate, store.fetch_geometries, points, neighborhood)


def _split_into_batches(sizes: Integers) -> Iterator[slice]:
    """Yield slices that cover `sizes`. Each has a total of at most _BATCH_BYTES, plus its last item."""
    offsets, start = np.cumsum(sizes) - sizes, 0
    while start < len(sizes):
        stop = int(np.searchsorted(offsets, offsets[start] + _BATCH_BYTES))
        yield slice(start, stop)
        start = stop
