"""Recovering from the first BatchNorms what the training images looked like as they were fed.

A BatchNorm stores the mean and variance of what reached it. Patches of noise with the spectrum of
a photograph are run up to it, and their mean pixel and spread are adjusted until they give the
same. Behind a convolution alone the mean is exact, whatever the noise; the spread is rough.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.errors import ShapeError, UnsupportedError
from mxinspect.findings.pixels.graph_normalisation import normalising_steps
from mxinspect.findings.shape.model_inputs import ModelInput
from mxinspect.graph.evaluation import as_function
from mxinspect.graph.node import Entry, Node
from mxinspect.types import Array, Shape

_PATCHES, _SIDE = 8, 32
_DEEPEST = 16
"""How many operators may come before the BatchNorm."""
_STARTS = ((0, 1), (0.45, 0.25), (0, 60), (115, 60))  # mean and spread
_STEPS, _NUDGE = 5, 0.05
_FAILURES = (KeyError, ShapeError, UnsupportedError, np.linalg.LinAlgError)
_SPREAD_WEIGHT = 0.05  # the noise is no photograph, so variances count for far less than means
_WORST_MISFIT = 0.12  # in deviations of a channel; trained models leave 0.001 to 0.04
_SPECTRUM, _COLOURFULNESS, _BETWEEN_IMAGES = 1.1, 0.3, 0.45


@dataclass(frozen=True)
class TrainingPixels:
    mean: tuple[float, ...]
    """For each channel, in the order in which they were fed."""
    spread: float
    """The standard deviation, to within about a third."""
    error: float = 0
    """Of the differences between the channels' means."""


_Response = Callable[[Array], Array]
"""From a mean pixel followed by a log spread, to the mean and deviation of each channel."""


@np.errstate(all="ignore")
def measure_pixels(checkpoint: Checkpoint, image: ModelInput) -> TrainingPixels | None:
    """None if there are no such statistics, or they are untrained or fit no image."""
    if not (norms := _first_norms(checkpoint, image.name)):
        return None
    try:
        means, variances = (
            [checkpoint.weights[norm.inputs[slot].name].ravel().astype(float) for norm in norms]
            for slot in (3, 4)
        )
        if not np.any(means[-1]):
            return None
        stored = np.concatenate(means), np.sqrt(np.concatenate(variances))
        telling = len(means[-1]) if len(means[-1]) > image.sizes["C"] else 0
        return _fit(_response(checkpoint, image, norms), *stored, image.sizes["C"], telling)
    except _FAILURES:
        return None


@np.errstate(all="ignore")
def implied_pixels(checkpoint: Checkpoint, image: ModelInput) -> TrainingPixels | None:
    """Those that the graph's own arithmetic on its input would centre and scale, if it has any."""
    steps = [node for node in normalising_steps(checkpoint) if "Norm" not in node.op]
    if not steps:
        return None
    channels = image.sizes["C"]
    flat = (
        np.eye(channels + 1, channels, dtype=np.float32)[..., None, None].repeat(2, 2).repeat(2, 3)
    )
    try:
        (results,) = _stem(checkpoint, image, [Entry(steps[-1])], flat.shape)(flat)
        *colours, black = results.reshape(channels + 1, -1).astype(float)
        gains = np.transpose(colours - black)
        centre = np.linalg.lstsq(gains, -black, rcond=None)[0]
    except _FAILURES:
        return None
    if not centre.any():  # it only scales, into a range of about 1 or back up from one
        centre += 0.45 / np.abs(gains).max() if np.abs(gains).max() < 1 else 0.45
    return TrainingPixels(tuple(centre.tolist()), abs(centre.mean()) / 2) if centre.all() else None


def _first_norms(checkpoint: Checkpoint, name: str) -> list[Node]:
    """The first BatchNorm behind a convolution, and any before that."""
    graph, norms = checkpoint.graph, []
    reached = graph.downstream(node for node in graph.variables if node.name == name)
    convolved = False
    for node in [n for n in graph.computed if n in reached and n.operator][:_DEEPEST]:
        convolved |= "Convolution" in node.op
        if node.inputs_named(["moving_mean"]):
            norms.append(node)
            if convolved:
                break
    return norms


def _stem(
    checkpoint: Checkpoint, image: ModelInput, heads: list[Entry], shape: Shape
) -> Callable[[Array], list[Array]]:
    """The layers up to `heads`, as a function of NCHW images of this shape."""
    order = ["NCHW".index(axis) for axis in image.sizes]
    fed = tuple(shape[axis] for axis in order)
    layers = as_function(checkpoint.graph.cut(heads), checkpoint.weights, image.name, fed)
    return lambda pixels: layers(pixels.transpose(order))


def _response(checkpoint: Checkpoint, image: ModelInput, norms: list[Node]) -> _Response:
    real = min(image.sizes["H"], image.sizes["W"])
    noise = _photograph_like(image.sizes["C"], side := min(real, _SIDE), real)
    stem = _stem(checkpoint, image, [norm.inputs[0] for norm in norms], noise.shape)

    def respond(guess: Array) -> Array:
        pixels = (guess[:-1, None, None] + np.exp(guess[-1]) * noise).astype(np.float32)
        moments = [
            _moments(np.moveaxis(maps, norm.setting("axis") or 1, -1), real / side)
            for maps, norm in zip(stem(pixels), norms, strict=True)
        ]
        return np.asarray(np.hstack(moments))

    return respond


def _moments(maps: Array, enlargement: float) -> Array:
    """Padding darkens the edges, so the middle is weighted up as if the patch were an image."""
    if maps.ndim != 4:
        raise UnsupportedError("the BatchNorm does not read maps")

    def along(length: int) -> Array:
        weights, edge = np.ones(length), length // 4
        weights[edge : length - edge] = (enlargement * length - 2 * edge) / (length - 2 * edge)
        return np.asarray(weights / weights.sum())

    weights = np.outer(along(maps.shape[1]), along(maps.shape[2])).ravel()
    values = maps.reshape(len(maps), len(weights), -1).astype(float)
    mean = (weights @ values).mean(axis=0)
    return np.array([mean, np.sqrt((weights @ np.square(values - mean)).mean(axis=0))])


def _photograph_like(channels: int, side: int, real: int) -> Array:
    """Patches of images of `real` pixels a side: mostly grey, and stronger the coarser."""
    random = np.random.default_rng(0)
    white = random.standard_normal((_PATCHES // 2, channels + 1, side, side))
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(side, 1 / side)] * 2))
    frequency[0, 0] = np.inf
    detail = np.fft.ifft2(np.fft.fft2(white) / frequency**_SPECTRUM).real
    levels = random.choice([-1.0, 1.0], (*white.shape[:2], 1, 1))
    share = _BETWEEN_IMAGES + 0.1 * math.log2(
        min(real, 256) / side
    )  # of the variance, between patches
    fields = math.sqrt(1 - share) * detail / detail.std() + math.sqrt(share) * levels
    patches = fields[:, :1] + _COLOURFULNESS * fields[:, 1:]
    return np.asarray(np.concatenate([patches, -patches]) / patches.std(), np.float32)


def _fit(
    respond: _Response, means: Array, deviations: Array, channels: int, telling: int
) -> TrainingPixels | None:
    """Gauss-Newton, from the nearest of a few usual ranges.

    The last `telling` channels are behind a convolution, and so can show that nothing fits.
    """
    live = deviations > 1e-3 * np.nanmedian(deviations[-telling:])

    def misfit(guess: Array) -> Array:
        mean, deviation = respond(guess)
        stretch = np.log(deviation / deviations).clip(-10, 10)
        return np.where(live, [(mean - means) / deviations, _SPREAD_WEIGHT * stretch], 0).ravel()

    starts = [np.array([*[mean] * channels, math.log(spread)]) for mean, spread in _STARTS]
    guess, errors = min(((s, misfit(s)) for s in starts), key=lambda pair: np.abs(pair[1]).sum())
    for _ in range(_STEPS):
        nudges = _NUDGE * np.array([*[np.exp(guess[-1])] * channels, 1])
        slopes = np.stack([misfit(guess + nudge) - errors for nudge in np.diag(nudges)], axis=1)
        if not np.isfinite(slopes).all():
            return None
        step = np.linalg.lstsq(slopes, -errors, rcond=None)[0]
        guess = guess + nudges * np.append(step[:-1], step[-1].clip(-2 / _NUDGE, 2 / _NUDGE))
        errors = misfit(guess)
        if np.abs(step).max() < 0.5:
            break

    shift, stretch = errors.reshape(2, -1)
    residual = float(np.sqrt(np.mean(np.square(shift[live]))))
    judged = live & (np.arange(len(live)) >= len(live) - telling)
    # Trained variances differ between channels as their kernels do. Made-up ones ignore those.
    is_trained = np.std(stretch[judged]) / _SPREAD_WEIGHT < np.std(np.log(deviations[judged]))
    if not (residual <= _WORST_MISFIT and (is_trained or not telling)):
        return None
    contrast = nudges * np.append(np.linspace(1, -1, channels), 0)
    sensitivity = contrast @ np.linalg.solve(slopes.T @ slopes, contrast)
    mean, spread = tuple(guess[:-1].tolist()), math.exp(guess[-1])
    return TrainingPixels(mean, spread, residual * math.sqrt(abs(sensitivity)))
