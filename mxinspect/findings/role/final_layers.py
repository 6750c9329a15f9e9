"""Recognising the layers that end a network."""

from collections.abc import Collection

from mxinspect.graph.graph import walk
from mxinspect.graph.node import Entry, Node

INERT = frozenset("Dropout _copy BlockGrad Cast amp_cast".split())
_PRODUCTS = frozenset("dot _np_dot _npi_matmul".split())
_MEANS = frozenset("mean _npi_mean".split())


def skip(entry: Entry, ops: Collection[str]) -> Entry:
    while entry.node.op in ops and entry.node.inputs:
        entry = entry.node.inputs[0]
    return entry


def head_of(output: Entry, varying: Collection[Node]) -> list[Node]:
    """The dense, convolving or pooling layers nearest to an output."""

    def ends(node: Node) -> bool:
        return is_dense(node) or is_pooling(node) or is_convolution(node)

    def sources(node: Node) -> list[Node]:
        return [] if ends(node) else [e.node for e in node.read_inputs if e.node in varying]

    return [node for node in walk([output.node], sources) if ends(node)]


def is_dense(node: Node) -> bool:
    if node.op in _PRODUCTS:  # as Keras writes it
        return skip(node.inputs[1], ("transpose",)).node.is_variable
    return node.op.endswith(("FullyConnected", "fully_connected")) and bool(node.inputs)


def is_convolution(node: Node) -> bool:
    return "conv" in node.op.lower() and bool(node.inputs)


def is_pooling(node: Node) -> bool:
    """Whether it is the kind of pooling that ends a backbone."""
    if node.op in _MEANS:  # as Keras writes it
        return node.setting("axis") in ((2, 3), (1, 2))
    is_average = node.setting("pool_type") == "avg" or "AdaptiveAvgPooling" in node.op
    return is_average or bool(node.setting("global_pool"))
