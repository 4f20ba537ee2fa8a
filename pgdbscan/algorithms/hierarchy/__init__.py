"""What HDBSCAN and OPTICS share: distinct locations, core distances and the spanning tree."""
