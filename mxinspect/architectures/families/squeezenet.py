"""SqueezeNet (Iandola et al., 2016)."""

from functools import partial

from mxinspect.architectures.blocks import CLASSES, Architecture, Block, Map

# The stem's width and kernel, and the squeezed width of each fire module, between the poolings.
_TABLE = {
    "1.0": (96, 7, ((16, 16, 32), (32, 48, 48, 64), (64,))),
    "1.1": (64, 3, ((16, 16), (32, 32), (48, 48, 64, 64))),
}


def build_squeezenet(net: Block, x: Map, version: str) -> Map:
    features, output, (width, kernel, stages) = net["features"], net["output"], _TABLE[version]
    x = _add_conv_relu(features, x, width, kernel, 2, pad=0)
    for stage in stages:
        x = next(features).pool(x, "max", 3, 2, ceil=True)
        for squeezed in stage:
            fire = next(features)
            x = _add_conv_relu(fire[0], x, squeezed, 1)
            expanded = (_add_conv_relu(fire[1][n], x, 4 * squeezed, k) for n, k in ((0, 1), (1, 3)))
            x = fire.concat(*expanded)
    x = _add_conv_relu(output, next(features).dropout(x), CLASSES, 1)
    x = next(output).pool(x, "avg", 13, 13)
    return next(output).flatten(x)


def _add_conv_relu(
    sequence: Block, x: Map, width: int, kernel: int, stride: int = 1, pad: int | None = None
) -> Map:
    x = next(sequence).conv(x, width, kernel, stride, pad=pad, bias=True)
    return next(sequence).relu(x)


NETWORKS = [Architecture(f"squeezenet{v}", partial(build_squeezenet, version=v)) for v in _TABLE]
