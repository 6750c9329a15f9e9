"""Recognising a model that takes aligned faces."""

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.view import View
from mxinspect.findings.role.family import Family, find_family
from mxinspect.findings.role.task import Task, find_task


def takes_aligned_faces(checkpoint: Checkpoint) -> bool:
    """Return whether this is an insightface model other than a detector."""
    # Some normalise their input differently, but still have the `pre_fc1` layer.
    has_head = any(node.name == "pre_fc1" for node in checkpoint.graph.nodes)
    is_family = has_head or find_family(checkpoint) is Family.INSIGHTFACE
    return is_family and find_task(View(checkpoint)) is not Task.DETECTOR
