"""Runs on arrays and frames. pyproj and GEOS answer what the server answers for a table."""
