"""What must be the same in two nodes for them to count as equal."""

from collections.abc import Hashable, Mapping

from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from mxinspect.ops.base import HINTS, KeepsShape, SameShape, Unknown
from mxinspect.ops.shapes import is_known
from mxinspect.types import Shape


def number_equal_nodes(graph: Graph, shapes: Mapping[Entry, Shape]) -> dict[Node, int]:
    """Number the nodes, so that those with the same operator, settings and shapes are equal.

    Weights of unknown shape are equal only if their layers are sure to get as many channels.
    """
    widths = _number_widths(graph)
    numbers: dict[Hashable, int] = {}
    keys = {}
    for node in graph.nodes:
        weights = node.inputs_named(node.operator.weights) if node.operator else {}
        is_unsure = any(
            not is_known(shapes.get(entry)) and len(graph.readers[entry.node]) == 1
            for entry in weights.values()
        )
        width = widths[node.inputs[0].node] if is_unsure else None
        sizes = tuple(shapes.get(entry) for entry in (*node.inputs, *node.visible))
        keys[node] = numbers.setdefault((_describe_node(node), sizes, width), len(numbers))
    return keys


def _number_widths(graph: Graph) -> dict[Node, int]:
    """Number the nodes, so that those with one number have equally many channels."""
    numbers: dict[Hashable, int] = {}
    widths: dict[Node, int] = {}
    same_as: dict[int, int] = {}

    def resolve(width: int) -> int:
        while width in same_as:
            same_as[width] = same_as.get(same_as[width], same_as[width])  # shorten the path
            width = same_as[width]
        return width

    for node in graph.nodes:
        inputs = [resolve(widths[e.node]) for e in node.inputs]
        features = node.setting("num_hidden") or node.setting("output_dim")
        description: Hashable = node
        if node.setting("num_filter") or features:
            description = node.setting("num_filter"), features
        elif isinstance(node.operator, KeepsShape) or node.op in ("Pooling", "broadcast_add"):
            is_same = isinstance(node.operator, SameShape)
            first = min(inputs) if is_same else inputs[0]
            same_as.update({width: first for width in inputs if is_same and width != first})
            widths[node] = first
            continue
        elif node.operator:
            computed = (widths[e.node] for e in node.inputs[1:] if e.node.operator)
            description = _describe_node(node), *inputs[:1], *map(resolve, computed)
        widths[node] = numbers.setdefault(description, len(numbers))
    return {node: resolve(width) for node, width in widths.items()}


def _describe_node(node: Node) -> Hashable:
    if node.operator is None:
        return None
    unparsed = node.operator.unrecognised_attrs
    if isinstance(node.operator, Unknown) or node.op == "Custom":
        unparsed = [key for key in node.attrs if not key.startswith("__") and key not in HINTS]
    return (
        node.op,
        repr(node.operator.settings),
        frozenset((key, node.attrs[key]) for key in unparsed),
        tuple(map(_describe_subgraph, node.subgraphs)),
    )


def _describe_subgraph(graph: Graph) -> Hashable:
    places = {node: index for index, node in enumerate(graph.nodes)}
    wiring = [graph.heads, *(node.inputs for node in graph.nodes)]
    return (
        tuple(map(_describe_node, graph.nodes)),
        tuple(tuple((places[node], output) for node, output in entries) for entries in wiring),
    )
