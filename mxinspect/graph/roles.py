"""Telling data, labels and weights apart by how the graph uses them, never by name."""

from collections.abc import Collection
from enum import Enum

from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Node


class Role(Enum):
    DATA = "data"
    LABEL = "label"
    WEIGHT = "weight"


def find_roles(graph: Graph, stored: Collection[str]) -> dict[str, Role]:
    """The role of each variable, in listing order. `stored` names the checkpoint's arrays."""
    as_weight, as_label = set[Node](), set[Node]()
    for node in graph.nodes:
        if node.operator:
            as_weight.update(e.node for e in node.inputs_named(node.operator.weights).values())
            as_label.update(e.node for e in node.inputs_named(node.operator.unread).values())

    # Walking from the heads back, learn what each node's value ends up as.
    only_weight, only_label = set[Node](), set[Node]()
    for node in reversed(graph.nodes):
        readers = graph.readers[node]
        if node in as_weight or (readers and only_weight.issuperset(readers)):
            if not (node.operator and node.operator.weights):
                only_weight.add(node)
        elif readers and all(
            reader in only_label or node not in (e.node for e in reader.read_inputs)
            for reader in readers
        ):
            only_label.add(node)

    def role(node: Node) -> Role:
        if node.name in stored or node in only_weight or "__init__" in node.attrs:
            return Role.WEIGHT
        return Role.LABEL if node in only_label or node in as_label else Role.DATA

    return {node.name: role(node) for node in graph.variables}
