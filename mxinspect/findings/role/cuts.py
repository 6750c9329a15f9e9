"""Suggesting the layers that are worth extracting, for every kind of model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from mxinspect.checkpoint.view import View
from mxinspect.findings.role.embedding import Embedding
from mxinspect.findings.role.final_layers import (
    PASS_THROUGH_OPS,
    find_shared_trunk,
    is_convolution,
    is_upsampling,
    skip_back_over,
)
from mxinspect.findings.role.meanings import Meaning
from mxinspect.findings.role.task import Task, TaskFinding
from mxinspect.findings.role.zoo_attributes import AVERAGED, EMBEDDING_ATTRIBUTE
from mxinspect.findings.shape.image_strides import total_stride
from mxinspect.graph.node import Entry, Node
from mxinspect.ops.regions import OnRegions
from mxinspect.ops.reshape import Reshaping
from mxinspect.ops.shapes import is_known
from mxinspect.types import Shape

_COARSEST = 32  # the stride of a backbone; an SSD adds coarser layers to it
_PREPARING = PASS_THROUGH_OPS | {"Pad", "_contrib_quantize_v2"}


@dataclass(frozen=True)
class SuggestedCut:
    """A layer that is worth extracting, and what it holds."""

    layer: str
    meaning: str


def suggest_cuts(
    view: View, finding: TaskFinding, embedding: Embedding | None, shapes: Mapping[Entry, Shape]
) -> list[SuggestedCut]:
    """Return the layers that people extract from such a model. Unknown shapes give fewer."""
    meanings = defaultdict[Entry, list[str]](list)
    for entry, meaning in _list_cuts(view, finding, embedding, shapes):
        if not entry.node.is_variable and meaning not in meanings[entry]:
            meanings[entry].append(meaning)
    labels = view.graph.labels
    return [SuggestedCut(labels[entry], " and ".join(x)) for entry, x in meanings.items()]


def _list_cuts(
    view: View, finding: TaskFinding, embedding: Embedding | None, shapes: Mapping[Entry, Shape]
) -> Iterator[tuple[Entry, str]]:
    endings = [output.ending for output in finding.outputs]
    if embedding:
        yield embedding.entry, "the embedding"
    maps = {e: s for e, s in shapes.items() if is_known(s) and len(s) == 4}
    levels = _find_pyramid_levels(view, finding, maps) if finding.task is Task.DETECTOR else []
    features = levels or [node.inputs[0] for node in _list_predictors(view, finding)]
    if embedding and embedding.entry.node.attrs.get(EMBEDDING_ATTRIBUTE) == AVERAGED:
        yield embedding.entry, "the end of the backbone"
    elif finding.task.needs_whole_image and (backbone := _find_backbone(view, features, maps)):
        yield backbone, "the end of the backbone"
    for number, level in enumerate(levels, 1):
        yield level, f"pyramid level {number}" if levels[1:] else "the maps that boxes come from"
    varying = view.checkpoint.input_dependent_nodes
    if not levels and len(endings) > 1:
        if trunk := find_shared_trunk([ending.entry for ending in endings], varying):
            yield trunk, "the trunk that the heads share"
    elif not (levels or embedding) and (layer := endings[0].scorer):
        yield skip_back_over(layer.inputs[0], _PREPARING), "the input of the last layer"
    for output in finding.outputs:
        if output.meaning is Meaning.TEXT and (layer := output.ending.scorer):
            yield Entry(layer), "the scores before the CTC loss"


def _find_pyramid_levels(
    view: View, finding: TaskFinding, maps: Mapping[Entry, Shape]
) -> list[Entry]:
    """Return the feature maps from which a detector predicts, the finest first."""
    varying, by_size = view.checkpoint.input_dependent_nodes, defaultdict[Shape, list[Entry]](list)
    for node in _list_predictors(view, finding):
        if (source := node.inputs[0]) in maps:
            by_size[maps[source][2:]].append(source)
    levels = (find_shared_trunk(by_size[size], varying) for size in sorted(by_size, reverse=True))
    return list(dict.fromkeys(filter(None, levels)))


def _list_predictors(view: View, finding: TaskFinding) -> list[Node]:
    """Return the layers that turn feature maps into the answer, or that pool regions of them."""
    if regions := [node for node in view.graph.computed if isinstance(node.operator, OnRegions)]:
        return regions
    ends = [n for x in finding.outputs for n in x.ending.last_layers if is_convolution(n)]
    # Anchors take their size from the feature maps, whose own layers are thus among the ends.
    earlier = set(view.graph.cut(node.inputs[0] for node in ends).computed)
    return [node for node in ends if node not in earlier]


def _find_backbone(view: View, features: list[Entry], maps: Mapping[Entry, Shape]) -> Entry | None:
    """Return the last of the widest maps that lead to `features`, before any upsampling."""
    varying = view.checkpoint.input_dependent_nodes
    # YOLO's neck is as wide as its backbone, so only the names tell them apart.
    necks = (n for n in varying if is_upsampling(n) or "yolodetectionblock" in n.name)
    earlier = view.graph.cut(features).computed
    backbone = varying - view.graph.downstream(necks)
    entries = (Entry(node) for node in earlier if node in backbone and _makes_features(node))
    candidates = [entry for entry in entries if entry in maps]
    widest_first = sorted(candidates, key=lambda entry: maps[entry][1])[::-1]
    return next(
        (x for x in widest_first if total_stride(view.checkpoint, x.node) <= _COARSEST), None
    )


def _makes_features(node: Node) -> bool:
    is_moving = "Pooling" in node.op or node.op in (*PASS_THROUGH_OPS, "transpose", "slice_like")
    return not (node.is_variable or is_moving or isinstance(node.operator, Reshaping))
