"""Drawings of a graph, of feature maps and of stored embeddings."""
