"""Errors, parameters, progress and other definitions that every layer uses."""
