"""DenseNet-BC (Huang et al., 2017)."""

from collections.abc import Sequence
from functools import partial

from mxinspect.architectures.blocks import CLASSES, Architecture, Block, Map

# The growth rate, and the layers in each dense block.
_TABLE = {
    121: (32, (6, 12, 24, 16)),
    161: (48, (6, 12, 36, 24)),
    169: (32, (6, 12, 32, 32)),
    201: (32, (6, 12, 48, 32)),
}


def build_densenet(net: Block, x: Map, growth: int, depths: Sequence[int]) -> Map:
    features = net["features"]
    x = features.conv_bn_act(x, 2 * growth, 7, 2)
    x = next(features).pool(x, "max", 3, 2, 1)
    for number, depth in enumerate(depths, 1):
        if number > 1:
            transition = next(features)
            x = _add_bn_relu_conv(transition, x, max(x.channels // 2, 1), 1)
            x = next(transition).pool(x, "avg", 2, 2)
        for layer in next(features).with_scope(f"stage{number}_").iter_stage_blocks(depth):
            body = layer[1]
            y = _add_bn_relu_conv(body, x, 4 * growth, 1)
            x = layer.concat(x, _add_bn_relu_conv(body, y, growth, 3))
    x = next(features).batch_norm(x)
    x = next(features).relu(x)
    x = next(features).pool(x, "avg", 7, 7)
    return net["output"].dense(next(features).flatten(x), CLASSES)


def _add_bn_relu_conv(sequence: Block, x: Map, width: int, kernel: int) -> Map:
    x = next(sequence).batch_norm(x)
    x = next(sequence).relu(x)
    return next(sequence).conv(x, width, kernel)


NETWORKS = [
    Architecture(f"densenet{layers}", partial(build_densenet, growth=growth, depths=depths))
    for layers, (growth, depths) in _TABLE.items()
]
