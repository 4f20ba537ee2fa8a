"""Execution strategies: in memory, tiled and incremental."""
