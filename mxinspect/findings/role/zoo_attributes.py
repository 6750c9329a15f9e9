"""The attributes that mark a graph which was built for a Gluon zoo's weights, or exported."""

from mxinspect.graph.graph import Graph

NETWORK_ATTRIBUTE = "__network__"
"""Holds the network's name. It is set on the input, so it survives a cut and an export."""
EMBEDDING_ATTRIBUTE = "__embedding__"
"""Marks the embedding layer where it cannot be inferred from the layers after it."""
AVERAGED = "avg"
"""The value of EMBEDDING_ATTRIBUTE on maps, whose average is the embedding."""
MEANING_ATTRIBUTE = "__meaning__"
"""Holds the name of an output's Meaning where the last layers do not show it."""
CUT_ATTRIBUTE = "__cut__"
"""`export` sets this on the layers that it was asked to cut at."""
START_ATTRIBUTE = "__start__"
"""Marks an input that was an inner layer, and so is no image. It holds the batch axis, if known."""


def find_zoo_network(graph: Graph) -> str | None:
    """Return the name of the zoo network that a graph was built as, if any."""
    marks = (node.attrs.get(NETWORK_ATTRIBUTE) for node in graph.variables)
    return next(filter(None, marks), None)
