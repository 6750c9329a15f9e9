"""Comparing networks that make decisions, such as which box to keep or which way to round.

A difference in the last bit can change such a decision, and with it all later layers. Therefore
each deciding layer is fed the reference's inputs, and those inputs are compared separately.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mxinspect.engines.network import Feed, Network
from mxinspect.graph.node import Entry, Node
from mxinspect.ops.ordering import Argsort
from mxinspect.program.builder import get_compute_dtype
from mxinspect.types import Array, Arrays

_DECIDING = re.compile(
    "nms|MultiBoxDetection|Proposal|ROI|Deformable|arg(max|min|sort)|topk|equal|greater|less"
)


def makes_decision(node: Node) -> bool:
    """Return whether a tiny change of input can make a node's output jump, as in argmax or NMS."""
    return is_quantised(node) or bool(_DECIDING.search(node.op))


def is_quantised(node: Node) -> bool:
    return node.operator is not None and node.operator.is_quantised


def is_decision_input(reader: Node, entry: Entry) -> bool:
    """Return whether `reader` is given the reference's value of `entry` in place of our own."""
    return makes_decision(reader) or _holds_sort_indices(entry)


def find_decision_inputs(network: Network) -> list[Entry]:
    """Return the values that the reference supplies, except scalars such as quantisation ranges."""
    nodes = network.graph.computed
    found = (
        entry for node in nodes for entry in node.read_inputs if is_decision_input(node, entry)
    )
    return [
        entry
        for entry in dict.fromkeys(found)
        if entry.node in network.input_dependent_nodes
        and not entry.node.is_variable
        and network.shapes.get(entry) not in ((), (1,))
    ]


def feed_decisions(
    network: Network, fed: Arrays, reference: Arrays, labels: Mapping[Entry, str]
) -> tuple[Network, Arrays]:
    """Return a network whose deciding layers read the reference's values, and its inputs."""
    given = {labels[entry]: entry for entry in find_decision_inputs(network)}
    if not given:
        return network, fed
    outputs = network.outputs | given
    whole = network.graph.cut(outputs.values())
    variables = {entry: Entry(Node(f"{name}/given")) for name, entry in given.items()}
    originals = iter(whole.nodes)

    def reconnect_inputs(copy: Node) -> Node:
        node = next(originals)
        inputs = (
            variables.get(old, new) if is_decision_input(node, old) else new
            for old, new in zip(node.inputs, copy.inputs, strict=True)
        )
        return replace(copy, inputs=tuple(inputs))

    arrays = {name: fed[name] for name in network.feeds}
    arrays |= {f"{name}/given": reference[name] for name in given}
    arrays = {name: x.astype(get_compute_dtype(x.dtype), copy=False) for name, x in arrays.items()}
    feeds = {name: Feed(x.shape, dtype=x.dtype) for name, x in arrays.items()}
    return Network(
        whole.rewrite_nodes(reconnect_inputs), tuple(outputs), network.weights, feeds, True
    ), arrays


def make_comparable(
    entry: Entry, values: Array, reference: Arrays, labels: Mapping[Entry, str]
) -> Array:
    """Replace sort indices by the values that they point to, as MXNet orders ties in any way."""
    if not _holds_sort_indices(entry) or entry.node.inputs[0] not in labels:
        return values
    ranked = reference[labels[entry.node.inputs[0]]]
    return np.take_along_axis(ranked, values.astype(np.int64), entry.node.setting("axis"))


def _holds_sort_indices(entry: Entry) -> bool:
    positions = {"indices": 0, "both": 1}.get(entry.node.setting("ret_typ"))
    return isinstance(entry.node.operator, Argsort) or entry.output == positions
