"""Telling neighbouring image sizes apart by what the BatchNorms remember of the padding.

A 3×3 convolution of stride 2 always reads the padding above and to the left of its map. It reads
that below and to the right only if the map's size is odd. The zeros that it met lowered its mean,
so each such layer records one binary digit of the size that the network was trained at.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.errors import ShapeError, UnsupportedError
from mxinspect.findings.shape.image_strides import trunk
from mxinspect.graph.evaluation import as_function
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from mxinspect.ops.base import SameShape
from mxinspect.types import Array, Shape

_QUANTILES = 32
_INPUT_ERROR, _OUTPUT_ERROR = 0.05, 0.01  # of a channel's mean, in its deviations
_EVEN_BELOW, _ODD_ABOVE = 0.4, 0.7
_HALVING = ("Convolution", (3, 3), (2, 2), (1, 1))


def remembered_side(checkpoint: Checkpoint, shapes: Mapping[Entry, Shape], side: int) -> int | None:
    """The roundest side near this one that agrees with every digit, if this one does not."""
    path = trunk(checkpoint, checkpoint.graph.heads[0].node)
    windowed = [node for node in reversed(path) if node.operator and node.operator.window]
    digits = {
        node: odd for node in windowed if (odd := _read_odd_maps(checkpoint, node)) is not None
    }

    def follow(size: int) -> tuple[int, int]:
        """The size of the last map, and how many digits disagree."""
        wrong = 0
        for node in windowed:
            assert node.operator
            assert node.operator.window
            wrong += node in digits and digits[node] != size % 2
            window, pad = node.operator.window, (node.setting("pad") or (0,))[-1]
            size = int((size + 2 * pad - window.extent[-1]) // window.stride[-1]) + 1
        return size, wrong

    if len(digits) < 2:
        return None
    last, wrong = follow(side)
    if not wrong or shapes.get(Entry(windowed[-1]), ())[-1:] != (last,):
        return None
    agreeing = [size for size in range(side // 2, 2 * side) if follow(size) == (last, 0)]
    return max(agreeing, key=lambda size: size & -size, default=None)


@np.errstate(all="ignore")
def _read_odd_maps(checkpoint: Checkpoint, convolution: Node) -> bool | None:
    """None unless it is such a layer, between two BatchNorms, and they are clear about it."""
    kind = convolution.op, *map(convolution.setting, ("kernel", "stride", "pad"))
    norm = next((n for n in checkpoint.graph.readers[convolution] if n.op == "BatchNorm"), None)
    if kind != _HALVING or norm is None:
        return None
    try:
        values = _typical_values(checkpoint, convolution.inputs[0].node)
        kernels, *bias = (checkpoint.weights[entry.name] for entry in convolution.inputs[1:])
        mean, variance = (checkpoint.weights[entry.name] for entry in norm.inputs[3:])
    except (KeyError, ShapeError, UnsupportedError):
        return None

    def by_kernel(channels: Array) -> Array:
        groups = channels.reshape(convolution.setting("num_group"), -1)
        return groups.repeat(len(kernels) // len(groups), axis=0)

    taps = np.einsum("kcyx,kc->kyx", kernels, by_kernel(values.mean(axis=1)))
    doubt = np.square(kernels.sum(axis=(2, 3)) * by_kernel(values.std(axis=1))).sum(axis=1)
    noise = np.sqrt(_INPUT_ERROR**2 * doubt + _OUTPUT_ERROR**2 * variance) + 1e-12
    edges = (
        np.stack([taps[:, at].sum(1) + taps[:, :, at].sum(1) for at in (0, 2)], 1) / noise[:, None]
    )
    lost = (taps.sum(axis=(1, 2)) + sum(bias) - mean) / noise
    if not np.isfinite([edges.sum(), lost.sum()]).all():
        return None
    trust = np.ones(len(lost))
    for _ in range(8):  # some channels are far from normal, and must not decide
        shares = np.linalg.lstsq(edges * trust[:, None], lost * trust, rcond=None)[0]
        trust = 1 / np.hypot(1, lost - edges @ shares)
    near, far = shares
    is_clear = (
        near * np.linalg.norm(edges[:, 0] * trust) > 10
        and not _EVEN_BELOW < far / near < _ODD_ABOVE
    )
    return bool(far > near / 2) if is_clear else None


def _typical_values(checkpoint: Checkpoint, last: Node) -> Array:
    """For each channel, evenly likely values of an activation that follows a BatchNorm."""
    chain = [last]
    while chain[-1].op != "BatchNorm":
        if not (isinstance(chain[-1].operator, SameShape) or chain[-1].op == "LeakyReLU"):
            raise UnsupportedError("it follows no BatchNorm")
        chain.append(chain[-1].inputs[0].node)
    mean, variance = (checkpoint.weights[entry.name] for entry in chain[-1].inputs[3:])
    from statistics import NormalDist  # slow to import, and seldom needed

    normal = [NormalDist().inv_cdf((place + 0.5) / _QUANTILES) for place in range(_QUANTILES)]
    fed = (mean[:, None] + np.sqrt(variance)[:, None] * normal)[None, ..., None]

    head = Entry(Node("/fed"))
    for node in reversed(chain):
        head = Entry(replace(node, inputs=(head, *node.inputs[1:])))
    if any(not entry.node.is_variable for node in chain for entry in node.inputs[1:]):
        raise UnsupportedError("it joins several layers")
    (values,) = as_function(Graph((head,)), checkpoint.weights, "/fed", fed.shape)(fed)
    return values[0, ..., 0]
