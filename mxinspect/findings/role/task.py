"""Inferring a model's task from its last layers."""

from enum import StrEnum

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.view import View
from mxinspect.findings.role.embedding import CUT_ATTRIBUTE, is_detector, suggest_embedding
from mxinspect.findings.role.family import Family, find_family
from mxinspect.findings.role.final_layers import (
    PASS_THROUGH_OPS,
    find_last_layers,
    is_dense,
    is_final_pool,
    skip_back_over,
)
from mxinspect.findings.shape.image_strides import find_main_path, total_stride

_REGRESSIONS = ("LinearRegressionOutput", "MAERegressionOutput")


class Task(StrEnum):
    CLASSIFIER = "classifier"
    EMBEDDING = "embedding"
    REGRESSION = "regression"
    DETECTOR = "detector"
    SEGMENTATION = "segmentation"
    """A value or class for each pixel."""
    MAPS = "maps"
    """Maps that are coarser than the image, such as the heat maps of a pose."""
    SEQUENCE = "sequence"
    """A result for each step, as in OCR and language models."""
    UNKNOWN = "unknown"


def find_task(view: View) -> Task:
    graph, varying = view.graph, view.checkpoint.input_dependent_nodes
    if any(CUT_ATTRIBUTE in head.node.attrs for head in graph.heads):
        return Task.EMBEDDING
    ends = [end for head in graph.heads for end in find_last_layers(head, varying)]
    if is_detector(view):
        return Task.DETECTOR
    if all(head.node.op in _REGRESSIONS for head in graph.heads) and all(map(is_dense, ends)):
        return Task.REGRESSION
    embedding = suggest_embedding(view)
    if embedding and not embedding.pool:
        if any(embedding.entry == skip_back_over(head, PASS_THROUGH_OPS) for head in graph.heads):
            return Task.EMBEDDING
        return Task.CLASSIFIER
    if ends and not any(is_dense(end) or is_final_pool(end) for end in ends):
        if len(graph.heads) > 2 and any("oftmax" in n.op or "sigmoid" in n.op for n in graph.nodes):
            return Task.DETECTOR  # scores and offsets at several scales
        return Task.SEGMENTATION if _has_full_resolution_output(view) else Task.MAPS
    if any(map(is_final_pool, ends)):
        return Task.CLASSIFIER
    steps = any("CTC" in n.op or n.op in ("RNN", "LayerNorm") for n in graph.nodes)
    return Task.SEQUENCE if steps else Task.UNKNOWN


def _has_full_resolution_output(view: View) -> bool:
    last = view.graph.heads[0].node
    is_resized = any("Resize" in node.op for node in find_main_path(view.checkpoint, last)[:4])
    return is_resized or total_stride(view.checkpoint, last) <= 1


def takes_aligned_faces(checkpoint: Checkpoint) -> bool:
    """Return whether this is an insightface model other than a detector."""
    # Some normalise their input differently, but still have the `pre_fc1` layer.
    has_head = any(node.name == "pre_fc1" for node in checkpoint.graph.nodes)
    is_family = has_head or find_family(checkpoint) is Family.INSIGHTFACE
    return is_family and find_task(View(checkpoint)) is not Task.DETECTOR
