"""Keeping in a Program what only a reader, or training, cares about."""

from dataclasses import replace
from itertools import count

from mxinspect.engines.network import Network
from mxinspect.graph.node import Node
from mxinspect.ops.base import Target
from mxinspect.ops.passthrough import Dropout
from mxinspect.program.builder import Value


class _KeptDropout(Dropout):
    def lower(self, out: Target, data: Value) -> Value:
        return super().lower(out, data).op("Identity")


def marked(network: Network) -> Network:
    """Each step's `layer` then leads to one node, though names repeat, and Dropout has a step."""
    numbers = count()

    def mark(node: Node) -> Node:
        if node.is_variable:
            return node
        operator = _KeptDropout(node.attrs) if type(node.operator) is Dropout else node.operator
        return replace(node, name=f"{node.name}#{next(numbers)}", operator=operator)

    return replace(network, graph=network.graph.rewritten(mark))


def own_name(layer: str) -> str:
    """What MXNet calls a marked layer."""
    return layer.rpartition("#")[0]
