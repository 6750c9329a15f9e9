"""Checking that the crops which a face model is given are aligned as it expects."""

from mxinspect.faces.template_check import describe_other_template
from mxinspect.inputs.input_warnings import InputWarning
from mxinspect.planning.plan import Plan
from mxinspect.planning.splitters import CropSplitter
from mxinspect.running.run import Run

_INPUTS_CHECKED = 32


def find_alignment_problem(run: Run, plan: Plan) -> str | None:
    """Return a warning if the run's first inputs are faces that were aligned in another way."""
    splitter, crops = plan.splitter, []
    if not (isinstance(splitter, CropSplitter) and splitter.expects_aligned_faces):
        return None
    for each in run.peek_inputs(_INPUTS_CHECKED):
        for piece in run.session.split(plan, [each]).pieces:
            if piece.warning is InputWarning.NOT_A_CROP:  # the run itself warns of whole photos
                return None
            crops.append(piece.arrays[splitter.name])
    return describe_other_template(crops) if len({crop.shape for crop in crops}) == 1 else None
