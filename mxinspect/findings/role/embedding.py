"""Suggesting the layer that most people would call the embedding."""

from typing import NamedTuple

from mxinspect.checkpoint.view import View
from mxinspect.findings.role.family import Family, find_family
from mxinspect.findings.role.final_layers import (
    INERT,
    head_of,
    is_convolution,
    is_dense,
    is_pooling,
    skip,
)
from mxinspect.findings.role.zoo_attributes import EMBEDDING_ATTRIBUTE
from mxinspect.graph.graph import walk
from mxinspect.graph.node import Entry, Node

CUT_ATTRIBUTE = "__cut__"
"""`export` puts it on the layers that it was asked for."""

_FLATTENING = frozenset("Flatten Reshape squeeze".split())
_ACTIVATIONS = frozenset("Activation LeakyReLU relu clip tanh".split())
_SCALING = frozenset("_mul_scalar L2Normalization".split())
_SOFTMAXES = frozenset("SoftmaxOutput SoftmaxActivation softmax".split())
_DETECTION = ("MultiBox", "Proposal", "box_nms", "ROIAlign", "ROIPooling")


class Embedding(NamedTuple):
    entry: Entry
    pool: bool = False
    """Whether it has positions, such as pixels or tokens, to be averaged."""


def suggest_embedding(view: View) -> Embedding | None:
    """What the classifier reads, or the output itself of a model that has no classifier.

    None for a detector, a model whose outputs are maps, or one whose outputs disagree.
    """
    graph, varying = view.graph, view.checkpoint.varying
    if len(graph.heads) == 1 and CUT_ATTRIBUTE in graph.heads[0].node.attrs:
        return Embedding(graph.heads[0])
    if marked := [node for node in graph.nodes if EMBEDDING_ATTRIBUTE in node.attrs]:
        return Embedding(Entry(marked[0]))
    if is_detector(view):
        return None
    family = find_family(view.checkpoint)
    found = {_behind(head, family, varying) for head in graph.heads} - {None}
    embedding = found.pop() if len(found) == 1 else None
    return _of_transformer(graph.computed, embedding) or embedding


def is_detector(view: View) -> bool:
    has_boxes = any(part in node.op for node in view.graph.nodes for part in _DETECTION)
    return has_boxes or find_family(view.checkpoint) is Family.MTCNN


def _of_transformer(nodes: list[Node], read: Embedding | None) -> Embedding | None:
    """BERT's pooler, or else the vector that a classifier reads, or else the mean of the tokens."""
    norms = [node for node in nodes if node.op == "LayerNorm"]
    if not norms or not any(part in n.op for n in nodes for part in ("batch_dot", "matmul")):
        return None
    tail = nodes[nodes.index(norms[-1]) :]
    for node in tail:
        if "tanh" in (node.op, node.setting("act_type")) and is_dense(node.inputs[0].node):
            return Embedding(Entry(node))
    on_the_way = tail[: tail.index(read.entry.node) + 1] if read and read.entry.node in tail else []
    if any(node.op.startswith(("slice", "mean", "take")) for node in on_the_way):
        return read
    mask = [node for node in tail[1:4] if node.op == "SequenceMask"]  # which zeroes the padding
    return Embedding(Entry(mask[0] if mask else norms[-1]), pool=True)


def _behind(head: Entry, family: Family, varying: set[Node]) -> Embedding | None:
    result = skip(head, INERT)
    source = skip(result, INERT | _FLATTENING | {"BatchNorm"}).node
    is_projection = result.node.op == "BatchNorm" or family is Family.INSIGHTFACE
    if result.node.op == "L2Normalization" or (is_projection and is_dense(source)):
        return Embedding(result)
    if len(ends := head_of(result, varying)) != 1:
        return None
    if not is_pooling(ends[0]):
        features = _features_of(ends[0], result.node, varying)
        return features and Embedding(features)

    # As in SqueezeNet, a convolution may classify each position before the pooling.
    scores = skip(result, INERT | _SOFTMAXES)
    between = INERT | _ACTIVATIONS | ({"BatchNorm"} if scores != result else set())
    last = skip(ends[0].inputs[0], between).node
    if is_convolution(last) and (scores != result or last.setting("kernel") == (1, 1)):
        return Embedding(skip(last.inputs[0], INERT), pool=True)
    return Embedding(scores if skip(scores, _FLATTENING).node is ends[0] else Entry(ends[0]))


def _features_of(classifier: Node, head: Node, varying: set[Node]) -> Entry | None:
    features = skip(classifier.inputs[0], INERT | _SCALING)
    maker = skip(features, INERT | _FLATTENING).node
    # By custom, a hidden dense layer is taken before its activation, as VGG's fc7 is.
    hidden = skip(features, INERT | _ACTIVATIONS)
    below = skip(hidden, ("BatchNorm",)).node
    if below.op == "broadcast_add" and below.inputs[1].node not in varying:  # Keras' bias
        below = below.inputs[0].node
    if is_pooling(maker):
        return features
    if is_dense(below):
        return hidden
    if is_dense(classifier):
        return None if maker.is_variable or _stacks_steps(features.node) else features
    # A convolution classifies only if it stands in for a dense layer.
    if _is_pooled(features.node, varying):
        return features
    classifies = head.op in _SOFTMAXES and classifier.inputs[0].node.op == "Dropout"
    return hidden if classifies and below.setting("kernel") == (1, 1) else None


def _is_pooled(node: Node, varying: set[Node]) -> bool:
    """Whether every way to it leads through a pooling, and then only through 1×1 kernels."""

    def sources(node: Node) -> list[Node]:
        return [] if is_pooling(node) else [e.node for e in node.read_inputs if e.node in varying]

    others = (each for each in walk([node], sources) if not is_pooling(each))
    return all(not n.is_variable and n.setting("kernel") in (None, (1, 1)) for n in others)


def _stacks_steps(node: Node) -> bool:
    """Whether it folds a sequence's steps into the batch, leaving no row per input."""
    if node.op == "Concat":
        return bool(node.setting("dim") == 0)
    if node.op != "Reshape" or node.setting("shape")[:1] not in ((-1,), (-3,)):
        return False
    source = node.inputs[0].node
    return not (source.op in _ACTIVATIONS or source.setting("pool_type"))
