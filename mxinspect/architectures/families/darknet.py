"""Darknet-53 (Redmon and Farhadi, 2018)."""

from mxinspect.architectures.blocks import CLASSES, Architecture, Block, Map


def build_darknet53(net: Block, x: Map) -> Map:
    features = net["features"]
    x = next(features).conv_bn_act(x, 32, 3, act=_leaky_relu)
    for width, depth in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)):
        x = next(features).conv_bn_act(x, width, 3, 2, act=_leaky_relu)
        for _ in range(depth):
            block = next(features)
            y = block["body"][0].conv_bn_act(x, width // 2, 1, act=_leaky_relu)
            x = block.add(block["body"][1].conv_bn_act(y, width, 3, act=_leaky_relu), x)
    return net["output"].dense(net["pool"].global_avg_pool(x), CLASSES)


def _leaky_relu(block: Block, x: Map) -> Map:
    return block.op("LeakyReLU", x, act_type="leaky", slope=0.1)


NETWORKS = [Architecture("darknet53", build_darknet53)]
