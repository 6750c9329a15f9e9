"""Preparing a RetinaFace checkpoint for use as a face detector."""

from dataclasses import replace

import numpy as np

from mxinspect.checkpoint.view import View
from mxinspect.engines.elastic import ElasticNetwork
from mxinspect.engines.trials import get_trial_resources, run_once
from mxinspect.errors import CheckpointError
from mxinspect.faces.detector import Detector, FaceLimits
from mxinspect.faces.retinaface import OUTPUTS, STRIDE, find_landmark_scale
from mxinspect.media.transform import Transform
from mxinspect.notices import log
from mxinspect.planning.cut import Cut
from mxinspect.planning.graph_edits import add_normalisation

_RAW_RGB = Transform(height=256, width=256, channels=3)


class DetectorCut(Cut):
    """The nine outputs of a RetinaFace detector. A run on it gives a row for each face."""

    def __init__(self, view: View) -> None:
        path = view.checkpoint.symbol_path
        self.refusal = f"{path} is not a RetinaFace detector that --faces can use"
        if missing := [name for name in OUTPUTS if not view.graph.find_labels(name)]:
            raise CheckpointError(f"{self.refusal}: it has no {missing[0]}.")
        super().__init__(view, list(OUTPUTS), _RAW_RGB.input_shape("NCHW"))
        if len(self.inputs) != 1:
            raise CheckpointError(f"{self.refusal}: it has {len(self.inputs)} inputs.")


def is_face_detector(view: View) -> bool:
    return OUTPUTS.keys() <= {view.graph.labels[head] for head in view.graph.heads}


def open_detector(cut: DetectorCut, limits: FaceLimits, engine: str) -> Detector:
    """Prepare a detector for images of any size, and find its landmark scale by a trial run."""
    refusal = cut.refusal
    fixed = replace(add_normalisation(cut.bind(), _RAW_RGB, channels_first=True), pinned=True)
    for name, entry in fixed.outputs.items():
        if fixed.shapes[entry] != (usual := _expected_output_shape(name)):
            raise CheckpointError(f"{refusal}: {name} is {fixed.shapes[entry]}, not {usual}.")
    network = ElasticNetwork.of(fixed, height_axis=1)
    (name,) = network.feeds
    if not (network.unsupported_reason or network.accepts({name: (1, STRIDE, 3 * STRIDE, 3)})):
        raise CheckpointError(f"{refusal}: it does not take images of any size.")

    grey = np.full(_RAW_RGB.input_shape("NHWC"), 128, np.uint8)
    scale = find_landmark_scale(run_once(network, {name: grey}, get_trial_resources(engine)))
    if scale is None:
        raise CheckpointError(f"{refusal}: its landmarks do not fit its boxes, as if untrained.")
    log.info(
        "Faces: scoring %g or more, found at up to %d px. The detector's landmark scale is %g.",
        *(limits.min_score, limits.detect_size, scale),
    )
    path = cut.checkpoint.params_path or cut.checkpoint.symbol_path
    return Detector(network, scale, limits, cut.hashes, path.absolute() if path else None)


def _expected_output_shape(output: str) -> tuple[int, ...]:
    channels, stride = OUTPUTS[output]
    return 1, channels, _RAW_RGB.height // stride, _RAW_RGB.width // stride
