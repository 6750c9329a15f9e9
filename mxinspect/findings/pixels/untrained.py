"""Deciding whether a model's weights were trained, or only initialised."""

import math

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.findings.pixels.misfit import find_live_channels, read_stored_moments
from mxinspect.graph.roles import Role
from mxinspect.types import Array

_LAYERS, _ROWS, _COLUMNS = 48, 128, 1024
_LARGEST = 2**24  # values; a larger array takes too long to read
_SMALL_BIASES, _FEWEST_BIASES = 0.06, 8
_CHANCE = 5.0  # standard deviations
_UNEVEN = 0.3  # the deviation, among a BatchNorm's channels, of their log deviations


@np.errstate(all="ignore")
def has_trained_weights(checkpoint: Checkpoint) -> bool:
    """Return whether the weights show any sign of training.

    Initialisers draw each value on its own, and give a BatchNorm's channels one variance. Training
    makes the rows of a matrix resemble each other, and those variances differ. A short training
    shows only in the biases, which move a little from their constant start. Biases that vary as
    much as the weights do were initialised at random.
    """
    graph, shapes = checkpoint.graph, checkpoint.shapes
    for stored in filter(None, (read_stored_moments(checkpoint, node) for node in graph.computed)):
        if np.log(stored.deviation[find_live_channels(stored)]).std() > _UNEVEN:
            return True
    names = [
        node.name
        for node in graph.variables
        if checkpoint.roles[node.name] is Role.WEIGHT
        and len(shape := shapes.get(node.name, ())) > 1
        and math.prod(shape) <= _LARGEST
        # A deconvolution is often initialised with bilinear kernels, which are all alike.
        and not any(reader.op in ("Deconvolution", "UpSampling") for reader in graph.readers[node])
    ]
    if not names:  # the weights are all too large to look at, or there are none
        return sum(map(math.prod, shapes.values())) > _LARGEST
    total = 0.0
    for count, name in enumerate(names[:_LAYERS], 1):
        total += _measure_dependence(checkpoint.weights[name])
        if total > _CHANCE * math.sqrt(count):
            return True
    if not 0 < (bias_spread := _measure_bias_spread(checkpoint)) < _SMALL_BIASES:
        return False
    spread = np.median([checkpoint.weights[name].std(dtype=float) for name in names[:_LAYERS]])
    return bool(bias_spread < spread / 2)


def _measure_bias_spread(checkpoint: Checkpoint) -> float:
    """Return the standard deviation of the biases within their layers, or 0 if there are none."""
    entries = (
        x for node in checkpoint.graph.computed for x in node.inputs_named(["bias"]).values()
    )
    biases = [
        checkpoint.weights[x.name].astype(float) for x in entries if x.name in checkpoint.weights
    ]
    freedom = sum(bias.size - 1 for bias in biases)
    squares = sum(bias.size * bias.var() for bias in biases if np.ptp(bias))
    return math.sqrt(squares / freedom) if freedom >= _FEWEST_BIASES else 0


def _measure_dependence(weight: Array) -> float:
    """Return by how many standard deviations the rows' products exceed those of random signs."""
    if weight.size < 2:
        return 0
    rows = weight.reshape(len(weight), -1)[:_ROWS, :_COLUMNS].astype(float)
    rows = (rows if len(rows) <= rows.shape[1] else rows.T) - rows.mean()
    pairs = np.triu_indices(len(rows), 1)
    ratios = (np.square(rows @ rows.T) / (np.square(rows) @ np.square(rows).T))[pairs]
    ratios = ratios[np.isfinite(ratios)]
    # Orthogonal initialisation gives a large negative value, which must not hide other layers.
    excess = (ratios.mean() - 1) * math.sqrt(len(ratios) / 2) if len(ratios) else 0
    return max(float(excess), -2)
