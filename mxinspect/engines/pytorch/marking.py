"""Preparing a Network so that its Program can be split into MXNet's layers again."""

from dataclasses import replace
from itertools import count

from mxinspect.engines.network import Network
from mxinspect.graph.node import Node
from mxinspect.ops.base import Target
from mxinspect.ops.passthrough import Dropout
from mxinspect.program.builder import Value


class _KeptDropout(Dropout):
    """A Dropout that lowers to an Identity step, where a plain one lowers to nothing."""

    def lower(self, out: Target, data: Value) -> Value:
        return super().lower(out, data).op("Identity")


def mark_layers(network: Network) -> Network:
    """Give each layer a unique name by adding `#number`, and give each Dropout a step."""
    numbers = count()

    def mark_node(node: Node) -> Node:
        if node.is_variable:
            return node
        operator = _KeptDropout(node.attrs) if type(node.operator) is Dropout else node.operator
        return replace(node, name=f"{node.name}#{next(numbers)}", operator=operator)

    return replace(network, graph=network.graph.rewritten(mark_node))


def get_original_name(layer: str) -> str:
    """Return the MXNet name of a layer that `mark_layers` renamed."""
    return layer.rpartition("#")[0]
