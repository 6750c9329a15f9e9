"""Checking a model's results: `verify`, `probe`, `diff` and `evaluate`."""
