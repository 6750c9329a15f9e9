"""MobileNet v1 (Howard et al., 2017), v2 (Sandler et al., 2018) and v3 (Howard et al., 2019)."""

import math
from collections.abc import Sequence
from functools import partial

from mxinspect.architectures.blocks import CLASSES, DEPTHWISE, Architecture, Block, Map
from mxinspect.findings.role.zoo_attributes import EMBEDDING_ATTRIBUTE

_MULTIPLIERS = (1.0, 0.75, 0.5, 0.25)
# Width, repeats, and the first one's stride, grouped as they lead to strides 8, 16 and 32.
_V1 = (((64, 1, 1), (128, 2, 2), (256, 2, 2)), ((512, 6, 2),), ((1024, 2, 2),))
# Expansion, width, repeats, and the first one's stride.
_V2 = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
# Kernel, expanded width, width, squeeze and excitation, activation, stride.
_V3 = {
    "large": (
        (3, 16, 16, False, "RE", 1),
        (3, 64, 24, False, "RE", 2),
        (3, 72, 24, False, "RE", 1),
        (5, 72, 40, True, "RE", 2),
        (5, 120, 40, True, "RE", 1),
        (5, 120, 40, True, "RE", 1),
        (3, 240, 80, False, "HS", 2),
        (3, 200, 80, False, "HS", 1),
        (3, 184, 80, False, "HS", 1),
        (3, 184, 80, False, "HS", 1),
        (3, 480, 112, True, "HS", 1),
        (3, 672, 112, True, "HS", 1),
        (5, 672, 160, True, "HS", 2),
        (5, 960, 160, True, "HS", 1),
        (5, 960, 160, True, "HS", 1),
    ),
    "small": (
        (3, 16, 16, True, "RE", 2),
        (3, 72, 24, False, "RE", 2),
        (3, 88, 24, False, "RE", 1),
        (5, 96, 40, True, "HS", 2),
        (5, 240, 40, True, "HS", 1),
        (5, 240, 40, True, "HS", 1),
        (5, 120, 48, True, "HS", 1),
        (5, 144, 48, True, "HS", 1),
        (5, 288, 96, True, "HS", 2),
        (5, 576, 96, True, "HS", 1),
        (5, 576, 96, True, "HS", 1),
    ),
}


def build_mobilenet_v1(net: Block, x: Map, multiplier: float) -> Map:
    features = net["features"]
    x = add_mobilenet_v1([features] * 3, x, multiplier)[-1]
    x = next(features).global_avg_pool(x)
    return net["output"].dense(next(features).flatten(x), CLASSES)


def add_mobilenet_v1(parts: Sequence[Block], x: Map, multiplier: float) -> list[Map]:
    """Add the backbone to three Sequentials, and return its maps at strides 8, 16 and 32."""
    x, maps = parts[0].conv_bn_act(x, int(32 * multiplier), 3, 2), []
    for features, stages in zip(parts, _V1, strict=True):
        for width, repeats, first in stages:
            for stride in [first] + [1] * (repeats - 1):
                x = features.conv_bn_act(x, x.channels, 3, stride, groups=DEPTHWISE)
                x = features.conv_bn_act(x, int(width * multiplier), 1)
        maps.append(x)
    return maps


def build_mobilenet_v2(net: Block, x: Map, multiplier: float, always_expands: bool) -> Map:
    """Build MobileNet v2. MXNet's zoo keeps the first block's 1× expansion; GluonCV's drops it."""
    features, output = net["features"].with_scope("features_"), net["output"].with_scope("output_")
    x = features.conv_bn_act(x, int(32 * multiplier), 3, 2, act=_relu6)
    rows = [(t, width, s) for t, width, n, first in _V2 for s in [first] + [1] * (n - 1)]
    for number, (expansion, width, stride) in enumerate(rows):
        block = next(features).with_scope(f"features_linearbottleneck{number}_")
        body, y = block["out"], x
        if expansion > 1 or always_expands:
            y = body.conv_bn_act(y, expansion * x.channels, 1, act=_relu6)
        y = body.conv_bn_act(y, y.channels, 3, stride, groups=DEPTHWISE, act=_relu6)
        y = body.conv_bn_act(y, int(width * multiplier), 1, act=None)
        x = _add_identity_shortcut(block, x, y, stride)
    x = features.conv_bn_act(x, 1280, 1, act=_relu6)
    x = next(output).conv(next(features).global_avg_pool(x), CLASSES, 1, kind="pred")
    return next(output).flatten(x)


def build_mobilenet_v3(net: Block, x: Map, size: str) -> Map:
    features, output = net["features"], net["output"]
    x = features.conv_bn_act(x, 16, 3, 2, act=_hard_swish)
    for number, (kernel, expanded, width, se, nonlinearity, stride) in enumerate(_V3[size]):
        block, act, y = next(features), Block.relu if nonlinearity == "RE" else _hard_swish, x
        if number:
            y = act(block["expand"], _add_conv_bn(block["expand"], y, expanded, 1))
        y = _add_conv_bn(block["conv1"], y, y.channels, kernel, stride, DEPTHWISE)
        y = act(block["conv1"], y)
        if se:
            y = _add_squeeze_excitation(block["se"], y)
        x = _add_identity_shortcut(block, x, _add_conv_bn(block["conv2"], y, width, 1), stride)
    x = features.conv_bn_act(x, 6 * width, 1, act=_hard_swish)
    x = next(features).global_avg_pool(x, **{EMBEDDING_ATTRIBUTE: 1})
    x = next(features).conv(x, 1280, 1)
    x = _hard_swish(next(features), x)
    x = next(output).conv(next(features).dropout(x, 0.2), CLASSES, 1, bias=True)
    return next(output).flatten(x)


def _add_identity_shortcut(block: Block, x: Map, y: Map, stride: int) -> Map:
    """Return `x + y` if a block keeps the shape of its input `x`, and otherwise `y`."""
    return block.add(y, x) if stride == 1 and x.channels == y.channels else y


def _add_conv_bn(
    block: Block, x: Map, width: int, kernel: int, stride: int = 1, groups: int = 1
) -> Map:
    return block["bn"].batch_norm(block["conv"].conv(x, width, kernel, stride, groups=groups))


def _add_squeeze_excitation(se: Block, x: Map) -> Map:
    gate = se["pool"].global_avg_pool(x)
    gate = se["conv1"].conv(gate, 8 * math.ceil(x.channels / 32), 1, bias=True)
    gate = se["conv2"].conv(se["act1"].relu(gate), x.channels, 1, bias=True)
    return se.combine("broadcast_mul", x, _hard_sigmoid(se["act2"], gate))


def _relu6(block: Block, x: Map) -> Map:
    return block.op("clip", x, a_min=0, a_max=6)


def _hard_sigmoid(block: Block, x: Map) -> Map:
    return block.op("hard_sigmoid", x, alpha=1 / 6, beta=0.5)


def _hard_swish(block: Block, x: Map) -> Map:
    return block.op("elemwise_mul", x, _hard_sigmoid(block["gate"], x))


NETWORKS = [
    *(
        Architecture(f"mobilenet{m}", partial(build_mobilenet_v1, multiplier=m))
        for m in _MULTIPLIERS
    ),
    *(
        Architecture(
            f"mobilenetv2_{m}", partial(build_mobilenet_v2, multiplier=m, always_expands=mxnet)
        )
        for m in _MULTIPLIERS
        for mxnet in (True, False)
    ),
    *(Architecture(f"mobilenetv3_{size}", partial(build_mobilenet_v3, size=size)) for size in _V3),
]
