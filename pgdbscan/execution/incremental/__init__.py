"""Refreshing labels from the change log."""
