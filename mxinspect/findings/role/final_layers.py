"""Recognising the layers that end a network."""

from collections.abc import Callable, Collection

from mxinspect.graph.graph import walk
from mxinspect.graph.node import Entry, Node

PASS_THROUGH_OPS = frozenset("Dropout _copy BlockGrad Cast amp_cast".split())
_PRODUCTS = frozenset("dot _np_dot _npi_matmul".split())
_MEANS = frozenset("mean _npi_mean".split())


def skip_back_over(entry: Entry, ops: Collection[str]) -> Entry:
    """Follow first inputs backwards, and return the first entry whose operator is not in `ops`."""
    while entry.node.op in ops and entry.node.inputs:
        entry = entry.node.inputs[0]
    return entry


def walk_back(
    start: Node, stops: Callable[[Node], bool], within: Collection[Node] | None = None
) -> list[Node]:
    """Return the nodes upstream of `start`, up to and including those where the walk `stops`."""

    def list_sources(node: Node) -> list[Node]:
        entries = [] if stops(node) else node.read_inputs
        return [entry.node for entry in entries if within is None or entry.node in within]

    return walk([start], list_sources)


def find_last_layers(output: Entry, varying: Collection[Node]) -> list[Node]:
    """Return the dense, convolution or pooling layers that are nearest to an output."""

    def is_last(node: Node) -> bool:
        return is_dense(node) or is_final_pool(node) or is_convolution(node)

    return list(filter(is_last, walk_back(output.node, is_last, varying)))


def is_dense(node: Node) -> bool:
    if node.op in _PRODUCTS:  # as Keras writes it
        return skip_back_over(node.inputs[1], ("transpose",)).node.is_variable
    return node.op.endswith(("FullyConnected", "fully_connected")) and bool(node.inputs)


def is_convolution(node: Node) -> bool:
    return "conv" in node.op.lower() and bool(node.inputs)


def is_final_pool(node: Node) -> bool:
    """Return whether a node is an average or global pooling, such as ends a backbone."""
    if node.op in _MEANS:  # as Keras writes it
        return node.setting("axis") in ((2, 3), (1, 2))
    is_average = node.setting("pool_type") == "avg" or "AdaptiveAvgPooling" in node.op
    return is_average or bool(node.setting("global_pool"))
