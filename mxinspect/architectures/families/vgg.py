"""VGG (Simonyan and Zisserman, 2014), and its forerunner AlexNet (Krizhevsky, 2014)."""

from functools import partial

from mxinspect.architectures.blocks import CLASSES, Architecture, Block, Map

WIDTHS = (64, 128, 256, 512, 512)
DEPTHS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
# Width, kernel, stride, padding, and whether a pooling follows.
_ALEXNET = (
    (64, 11, 4, 2, True),
    (192, 5, 1, 2, True),
    (384, 3, 1, 1, False),
    (256, 3, 1, 1, False),
    (256, 3, 1, 1, True),
)


def build_vgg(net: Block, x: Map, layers: int, normalised: bool) -> Map:
    features = net["features"]
    for width, depth in zip(WIDTHS, DEPTHS[layers], strict=True):
        for _ in range(depth):
            x = next(features).conv(x, width, 3, bias=True)
            if normalised:
                x = next(features).batch_norm(x)
            x = next(features).relu(x)
        x = next(features).pool(x, "max", 2, 2)
    return _add_classifier(net, features, x, 7 * 7)


def build_alexnet(net: Block, x: Map) -> Map:
    features = net["features"]
    for width, kernel, stride, pad, pools in _ALEXNET:
        layer = next(features)
        x = layer["act"].relu(layer.conv(x, width, kernel, stride, pad=pad, bias=True))
        if pools:
            x = next(features).pool(x, "max", 3, 2)
    return _add_classifier(net, features, next(features).flatten(x), 6 * 6)


def _add_classifier(net: Block, features: Block, x: Map, area: int) -> Map:
    for flattened in (area, 1):
        layer = next(features)
        x = next(features).dropout(layer["act"].relu(layer.dense(x, 4096, area=flattened)))
    return net["output"].dense(x, CLASSES)


NETWORKS = [
    Architecture("alexnet", build_alexnet),
    *(
        Architecture(f"vgg{layers}{bn}", partial(build_vgg, layers=layers, normalised=bool(bn)))
        for bn in ("", "_bn")
        for layers in DEPTHS
    ),
]
