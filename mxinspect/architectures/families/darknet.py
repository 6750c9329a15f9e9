"""Darknet-53 (Redmon and Farhadi, 2018)."""

from mxinspect.architectures.blocks import CLASSES, Architecture, Block, Map


def darknet53(net: Block, x: Map) -> Map:
    features = net["features"]
    x = next(features).unit(x, 32, 3, act=_leaky)
    for width, depth in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)):
        x = next(features).unit(x, width, 3, 2, act=_leaky)
        for _ in range(depth):
            block = next(features)
            y = block["body"][0].unit(x, width // 2, 1, act=_leaky)
            x = block.add(block["body"][1].unit(y, width, 3, act=_leaky), x)
    return net["output"].dense(net["pool"].average(x), CLASSES)


def _leaky(block: Block, x: Map) -> Map:
    return block.op("LeakyReLU", x, act_type="leaky", slope=0.1)


NETWORKS = [Architecture("darknet53", darknet53)]
