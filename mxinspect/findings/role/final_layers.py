"""Recognising the layers that end a network."""

import re
from collections.abc import Callable, Collection, Sequence

from mxinspect.graph.graph import walk
from mxinspect.graph.node import Entry, Node

PASS_THROUGH_OPS = frozenset("Dropout _copy BlockGrad Cast amp_cast".split())
ACTIVATION_OPS = frozenset("Activation LeakyReLU relu clip tanh".split())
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


def find_logits(output: Entry) -> Entry | None:
    """Return what a softmax or sigmoid reads, or None if the output is neither."""
    node = skip_back_over(output, PASS_THROUGH_OPS).node
    kind = node.setting("act_type") or node.op.lower()
    return node.inputs[0] if re.search("(?<!log_)softmax|sigmoid|logistic", kind) else None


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


def is_upsampling(node: Node) -> bool:
    is_named = any(part in node.op for part in ("UpSampling", "Resize", "Deconv", "repeat"))
    return is_named or find_shuffle_factor(node) > 1


def find_shuffle_factor(node: Node) -> int:
    """Return how many times a pixel shuffle that ends at this node enlarges maps, or else 1."""
    if node.op == "depth_to_space":
        return int(node.setting("block_size") or 1)
    if node.op != "Reshape" or node.setting("shape") != (0, 0, -3, -3):  # as Gluon writes it
        return 1
    split = skip_back_over(node.inputs[0], ("transpose", "SwapAxis")).node.setting("shape")
    return max(1, int(split[-3])) if split and len(split) > 2 else 1


def follows_pooling(node: Node, varying: Collection[Node]) -> bool:
    """Return whether every path to a node passes a pooling, and after it only 1×1 kernels."""

    def is_wide(each: Node) -> bool:
        return each.is_variable or each.setting("kernel") not in (None, (1, 1))

    reached = walk_back(node, lambda each: is_final_pool(each) or is_wide(each), varying)
    return all(is_final_pool(each) or not is_wide(each) for each in reached)


def folds_steps_into_batch(node: Node) -> bool:
    """Return whether a node merges a sequence's steps into the batch axis."""
    if node.op == "Concat":
        return bool(node.setting("dim") == 0)
    if node.op != "Reshape" or node.setting("shape")[:1] not in ((-1,), (-3,)):
        return False
    source = node.inputs[0].node
    return not (source.op in ACTIVATION_OPS or source.setting("pool_type"))


def find_shared_trunk(entries: Sequence[Entry], varying: Collection[Node]) -> Entry | None:
    """Return the last layer on which all of these entries depend, which may be one of them."""
    starts = list(dict.fromkeys(entry.node for entry in entries))
    order = walk(starts, lambda node: [e.node for e in node.read_inputs if e.node in varying])
    # Each start has a bit, which spreads to all that it depends on.
    reached = {node: 1 << number for number, node in enumerate(starts)}
    for node in reversed(order):
        if reached[node] == (1 << len(starts)) - 1 and len(node.visible) == 1:
            trunk = skip_back_over(Entry(node), PASS_THROUGH_OPS)
            return None if trunk.node.is_variable else trunk
        for entry in node.read_inputs:
            reached[entry.node] = reached.get(entry.node, 0) | reached[node]
    return None
