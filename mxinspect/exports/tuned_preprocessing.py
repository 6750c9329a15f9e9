"""Noticing that new weights would change the preprocessing that is inferred for a model.

The pixel range is inferred from BatchNorm's statistics. Fine-tuning on unusual images changes them
in the same way as another range would, so the new weights alone cannot show which happened.
"""

from dataclasses import replace

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.view import View
from mxinspect.errors import MxinspectError
from mxinspect.findings.pixels.evidence import RECORD_ATTRIBUTE, Basis, Evidence
from mxinspect.graph.node import Node
from mxinspect.planning.cut import Cut


def _find_range_conflicts(original: Checkpoint, tuned: Checkpoint) -> dict[str, Evidence]:
    """Return evidence of an unknown range for each input on which the two checkpoints disagree."""
    try:
        before, after = (Cut(View(each), None).evidence for each in (original, tuned))
    except MxinspectError:  # a run reports this
        return {}
    conflicts = {}
    for name in before.keys() & after.keys():
        old, new = before[name].preset, after[name].preset
        are_known = before[name].values is Basis.WEIGHTS and not after[name].candidates
        if are_known and not (old.is_similar(new) and old.bgr == new.bgr):
            # The reason is stored, and any command may print it, so it names no flags.
            reason = (
                f"The new weights suggest one pixel range ({new}), but the model's own weights "
                f"suggest another ({old})."
            )
            conflicts[name] = replace(before[name], values=Basis.UNKNOWN, reason=reason)
    return conflicts


def record_range_conflicts(original: Checkpoint, tuned: Checkpoint) -> Checkpoint:
    """Return `tuned`, marked so that a run on images needs flags if the two disagree."""
    conflicts = _find_range_conflicts(original, tuned)

    def add_record(node: Node) -> Node:
        if not (node.is_variable and node.name in conflicts):
            return node
        return replace(node, attrs={**node.attrs, RECORD_ATTRIBUTE: conflicts[node.name].to_json()})

    return replace(tuned, graph=tuned.graph.rewrite_nodes(add_record)) if conflicts else tuned
