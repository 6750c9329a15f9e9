"""Telling data, labels and weights apart by how the graph uses them."""

import re
from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum

from mxinspect.graph.graph import Graph, walk
from mxinspect.graph.node import Node
from mxinspect.graph.states import find_states
from mxinspect.ops.base import Unknown
from mxinspect.types import Shape

# Heads that only training reads: a loss, or a value set aside for a metric.
_TRAINING_HEADS = frozenset({"MakeLoss", "make_loss", "BlockGrad"})
_INPUT_NAMES = re.compile(r"(data|inputs?)_?\d*")
_WEIGHT_SUFFIXES = ("weight", "bias", "gamma", "beta", "moving_mean", "moving_var")


class Role(StrEnum):
    DATA = "data"
    LABEL = "label"
    WEIGHT = "weight"


def find_roles(graph: Graph, stored: Mapping[str, Shape]) -> dict[str, Role]:
    """The role of each variable, in listing order. `stored` has the checkpoint's arrays.

    Training can leave its last batch among the weights, so not all that is stored is learned.
    """
    states = {
        node
        for node, batch_axis in find_states(graph).items()
        if not _is_learned_state(node, stored.get(node.name), batch_axis)
    }
    saved = {node for node in graph.variables if node.name in stored}
    inputs = states | {node for node in saved if _INPUT_NAMES.fullmatch(node.name)}
    evident = _evident_weights(graph) - inputs
    doubtful = saved - inputs - evident
    roles = _roles_given(graph, evident | doubtful, stored)
    if not any(roles[node.name] is Role.DATA for node in graph.variables if node not in states):
        return _roles_given(graph, evident | (doubtful - _main_sources(graph)), stored)
    return roles


def _roles_given(graph: Graph, weights: set[Node], stored: Collection[str]) -> dict[str, Role]:
    """A label is an input that no learned layer sees and that ends up in a loss."""
    learned = [node for node in graph.nodes if any(e.node in weights for e in node.inputs)]
    heads = {entry.node for entry in graph.heads}
    features = _feeding(learned)
    results = _feeding(node for node in heads if node.op not in _TRAINING_HEADS)
    targets = _feeding(n for node in graph.nodes for n in _label_inputs(node, node in heads))

    def is_learned(node: Node) -> bool:
        return node.name in stored and not node.name.endswith("label")

    def role(node: Node) -> Role:
        if node in weights and (is_learned(node) or node in features or node not in targets):
            return Role.WEIGHT
        if node in features:
            return Role.DATA
        return Role.LABEL if node in targets or (learned and node not in results) else Role.DATA

    return {node.name: role(node) for node in graph.variables}


def _is_learned_state(state: Node, stored: Shape | None, batch_axis: int) -> bool:
    """One that is stored with many rows belongs to the inputs of some batch of training."""
    if stored is None:
        return _is_gluon_parameter(state)
    return _is_gluon_parameter(state) or stored[batch_axis : batch_axis + 1] in ((), (1,))


def _main_sources(graph: Graph) -> set[Node]:
    """What the outputs and the learned layers come from, by way of first inputs alone."""
    ends = [entry.node for entry in graph.heads if not entry.node.is_variable]
    ends += filter(_weight_inputs, graph.nodes)
    sources = walk(ends, lambda node: [entry.node for entry in node.inputs[:1]])
    return {n for n in sources if n.is_variable and not n.name.endswith(_WEIGHT_SUFFIXES)}


def _evident_weights(graph: Graph) -> set[Node]:
    """What the graph itself shows to be weights, and the nodes that only rearrange them."""
    weights = {node for node in graph.variables if _is_parameter(node, graph)}
    as_weight = {source for node in graph.nodes for source in _weight_inputs(node)}
    prepared = set[Node]()
    for node in reversed(graph.nodes):
        readers = graph.readers[node]
        ends_as_weight = node in as_weight or (readers and prepared.issuperset(readers))
        # What a layer computes from the data stays data, even if it is then used as a kernel.
        if ends_as_weight and not _weight_inputs(node):
            prepared.add(node)
    return weights | prepared


def _is_parameter(variable: Node, graph: Graph) -> bool:
    """Whether it is marked as learned: by an initialiser, or as Gluon marks its parameters."""
    initialiser = variable.attrs.get("__init__")
    if initialiser and "bilinear" in initialiser:
        # MXNet marks UpSampling's second input so even in nearest mode, where it is another map.
        return all(node.setting("sample_type") != "nearest" for node in graph.readers[variable])
    return initialiser is not None or _is_gluon_parameter(variable)


def _is_gluon_parameter(variable: Node) -> bool:
    return "__lr_mult__" in variable.attrs and "__shape__" in variable.attrs


def _weight_inputs(node: Node) -> list[Node]:
    if node.operator is None:
        return []
    if isinstance(node.operator, Unknown):
        # With no description of the operator, the names that MXNet gives are the only evidence.
        sources = (entry.node for entry in node.inputs[1:])
        return [n for n in sources if n.is_variable and n.name.endswith(_WEIGHT_SUFFIXES)]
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
