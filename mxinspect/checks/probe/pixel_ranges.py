"""Trying other pixel ranges on the user's images, to see whether one fits much better."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from mxinspect.checks.probe.statistics import ChannelStatistics
from mxinspect.findings.pixels.misfit import combine_misfits, compute_misfit
from mxinspect.findings.pixels.preprocessing import choose_preprocessing
from mxinspect.findings.pixels.presets import Preset, list_common_presets
from mxinspect.findings.pixels.probing import LayerProbe
from mxinspect.findings.pixels.statistics import find_trained_norms
from mxinspect.media.transform import Transform
from mxinspect.planning.cut import Cut
from mxinspect.planning.splitters import Piece
from mxinspect.types import Array

# Unusual images, such as close-ups for an ImageNet model, fit a wrong range somewhat better. A
# single image is more often unusual than several are, so it needs a wider margin.
_FAR_BETTER, _MARGIN_FOR_ONE_IMAGE = 1.4, 1.0
_WORST_FIT = 1.0


class BetterRange(NamedTuple):
    preset: Preset
    misfit: float
    present_misfit: float


def find_better_range(
    cut: Cut, transform: Transform, pieces: Sequence[Piece]
) -> BetterRange | None:
    """Return a common range that fits the first BatchNorms much better than `transform`, if any."""
    (image,), checkpoint = cut.required, cut.checkpoint
    computed = set(cut.graph.computed)
    norms = {x: y for x, y in find_trained_norms(checkpoint, image).items() if x in computed}
    crops = [
        x for piece in pieces if piece.shapes == pieces[0].shapes for x in piece.arrays.values()
    ]
    pixels = np.moveaxis(np.reshape(crops, (len(crops), -1, *crops[0].shape[-3:]))[:, 0], -1, 1)
    if not norms:
        return None
    heads = [node.inputs[0] for node in norms]
    layers = LayerProbe.bind(checkpoint, image, heads, 1, (pixels.shape[2], pixels.shape[3]))
    if layers.shape[-2:] != pixels.shape[-2:] and layers.shape[1:3] != pixels.shape[-2:]:
        return None
    axes = [node.setting("axis") or 1 for node in norms]

    def measure(mean: Array, std: tuple[float, ...], scale: float) -> float:
        fed = (pixels - mean) / np.reshape(std, (-1, 1, 1)) * scale
        by_image = [list(map(ChannelStatistics.measure, layers.run(x[None]), axes)) for x in fed]
        totals = (reduce(add, each) for each in zip(*by_image, strict=True))
        return combine_misfits(map(compute_misfit, (x.moments for x in totals), norms.values()))

    present = measure(transform.get_mean_array(), transform.std, transform.scale)
    choice = choose_preprocessing(checkpoint, image)
    inferred = choice.transform
    own = Preset(mean=inferred.mean, std=inferred.std, scale=inferred.scale, bgr=inferred.bgr)
    presets = (own, *list_common_presets(transform.channels, transform.height))
    misfits = {
        x: measure(np.reshape(x.mean, (-1, 1, 1)), x.std, x.scale)
        for x in dict.fromkeys(x.with_channel_order(transform.bgr) for x in presets)
    }
    factor = _FAR_BETTER + _MARGIN_FOR_ONE_IMAGE / len(pixels)
    better = [x for x in misfits if misfits[x] < min(_WORST_FIT, present / factor)]
    if not better:
        return None
    # What the checkpoint itself shows is preferred, as the images may be unusual.
    is_own_better = not choice.candidates and better[0].is_similar(own, levels=1)
    best = better[0] if is_own_better else min(better, key=misfits.__getitem__)
    return BetterRange(best, misfits[best], present)
