"""Rejecting a guessed image size by the misfit of a network's later BatchNorms.

A global pooling takes any size, but the later maps of small images are mostly edge, and the
padding there moves each channel's mean. That shows the size roughly, and not the proportions.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.errors import ShapeError
from mxinspect.findings.pixels.misfit import (
    compare_moments,
    get_map_size,
    measure_moments,
    read_stored_moments,
)
from mxinspect.findings.pixels.probe_images import ProbeImages
from mxinspect.findings.pixels.probing import LayerProbe, list_image_layers
from mxinspect.findings.pixels.statistics import TrainingPixels
from mxinspect.findings.shape.model_inputs import ModelInput
from mxinspect.graph.node import Entry, Node

_SIDES = (96, 64, 32)
_FEWEST_NORMS, _MOST_NORMS = 6, 12
_BUDGET = 4e8  # multiply-adds for one image of the guessed size
_LESS, _CLEARLY_LESS = 0.9, 0.75


class _Misfit(NamedTuple):
    means: float
    deviations: float


@np.errstate(all="ignore")
def find_better_side(
    checkpoint: Checkpoint, image: ModelInput, pixels: TrainingPixels
) -> int | None:
    """Return a smaller side that fits the statistics clearly better than `image`'s, if any."""
    layers, guessed = list(list_image_layers(checkpoint, image)), image.sizes["H"]
    pools = [node for node in layers if node.setting("global_pool")]
    if not pools:
        return None
    # A pooling that convolutions follow, as in a segmentation network, does not end the maps.
    after = checkpoint.graph.downstream(pools[-1:])
    if any(
        node.inputs_named(["weight"]) and max(node.setting("kernel") or [1]) > 1 for node in after
    ):
        return None
    whole = LayerProbe.bind(checkpoint, image, [Entry(pools[-1])], 1, (guessed, guessed))
    if whole.cost > _BUDGET:
        return None

    def reads_maps(node: Node) -> bool:
        return max(get_map_size(node, whole.shapes.get(node.inputs[0], ())), default=1) > 1

    found = {node: read_stored_moments(checkpoint, node) for node in whole.graph.computed}
    norms = [(node, stored) for node, stored in found.items() if stored and reads_maps(node)]
    if len(norms) < _FEWEST_NORMS:
        return None
    norms = norms[len(norms) // 2 :][-_MOST_NORMS:]

    @cache
    def measure_misfit(side: int) -> _Misfit:
        heads, count = [node.inputs[0] for node, _ in norms], 4 if side == guessed else 8
        try:
            probe = LayerProbe.bind(checkpoint, image, heads, count, (side, side))
        except ShapeError:  # the network's kernels need a larger image
            return _Misfit(np.inf, np.inf)
        variation = ProbeImages(count, len(pixels.mean), (side, side)).make(*pixels.appearance)
        values = probe.run(np.reshape(pixels.mean, (-1, 1, 1)) + pixels.spread * variation)
        errors = [
            np.median(np.abs(compare_moments(measure_moments(node, x), stored)), axis=1)
            for (node, stored), x in zip(norms, values, strict=True)
        ]
        return _Misfit(*np.median(errors, axis=0))

    usual = measure_misfit(guessed)
    if not sum(usual) < 1:  # the generated images do not suit these layers at all
        return None
    best = guessed
    for side in _SIDES:
        # Generated images tend to favour too small a size, so a smaller one must be clearly better.
        if not measure_misfit(side).means < _LESS * measure_misfit(best).means:
            break
        best = side
    misfit = measure_misfit(best)
    return best if misfit.means < _CLEARLY_LESS * usual.means and sum(misfit) < sum(usual) else None
