"""From a checkpoint to a Detector."""

from dataclasses import replace

import numpy as np

from mxinspect.checkpoint.view import View
from mxinspect.engines.elastic import ElasticNetwork
from mxinspect.engines.network import Precision
from mxinspect.engines.resources import Resources
from mxinspect.errors import CheckpointError
from mxinspect.faces.detector import Detector, Limits
from mxinspect.faces.retinaface import OUTPUTS, STRIDE, find_landmark_scale
from mxinspect.media.transform import Transform
from mxinspect.notices import log
from mxinspect.planning.cut import Cut
from mxinspect.planning.graph_edits import taking_pixels
from mxinspect.running.session import trial_session

_RAW_RGB = Transform(height=256, width=256, channels=3)


def finds_faces(view: View) -> bool:
    """Whether it has the outputs of RetinaFace."""
    return OUTPUTS.keys() <= {view.graph.labels[head] for head in view.graph.heads}


def open_detector(view: View, limits: Limits, resources: Resources) -> Detector:
    checkpoint = view.checkpoint
    refusal = f"{checkpoint.symbol_path} is not a RetinaFace detector that --faces can use"
    if missing := [name for name in OUTPUTS if not view.graph.labels_for(name)]:
        raise CheckpointError(f"{refusal}: it has no {missing[0]}.")
    cut = Cut(view, list(OUTPUTS), _RAW_RGB.input_shape("NCHW"))
    if len(cut.inputs) != 1:
        raise CheckpointError(f"{refusal}: it has {len(cut.inputs)} inputs.")
    fixed = replace(taking_pixels(cut.bind(), _RAW_RGB, channels_first=True), pinned=True)
    for name, entry in fixed.outputs.items():
        if fixed.shapes[entry] != (usual := _usual_shape(name)):
            raise CheckpointError(f"{refusal}: {name} is {fixed.shapes[entry]}, not {usual}.")
    network = ElasticNetwork.of(fixed, height_axis=1)
    (name,) = network.feeds
    if not (network.unsupported_reason or network.accepts({name: (1, STRIDE, 3 * STRIDE, 3)})):
        raise CheckpointError(f"{refusal}: it does not take images of any size.")

    with trial_session(network, resources) as session:
        grey = np.full(_RAW_RGB.input_shape("NHWC"), 128, np.uint8)
        scale = find_landmark_scale(session.forward(network, Precision(), {name: grey}))
    if scale is None:
        raise CheckpointError(f"{refusal}: its landmarks do not fit its boxes, as if untrained.")
    log.info(
        "Faces: scoring %g or more, found at up to %d px. The detector's landmark scale is %g.",
        *(limits.min_score, limits.detect_size, scale),
    )
    files = [path.absolute() for path in (checkpoint.params_path, checkpoint.symbol_path) if path]
    return Detector(network, scale, limits, cut.hashes, tuple(files))


def _usual_shape(output: str) -> tuple[int, ...]:
    channels, stride = OUTPUTS[output]
    return 1, channels, _RAW_RGB.height // stride, _RAW_RGB.width // stride
