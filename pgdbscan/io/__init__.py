"""Streams of Arrow batches between files and tables."""
