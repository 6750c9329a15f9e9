"""Telling data, labels and weights apart by how the graph uses them."""

from collections.abc import Collection, Iterable
from enum import Enum

from mxinspect.graph.graph import Graph, walk
from mxinspect.graph.node import Node
from mxinspect.ops.base import Unknown

# Heads that only training reads: a loss, or a value set aside for a metric.
_TRAINING_HEADS = frozenset({"MakeLoss", "make_loss", "BlockGrad"})


class Role(Enum):
    DATA = "data"
    LABEL = "label"
    WEIGHT = "weight"


def find_roles(graph: Graph, stored: Collection[str]) -> dict[str, Role]:
    """The role of each variable, in listing order. `stored` names the checkpoint's arrays.

    A label is an input that no learned layer sees and that ends up in a loss.
    """
    weights = _find_weights(graph, stored)
    learned = [node for node in graph.nodes if any(e.node in weights for e in node.inputs)]
    heads = {entry.node for entry in graph.heads}
    features = _feeding(learned)
    results = _feeding(node for node in heads if node.op not in _TRAINING_HEADS)
    targets = _feeding(n for node in graph.nodes for n in _label_inputs(node, node in heads))

    def role(node: Node) -> Role:
        if node in weights and (node.name in stored or node in features or node not in targets):
            return Role.WEIGHT
        if node in features:
            return Role.DATA
        return Role.LABEL if node in targets or (learned and node not in results) else Role.DATA

    return {node.name: role(node) for node in graph.variables}


def _find_weights(graph: Graph, stored: Collection[str]) -> set[Node]:
    """The weights, and the nodes that only rearrange them, such as those of a fused RNN."""
    weights = {node for node in graph.variables if node.name in stored or _is_parameter(node)}
    as_weight = {source for node in graph.nodes for source in _weight_inputs(node)}
    prepared = set[Node]()
    for node in reversed(graph.nodes):
        readers = graph.readers[node]
        ends_as_weight = node in as_weight or (readers and prepared.issuperset(readers))
        # What a layer computes from the data stays data, even if it is then used as a kernel.
        if ends_as_weight and not _weight_inputs(node):
            prepared.add(node)
    return weights | prepared


def _is_parameter(variable: Node) -> bool:
    """Whether it is marked as learned: by an initialiser, or as Gluon marks its parameters."""
    attrs = variable.attrs
    return "__init__" in attrs or ("__lr_mult__" in attrs and "__shape__" in attrs)


def _weight_inputs(node: Node) -> list[Node]:
    if node.operator is None:
        return []
    if isinstance(node.operator, Unknown):
        # With no description of the operator, the names that MXNet gives are the only evidence.
        suffixes = ("weight", "bias", "gamma", "beta", "moving_mean", "moving_var")
        sources = (entry.node for entry in node.inputs[1:])
        return [n for n in sources if n.is_variable and n.name.endswith(suffixes)]
    return [entry.node for entry in node.inputs_named(node.operator.weights).values()]


def _label_slots(node: Node) -> Collection[int]:
    return node.inputs_named(("label", *node.operator.unread)) if node.operator else ()


def _label_inputs(node: Node, is_head: bool) -> list[Node]:
    if is_head and isinstance(node.operator, Unknown):  # a plug-in loss, such as WarpCTC
        return [entry.node for entry in node.inputs[1:]]
    return [node.inputs[index].node for index in _label_slots(node)]


def _feature_inputs(node: Node) -> list[Node]:
    labels = _label_slots(node)
    return [entry.node for index, entry in enumerate(node.inputs) if index not in labels]


def _feeding(nodes: Iterable[Node]) -> set[Node]:
    """These nodes, and all that reach them other than as a label."""
    return set(walk(list(nodes), _feature_inputs))
