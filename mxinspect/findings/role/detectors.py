"""Inferring the image size and class count of the known kinds of object detector."""

from collections.abc import Mapping

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.findings.role.final_layers import is_convolution, is_dense, walk_back
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from mxinspect.types import Shape

_TWO_STAGE_SIDE, _YOLO_SIDE = 600, 416
_SSD_SIDES = (300, 512)
_MOST_SCALES_AT_300 = 6


def guess_detector_side(checkpoint: Checkpoint) -> int | None:
    """Return the image size that a detector of this kind is usually trained at."""
    graph = checkpoint.graph
    if has_two_stages(graph):
        return _TWO_STAGE_SIDE
    names = [node.name for node in graph.variables]
    if any("yolooutput" in name for name in names):
        return _YOLO_SIDE
    anchors = [name for name in names if "ssdanchorgenerator" in name]
    if anchors and (side := read_anchor_side(checkpoint, anchors[-1])):
        return side
    scales = len(anchors) or sum(node.op.endswith("MultiBoxPrior") for node in graph.nodes)
    return _SSD_SIDES[scales > _MOST_SCALES_AT_300] if scales else None


def read_anchor_side(checkpoint: Checkpoint, coarsest: str) -> int | None:
    """Return the usual image size that an SSD's last array of anchors is laid out for, if any."""
    if len(checkpoint.shapes.get(coarsest, ())) != 5:
        return None
    # The coarsest map has one cell, so its first anchor is centred on the image.
    side = 2 * float(checkpoint.weights[coarsest].flat[0])
    return int(side) if side in _SSD_SIDES else None


def has_two_stages(graph: Graph) -> bool:
    """Return whether a detector proposes regions and then classifies them, as an R-CNN does."""
    ops = " ".join({node.op for node in graph.nodes})
    return "ROI" in ops and ("Proposal" in ops or "box_nms" in ops)


def count_detector_classes(scores: Entry, shapes: Mapping[Entry, Shape]) -> int | None:
    """Return how many classes a detector predicts, without the background, or None if unknown."""

    def is_sigmoid(node: Node) -> bool:
        return "sigmoid" in (node.op, node.setting("act_type"))

    head = walk_back(scores.node, lambda node: is_convolution(node) or is_dense(node))
    nodes = [node for node in head if shapes.get(Entry(node))]
    for node in nodes:
        if node.op.endswith("MultiBoxDetection"):
            return shapes[node.inputs[0]][1] - 1
    for node in nodes:
        if node.op == "softmax":  # SSD and R-CNN
            return shapes[Entry(node)][int(node.setting("axis"))] - 1
        if node.op == "broadcast_mul" and all(is_sigmoid(e.node) for e in node.inputs):  # YOLO
            return shapes[Entry(node)][-1]
    heat_maps = [shapes[Entry(node)] for node in nodes if is_sigmoid(node)]  # CenterNet
    return heat_maps[0][1] if len(heat_maps) == 1 and len(heat_maps[0]) == 4 else None
