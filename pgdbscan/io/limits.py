"""The limits on a file. Each is checked before the memory or time that it bounds is spent."""

from pgdbscan.common.errors import InputError

BATCH_BYTES = 4 * 2**20  # the approximate size of a batch
MAX_COLUMN_COUNT = 1000
MAX_ROW_BYTES = 64 * 2**20  # of one row or feature, and so of one field
MAX_NESTING_DEPTH = 100  # of JSON values, XML elements and geometry collections
MAX_COMPRESSION_RATIO = 200  # of an archive that expands to more than MAX_ROW_BYTES


def check_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMN_COUNT:
        raise InputError(f"the rows have more than {MAX_COLUMN_COUNT:,} columns", "Remove those that are not needed.")


def check_nesting_depth(depth: int) -> None:
    if depth > MAX_NESTING_DEPTH:
        raise InputError(f"a value is nested more than {MAX_NESTING_DEPTH} levels deep", "Flatten it, or remove it.")


def check_row_size(size_bytes: int, row_description: str) -> None:
    if size_bytes > MAX_ROW_BYTES:
        raise InputError(
            f"{row_description} is larger than {MAX_ROW_BYTES >> 20} MB",
            "Check for an unclosed quote or a wrong suffix. Split or simplify a geometry of that size.",
        )


def check_compression_ratio(compressed_bytes: int, uncompressed_bytes: int) -> None:
    if uncompressed_bytes > max(MAX_ROW_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes):
        raise InputError(
            f"the file expands to more than {MAX_COMPRESSION_RATIO} times its size",
            "If that is expected, decompress it first.",
        )
