"""Telling data, labels and weights apart by how the graph uses them."""

import re
from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum

from mxinspect.graph.graph import Graph, walk
from mxinspect.graph.node import Node
from mxinspect.graph.states import find_states
from mxinspect.ops.base import Unknown
from mxinspect.types import Shape

# Only training reads these heads: they are losses, or values kept for a metric.
_TRAINING_HEADS = frozenset({"MakeLoss", "make_loss", "BlockGrad"})
_INPUT_NAMES = re.compile(r"(data|inputs?)_?\d*")
_WEIGHT_SUFFIXES = ("weight", "bias", "gamma", "beta", "moving_mean", "moving_var")


class Role(StrEnum):
    DATA = "data"
    LABEL = "label"
    WEIGHT = "weight"


def find_roles(graph: Graph, stored: Mapping[str, Shape]) -> dict[str, Role]:
    """Return the role of each variable, in listing order. `stored` has the checkpoint's arrays.

    Training can leave its last batch among the weights, so a stored array is not always a weight.
    """
    states = {
        node
        for node, batch_axis in find_states(graph).items()
        if not _is_learned_state(node, stored.get(node.name), batch_axis)
    }
    saved = {node for node in graph.variables if node.name in stored}
    inputs = states | {node for node in saved if _INPUT_NAMES.fullmatch(node.name)}
    evident = _find_evident_weights(graph) - inputs
    doubtful = saved - inputs - evident
    roles = _assign_roles(graph, evident | doubtful, stored)
    if not any(roles[node.name] is Role.DATA for node in graph.variables if node not in states):
        return _assign_roles(graph, evident | (doubtful - _find_main_inputs(graph)), stored)
    return roles


def _assign_roles(graph: Graph, weights: set[Node], stored: Collection[str]) -> dict[str, Role]:
    """Return the role of each variable, assuming that `weights` are the learned ones."""
    # A label is an input that reaches a loss, and no layer with weights.
    learned = [node for node in graph.nodes if any(e.node in weights for e in node.inputs)]
    heads = {entry.node for entry in graph.heads}
    features = _find_upstream(learned)
    results = _find_upstream(node for node in heads if node.op not in _TRAINING_HEADS)
    targets = _find_upstream(x for n in graph.nodes for x in _get_label_inputs(n, n in heads))

    def is_stored_weight(node: Node) -> bool:
        return node.name in stored and not node.name.endswith("label")

    def choose_role(node: Node) -> Role:
        if node in weights and (is_stored_weight(node) or node in features or node not in targets):
            return Role.WEIGHT
        if node in features:
            return Role.DATA
        return Role.LABEL if node in targets or (learned and node not in results) else Role.DATA

    return {node.name: choose_role(node) for node in graph.variables}


def _is_learned_state(state: Node, stored: Shape | None, batch_axis: int) -> bool:
    """Return whether a recurrent start state is a weight rather than an input."""
    # A state that is stored with many rows is left over from a training batch.
    if stored is None:
        return _is_gluon_parameter(state)
    return _is_gluon_parameter(state) or stored[batch_axis : batch_axis + 1] in ((), (1,))


def _find_main_inputs(graph: Graph) -> set[Node]:
    """Return the variables that reach an output or a learned layer through first inputs only."""
    ends = [entry.node for entry in graph.heads if not entry.node.is_variable]
    ends += filter(_get_weight_inputs, graph.nodes)
    sources = walk(ends, lambda node: [entry.node for entry in node.inputs[:1]])
    return {n for n in sources if n.is_variable and not n.name.endswith(_WEIGHT_SUFFIXES)}


def _find_evident_weights(graph: Graph) -> set[Node]:
    """Return the variables that the graph shows to be weights, and nodes that rearrange them."""
    weights = {node for node in graph.variables if _is_marked_as_learned(node, graph)}
    as_weight = {source for node in graph.nodes for source in _get_weight_inputs(node)}
    rearranging = set[Node]()
    for node in reversed(graph.nodes):
        readers = graph.readers[node]
        ends_as_weight = node in as_weight or (readers and rearranging.issuperset(readers))
        # What a layer computes from the data stays data, even if it is then used as a kernel.
        if ends_as_weight and not _get_weight_inputs(node):
            rearranging.add(node)
    return weights | rearranging


def _is_marked_as_learned(variable: Node, graph: Graph) -> bool:
    """Return whether a variable has an initialiser, or the attributes of a Gluon parameter."""
    initialiser = variable.attrs.get("__init__")
    if initialiser and "bilinear" in initialiser:
        # MXNet gives UpSampling's second input this even in nearest mode, where it is data.
        return all(node.setting("sample_type") != "nearest" for node in graph.readers[variable])
    return initialiser is not None or _is_gluon_parameter(variable)


def _is_gluon_parameter(variable: Node) -> bool:
    return "__lr_mult__" in variable.attrs and "__shape__" in variable.attrs


def _get_weight_inputs(node: Node) -> list[Node]:
    if node.operator is None:
        return []
    if isinstance(node.operator, Unknown):
        # For an unknown operator, the names of the variables are the only evidence.
        sources = (entry.node for entry in node.inputs[1:])
        return [n for n in sources if n.is_variable and n.name.endswith(_WEIGHT_SUFFIXES)]
    return [entry.node for entry in node.inputs_named(node.operator.weights).values()]


def _get_label_positions(node: Node) -> Collection[int]:
    return node.inputs_named(("label", *node.operator.unread_inputs)) if node.operator else ()


def _get_label_inputs(node: Node, is_head: bool) -> list[Node]:
    if is_head and isinstance(node.operator, Unknown):  # a plug-in loss, such as WarpCTC
        return [entry.node for entry in node.inputs[1:]]
    return [node.inputs[index].node for index in _get_label_positions(node)]


def _get_non_label_inputs(node: Node) -> list[Node]:
    labels = _get_label_positions(node)
    return [entry.node for index, entry in enumerate(node.inputs) if index not in labels]


def _find_upstream(nodes: Iterable[Node]) -> set[Node]:
    """Return these nodes and all that they depend on, except through label inputs."""
    return set(walk(list(nodes), _get_non_label_inputs))
