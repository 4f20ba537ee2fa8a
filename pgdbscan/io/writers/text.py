"""What the text formats share. They use the server's text form of each value, which has all its digits."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from pgdbscan.io.arrays import join_texts
from pgdbscan.io.writers.stream import Column, RowStream


def read_text_batches(stream: RowStream, columns: list[Column]) -> Iterator[list[pa.Array]]:
    """Yield the arrays of each batch, with strings for every column that is not binary."""
    text_columns = [column if column.type == pa.binary() else column._replace(type=pa.string()) for column in columns]
    return (batch.columns for batch in stream.read_batches(text_columns))


def format_numbers(texts: pa.Array, column: Column) -> pa.Array:
    """Append .0 to the whole numbers of a float column, so that a reader infers its type."""
    if column.type != pa.float64():
        return texts
    is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-"))
    return pc.if_else(is_whole, join_texts(texts, ".0"), texts) if is_whole.true_count else texts
