"""Telling a model that takes aligned faces."""

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.view import View
from mxinspect.findings.role.family import Family, find_family
from mxinspect.findings.role.task import Task, find_task


def takes_aligned_faces(checkpoint: Checkpoint) -> bool:
    """insightface's do, but for its detectors. Some have `pre_fc1` and normalise otherwise."""
    has_head = any(node.name == "pre_fc1" for node in checkpoint.graph.nodes)
    is_family = has_head or find_family(checkpoint) is Family.INSIGHTFACE
    return is_family and find_task(View(checkpoint)) is not Task.DETECTOR
