"""HDBSCAN: the condensed tree, and the selection of clusters from it."""
