"""The block structure of a graph: stages, repeated blocks and small units."""
