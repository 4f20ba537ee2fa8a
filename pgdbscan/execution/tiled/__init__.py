"""Exact clustering of tables that exceed the memory budget, tile by tile."""
