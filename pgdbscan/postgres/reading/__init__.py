"""Queries that read source rows and neighborhoods, and their decoders."""
