"""Preparing a RetinaFace checkpoint for use as a face detector."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mxinspect.checkpoint.view import View
from mxinspect.engines.elastic import ElasticNetwork
from mxinspect.engines.network import Network
from mxinspect.engines.trials import get_trial_resources, run_once
from mxinspect.errors import CheckpointError, UsageError
from mxinspect.faces.detector import Detector, FaceLimits
from mxinspect.faces.retinaface import BOX_OUTPUTS, OUTPUTS, STRIDE, find_landmark_scale
from mxinspect.findings.pixels.evidence import Basis
from mxinspect.findings.pixels.preprocessing import choose_preprocessing
from mxinspect.findings.pixels.presets import PRESETS, Preset
from mxinspect.media.mean_image import MeanImage
from mxinspect.media.preprocess import Preprocess
from mxinspect.media.transform import Transform
from mxinspect.notices import log
from mxinspect.planning.cut import Cut
from mxinspect.planning.graph_edits import add_normalisation
from mxinspect.spelling import has_option, option
from mxinspect.store.run_info import from_settings

_RAW_RGB = Transform(height=256, width=256, channels=3)


class DetectorCut(Cut):
    """The outputs of a RetinaFace detector. A run on it gives a row for each face.

    `preset` and `overrides` set the range of its pixels, which is otherwise inferred.
    """

    def __init__(
        self,
        view: View,
        preset: str | None = None,
        overrides: Preprocess | None = None,
        needs_landmarks: bool = True,
    ) -> None:
        self.preset, self.overrides = preset, overrides or Preprocess()
        self.refusal = f"{view.checkpoint.symbol_path} is not a RetinaFace detector"
        self.refusal += f" that {option('--faces')} can use" if needs_landmarks else ""
        """The start of each error that rejects this checkpoint."""
        missing = [name for name in OUTPUTS if not view.graph.find_labels(name)]
        if lacking := [name for name in missing if name in BOX_OUTPUTS]:
            raise CheckpointError(f"{self.refusal}: it has no {lacking[0]}.")
        if missing and needs_landmarks:
            raise CheckpointError(
                f"{self.refusal}: it gives no landmarks, which are needed to align faces."
            )
        self.has_landmarks = not missing
        super().__init__(view, BOX_OUTPUTS if missing else [*OUTPUTS], _RAW_RGB.input_shape("NCHW"))
        if len(self.inputs) != 1:
            raise CheckpointError(f"{self.refusal}: it has {len(self.inputs)} inputs, not one.")


def is_face_detector(view: View) -> bool:
    return set(BOX_OUTPUTS) <= {view.graph.labels[head] for head in view.graph.heads}


def open_detector(cut: DetectorCut, limits: FaceLimits, engine: str) -> Detector:
    """Prepare a detector for images of any size, and find its landmark scale by a trial run."""
    refusal, transform = cut.refusal, _choose_pixel_range(cut)
    fixed = replace(add_normalisation(cut.bind(), transform, channels_first=True), pinned=True)
    for name, entry in fixed.outputs.items():
        if fixed.shapes[entry] != (usual := _expected_output_shape(name)):
            raise CheckpointError(
                f"{refusal}: {name} has the shape {fixed.shapes[entry]}, not {usual}."
            )
    network = ElasticNetwork.of(fixed, height_axis=1)
    (name,) = network.feeds
    if not (network.unsupported_reason or network.accepts({name: (1, STRIDE, 3 * STRIDE, 3)})):
        raise CheckpointError(f"{refusal}: it does not take images of any size.")

    scale = _measure_landmark_scale(cut, network, engine) if cut.has_landmarks else None
    log.info(
        "Faces: minimum score %g, detected in images of up to %d px. The detector takes %s, %s.%s",
        *(limits.min_score, limits.detect_size, transform.colours, transform.describe_values()),
        "" if scale else " It gives no landmarks.",
    )
    path = cut.checkpoint.params_path or cut.checkpoint.symbol_path
    return Detector(network, scale, limits, cut.hashes, path and path.absolute(), transform)


def _choose_pixel_range(cut: DetectorCut) -> Transform:
    """Return the range and channel order that a detector takes, at the size of its trial run."""
    if isinstance(cut.overrides.mean, MeanImage):
        raise UsageError(
            f"A face detector takes images of any size, so {option('--mean')} must be numbers and "
            "not a mean image."
        )
    choice = choose_preprocessing(cut.checkpoint, cut.inputs[0], cut.preset, cut.overrides)
    if choice.candidates and cut.defaults.detector_preset:  # a continued output has recorded it
        choice = choose_preprocessing(cut.checkpoint, cut.inputs[0], cut.defaults.detector_preset)
    if choice.candidates:
        raise _make_unknown_range_error(cut, choice.candidates)
    found = choice.transform
    # The detectors that take 0–255 are insightface's, which are trained on RGB.
    bgr = found.bgr and (found.normalises or choice.origins["bgr"] == Basis.FLAGS)
    return replace(_RAW_RGB, mean=found.mean, std=found.std, scale=found.scale, bgr=bgr)


def _make_unknown_range_error(cut: DetectorCut, candidates: Sequence[Preset]) -> UsageError:
    names = (next((n for n, x in PRESETS.items() if x.is_similar(c)), None) for c in candidates)
    problem = (
        f"{cut.checkpoint.symbol_path or 'The detector'} does not show which range of pixel "
        "values it takes, and a detector misses faces if the range is wrong."
    )
    if not has_option("--detector-preset"):
        return UsageError(f"{problem} Use the detector that the output was made with.")
    presets = [name for name in dict.fromkeys(names) if name]
    lines = (f"\n  {option('--detector-preset', name)}  ({PRESETS[name]})" for name in presets)
    return UsageError(
        f"{problem} Pass the preset that matches its training code (raw for insightface's "
        f"MobileNet and ResNet detectors):{''.join(lines)}"
    )


def find_stored_preset(settings: Mapping[str, Any]) -> str | None:
    """Return the preset that gives the range in a detector's stored settings, if there is one."""
    stored = Preset(**from_settings(Preset, settings.get("pixels", {})))
    return next((name for name, x in PRESETS.items() if replace(x, crops=False) == stored), None)


def _measure_landmark_scale(cut: DetectorCut, network: Network, engine: str) -> float:
    grey = dict.fromkeys(network.feeds, np.full(_RAW_RGB.input_shape("NHWC"), 128, np.uint8))
    if scale := find_landmark_scale(run_once(network, grey, get_trial_resources(engine))):
        return scale
    raise CheckpointError(
        f"{cut.refusal}: its landmarks do not fit its boxes, so it may be untrained."
    )


def _expected_output_shape(output: str) -> tuple[int, ...]:
    channels, stride = OUTPUTS[output]
    return 1, channels, _RAW_RGB.height // stride, _RAW_RGB.width // stride
