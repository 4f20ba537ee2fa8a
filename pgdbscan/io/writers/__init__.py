"""From a query to a file: one writer for each format."""
