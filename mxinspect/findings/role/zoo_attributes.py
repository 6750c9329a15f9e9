"""What a graph that was built for a zoo's weights says of itself."""

from mxinspect.graph.graph import Graph

NETWORK_ATTRIBUTE = "__network__"
"""It is on the input, and so stays in a cut and in an export."""
EMBEDDING_ATTRIBUTE = "__embedding__"
"""It is on the features, where the layers after them would hide what they are."""


def find_network(graph: Graph) -> str | None:
    marks = (node.attrs.get(NETWORK_ATTRIBUTE) for node in graph.variables)
    return next(filter(None, marks), None)
