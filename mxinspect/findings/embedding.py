"""Suggesting the layer that most people would call the embedding."""

from mxinspect.graph.node import Entry
from mxinspect.model import Model


def suggest_embedding(model: Model) -> Entry | None:
    """What the last dense layer reads, that layer being the classifier."""
    dense = [node for node in model._graph.nodes if node.op == "FullyConnected"]
    return dense[-1].inputs[0] if dense else None
