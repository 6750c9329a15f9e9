"""Whether a model's numbers are right."""
