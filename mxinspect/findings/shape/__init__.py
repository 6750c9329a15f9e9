"""Inferring a model's inputs and their shapes."""
