"""Ranking conventions by the size of a network's values, for networks without BatchNorm.

Training brings logits, and the inputs of tanh and sigmoid, to a size of a few units. Pixels that
are 255 times too large or too small show in that size. Ranges that differ by a factor of 2 or 4
do not, so this ranks the conventions but never chooses one.
"""

import math
from collections.abc import Iterable

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.errors import ShapeError
from mxinspect.findings.pixels.presets import Preset
from mxinspect.findings.pixels.probe_images import ProbeImages
from mxinspect.findings.pixels.probing import LayerProbe, get_axis_sizes, list_image_layers
from mxinspect.findings.shape.model_inputs import ModelInput
from mxinspect.graph.node import Entry, Node

_IMAGES, _SIDE = 2, 96
_BUDGET, _MOST_WEIGHTS = 6e8, 2e7  # multiply-adds for one image, and values to read
_LOGITS, _SATURATING_INPUT = 3.0, 1.5  # the usual root mean squares, within a factor of 3
_SATURATING = ("tanh", "sigmoid")


def score_by_activations(
    checkpoint: Checkpoint, image: ModelInput, presets: Iterable[Preset]
) -> dict[Preset, float]:
    """Return each convention's log likelihood, or nothing if the network is too slow to try."""
    layers = list(list_image_layers(checkpoint, image))
    weighted = [node for node in layers if node.inputs_named(["weight"])]
    inner = set(checkpoint.graph.cut(node.inputs[0] for node in weighted).computed)
    last = [Entry(node) for node in weighted if node not in inner]
    saturated = [node.inputs[0] for node in layers if node in inner and _saturates(node)][:1]
    if not last or sum(map(math.prod, checkpoint.shapes.values())) > _MOST_WEIGHTS:
        return {}

    sizes, heads = get_axis_sizes(image), [*last, *saturated]
    size = min(sizes["H"], _SIDE), min(sizes["W"], _SIDE)
    try:
        probe = LayerProbe.bind(checkpoint, image, heads, _IMAGES, size)
    except ShapeError:
        probe = LayerProbe.bind(checkpoint, image, heads, _IMAGES, size := (sizes["H"], sizes["W"]))
    if probe.cost * probe.shape[0] > _BUDGET * _IMAGES:
        return {}
    pixels = np.clip(115 + 58 * ProbeImages(_IMAGES, sizes["C"], size).make(), 0, 255)

    @np.errstate(all="ignore")
    def score(preset: Preset) -> float:
        mean, std = (np.reshape(x, (-1, 1, 1)) for x in (preset.mean, preset.std))
        values = probe.run((pixels - mean) / std * preset.scale)
        found = [np.sqrt(np.mean(np.square(x, dtype=float))) for x in values]
        ratios = [max(found[: len(last)]) / _LOGITS]
        ratios += [each / _SATURATING_INPUT for each in found[len(last) :]]
        return float(np.nan_to_num(-0.5 * np.square(np.log(ratios)).sum(), nan=-1e9))

    return {preset: score(preset) for preset in presets}


def _saturates(node: Node) -> bool:
    return node.op.endswith(_SATURATING) or node.setting("act_type") in _SATURATING
