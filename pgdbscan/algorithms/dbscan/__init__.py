"""The DBSCAN engines: from points in key order to core flags and components."""
