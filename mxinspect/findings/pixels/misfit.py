"""How far the values that reach a BatchNorm are from those that it saw in training."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.graph.node import Node
from mxinspect.types import Array, Shape

_DEAD = 3e-3  # a channel's deviation, as a share of the layer's largest
_LARGEST_LOG_RATIO = 10


class Moments(NamedTuple):
    """The mean and the standard deviation of each channel."""

    mean: Array
    deviation: Array


@np.errstate(invalid="ignore")  # casting a signalling NaN would warn
def read_stored_moments(checkpoint: Checkpoint, node: Node) -> Moments | None:
    """Return a BatchNorm's running statistics.

    Return None for any other node, and for statistics that are missing, damaged or never updated.
    """
    names = [entry.name for entry in node.inputs_named(["moving_mean", "moving_var"]).values()]
    if len(names) != 2 or not all(name in checkpoint.weights for name in names):
        return None
    mean, variance = (checkpoint.weights[name].ravel().astype(float) for name in names)
    if mean.shape != variance.shape or not np.isfinite([mean, variance]).all():
        return None
    if not mean.any() or variance.min() < 0 or not variance.any():
        return None
    return Moments(mean, np.sqrt(variance))


def measure_moments(node: Node, values: Array, weights: Array | None = None) -> Moments:
    """Return the moments of a batch of a BatchNorm's input.

    `weights` sum to 1, and give the share of each position of a map. By default all are equal.
    """
    by_channel = np.moveaxis(values, node.setting("axis") or 1, 1)
    rows = by_channel.reshape(*by_channel.shape[:2], -1).astype(np.float32, copy=False)
    shares = np.full(rows.shape[2], 1 / rows.shape[2]) if weights is None else weights.ravel()
    shares = shares.astype(np.float32)
    # einsum starts no threads, which would cost more than they save here.
    mean = np.einsum("ncp,p->nc", rows, shares).mean(axis=0)
    centred = rows - mean[:, None]
    variance = np.einsum("ncp,p->nc", np.square(centred, out=centred), shares).mean(axis=0)
    return Moments(mean.astype(float), np.sqrt(variance, dtype=float))


@np.errstate(all="ignore")
def compare_moments(measured: Moments, stored: Moments) -> Array:
    """Return two rows of errors, with a column for each channel that varied in training.

    The first is the mean's error in stored deviations. The second is the log of the deviations'
    ratio.
    """
    live = find_live_channels(stored)
    shift = (measured.mean - stored.mean)[live] / stored.deviation[live]
    stretch = np.log(measured.deviation[live] / stored.deviation[live])
    return np.array([shift, stretch.clip(-_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO)])


def compute_misfit(measured: Moments, stored: Moments) -> float:
    """Return the median error of the means plus that of the deviations, as `compare_moments` has.

    It is 0 for the training set itself, and usually below 1 for images that are fed as it was.
    """
    errors = np.nan_to_num(np.abs(compare_moments(measured, stored)), nan=np.inf, posinf=np.inf)
    return float(np.median(errors, axis=1).sum())


def combine_misfits(misfits: Iterable[float]) -> float:
    """Return the layers' geometric mean misfit, which one nearly dead layer cannot decide."""
    return float(np.exp(np.mean([math.log(misfit + 1e-3) for misfit in misfits])))


def get_map_size(norm: Node, shape: Shape) -> Shape:
    """Return the sizes of a BatchNorm's input, without the batch and the channels."""
    return tuple(np.delete(shape, [0, norm.setting("axis") or 1]).tolist()) if shape else ()


def find_live_channels(stored: Moments) -> Array:
    """Return a mask of the channels that varied in training."""
    return np.asarray(stored.deviation > _DEAD * stored.deviation.max())
