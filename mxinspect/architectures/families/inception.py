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


def googlenet(net: Block, x: Map) -> Map:
    x = net["maxpool1"].pool(_put(net["conv1"], x, Conv(64, 7, 2)), "max", 3, 2, ceil=True)
    x = _put(net["conv3"], _put(net["conv2"], x, Conv(64)), Conv(192, 3))
    x = net["maxpool2"].pool(x, "max", 3, 2, ceil=True)
    for name, (one, reduce3, three, reduce5, five, projection) in _GOOGLENET.items():
        x = _mixed(
            net[f"inception{name}"].scoped(f"Mixed_{name}_"),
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
    # The classifier has two names, and a file has either or both. The network runs this one.
    if head[2].is_stored("dense"):
        net["output"].leave_unused()
        return head[2].dense(x, CLASSES)
    return net["output"].dense(x, CLASSES)


def inception_v3(net: Block, x: Map) -> Map:
    features = net["features"]
    for layer in (Conv(32, 3, 2, 0), Conv(32, 3, pad=0), Conv(64, 3), _HALVE):
        x = _put(next(features), x, layer)
    for layer in (Conv(80), Conv(192, 3, pad=0), _HALVE):
        x = _put(next(features), x, layer)
    for number, projection in enumerate((32, 64, 64), 1):
        x = _mixed(
            next(features).scoped(f"A{number}_"),
            x,
            [Conv(64)],
            [Conv(48), Conv(64, 5)],
            [Conv(64), Conv(96, 3), Conv(96, 3)],
            [_AVERAGE, Conv(projection)],
        )
    x = _mixed(
        next(features).scoped("B_"),
        x,
        [Conv(384, 3, 2, 0)],
        [Conv(64), Conv(96, 3), Conv(96, 3, 2, 0)],
        [_HALVE],
    )
    for number, n in enumerate((128, 160, 160, 192), 1):
        x = _mixed(
            next(features).scoped(f"C{number}_"),
            x,
            [Conv(192)],
            [Conv(n), Conv(n, _ROW), Conv(192, _COLUMN)],
            [Conv(n), Conv(n, _COLUMN), Conv(n, _ROW), Conv(n, _COLUMN), Conv(192, _ROW)],
            [_AVERAGE, Conv(192)],
        )
    x = _mixed(
        next(features).scoped("D_"),
        x,
        [Conv(192), Conv(320, 3, 2, 0)],
        [Conv(192), Conv(192, _ROW), Conv(192, _COLUMN), Conv(192, 3, 2, 0)],
        [_HALVE],
    )
    for number in (1, 2):
        block = next(features).scoped(f"E{number}_")
        x = block.concat(
            _branch(block[0], x, [Conv(320)]),
            _forked(block[1], x, [Conv(384)]),
            _forked(block[2], x, [Conv(448), Conv(384, 3)]),
            _branch(block[3], x, [_AVERAGE, Conv(192)]),
        )
    x = next(features).pool(x, "avg", 8, 8)
    return net["output"].dense(next(features).dropout(x), CLASSES)


def _put(block: Block, x: Map, layer: Conv | Pool) -> Map:
    if isinstance(layer, Pool):
        return block.pool(x, layer.kind, 3, layer.stride, layer.pad)
    return block.unit(x, layer.width, layer.kernel, layer.stride, pad=layer.pad, eps=1e-3)


def _branch(block: Block, x: Map, layers: Branch) -> Map:
    for layer in layers:
        x = _put(next(block), x, layer)
    return x


def _mixed(block: Block, x: Map, *branches: Branch) -> Map:
    return block.concat(*(_branch(next(block), x, layers) for layers in branches))


def _forked(block: Block, x: Map, trunk: Branch) -> Map:
    return _mixed(block[1], _branch(block[0], x, trunk), [Conv(384, (1, 3))], [Conv(384, (3, 1))])


NETWORKS = [Architecture("googlenet", googlenet), Architecture("inceptionv3", inception_v3, 299)]
