"""Clustering algorithms: arrays in, arrays out, and no database."""
