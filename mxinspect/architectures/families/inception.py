"""GoogLeNet (Szegedy et al., 2014) with BatchNorm, and Inception v3 (2015)."""

from collections.abc import Sequence
from typing import NamedTuple

from mxinspect.architectures.blocks import CLASSES, Architecture, Block, Map, Pair


class Conv(NamedTuple):
    width: int
    kernel: Pair = 1
    stride: int = 1
    pad: int | None = None


class Pool(NamedTuple):
    kind: str
    stride: int = 1
    pad: int = 1


Branch = Sequence[Conv | Pool]

# The widths of 1x1; 3x3 reduce and 3x3; "5x5" reduce and "5x5", which is 3x3 here; pool projection.
_GOOGLENET = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}
_ROW, _COLUMN, _AVERAGE, _HALVE = (1, 7), (7, 1), Pool("avg"), Pool("max", 2, 0)


def build_googlenet(net: Block, x: Map) -> Map:
    x = net["maxpool1"].pool(_add_layer(net["conv1"], x, Conv(64, 7, 2)), "max", 3, 2, ceil=True)
    x = _add_layer(net["conv3"], _add_layer(net["conv2"], x, Conv(64)), Conv(192, 3))
    x = net["maxpool2"].pool(x, "max", 3, 2, ceil=True)
    for name, (one, reduce3, three, reduce5, five, projection) in _GOOGLENET.items():
        x = _add_inception_module(
            net[f"inception{name}"].with_scope(f"Mixed_{name}_"),
            x,
            [Conv(one)],
            [Conv(reduce3), Conv(three, 3)],
            [Conv(reduce5), Conv(five, 3)],
            [Pool("max"), Conv(projection)],
        )
        if name == "3b":
            x = net["maxpool3"].pool(x, "max", 3, 2, ceil=True)
        elif name == "4e":
            x = net["maxpool4"].pool(x, "max", 2, 2)
    head = net["head"]
    x = head[1].dropout(head[0].pool(x, "avg", 7, 7), 0.4)
    # The classifier has two names, and a file has either or both. The network uses head.2.
    if head[2].is_stored("dense"):
        net["output"].allow_unused_weights()
        return head[2].dense(x, CLASSES)
    return net["output"].dense(x, CLASSES)


def build_inception_v3(net: Block, x: Map) -> Map:
    features = net["features"]
    for layer in (Conv(32, 3, 2, 0), Conv(32, 3, pad=0), Conv(64, 3), _HALVE):
        x = _add_layer(next(features), x, layer)
    for layer in (Conv(80), Conv(192, 3, pad=0), _HALVE):
        x = _add_layer(next(features), x, layer)
    for number, projection in enumerate((32, 64, 64), 1):
        x = _add_inception_module(
            next(features).with_scope(f"A{number}_"),
            x,
            [Conv(64)],
            [Conv(48), Conv(64, 5)],
            [Conv(64), Conv(96, 3), Conv(96, 3)],
            [_AVERAGE, Conv(projection)],
        )
    x = _add_inception_module(
        next(features).with_scope("B_"),
        x,
        [Conv(384, 3, 2, 0)],
        [Conv(64), Conv(96, 3), Conv(96, 3, 2, 0)],
        [_HALVE],
    )
    for number, n in enumerate((128, 160, 160, 192), 1):
        x = _add_inception_module(
            next(features).with_scope(f"C{number}_"),
            x,
            [Conv(192)],
            [Conv(n), Conv(n, _ROW), Conv(192, _COLUMN)],
            [Conv(n), Conv(n, _COLUMN), Conv(n, _ROW), Conv(n, _COLUMN), Conv(192, _ROW)],
            [_AVERAGE, Conv(192)],
        )
    x = _add_inception_module(
        next(features).with_scope("D_"),
        x,
        [Conv(192), Conv(320, 3, 2, 0)],
        [Conv(192), Conv(192, _ROW), Conv(192, _COLUMN), Conv(192, 3, 2, 0)],
        [_HALVE],
    )
    for number in (1, 2):
        block = next(features).with_scope(f"E{number}_")
        x = block.concat(
            _add_branch(block[0], x, [Conv(320)]),
            _add_forked_branch(block[1], x, [Conv(384)]),
            _add_forked_branch(block[2], x, [Conv(448), Conv(384, 3)]),
            _add_branch(block[3], x, [_AVERAGE, Conv(192)]),
        )
    x = next(features).pool(x, "avg", 8, 8)
    return net["output"].dense(next(features).dropout(x), CLASSES)


def _add_layer(block: Block, x: Map, layer: Conv | Pool) -> Map:
    if isinstance(layer, Pool):
        return block.pool(x, layer.kind, 3, layer.stride, layer.pad)
    return block.conv_bn_act(x, layer.width, layer.kernel, layer.stride, pad=layer.pad, eps=1e-3)


def _add_branch(block: Block, x: Map, layers: Branch) -> Map:
    for layer in layers:
        x = _add_layer(next(block), x, layer)
    return x


def _add_inception_module(block: Block, x: Map, *branches: Branch) -> Map:
    return block.concat(*(_add_branch(next(block), x, layers) for layers in branches))


def _add_forked_branch(block: Block, x: Map, trunk: Branch) -> Map:
    x = _add_branch(block[0], x, trunk)
    return _add_inception_module(block[1], x, [Conv(384, (1, 3))], [Conv(384, (3, 1))])


NETWORKS = [
    Architecture("googlenet", build_googlenet),
    Architecture("inceptionv3", build_inception_v3, 299),
]
