"""Darknet-53 (Redmon and Farhadi, 2018)."""

from collections.abc import Sequence

from mxinspect.architectures.blocks import CLASSES, Architecture, Block, Map

# The width and depth of each stage, grouped as they lead to strides 8, 16 and 32.
_STAGES = (((64, 1), (128, 2), (256, 8)), ((512, 8),), ((1024, 4),))


def build_darknet53(net: Block, x: Map) -> Map:
    x = add_darknet53([net["features"]] * 3, x)[-1]
    return net["output"].dense(net["pool"].global_avg_pool(x), CLASSES)


def add_darknet53(parts: Sequence[Block], x: Map) -> list[Map]:
    """Add the backbone to three Sequentials, and return its maps at strides 8, 16 and 32."""
    x, maps = add_darknet_conv(next(parts[0]), x, 32, 3), []
    for features, stages in zip(parts, _STAGES, strict=True):
        for width, depth in stages:
            x = add_darknet_conv(next(features), x, width, 3, 2)
            for _ in range(depth):
                block = next(features)
                y = add_darknet_conv(block["body"][0], x, width // 2, 1)
                x = block.add(add_darknet_conv(block["body"][1], y, width, 3), x)
        maps.append(x)
    return maps


def add_darknet_conv(block: Block, x: Map, width: int, kernel: int, stride: int = 1) -> Map:
    return block.conv_bn_act(x, width, kernel, stride, act=_leaky_relu)


def _leaky_relu(block: Block, x: Map) -> Map:
    return block.op("LeakyReLU", x, act_type="leaky", slope=0.1)


NETWORKS = [Architecture("darknet53", build_darknet53)]
