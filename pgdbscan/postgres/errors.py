"""Translation of psycopg errors to pgdbscan errors."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from pgdbscan.common.errors import DatabaseError, InputError

# Invalid data, a constraint violation, an unsupported feature, a missing object or privilege, a read-only transaction,
# a limit of the server.
_INPUT_ERROR_SQLSTATES = ("21", "22", "23", "0A", "2B", "3F", "42", "25006", "54")
_LINEARIZE_HINT = "Convert such geometries in derive or a query, with ST_CurveToLine or ST_ForceSFS."

# PostGIS reports most unsupported geometries as internal errors. It never localizes its messages.
_HINTS_BY_POSTGIS_MESSAGE = {
    "Geography type does not support": _LINEARIZE_HINT,
    "Unsupported geometry type": _LINEARIZE_HINT,
    "Antipodal": "Shorten such edges with ST_Segmentize, in derive or a query, or filter the row out.",
    "lwgeom_distance_spheroid returned negative": "PostGIS cannot measure a collection with an EMPTY part. "
    "Remove such parts in derive or a query, with ST_CollectionExtract, or filter the row out.",
    "transform: ": "A row cannot be transformed to longitude and latitude. Check its SRID, or filter it out.",
}

# Causes that share a SQLSTATE with unrelated errors, by a substring of the message.
_HINTS_BY_MESSAGE = {
    "no binary output function": "Columns in key and group_by are transferred in binary format. "
    "Cast this one to text in derive or a query, and name that column instead.",
    "pending trigger events": "The transaction has deferred constraint checks on that table. "
    "Commit first, or run: SET CONSTRAINTS ALL IMMEDIATE;",
    "invalid byte sequence for encoding": "If the database's encoding is SQL_ASCII, set client_encoding to "
    "the encoding of its text, such as LATIN1.",
}

# Default hints by SQLSTATE prefix, for errors without one. The first match applies.
_HINTS_BY_SQLSTATE: dict[str | tuple[str, ...], str] = {
    "42501": "Grant that privilege, or connect as another role.",
    "25006": "Connect to a server that accepts writes, outside a read-only transaction.",
    "54": "That is a fixed limit of PostgreSQL. Use fewer or smaller columns.",
    _INPUT_ERROR_SQLSTATES: "Check the source's rows, any SQL given with them, and the constraints on the target.",
    "25P02": "Roll back the connection's failed transaction first.",
    "57014": "Run it again. If it was not canceled manually, raise statement_timeout.",
    "55P03": "Run it again when the other transaction has ended, or raise lock_timeout.",
    "40": "Run it again. If this is a standby, turn on hot_standby_feedback or raise max_standby_streaming_delay.",
    "53": "Free some of that resource on the server, or raise its limit, and run it again.",
    "": "Run it again: no output is ever partially written. If this recurs, see the server's log.",
}


@contextmanager
def translate_driver_errors() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        message, hint = error.diag.message_primary or str(error).strip(), error.diag.message_hint
        for substring, default_hint in (_HINTS_BY_POSTGIS_MESSAGE | _HINTS_BY_MESSAGE).items():
            if substring in message:
                raise InputError(message, default_hint) from None
        sqlstate = error.sqlstate or ""
        hint = hint or next(text for prefix, text in _HINTS_BY_SQLSTATE.items() if sqlstate.startswith(prefix))
        if sqlstate.startswith(_INPUT_ERROR_SQLSTATES):
            raise InputError(message, hint) from None
        raise DatabaseError(message, hint) from error
