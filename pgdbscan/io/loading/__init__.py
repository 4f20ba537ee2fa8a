"""From a `RowSource` to a table: the position, the column types, the CRS and the key."""
