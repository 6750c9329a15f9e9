"""Inferring a model's preprocessing from its checkpoint alone, never from the user's images."""

import json
import math
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.view import View
from mxinspect.findings.pixels.conventions import PresetMatch, contradicts_training, match_preset
from mxinspect.findings.pixels.graph_normalisation import describe_normalisation, find_normalisers
from mxinspect.findings.pixels.known_families import is_recognised
from mxinspect.findings.pixels.measuring import Measurements, measure_input
from mxinspect.findings.pixels.presets import (
    FAMILY_PRESETS,
    Preset,
    adapt_preset_to_size,
    list_common_presets,
)
from mxinspect.findings.pixels.statistics import TrainingPixels
from mxinspect.findings.role.family import Family, find_family
from mxinspect.findings.role.task import infer_task
from mxinspect.findings.shape.model_inputs import ModelInput
from mxinspect.media.preprocess import Preprocess, as_tuple
from mxinspect.media.transform import Transform
from mxinspect.notices import log
from mxinspect.spelling import has_option, option
from mxinspect.types import Array

RECORD_ATTRIBUTE = "__preprocess__"
"""`export` sets this on a cut's input, because the layers that held the evidence may be gone."""


class Basis(StrEnum):
    """The source of one part of the preprocessing, the most authoritative first."""

    FLAGS = "flags"
    RECORDED = "recorded"
    WEIGHTS = "weights"
    GRAPH = "graph"
    FAMILY = "family"
    DEFAULT = "default"
    UNKNOWN = "unknown"
    """The range of a trained model could not be inferred, so the user must give it."""


_GUESSES = (Basis.FAMILY, Basis.DEFAULT)
_RULED_OUT = math.log(100)  # how much less likely than another a family's range may be


@dataclass(frozen=True)
class Evidence:
    """The preprocessing that a checkpoint implies, and the source of each part of it."""

    preset: Preset
    """The preprocessing to apply."""
    family_preset: Preset
    """The preprocessing that the model's family alone would suggest."""
    reason: str
    """The evidence for the range, in sentences. It names no option, since `export` stores it."""
    values: Basis
    order: Basis
    geometry: Basis
    normalisation: str | None = None
    """The formula with which the graph itself normalises raw pixels, if it does."""
    pixels: TrainingPixels | None = None
    match: PresetMatch | None = None
    candidates: tuple[Preset, ...] = ()
    """If the range is unknown, the conventions to choose from, the most likely first."""
    better_side: int | None = None
    """An image size that fits the weights clearly better than the guessed one."""

    def find_transform_warning(self, steps: Transform) -> str | None:
        """Return a warning if the user's preprocessing contradicts the checkpoint."""
        mean = tuple(steps.get_mean_array().mean(axis=(1, 2)).tolist())
        fed = Preset(mean=mean, std=steps.std, scale=steps.scale, bgr=steps.bgr)
        if steps.normalises and self.normalisation and self.preset.is_similar(Preset()):
            warning = (
                f"The graph itself computes {self.normalisation}, so images are normalised twice."
            )
            if not has_option("--preset"):  # the settings came from a feature file
                return warning
            raw = option("--preset", "raw")
            return f"{warning} To avoid this, use {raw} with no mean, std or scale."
        if self.pixels and self.match and contradicts_training(self.pixels, self.match, fed):
            source = "most likely" if self.candidates else "inferred"
            order = (
                " Check that the model really takes BGR." if fed.bgr and not self.preset.bgr else ""
            )
            return (
                "The chosen preprocessing contradicts the checkpoint, so the rows are likely "
                f"wrong.{order} {self.reason} The {source} preprocessing is: {self.preset}."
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
        if self.values in (Basis.DEFAULT, Basis.UNKNOWN) or not most > least:
            return None
        if not (is_beyond or is_within_one or most - least < width / 40):
            return None
        return (
            f"The arrays run from {least:.3g} to {most:.3g} and are fed as they are, but the model "
            f"expects about {low:.3g} to {high:.3g}. {self.reason} To have them preprocessed as "
            "images, pass uint8 arrays."
        )

    def to_json(self) -> str:
        """Return the JSON for RECORD_ATTRIBUTE, in which a guess stays marked as a guess."""
        known = {"values": self.values, "order": self.order, "reason": self.reason}
        return json.dumps(vars(self.preset) | known, ensure_ascii=False)


def infer_preprocessing(checkpoint: Checkpoint, image: ModelInput, size: Transform) -> Evidence:
    """Infer an input's preprocessing from the family, graph, weights and any export record."""
    found = _infer_from_family(checkpoint, size)
    if not (image.shape and image.layout):
        image = replace(image, shape=size.input_shape("NCHW"), layout="NCHW")
    measured = measure_input(checkpoint, image)
    has_family_preset = (
        found.values is Basis.FAMILY and size.channels == 3 and is_recognised(checkpoint)
    )
    expected = found.preset if has_family_preset else None
    for basis, pixels in ((Basis.GRAPH, measured.graph), (Basis.WEIGHTS, measured.weights)):
        if pixels and (match := match_preset(pixels, expected, measured.side)):
            found = _apply_preset_match(found, basis, pixels, match)
            expected = found.preset

    common = list_common_presets(size.channels, measured.side)
    if found.values is Basis.WEIGHTS and found.match and found.match.alternatives:
        close = [found.preset, *found.match.alternatives]
        others = [x for x in common if not any(x.is_similar(each) for each in close)]
        found = _mark_range_unknown(found, close + others, found.reason)
    elif found.values in _GUESSES:
        found = _keep_or_reject_guess(found, checkpoint, measured, common, has_family_preset)
    elif find_family(checkpoint) is Family.GLUON and not found.preset.is_similar(
        found.family_preset
    ):
        # The central crop belongs to ImageNet's preprocessing, which this model does not follow.
        found = replace(found, preset=replace(found.preset, crops=False))
    reason = f"{found.reason} {measured.error}".strip()
    found = replace(found, reason=reason, better_side=measured.better_side)
    return _apply_export_record(found, checkpoint, image.name, list(common))


def _keep_or_reject_guess(
    found: Evidence,
    checkpoint: Checkpoint,
    measured: Measurements,
    odds: dict[Preset, float],
    has_family_preset: bool,
) -> Evidence:
    """Return the evidence with its guessed range, or with the range marked as unknown.

    A guess is kept only if it can do no harm, or if it comes from a recognised family.
    """
    if any(node.op == "InstanceNorm" for node in find_normalisers(checkpoint)):
        reason = "The graph standardises each image itself, so the range does not matter."
        return replace(found, reason=reason, values=Basis.GRAPH)
    if not measured.is_trained:
        remark = " The weights look untrained." if checkpoint.weights else ""
        return replace(found, reason=found.reason + remark)
    scores = {x: measured.scores.get(x, 0) + math.log(odds[x]) for x in odds}
    own = max((scores[x] for x in odds if x.is_similar(found.preset)), default=-math.inf)
    if has_family_preset and not measured.weights and own > max(scores.values()) - _RULED_OUT:
        return found
    note = measured.note or "The model's BatchNorm statistics match no common range."
    ranked = sorted(odds, key=scores.__getitem__, reverse=True)
    return _mark_range_unknown(found, ranked, "" if measured.error else note)


def _mark_range_unknown(found: Evidence, candidates: list[Preset], reason: str) -> Evidence:
    """Return the evidence with no range chosen, and with these candidates for the user."""
    candidates = [replace(preset, crops=False) for preset in candidates]
    return replace(
        found,
        preset=candidates[0],
        family_preset=Preset(),
        reason=reason,
        values=Basis.UNKNOWN,
        order=found.order if found.match else Basis.DEFAULT,
        geometry=Basis.DEFAULT,
        candidates=tuple(candidates),
    )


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
        reason = "The pixel range is a guess, because the checkpoint does not show it."
    else:
        basis = Basis.FAMILY
        reason = f"The pixel range is a guess, based on what {family} models usually take."
    if infer_task(View(checkpoint)).task.needs_whole_image:
        preset = replace(preset, crops=False)
    return Evidence(preset, preset, reason, basis, basis, basis, normalisation)


def _apply_preset_match(
    found: Evidence, basis: Basis, pixels: TrainingPixels, match: PresetMatch
) -> Evidence:
    """Return the evidence, updated with the convention that best explains the training pixels."""
    best = match.best
    if basis is Basis.GRAPH:
        reason = f"The graph normalises the pixels itself: {found.normalisation}."
    elif any(best.preset.mean) and abs(sum(pixels.mean)) < pixels.spread:
        reason = (
            "The pixel range was inferred from the weights: the training images had a mean near 0 "
            f"and a standard deviation of about {pixels.spread:.2g}."
        )
    else:
        levels = ", ".join(f"{x:.0f}" if pixels.spread > 10 else f"{x:.2f}" for x in pixels.mean)
        reason = (
            "The pixel range was inferred from the weights: the training images had a mean pixel "
            f"of {levels}."
        )
    if found.values is Basis.GRAPH and best.preset.is_similar(found.preset):
        match = replace(match, alternatives=())  # the graph and the weights agree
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


def _apply_export_record(
    found: Evidence, checkpoint: Checkpoint, name: str, common: list[Preset]
) -> Evidence:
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
        reason = f"These settings were recorded when the model was exported. {stored['reason']}"
        if values in _GUESSES:  # the stored reason of an earlier release names flags
            reason = "The pixel range is a guess, which was recorded when the model was exported."
    except (KeyError, TypeError, ValueError):
        log.warning("Ignoring the damaged %s of %s.", RECORD_ATTRIBUTE, name)
        return found
    if bases[0] is Basis.UNKNOWN:
        return _mark_range_unknown(found, list(dict.fromkeys([preset, *common])), stored["reason"])
    if values in _GUESSES and found.values is Basis.WEIGHTS:
        return found
    if values is Basis.DEFAULT and found.candidates:  # an earlier release recorded its guess
        return found
    return replace(
        found,
        preset=preset,
        reason=reason,
        values=values,
        order=order,
        geometry=Basis.RECORDED,
        candidates=(),
    )
