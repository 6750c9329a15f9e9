"""What a checkpoint itself shows of how it was fed. No image of the user's is ever looked at."""

import json
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.view import View
from mxinspect.findings.pixels.conventions import Verdict, contradicts, judge
from mxinspect.findings.pixels.graph_normalisation import find_normalisation, normalising_steps
from mxinspect.findings.pixels.presets import FAMILY_PRESETS, Preset, fitted_preset
from mxinspect.findings.pixels.statistics import TrainingPixels, implied_pixels, measure_pixels
from mxinspect.findings.role.family import Family, find_family
from mxinspect.findings.role.task import Task, find_task
from mxinspect.findings.shape.model_inputs import ModelInput
from mxinspect.media.preprocess import Preprocess, as_tuple
from mxinspect.media.transform import Transform
from mxinspect.notices import log
from mxinspect.types import Array

RECORD_ATTRIBUTE = "__preprocess__"
"""`export` puts it on a cut's input, since the layers that held the evidence may be gone."""

_OVERRIDES = "--preset, or --mean, --std and --scale, set it"
_SEES_THE_WHOLE_IMAGE = (Task.DETECTOR, Task.SEGMENTATION, Task.MAPS)


class Basis(StrEnum):
    """How a part of the preprocessing is known, weightiest first."""

    FLAGS = "flags"
    RECORDED = "recorded"
    WEIGHTS = "weights"
    GRAPH = "graph"
    FAMILY = "family"
    DEFAULT = "default"


@dataclass(frozen=True)
class Evidence:
    preset: Preset
    """What to apply."""
    customary: Preset
    """What the family alone would say."""
    reason: str
    values: Basis
    order: Basis
    geometry: Basis
    normalisation: str | None = None
    """That of a graph that takes raw pixels."""
    pixels: TrainingPixels | None = None
    verdict: Verdict | None = None

    def objection_to(self, steps: Transform) -> str | None:
        mean = tuple(steps.subtracted().mean(axis=(1, 2)).tolist())
        fed = Preset(mean=mean, std=steps.std, scale=steps.scale, bgr=steps.bgr)
        if steps.normalises and self.normalisation and self.preset.is_like(Preset()):
            return (
                f"The graph itself computes {self.normalisation}, so images are normalised twice. "
                "--preset raw, without --mean, --std or --scale, leaves it to the graph."
            )
        if self.pixels and self.verdict and contradicts(self.pixels, self.verdict, fed):
            return (
                f"The flags contradict the checkpoint, so the rows are likely wrong. {self.reason} "
                f"With no flags it gets {self.preset}."
            )
        return None

    @property
    def ends(self) -> tuple[float, float]:
        """The least and the greatest value that an image can be fed as."""
        ends = (np.array([[0], [255]]) - self.preset.mean) / self.preset.std * self.preset.scale
        return float(ends.min()), float(ends.max())

    def objection_to_values(self, values: Array) -> str | None:
        """For an array that is fed as it is. One of a single value, as for a warm-up, passes."""
        low, high = self.ends
        width = high - low
        least, most = float(values.min()), float(values.max())
        is_beyond = least < low - width / 2 or most > high + width / 2
        is_within_one = low < -0.9 and 0 <= least < 0.5 < most <= 1
        if self.values is Basis.DEFAULT or not most > least:
            return None
        if not (is_beyond or is_within_one or most - least < width / 40):
            return None
        return (
            f"The arrays run from {least:.3g} to {most:.3g} and are fed as they are, but the model "
            f"expects about {low:.3g} to {high:.3g}. {self.reason} uint8 is preprocessed."
        )

    def record(self) -> str:
        """For RECORD_ATTRIBUTE. A guess is recorded as one."""
        known = {"values": self.values, "order": self.order, "reason": self.reason}
        return json.dumps(vars(self.preset) | known, ensure_ascii=False)


def infer_preprocessing(checkpoint: Checkpoint, image: ModelInput, size: Transform) -> Evidence:
    found = _by_custom(checkpoint, size)
    layout = image.layout or "NCHW"
    image = replace(image, shape=size.input_shape(layout), layout=layout)
    for basis, source in ((Basis.GRAPH, implied_pixels), (Basis.WEIGHTS, measure_pixels)):
        pixels = source(checkpoint, image) if size.channels in (1, 3) else None
        expected = None if found.values is Basis.DEFAULT else found.preset
        if pixels and (verdict := judge(pixels, expected, size.height)):
            found = _with_verdict(found, basis, pixels, verdict)
    return _with_record(found, checkpoint, image.name)


def _by_custom(checkpoint: Checkpoint, size: Transform) -> Evidence:
    family, steps = find_family(checkpoint), normalising_steps(checkpoint)
    # Gluon's ResNet v2 starts with a BatchNorm, and yet is trained on normalised images.
    takes_raw = any(family is not Family.GLUON or "BatchNorm" not in node.op for node in steps)
    normalisation = find_normalisation(checkpoint) if takes_raw else None
    preset = fitted_preset(FAMILY_PRESETS.get(family, "raw"), size)
    fits = size.channels != 4 and len(preset.mean) <= size.channels
    if family is Family.UNKNOWN or not fits or (takes_raw and not preset.is_like(Preset())):
        preset, basis = Preset(), Basis.DEFAULT
        reason = f"The range is a guess, with no evidence in the checkpoint ({_OVERRIDES})."
    else:
        basis = Basis.FAMILY
        reason = f"The range is a guess from the custom of {family} models ({_OVERRIDES})."
    if find_task(View(checkpoint)) in _SEES_THE_WHOLE_IMAGE:
        preset = replace(preset, crops=False)
    return Evidence(preset, preset, reason, basis, basis, basis, normalisation)


def _with_verdict(
    found: Evidence, basis: Basis, pixels: TrainingPixels, verdict: Verdict
) -> Evidence:
    best = verdict.best
    if basis is Basis.GRAPH:
        reason = f"The graph normalises them itself: {found.normalisation}."
    elif any(best.preset.mean) and abs(sum(pixels.mean)) < pixels.spread:
        reason = f"The weights were trained on values about 0 with a spread of {pixels.spread:.2g}."
    else:
        levels = ", ".join(f"{x:.0f}" if pixels.spread > 10 else f"{x:.2f}" for x in pixels.mean)
        reason = f"The weights were trained on a mean pixel of {levels}."
    if verdict.rival and found.values is not Basis.GRAPH:
        reason += f" That could also mean {verdict.rival.preset} ({_OVERRIDES})."
    # An aligned face is not cropped again. A graph's constants say nothing of what was pictured.
    crops = found.preset.crops and not (best.kind == "faces" and basis is Basis.WEIGHTS)
    order = best.preset.bgr if verdict.order_is_known else found.preset.bgr
    return replace(
        found,
        preset=replace(best.preset.in_order(order), crops=crops),
        reason=reason,
        values=basis,
        order=basis if verdict.order_is_known else found.order,
        geometry=found.geometry if crops == found.preset.crops else basis,
        pixels=pixels,
        verdict=verdict,
    )


def _with_record(found: Evidence, checkpoint: Checkpoint, name: str) -> Evidence:
    variable = next(node for node in checkpoint.graph.variables if node.name == name)
    if RECORD_ATTRIBUTE not in variable.attrs:
        return found
    try:
        stored = json.loads(variable.attrs[RECORD_ATTRIBUTE])
        numbers = {key: as_tuple(stored[key]) for key in ("mean", "std")}
        Preprocess(mean=numbers["mean"], std=numbers["std"], scale=stored["scale"])  # checks them
        preset = Preset(
            crops=bool(stored["crops"]),
            scale=float(stored["scale"]),
            bgr=bool(stored["bgr"]),
            **numbers,
        )
        values, order = (
            basis
            if (basis := Basis(stored[key])) in (Basis.FAMILY, Basis.DEFAULT)
            else Basis.RECORDED
            for key in ("values", "order")
        )
        reason = f"The export recorded that. {stored['reason']}"
    except (KeyError, TypeError, ValueError):
        log.warning("Ignoring the damaged %s of %s.", RECORD_ATTRIBUTE, name)
        return found
    return replace(
        found, preset=preset, reason=reason, values=values, order=order, geometry=Basis.RECORDED
    )
