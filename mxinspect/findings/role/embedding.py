"""Suggesting the layer that most people would call the embedding."""

from typing import NamedTuple

from mxinspect.checkpoint.view import View
from mxinspect.findings.role.family import Family, find_family
from mxinspect.findings.role.final_layers import (
    ACTIVATION_OPS,
    PASS_THROUGH_OPS,
    find_last_layers,
    find_shared_trunk,
    folds_steps_into_batch,
    follows_pooling,
    is_convolution,
    is_dense,
    is_final_pool,
    skip_back_over,
)
from mxinspect.findings.role.outputs import find_result_layers
from mxinspect.findings.role.task import Task, TaskFinding, infer_task
from mxinspect.findings.role.zoo_attributes import AVERAGED, CUT_ATTRIBUTE, EMBEDDING_ATTRIBUTE
from mxinspect.graph.node import Entry, Node

_FLATTENING = frozenset("Flatten Reshape squeeze".split())
_SCALING = frozenset("_mul_scalar L2Normalization".split())
_SOFTMAXES = frozenset("SoftmaxOutput SoftmaxActivation softmax".split())


class Embedding(NamedTuple):
    entry: Entry
    pool: bool = False
    """Whether the layer has positions, such as pixels or tokens, that must be averaged."""


def suggest_embedding(view: View, finding: TaskFinding | None = None) -> Embedding | None:
    """Return the layer that the classifier reads, or the output if there is no classifier.

    For heads that read different layers, return the trunk that they share. Return None for a
    detector, or a model whose outputs are maps, unless its graph marks a layer. `finding` saves
    inferring the task again.
    """
    graph, varying = view.graph, view.checkpoint.input_dependent_nodes
    if len(graph.heads) == 1 and CUT_ATTRIBUTE in graph.heads[0].node.attrs:
        return Embedding(graph.heads[0])
    if marked := [node for node in graph.nodes if EMBEDDING_ATTRIBUTE in node.attrs]:
        return Embedding(Entry(marked[0]), pool=marked[0].attrs[EMBEDDING_ATTRIBUTE] == AVERAGED)
    finding = finding or infer_task(view)
    if finding.task is Task.DETECTOR:
        return None
    family = find_family(view.checkpoint)
    found = {_find_embedding_for_output(x, family, varying) for x in find_result_layers(view)}
    found.discard(None)
    embedding = found.pop() if len(found) == 1 else None
    embedding = _find_transformer_embedding(graph.computed, embedding) or embedding
    if embedding or len(finding.outputs) == 1 or finding.task.needs_whole_image:
        return embedding
    trunk = find_shared_trunk([output.ending.entry for output in finding.outputs], varying)
    if not trunk or not (ends := find_last_layers(trunk, varying)):
        return None
    # A trunk of maps is followed by heads with layers of their own.
    is_last = any(ends[0] in output.ending.last_layers for output in finding.outputs)
    is_maps = is_convolution(ends[0]) and trunk.node.op not in _FLATTENING
    return Embedding(trunk, pool=is_maps and not is_last)


def _find_transformer_embedding(nodes: list[Node], read: Embedding | None) -> Embedding | None:
    """Return a transformer's pooler, or its classifier's input, or else its averaged tokens."""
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
    mask = [node for node in tail[1:4] if node.op == "SequenceMask"]  # it zeroes the padding
    return Embedding(Entry(mask[0] if mask else norms[-1]), pool=True)


def _find_embedding_for_output(head: Entry, family: Family, varying: set[Node]) -> Embedding | None:
    result = skip_back_over(head, PASS_THROUGH_OPS)
    source = skip_back_over(result, PASS_THROUGH_OPS | _FLATTENING | {"BatchNorm"}).node
    is_projection = result.node.op == "BatchNorm" or family is Family.INSIGHTFACE
    if result.node.op == "L2Normalization" or (is_projection and is_dense(source)):
        return Embedding(result)
    if len(ends := find_last_layers(result, varying)) != 1:
        return None
    if not is_final_pool(ends[0]):
        features = _find_classifier_features(ends[0], result.node, varying)
        return features and Embedding(features)

    # As in SqueezeNet, a convolution may classify each position before the pooling.
    scores = skip_back_over(result, PASS_THROUGH_OPS | _SOFTMAXES)
    between = PASS_THROUGH_OPS | ACTIVATION_OPS | ({"BatchNorm"} if scores != result else set())
    last = skip_back_over(ends[0].inputs[0], between).node
    if is_convolution(last) and (scores != result or last.setting("kernel") == (1, 1)):
        return Embedding(skip_back_over(last.inputs[0], PASS_THROUGH_OPS), pool=True)
    return Embedding(
        scores if skip_back_over(scores, _FLATTENING).node is ends[0] else Entry(ends[0])
    )


def _find_classifier_features(classifier: Node, head: Node, varying: set[Node]) -> Entry | None:
    """Return the layer whose features a classifier reads, or None if it has no row per input."""
    features = skip_back_over(classifier.inputs[0], PASS_THROUGH_OPS | _SCALING)
    maker = skip_back_over(features, PASS_THROUGH_OPS | _FLATTENING).node
    # By convention, a hidden dense layer is taken before its activation, as VGG's fc7 is.
    hidden = skip_back_over(features, PASS_THROUGH_OPS | ACTIVATION_OPS)
    below = skip_back_over(hidden, ("BatchNorm",)).node
    if below.op == "broadcast_add" and below.inputs[1].node not in varying:  # Keras' bias
        below = below.inputs[0].node
    if is_final_pool(maker):
        return features
    if is_dense(below):
        return hidden
    if is_dense(classifier):
        return None if maker.is_variable or folds_steps_into_batch(features.node) else features
    # A convolution is a classifier only if it replaces a dense layer.
    if follows_pooling(features.node, varying):
        return features
    classifies = head.op in _SOFTMAXES and classifier.inputs[0].node.op == "Dropout"
    return hidden if classifies and below.setting("kernel") == (1, 1) else None
