"""Estimating the mean and spread of the training images from the first BatchNorm layers.

A BatchNorm stores the mean and variance of its input. Patches of noise with the spectrum of a
photograph are run up to it, and their mean pixel and spread are adjusted until the statistics
match. After a single convolution the mean is exact, whatever the noise; the spread is approximate.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.errors import ShapeError, UnsupportedError
from mxinspect.findings.pixels.graph_normalisation import find_normalisers
from mxinspect.findings.shape.model_inputs import ModelInput
from mxinspect.graph.evaluation import build_numpy_function
from mxinspect.graph.node import Entry, Node
from mxinspect.types import Array, Shape

_PATCHES, _SIDE = 8, 32
_DEEPEST = 16
"""How many operators may come before the BatchNorm."""
_STARTS = ((0, 1), (0.45, 0.25), (0, 60), (115, 60))  # mean and spread
_STEPS, _NUDGE = 5, 0.05
_FAILURES = (KeyError, ShapeError, UnsupportedError, np.linalg.LinAlgError)
_SPREAD_WEIGHT = 0.05  # the noise is not a photograph, so variances count far less than means
_WORST_MISFIT = 0.12  # in a channel's standard deviations; trained models give 0.001 to 0.04
_SPECTRUM, _COLOURFULNESS, _BETWEEN_IMAGES = 1.1, 0.3, 0.45


@dataclass(frozen=True)
class TrainingPixels:
    """Statistics of the training images after their preprocessing."""

    mean: tuple[float, ...]
    """The mean of each channel, in the order in which the channels were fed."""
    spread: float
    """The standard deviation, to within about a third."""
    error: float = 0
    """The standard error of the differences between the channels' means."""


_Simulator = Callable[[Array], Array]
"""Maps a mean pixel followed by a log spread to each BatchNorm channel's mean and deviation."""


@np.errstate(all="ignore")
def estimate_from_batchnorm(checkpoint: Checkpoint, image: ModelInput) -> TrainingPixels | None:
    """Estimate the training images' statistics from the first BatchNorms' running statistics.

    Return None if there are none, or if they are untrained or fit no image.
    """
    if not (norms := _find_first_batchnorms(checkpoint, image.name)):
        return None
    try:
        means, variances = (
            [checkpoint.weights[norm.inputs[slot].name].ravel().astype(float) for norm in norms]
            for slot in (3, 4)
        )
        if not np.any(means[-1]):
            return None
        stored = np.concatenate(means), np.sqrt(np.concatenate(variances))
        convolved = len(means[-1]) if len(means[-1]) > image.sizes["C"] else 0
        predict = _build_simulator(checkpoint, image, norms)
        return _fit_pixels(predict, *stored, image.sizes["C"], convolved)
    except _FAILURES:
        return None


@np.errstate(all="ignore")
def estimate_from_graph(checkpoint: Checkpoint, image: ModelInput) -> TrainingPixels | None:
    """Return the pixel statistics that the graph's own input arithmetic would normalise, if any."""
    steps = [node for node in find_normalisers(checkpoint) if "Norm" not in node.op]
    if not steps:
        return None
    channels = image.sizes["C"]
    unit_colours = np.eye(channels + 1, channels, dtype=np.float32)  # and then black
    flat = np.tile(unit_colours[..., None, None], (2, 2))
    try:
        (results,) = _compile_first_layers(checkpoint, image, [Entry(steps[-1])], flat.shape)(flat)
        *colours, black = results.reshape(channels + 1, -1).astype(float)
        gains = np.transpose(colours - black)
        centre = np.linalg.lstsq(gains, -black, rcond=None)[0]
    except _FAILURES:
        return None
    if not centre.any():  # the graph only scales, into a range of about 1 or back up from one
        centre += 0.45 / np.abs(gains).max() if np.abs(gains).max() < 1 else 0.45
    return TrainingPixels(tuple(centre.tolist()), abs(centre.mean()) / 2) if centre.all() else None


def _find_first_batchnorms(checkpoint: Checkpoint, name: str) -> list[Node]:
    """Return the first BatchNorm that follows a convolution, and any BatchNorms before it."""
    graph, norms = checkpoint.graph, []
    reached = graph.downstream(node for node in graph.variables if node.name == name)
    is_convolved = False
    for node in [n for n in graph.computed if n in reached and n.operator][:_DEEPEST]:
        is_convolved |= "Convolution" in node.op
        if node.inputs_named(["moving_mean"]):
            norms.append(node)
            if is_convolved:
                break
    return norms


def _compile_first_layers(
    checkpoint: Checkpoint, image: ModelInput, heads: list[Entry], shape: Shape
) -> Callable[[Array], list[Array]]:
    """Return the layers up to `heads` as a function of NCHW images of this shape."""
    order = ["NCHW".index(axis) for axis in image.sizes]
    fed = tuple(shape[axis] for axis in order)
    layers = build_numpy_function(checkpoint.graph.cut(heads), checkpoint.weights, image.name, fed)
    return lambda pixels: layers(pixels.transpose(order))


def _build_simulator(checkpoint: Checkpoint, image: ModelInput, norms: list[Node]) -> _Simulator:
    """Return a function that predicts the BatchNorms' statistics from a mean pixel and spread."""
    real = min(image.sizes["H"], image.sizes["W"])
    noise = _make_photo_like_noise(image.sizes["C"], side := min(real, _SIDE), real)
    stem = _compile_first_layers(checkpoint, image, [norm.inputs[0] for norm in norms], noise.shape)

    def simulate(guess: Array) -> Array:
        pixels = (guess[:-1, None, None] + np.exp(guess[-1]) * noise).astype(np.float32)
        moments = [
            _measure_channel_moments(np.moveaxis(maps, norm.setting("axis") or 1, -1), real / side)
            for maps, norm in zip(stem(pixels), norms, strict=True)
        ]
        return np.asarray(np.hstack(moments))

    return simulate


def _measure_channel_moments(maps: Array, enlargement: float) -> Array:
    """Return the mean and standard deviation of each channel of a patch's feature maps.

    Padding darkens the edges, so the middle gets the weight that it would have in a whole image.
    """
    if maps.ndim != 4:
        raise UnsupportedError("the BatchNorm does not read maps")

    def weigh_positions(length: int) -> Array:
        weights, edge = np.ones(length), length // 4
        weights[edge : length - edge] = (enlargement * length - 2 * edge) / (length - 2 * edge)
        return np.asarray(weights / weights.sum())

    weights = np.outer(weigh_positions(maps.shape[1]), weigh_positions(maps.shape[2])).ravel()
    values = maps.reshape(len(maps), len(weights), -1).astype(float)
    mean = (weights @ values).mean(axis=0)
    return np.array([mean, np.sqrt((weights @ np.square(values - mean)).mean(axis=0))])


def _make_photo_like_noise(channels: int, side: int, real: int) -> Array:
    """Return mostly grey, low-frequency noise, like patches of a photo `real` pixels wide."""
    random = np.random.default_rng(0)
    white = random.standard_normal((_PATCHES // 2, channels + 1, side, side))
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(side, 1 / side)] * 2))
    frequency[0, 0] = np.inf
    detail = np.fft.ifft2(np.fft.fft2(white) / frequency**_SPECTRUM).real
    levels = random.choice([-1.0, 1.0], (*white.shape[:2], 1, 1))
    # The share of the variance that lies between patches.
    share = _BETWEEN_IMAGES + 0.1 * math.log2(min(real, 256) / side)
    fields = math.sqrt(1 - share) * detail / detail.std() + math.sqrt(share) * levels
    patches = fields[:, :1] + _COLOURFULNESS * fields[:, 1:]
    return np.asarray(np.concatenate([patches, -patches]) / patches.std(), np.float32)


def _fit_pixels(
    predict: _Simulator, means: Array, deviations: Array, channels: int, convolved: int
) -> TrainingPixels | None:
    """Find by Gauss-Newton the mean pixel and spread that reproduce the stored statistics.

    It starts from the nearest of a few usual ranges. The last `convolved` channels follow a
    convolution, and so can show that nothing fits.
    """
    live = deviations > 1e-3 * np.nanmedian(deviations[-convolved:])

    def compute_errors(guess: Array) -> Array:
        mean, deviation = predict(guess)
        stretch = np.log(deviation / deviations).clip(-10, 10)
        return np.where(live, [(mean - means) / deviations, _SPREAD_WEIGHT * stretch], 0).ravel()

    starts = [np.array([*[mean] * channels, math.log(spread)]) for mean, spread in _STARTS]
    trials = ((start, compute_errors(start)) for start in starts)
    guess, errors = min(trials, key=lambda trial: np.abs(trial[1]).sum())
    for _ in range(_STEPS):
        nudges = _NUDGE * np.array([*[np.exp(guess[-1])] * channels, 1])
        slopes = np.stack([compute_errors(guess + nudge) - errors for nudge in np.diag(nudges)], 1)
        if not np.isfinite(slopes).all():
            return None
        step = np.linalg.lstsq(slopes, -errors, rcond=None)[0]
        guess = guess + nudges * np.append(step[:-1], step[-1].clip(-2 / _NUDGE, 2 / _NUDGE))
        errors = compute_errors(guess)
        if np.abs(step).max() < 0.5:
            break

    shift, stretch = errors.reshape(2, -1)
    residual = float(np.sqrt(np.mean(np.square(shift[live]))))
    judged = live & (np.arange(len(live)) >= len(live) - convolved)
    # Trained variances differ between channels as their kernels do, and untrained ones do not.
    is_trained = np.std(stretch[judged]) / _SPREAD_WEIGHT < np.std(np.log(deviations[judged]))
    if not (residual <= _WORST_MISFIT and (is_trained or not convolved)):
        return None
    contrast = nudges * np.append(np.linspace(1, -1, channels), 0)
    sensitivity = contrast @ np.linalg.solve(slopes.T @ slopes, contrast)
    mean, spread = tuple(guess[:-1].tolist()), math.exp(guess[-1])
    return TrainingPixels(mean, spread, residual * math.sqrt(abs(sensitivity)))
