"""Naming the convention, and the order of channels, that would give the pixels a model remembers.

Each convention turns the remembered values back into 0–255 pixels. The one whose result looks most
like a real training set wins.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mxinspect.findings.pixels.presets import CIFAR, PRESETS, Preset
from mxinspect.findings.pixels.statistics import TrainingPixels
from mxinspect.types import Array


class _Kind(NamedTuple):
    """A kind of training set. Each pair is a usual value and how far sets stray from it."""

    name: str
    share: float
    brightness: tuple[float, float]
    warmth: tuple[float, float]
    """Red less blue."""
    green: tuple[float, float]
    """Green less the mean of those."""
    spread: float


_NEUTRAL = (0, 1.5)
_KINDS = (
    _Kind("photos", 0.35, (113, 14), (19, 5), (0.5, 4), 57),
    _Kind("faces", 0.2, (115, 18), (42, 9), (-7, 3), 52),
    _Kind("thumbnails", 0.05, (113, 12), (11, 1.5), (3, 1.5), 62),
    _Kind("digits", 0.1, (45, 25), _NEUTRAL, _NEUTRAL, 85),
    _Kind("pages", 0.05, (215, 30), (0, 8), (0, 6), 60),
    _Kind("grey", 0.05, (115, 45), _NEUTRAL, _NEUTRAL, 55),
    _Kind("anything", 0.2, (115, 45), (12, 18), (0, 10), 55),
)
_SPREAD_ERROR = 0.3  # of its logarithm

_MNIST, _GREY_IMAGENET = Preset(mean=(33.3,), std=(78.6,)), Preset(mean=(114.5,), std=(57.6,))
_OWN_FAMILY = 5
"""How much likelier a model is to follow what its family or its graph suggests."""
_CLEAR, _CONTRADICTION = math.log(5), 6


@dataclass(frozen=True)
class Reading:
    """One way to explain the remembered values."""

    preset: Preset
    score: float
    """The logarithm of how likely they are under it."""
    pixel: tuple[float, ...]
    """The mean that the training images would have had, from 0 to 255, in RGB."""
    kind: str


@dataclass(frozen=True)
class Verdict:
    best: Reading
    order_is_known: bool
    rival: Reading | None
    """Another range that fits nearly as well."""


def judge(pixels: TrainingPixels, expected: Preset | None, side: int) -> Verdict | None:
    """None if no convention makes real images of them. `expected` wins where it fits as well."""
    channels = len(pixels.mean)
    priors = dict(_conventions(pixels, side))
    if expected:
        family = replace(expected.in_order(bgr=False), crops=False)
        priors = {p: x for p, x in priors.items() if not p.is_like(family)} | {
            family: (_OWN_FAMILY, 0.35)
        }
    readings = [
        read(pixels, preset.in_order(bgr), prior * (share if bgr else 1 - share))
        for preset, (prior, share) in priors.items()
        for bgr in ((False, True) if channels == 3 else (False,))
    ]
    readings.sort(key=lambda reading: -reading.score)
    best = readings[0]
    if not _is_real(best, pixels):
        return None
    turned = next((r for r in readings if r.preset.bgr != best.preset.bgr), None)
    # That RGB is the commoner is a reason to take it, but no evidence.
    leads = (
        [
            best.score - turned.score,
            read(pixels, best.preset).score - read(pixels, turned.preset).score,
        ]
        if turned
        else [0]
    )
    is_known = min(leads) > _CLEAR
    if turned and best.preset.bgr and not is_known:
        best = turned
    others = [r for r in readings if not r.preset.in_order(best.preset.bgr).is_like(best.preset)]
    return Verdict(best, is_known, others[0] if best.score - others[0].score < _CLEAR else None)


def contradicts(pixels: TrainingPixels, verdict: Verdict, preset: Preset) -> bool:
    """Whether feeding images so would give the network values that it never saw."""
    best = verdict.best.preset
    if verdict.order_is_known and preset.bgr != best.bgr:
        return True
    chosen = read(pixels, preset)
    return not _is_real(chosen, pixels) or read(pixels, best).score - chosen.score > _CONTRADICTION


def read(pixels: TrainingPixels, preset: Preset, prior: float = 1) -> Reading:
    levels = np.broadcast_to(np.divide(preset.std, preset.scale), len(pixels.mean))
    pixel = (np.multiply(pixels.mean, levels) + preset.mean)[:: -1 if preset.bgr else 1]
    step = float(np.abs(levels).mean())

    def score(kind: _Kind) -> float:
        found = _log_normal(pixel.mean(), *kind.brightness)
        found += _log_normal(math.log(pixels.spread * step), math.log(kind.spread), _SPREAD_ERROR)
        if len(pixel) == 3:
            red, green, blue = pixel
            for value, (usual, range_) in (
                (red - blue, kind.warmth),
                (green - (red + blue) / 2, kind.green),
            ):
                found += _log_normal(value, usual, math.hypot(range_, pixels.error * step))
        return found + math.log(kind.share)

    scores = [score(kind) for kind in _KINDS]
    # A density over pixels becomes one over the values that were fed.
    total = np.logaddexp.reduce(scores) + len(pixel) * math.log(step) + math.log(prior)
    kind = _KINDS[np.argmax(scores)].name if len(pixel) == 3 else "grey"
    return Reading(preset, float(total), tuple(pixel.tolist()), kind)


def _conventions(pixels: TrainingPixels, side: int) -> Iterator[tuple[Preset, tuple[float, float]]]:
    """Each in RGB, with how common it is, and the share of its users that feed BGR."""
    yield Preset(), (1, 0.35)
    yield Preset(std=(255.0,)), (1, 0.35)
    yield Preset(mean=(127.5,), std=(127.5,)), (1, 0.35)
    yield Preset(mean=(127.5,)), (0.2, 0.35)
    yield Preset(mean=(127.5,), std=(255.0,)), (0.1, 0.35)
    if len(pixels.mean) == 3:
        standard = CIFAR if side == 32 else replace(PRESETS["gluon"], crops=False)
        mean, odds = PRESETS["old-vgg"].mean, 1
    elif abs(pixels.mean[0]) < pixels.spread / 5:  # for grey, people subtract their own set's mean
        standard = _MNIST if side == 28 else _GREY_IMAGENET
        mean, odds = standard.mean, 4  # since a mean so near to 0 is seldom chance
    else:
        return
    yield standard, (odds, 0.2)
    yield Preset(mean=mean), (odds, 0.35)
    yield Preset(mean=mean, std=(255.0,)), (0.1, 0.35)


def _is_real(reading: Reading, pixels: TrainingPixels) -> bool:
    spread = pixels.spread * np.abs(np.divide(reading.preset.std, reading.preset.scale)).mean()
    return bool(12 < spread < 160) and all(0 < level < 255 for level in reading.pixel)


def _log_normal(value: float | Array, usual: float, deviation: float) -> float:
    return float(-0.5 * ((value - usual) / deviation) ** 2 - math.log(deviation))
