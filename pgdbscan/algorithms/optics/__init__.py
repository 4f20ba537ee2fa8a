"""OPTICS: the cluster ordering, and the extraction of clusters from it."""
