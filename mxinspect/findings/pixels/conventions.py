"""Finding the normalisation and channel order that explain a model's training pixels.

Each convention converts the estimated values back into 0–255 pixels. The convention whose result
looks most like a real training set wins.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mxinspect.findings.pixels.presets import PRESETS, Preset, get_standardisation
from mxinspect.findings.pixels.statistics import TrainingPixels
from mxinspect.types import Array


class _DatasetKind(NamedTuple):
    """A kind of training set. Each pair is a typical value and its deviation between sets."""

    name: str
    share: float
    brightness: tuple[float, float]
    warmth: tuple[float, float]
    """Red minus blue."""
    green: tuple[float, float]
    """Green minus the mean of red and blue."""
    spread: float
    spread_error: float = 0.3
    """The deviation of the spread's logarithm, with the error of its measurement."""


class _Prior(NamedTuple):
    odds: float
    bgr_share: float = 0.35
    """The share of a convention's users that feed BGR."""


_NEUTRAL = (0, 1.5)
_DATASET_KINDS = (
    _DatasetKind("photos", 0.35, (113, 14), (19, 5), (0.5, 4), 57),
    _DatasetKind("faces", 0.2, (115, 18), (42, 9), (-7, 3), 52),
    _DatasetKind("thumbnails", 0.05, (113, 12), (11, 1.5), (3, 1.5), 62),
    _DatasetKind("digits", 0.1, (45, 25), _NEUTRAL, _NEUTRAL, 85),
    _DatasetKind("pages", 0.05, (215, 30), (0, 8), (0, 6), 60),
    _DatasetKind("grey", 0.05, (115, 45), _NEUTRAL, _NEUTRAL, 55),
    _DatasetKind("anything", 0.2, (115, 45), (12, 18), (0, 10), 55),
    _DatasetKind("faint", 0.05, (115, 60), (0, 8), (0, 6), 28, 0.4),  # textures and night skies
    _DatasetKind("tinted", 0.05, (115, 45), (35, 50), (-5, 18), 55, 0.4),  # stains and retinas
)

_OWN_FAMILY = 5
"""How much more likely a model is to follow the convention that its family or graph suggests."""
_DIGITS_SHARE = 2  # most sets of small grey images are like MNIST
_CENTRED = 4  # a mean very near to 0 is seldom chance: the set's own mean was subtracted
_CLEAR, _CONTRADICTION = math.log(5), 6
_SAME_RANGE = 20  # levels; subtracting 127.5 or ImageNet's mean gives one range


@dataclass(frozen=True)
class ScoredPreset:
    """A candidate convention, and how well it explains the training pixels."""

    preset: Preset
    score: float
    """The log likelihood of the training pixels under this convention."""
    pixel: tuple[float, ...]
    """The mean that the training images would have had, from 0 to 255, in RGB."""
    kind: str


@dataclass(frozen=True)
class PresetMatch:
    best: ScoredPreset
    order_is_known: bool
    alternatives: tuple[Preset, ...]
    """The conventions with other ranges that fit nearly as well, the most likely first."""


def match_preset(pixels: TrainingPixels, expected: Preset | None, side: int) -> PresetMatch | None:
    """Return the convention that best explains the training pixels, or None if none is plausible.

    `expected` wins if it fits about as well as the others.
    """
    channels = len(pixels.mean)
    priors = dict(_list_conventions(pixels, side))
    if expected:
        family = replace(expected.with_channel_order(bgr=False), crops=False)
        priors = {each: prior for each, prior in priors.items() if not each.is_similar(family)}
        priors[family] = _Prior(_OWN_FAMILY)
    candidates = [
        _score_preset(pixels, preset.with_channel_order(bgr), prior * (share if bgr else 1 - share))
        for preset, (prior, share) in priors.items()
        for bgr in ((False, True) if channels == 3 else (False,))
    ]
    candidates.sort(key=lambda candidate: -candidate.score)
    best = candidates[0]
    if not _is_plausible(best, pixels):
        return None
    other_order = next((r for r in candidates if r.preset.bgr != best.preset.bgr), None)
    is_known = False
    if other_order:
        # RGB is preferred because it is more common, but that does not count as evidence.
        first, second = (_score_preset(pixels, each.preset) for each in (best, other_order))
        lead = first.score - second.score
        is_known = min(best.score - other_order.score, lead) > _CLEAR
        if best.preset.bgr and not is_known:
            best = other_order
    close = (each.preset for each in candidates if best.score - each.score < _CLEAR)
    alternatives = dict.fromkeys(preset.with_channel_order(best.preset.bgr) for preset in close)
    others = (preset for preset in alternatives if not preset.is_similar(best.preset, _SAME_RANGE))
    return PresetMatch(best, is_known, tuple(others))


def contradicts_training(pixels: TrainingPixels, match: PresetMatch, preset: Preset) -> bool:
    """Return whether this preset would feed the network values unlike those of its training."""
    best = match.best.preset
    if match.order_is_known and preset.bgr != best.bgr:
        return True
    chosen = _score_preset(pixels, preset)
    deficit = _score_preset(pixels, best).score - chosen.score
    return not _is_plausible(chosen, pixels) or deficit > _CONTRADICTION


def _score_preset(pixels: TrainingPixels, preset: Preset, prior: float = 1) -> ScoredPreset:
    """Return how likely the training pixels are if this preset produced them from real images."""
    levels = np.broadcast_to(np.divide(preset.std, preset.scale), len(pixels.mean))
    pixel = (np.multiply(pixels.mean, levels) + preset.mean)[:: -1 if preset.bgr else 1]
    step = float(np.abs(levels).mean())
    log_spread = math.log(pixels.spread * step)

    def score_dataset_kind(kind: _DatasetKind) -> float:
        found = _normal_log_density(pixel.mean(), *kind.brightness)
        found += _normal_log_density(log_spread, math.log(kind.spread), kind.spread_error)
        if len(pixel) == 3:
            red, green, blue = pixel
            for value, (usual, range_) in (
                (red - blue, kind.warmth),
                (green - (red + blue) / 2, kind.green),
            ):
                found += _normal_log_density(value, usual, math.hypot(range_, pixels.error * step))
        is_expected = kind.name == "digits" and pixels.is_digit_sized
        return found + math.log(_DIGITS_SHARE if is_expected else kind.share)

    scores = [score_dataset_kind(kind) for kind in _DATASET_KINDS]
    # Convert the density over pixels into a density over the values that were fed.
    total = np.logaddexp.reduce(scores) + len(pixel) * math.log(step) + math.log(prior)
    kind = _DATASET_KINDS[np.argmax(scores)].name if len(pixel) == 3 else "grey"
    return ScoredPreset(preset, float(total), tuple(pixel.tolist()), kind)


def _list_conventions(pixels: TrainingPixels, side: int) -> Iterator[tuple[Preset, _Prior]]:
    """Yield each common convention in RGB order, with its prior."""
    yield Preset(), _Prior(2)
    yield PRESETS["0-1"], _Prior(2)
    yield PRESETS["plus-minus-1"], _Prior(1)
    yield Preset(mean=(127.5,)), _Prior(0.2)
    yield Preset(mean=(127.5,), std=(255.0,)), _Prior(0.1)
    standard = get_standardisation(len(pixels.mean), side)
    if len(pixels.mean) == 3:
        is_centred = np.abs(pixels.mean).max() < pixels.spread / 10
        mean, odds = PRESETS["old-vgg"].mean, _CENTRED if is_centred else 1
    elif abs(pixels.mean[0]) < pixels.spread / 5:  # for grey, people subtract their own set's mean
        mean, odds = standard.mean, _CENTRED
    else:
        return
    yield standard, _Prior(odds, bgr_share=0.2)
    yield Preset(mean=mean), _Prior(odds)
    yield Preset(mean=mean, std=(255.0,)), _Prior(0.1)


def _is_plausible(candidate: ScoredPreset, pixels: TrainingPixels) -> bool:
    """Return whether a preset converts the training pixels back into realistic images."""
    spread = pixels.spread * np.abs(np.divide(candidate.preset.std, candidate.preset.scale)).mean()
    return bool(12 < spread < 160) and all(0 < level < 255 for level in candidate.pixel)


def _normal_log_density(value: float | Array, usual: float, deviation: float) -> float:
    return float(-0.5 * ((value - usual) / deviation) ** 2 - math.log(deviation))
