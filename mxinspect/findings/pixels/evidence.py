"""Inferring a model's preprocessing from its checkpoint alone, never from the user's images."""

import json
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.view import View
from mxinspect.findings.pixels.conventions import PresetMatch, contradicts_training, match_preset
from mxinspect.findings.pixels.graph_normalisation import describe_normalisation, find_normalisers
from mxinspect.findings.pixels.presets import FAMILY_PRESETS, Preset, adapt_preset_to_size
from mxinspect.findings.pixels.statistics import (
    TrainingPixels,
    estimate_from_batchnorm,
    estimate_from_graph,
)
from mxinspect.findings.role.family import Family, find_family
from mxinspect.findings.role.task import Task, find_task
from mxinspect.findings.shape.model_inputs import ModelInput
from mxinspect.media.preprocess import Preprocess, as_tuple
from mxinspect.media.transform import Transform
from mxinspect.notices import log
from mxinspect.types import Array

RECORD_ATTRIBUTE = "__preprocess__"
"""`export` sets this on a cut's input, because the layers that held the evidence may be gone."""

_OVERRIDE_HINT = "--preset, or --mean, --std and --scale, set it"
_UNCROPPED_TASKS = (Task.DETECTOR, Task.SEGMENTATION, Task.MAPS)


class Basis(StrEnum):
    """The source of one part of the preprocessing, the most authoritative first."""

    FLAGS = "flags"
    RECORDED = "recorded"
    WEIGHTS = "weights"
    GRAPH = "graph"
    FAMILY = "family"
    DEFAULT = "default"


_GUESSES = (Basis.FAMILY, Basis.DEFAULT)


@dataclass(frozen=True)
class Evidence:
    """The preprocessing that a checkpoint implies, and the source of each part of it."""

    preset: Preset
    """The preprocessing to apply."""
    customary: Preset
    """The preprocessing that the model's family alone would suggest."""
    reason: str
    values: Basis
    order: Basis
    geometry: Basis
    normalisation: str | None = None
    """The formula with which the graph itself normalises raw pixels, if it does."""
    pixels: TrainingPixels | None = None
    match: PresetMatch | None = None

    def find_transform_warning(self, steps: Transform) -> str | None:
        """Return a warning if the user's preprocessing contradicts the checkpoint."""
        mean = tuple(steps.get_mean_array().mean(axis=(1, 2)).tolist())
        fed = Preset(mean=mean, std=steps.std, scale=steps.scale, bgr=steps.bgr)
        if steps.normalises and self.normalisation and self.preset.is_similar(Preset()):
            return (
                f"The graph itself computes {self.normalisation}, so images are normalised twice. "
                "--preset raw, without --mean, --std or --scale, leaves it to the graph."
            )
        if self.pixels and self.match and contradicts_training(self.pixels, self.match, fed):
            return (
                f"The flags contradict the checkpoint, so the rows are likely wrong. {self.reason} "
                f"With no flags it gets {self.preset}."
            )
        return None

    @property
    def value_range(self) -> tuple[float, float]:
        """The lowest and highest value that a preprocessed image can hold."""
        ends = (np.array([[0], [255]]) - self.preset.mean) / self.preset.std * self.preset.scale
        return float(ends.min()), float(ends.max())

    def find_range_warning(self, values: Array) -> str | None:
        """Return a warning if an array that is fed unchanged is far from the expected range.

        A constant array, such as one for a warm-up, is accepted.
        """
        low, high = self.value_range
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

    def to_json(self) -> str:
        """Return the JSON for RECORD_ATTRIBUTE, in which a guess stays marked as a guess."""
        known = {"values": self.values, "order": self.order, "reason": self.reason}
        return json.dumps(vars(self.preset) | known, ensure_ascii=False)


def infer_preprocessing(checkpoint: Checkpoint, image: ModelInput, size: Transform) -> Evidence:
    """Infer an input's preprocessing from the family, graph, weights and any export record."""
    found = _infer_from_family(checkpoint, size)
    layout = image.layout or "NCHW"
    image = replace(image, shape=size.input_shape(layout), layout=layout)
    estimators = {Basis.GRAPH: estimate_from_graph, Basis.WEIGHTS: estimate_from_batchnorm}
    for basis, estimate in estimators.items():
        pixels = estimate(checkpoint, image) if size.channels in (1, 3) else None
        expected = None if found.values is Basis.DEFAULT else found.preset
        if pixels and (match := match_preset(pixels, expected, size.height)):
            found = _apply_preset_match(found, basis, pixels, match)
    return _apply_export_record(found, checkpoint, image.name)


def _infer_from_family(checkpoint: Checkpoint, size: Transform) -> Evidence:
    """Return the preprocessing that is usual for the model's family, marked as a guess."""
    family, steps = find_family(checkpoint), find_normalisers(checkpoint)
    # Gluon's ResNet v2 starts with a BatchNorm, but is still trained on normalised images.
    takes_raw = any(family is not Family.GLUON or "BatchNorm" not in node.op for node in steps)
    normalisation = describe_normalisation(checkpoint) if takes_raw else None
    preset = adapt_preset_to_size(FAMILY_PRESETS.get(family, "raw"), size)
    fits = size.channels != 4 and len(preset.mean) <= size.channels
    if family is Family.UNKNOWN or not fits or (takes_raw and not preset.is_similar(Preset())):
        preset, basis = Preset(), Basis.DEFAULT
        reason = f"The range is a guess, with no evidence in the checkpoint ({_OVERRIDE_HINT})."
    else:
        basis = Basis.FAMILY
        reason = f"The range is a guess from the custom of {family} models ({_OVERRIDE_HINT})."
    if find_task(View(checkpoint)) in _UNCROPPED_TASKS:
        preset = replace(preset, crops=False)
    return Evidence(preset, preset, reason, basis, basis, basis, normalisation)


def _apply_preset_match(
    found: Evidence, basis: Basis, pixels: TrainingPixels, match: PresetMatch
) -> Evidence:
    """Return the evidence, updated with the convention that best explains the training pixels."""
    best = match.best
    if basis is Basis.GRAPH:
        reason = f"The graph normalises them itself: {found.normalisation}."
    elif any(best.preset.mean) and abs(sum(pixels.mean)) < pixels.spread:
        reason = f"The weights were trained on values about 0 with a spread of {pixels.spread:.2g}."
    else:
        levels = ", ".join(f"{x:.0f}" if pixels.spread > 10 else f"{x:.2f}" for x in pixels.mean)
        reason = f"The weights were trained on a mean pixel of {levels}."
    if match.rival and found.values is not Basis.GRAPH:
        reason += f" That could also mean {match.rival.preset} ({_OVERRIDE_HINT})."
    # An aligned face is not cropped again. Only the weights can show that the images were faces.
    crops = found.preset.crops and not (best.kind == "faces" and basis is Basis.WEIGHTS)
    order = best.preset.bgr if match.order_is_known else found.preset.bgr
    return replace(
        found,
        preset=replace(best.preset.with_channel_order(order), crops=crops),
        reason=reason,
        values=basis,
        order=basis if match.order_is_known else found.order,
        geometry=found.geometry if crops == found.preset.crops else basis,
        pixels=pixels,
        match=match,
    )


def _apply_export_record(found: Evidence, checkpoint: Checkpoint, name: str) -> Evidence:
    """Return the evidence, overridden by the preprocessing that `export` recorded, if any."""
    variable = next(node for node in checkpoint.graph.variables if node.name == name)
    if RECORD_ATTRIBUTE not in variable.attrs:
        return found
    try:
        stored = json.loads(variable.attrs[RECORD_ATTRIBUTE])
        numbers = {key: as_tuple(stored[key]) for key in ("mean", "std")}
        Preprocess(mean=numbers["mean"], std=numbers["std"], scale=stored["scale"])  # validates
        crops, bgr = bool(stored["crops"]), bool(stored["bgr"])
        preset = Preset(crops=crops, scale=float(stored["scale"]), bgr=bgr, **numbers)
        bases = Basis(stored["values"]), Basis(stored["order"])
        values, order = (basis if basis in _GUESSES else Basis.RECORDED for basis in bases)
        reason = f"The export recorded that. {stored['reason']}"
    except (KeyError, TypeError, ValueError):
        log.warning("Ignoring the damaged %s of %s.", RECORD_ATTRIBUTE, name)
        return found
    return replace(
        found, preset=preset, reason=reason, values=values, order=order, geometry=Basis.RECORDED
    )
