"""Separating a model's real outputs from the heads that only training needs."""

from mxinspect.checkpoint.view import View
from mxinspect.findings.role.final_layers import (
    PASS_THROUGH_OPS,
    find_last_layers,
    skip_back_over,
)
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from mxinspect.graph.roles import Role


def find_result_layers(view: View) -> list[Entry]:
    """Return the heads that need no label. If all do, return the layers that their losses read."""
    graph, labelled = view.graph, _find_label_dependent_nodes(view)
    if heads := [head for head in graph.heads if head.node not in labelled]:
        return list(dict.fromkeys(heads))
    unlabelled = view.checkpoint.input_dependent_nodes - labelled
    read = (e for node in graph.computed if node in labelled for e in node.read_inputs)
    layers = (x for e in read if e.node in unlabelled for x in find_last_layers(e, unlabelled))
    return list(dict.fromkeys(map(Entry, layers))) or list(graph.heads)


def is_label(view: View, entry: Entry) -> bool:
    """Return whether a head only repeats a label, as some training scripts make it do."""
    node = skip_back_over(entry, PASS_THROUGH_OPS).node
    return node.is_variable and view.checkpoint.roles[node.name] is Role.LABEL


def find_inner_heads(heads: list[Entry]) -> set[Entry]:
    """Return those of the heads from which another one is computed."""
    sources = {head: skip_back_over(head, PASS_THROUGH_OPS) for head in heads}
    read = {e for node in Graph(tuple(sources.values())).computed for e in node.read_inputs}
    return {head for head, source in sources.items() if source in read}


def _find_label_dependent_nodes(view: View) -> set[Node]:
    """Return the nodes that cannot be computed without a label."""
    found, roles = set[Node](), view.checkpoint.roles
    for node in view.graph.computed:
        is_label_input = node.is_variable and roles[node.name] is Role.LABEL
        if is_label_input or any(entry.node in found for entry in node.read_inputs):
            found.add(node)
    return found
