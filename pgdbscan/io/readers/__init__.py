"""One reader for each file format. Each yields a `RowSource` of Arrow batches."""
