"""Decoding keys into Python values, which happens only on request."""

from typing import Any

import numpy as np
import psycopg
from numpy.typing import NDArray
from psycopg.adapt import AdaptersMap, Transformer
from psycopg.pq import Format
from psycopg.types.string import TextBinaryLoader

from pgdbscan.postgres.plan import SourceColumn
from pgdbscan.postgres.reading.rows import SourceRows


def decode_keys(key_columns: tuple[SourceColumn, ...], encoding: str, rows: SourceRows) -> NDArray[Any]:
    """Return int64 keys for one integer column, otherwise objects, which are tuples for several columns."""
    if len(key_columns) == 1 and key_columns[0].type_name in ("int2", "int4", "int8"):
        return rows.ranks

    class TextLoader(TextBinaryLoader):
        def load(self, data: Any) -> str:
            return bytes(data).decode(encoding, "surrogateescape")

    adapters = AdaptersMap(psycopg.adapters)
    for column in key_columns:
        if column.category in ("S", "E"):  # any string type, including citext, and enums
            adapters.register_loader(column.type_oid, TextLoader)
    load = Transformer(adapters).get_loader(psycopg.postgres.types["record"].oid, Format.BINARY).load
    data = rows.keys.data.tobytes()
    keys = (load(data[start:stop]) for start, stop in rows.keys.spans.tolist())
    return np.fromiter((key if len(key) > 1 else key[0] for key in keys), object, len(rows.ranks))
