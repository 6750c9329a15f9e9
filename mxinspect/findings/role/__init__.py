"""Inferring what a model is for: its family, its task and its embedding layer."""
