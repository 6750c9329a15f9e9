"""Calibrating a network for int8."""
