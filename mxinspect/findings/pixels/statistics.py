"""Estimating the mean and spread of the training images from the first BatchNorm layers.

A BatchNorm stores the mean and variance of its input. Generated images are run through the first
dozen of them, and their mean pixel, spread, sharpness and colour are adjusted until the misfit is
least. The images have a size of their own, so the result does not depend on the size of a run.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.errors import ShapeError, UnsupportedError
from mxinspect.findings.pixels.misfit import (
    Moments,
    combine_misfits,
    compare_moments,
    compute_misfit,
    find_live_channels,
    get_map_size,
    measure_moments,
    read_stored_moments,
)
from mxinspect.findings.pixels.presets import Preset
from mxinspect.findings.pixels.probe_images import ProbeImages
from mxinspect.findings.pixels.probing import LayerProbe, get_axis_sizes, list_image_layers
from mxinspect.findings.shape.model_inputs import ModelInput
from mxinspect.graph.node import Node
from mxinspect.types import Array, Shape

_NORMS, _IMAGES, _SIDE = 12, 6, 48
_SMALLEST_MAP = 16  # positions; on fewer, the padding decides the statistics
_BUDGET = 2.5e7  # multiply-adds for one image, beyond which no further BatchNorm is added
_LARGEST_PASS = 8e8  # multiply-adds for all the images, which are run about 30 times
_STEPS, _REWEIGHTINGS, _NUDGE = 4, 6, 0.05
# The brightness and the spread of usual, dark and bright training sets, from 0 to 255.
_EXPOSURES = ((115, 58), (40, 70), (210, 60))
# The least errors that are expected of a channel's mean and of its log deviation.
_NOISE_FLOORS = np.array([[0.003], [0.05]])
_INDEPENDENT_CHANNELS = 16  # the errors of a wider layer's channels are related
# How far sharpness and colour vary between training sets.
_APPEARANCE_DEVIATIONS = np.array([0.4, 0.7])
_LARGEST_INCREASE = 1.5  # a step that multiplies the misfit by more is rejected
_WORST_MISFIT = 0.75  # trained models give 0.05 to 0.35
_LEAST_CORRELATION = 0.4


@dataclass(frozen=True)
class TrainingPixels:
    """Statistics of the training images after their preprocessing."""

    mean: tuple[float, ...]
    """The mean of each channel, in the order in which the channels were fed."""
    spread: float
    """The standard deviation, to within about a third."""
    error: float = 0
    """The standard error of the differences between the channels' means."""
    appearance: tuple[float, ...] = ()
    """The sharpness and the colour, as `ProbeImages.make` takes them."""
    is_digit_sized: bool = False
    """Whether the model takes small grey images, as those trained on MNIST do."""


_Pairs = list[tuple[Moments, Moments]]
"""The measured and the stored moments of each BatchNorm."""


class BatchNormProbe:
    """Compares the first BatchNorms' stored statistics with those that generated images give.

    A *guess* is an array that describes the images: the mean of each channel, the log of the
    spread, the sharpness and the colour.
    """

    def __init__(
        self, checkpoint: Checkpoint, image: ModelInput, norms: dict[Node, Moments]
    ) -> None:
        sizes = get_axis_sizes(image)
        whole = sizes["H"], sizes["W"]
        size = min(whole[0], _SIDE), min(whole[1], _SIDE)
        try:
            self._probe = _bind_first_norms(checkpoint, image, list(norms), size)
        except ShapeError:  # as when a dense layer comes before the first BatchNorm
            self._probe = _bind_first_norms(checkpoint, image, list(norms), size := whole)
        self._norms = dict(islice(norms.items(), len(self._probe.heads)))
        zooms = whole[0] / size[0], whole[1] / size[1]
        self._shares = [
            _weigh_positions(node, self._probe.shapes.get(node.inputs[0], ()), zooms)
            for node in self._norms
        ]
        self._channels = sizes["C"]
        self._is_digit_sized = self._channels == 1 and max(whole) <= 32
        # Without a map, a BatchNorm gets only one value from each image.
        wanted = _IMAGES if all(shares is not None for shares in self._shares) else 4 * _IMAGES
        count = min(wanted, 2 * int(_LARGEST_PASS / 2 / max(self._probe.cost, 1)))
        if count < max(2, self._probe.shape[0] // 8):
            raise UnsupportedError("the layers before the first BatchNorm would take too long.")
        if count < self._probe.shape[0]:
            self._probe = LayerProbe.bind(checkpoint, image, self._probe.heads, count, size)
        self._images = ProbeImages(count, self._channels, size, min(zooms))
        self._misfits: dict[tuple[float, ...], float] = {}

    def compute_preset_misfit(self, preset: Preset) -> float:
        """Return the least misfit that usual, dark or bright images have under a convention."""
        return min(map(self._compute_misfit, self._list_guesses(preset)))

    @np.errstate(all="ignore")
    def fit_pixels(self, presets: Sequence[Preset]) -> TrainingPixels | None:
        """Return the images with the least misfit, starting from the best of these conventions.

        Return None if no images reproduce the statistics, as when those are made up.
        """
        nearest = sorted(presets, key=lambda x: self._compute_misfit(self._list_guesses(x)[0]))
        starts = [guess for preset in nearest[:2] for guess in self._list_guesses(preset)]
        guess, channels = min(starts, key=self._compute_misfit), self._channels
        pairs = self._measure(guess)
        for _ in range(_STEPS):  # of the Gauss-Newton method
            nudges = _NUDGE * np.array([*[math.exp(guess[channels])] * channels, 1, 1, 1])
            errors = _list_errors(pairs)
            nudged = [np.hstack(_list_errors(self._measure(guess + x))) for x in np.diag(nudges)]
            slopes = np.stack(nudged, axis=-1) - np.hstack(errors)[..., None]
            if not np.isfinite(slopes).all():
                return None
            step, covariance = _solve_step(errors, slopes, guess[-2:])
            moved = guess + nudges * step / max(1, _NUDGE * np.abs(step).max())
            after = self._measure(moved)
            if _compute_mean_misfit(after) > _LARGEST_INCREASE * _compute_mean_misfit(pairs):
                break
            guess, pairs = moved, after
            if np.abs(step[:-2]).max() < 2:
                break
        if not (
            _compute_mean_misfit(pairs) <= _WORST_MISFIT and _explains_channels(pairs, channels)
        ):
            return None
        contrast = nudges * np.append(np.linspace(1, -1, channels), [0, 0, 0])
        *mean, log_spread, sharpness, colour = guess.tolist()
        error = math.sqrt(abs(contrast @ covariance @ contrast))
        appearance = sharpness, colour
        return TrainingPixels(
            tuple(mean), math.exp(log_spread), error, appearance, self._is_digit_sized
        )

    def _list_guesses(self, preset: Preset) -> list[Array]:
        """Return the guess for each exposure under a convention."""
        gain = np.broadcast_to(np.divide(preset.scale, preset.std), self._channels)
        return [
            np.array(
                [*np.subtract(level, preset.mean) * gain, math.log(spread * gain.mean()), 0, 0]
            )
            for level, spread in _EXPOSURES
        ]

    def _compute_misfit(self, guess: Array) -> float:
        if (key := tuple(guess)) not in self._misfits:
            self._misfits[key] = _compute_mean_misfit(self._measure(guess))
        return self._misfits[key]

    @np.errstate(all="ignore")
    def _measure(self, guess: Array) -> _Pairs:
        *mean, log_spread, sharpness, colour = guess
        variation = math.exp(log_spread) * self._images.make(sharpness, colour)
        values = self._probe.run(np.reshape(mean, (-1, 1, 1)) + variation)
        layers = zip(self._norms.items(), values, self._shares, strict=True)
        return [(measure_moments(node, x, shares), stored) for (node, stored), x, shares in layers]


def find_trained_norms(checkpoint: Checkpoint, image: ModelInput) -> dict[Node, Moments]:
    """Return the first BatchNorms behind an input whose statistics were updated, with those."""
    layers = list_image_layers(checkpoint, image)
    found = ((node, read_stored_moments(checkpoint, node)) for node in layers)
    return dict(islice(((node, stored) for node, stored in found if stored), _NORMS))


def _bind_first_norms(
    checkpoint: Checkpoint, image: ModelInput, norms: Sequence[Node], size: tuple[int, int]
) -> LayerProbe:
    """Return a probe up to the first BatchNorm, and as many more as suit this size and the time."""
    heads = [node.inputs[0] for node in norms]
    probe = LayerProbe.bind(checkpoint, image, heads[:1], _IMAGES, size)
    for count, norm in enumerate(norms[1:], 2):
        try:
            deeper = LayerProbe.bind(checkpoint, image, heads[:count], _IMAGES, size)
        except ShapeError:
            break
        shape = deeper.shapes.get(norm.inputs[0], ())
        if deeper.cost > _BUDGET or math.prod(get_map_size(norm, shape)) < _SMALLEST_MAP:
            break
        probe = deeper
    return probe


def _weigh_positions(norm: Node, shape: Shape, zooms: tuple[float, float]) -> Array | None:
    """Return the share that each position of a small image's map would have in a whole image's.

    Padding darkens the edges, which are a larger part of a small image.
    """
    if len(size := get_map_size(norm, shape)) != 2:
        return None
    sides = []
    for length, zoom in zip(size, zooms, strict=True):
        weights, edge = np.ones(length), length // 4
        weights[edge : length - edge] = (zoom * length - 2 * edge) / (length - 2 * edge)
        sides.append(weights / weights.sum())
    return np.asarray(np.outer(*sides))


def _list_errors(pairs: _Pairs) -> list[Array]:
    return [compare_moments(*pair) for pair in pairs]


def _compute_mean_misfit(pairs: _Pairs) -> float:
    return combine_misfits(compute_misfit(*pair) for pair in pairs)


def _solve_step(errors: list[Array], slopes: Array, appearance: Array) -> tuple[Array, Array]:
    """Return the step, in nudges, that best removes the errors, and its covariance.

    Each layer's means and deviations count by how well they can be fitted. So the means behind a
    convolution alone, which are exact, decide the mean pixel.
    """
    edges = np.cumsum([layer.shape[1] for layer in errors])[:-1]
    flat, step = np.hstack(errors), np.zeros(slopes.shape[-1])
    prior = np.eye(len(step))[-2:] * _NUDGE / _APPEARANCE_DEVIATIONS[:, None]
    for _ in range(_REWEIGHTINGS):
        left = np.split(flat + slopes @ step, edges, axis=1)
        weights = np.hstack([_weigh_errors(layer) for layer in left])
        system = np.vstack([*(slopes * weights[..., None]), prior])
        covariance = np.linalg.pinv(system.T @ system)
        step = (
            -covariance @ system.T @ np.append(flat * weights, appearance / _APPEARANCE_DEVIATIONS)
        )
    return step, covariance


def _weigh_errors(errors: Array) -> Array:
    """Return the inverse of the expected size of each of a layer's errors. Outliers count less."""
    noise = np.hypot(1.5 * np.median(np.abs(errors), axis=1, keepdims=True), _NOISE_FLOORS)
    share = min(1, _INDEPENDENT_CHANNELS / errors.shape[1])
    return np.asarray(math.sqrt(share) / np.hypot(noise, errors / 2))


def _explains_channels(pairs: _Pairs, colours: int) -> bool:
    """Return whether channels differ from each other as their stored statistics say they do.

    Made-up statistics can be of the right size, but they do not follow each channel's weights.
    """
    means, deviations = [], []
    for measured, stored in pairs:
        if (live := find_live_channels(stored)).sum() > colours:
            means.append(np.array([measured.mean, stored.mean])[:, live] / stored.deviation[live])
            deviations.append(np.array([measured.deviation, stored.deviation])[:, live])
    if not means:  # the only BatchNorm is on the pixels themselves
        return True
    # Ranks, from -1 to 1 within each layer, are not decided by a few odd channels.
    ranks = (
        np.hstack([np.linspace(-1, 1, x.shape[1])[x.argsort().argsort()] for x in layers])
        for layers in (means, deviations)
    )
    return bool(np.mean([np.corrcoef(each)[0, 1] for each in ranks]) > _LEAST_CORRELATION)
