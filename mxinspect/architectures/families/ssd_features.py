"""The backbones and extra layers of SSD. Each returns the maps that boxes are predicted from."""

from collections.abc import Iterable
from itertools import islice

from mxinspect.architectures.blocks import Block, Map
from mxinspect.architectures.families.mobilenet import add_mobilenet_v1
from mxinspect.architectures.families.resnet import iter_layers_v1, iter_layers_v2
from mxinspect.architectures.families.resnet_v1b import BACKBONES
from mxinspect.architectures.families.vgg import DEPTHS, WIDTHS
from mxinspect.architectures.heads import mark_backbone_end, require_array, require_constant

# The width, kernel, stride and padding of the second convolution of each extra level.
_VGG_EXTRAS = {
    300: ((512, 3, 2, 1), (256, 3, 2, 1), (256, 3, 1, 0), (256, 3, 1, 0)),
    512: ((512, 3, 2, 1), (256, 3, 2, 1), (256, 3, 2, 1), (256, 3, 2, 1), (256, 4, 1, 1)),
}
# The layers that are read, by their paths in the classifier. A v2 is read inside its blocks.
_RESNET_LEVELS = {
    18: ("6.1", "7.1"),
    50: ("6.5", "7.2"),
    101: ("7.7.relu2", "8.0.relu3"),
    152: ("6.2.relu2", "7.11.relu3", "8.0.relu3"),
}
_WIDE, _NARROW, _LITE = (512, 512, 256, 256), (256, 256, 128, 128), (512, 256, 256, 128)


def add_atrous_vgg16(features: Block, x: Map, size: int) -> list[Map]:
    features = features.with_owner("vggatrousextractor#_")
    scale, _ = require_constant(features["init_scale"], "init_scale", (1, 3, 1, 1))
    x, stages, levels = features["scaled"].op("broadcast_mul", x, scale), features["stages"], []
    for number, (width, depth) in enumerate(zip(WIDTHS, DEPTHS[16], strict=True), 1):
        stage = next(stages)
        for _ in range(depth):
            x = _add_conv_relu(stage, x, width, 3)
        if number == 4:
            levels.append(_add_normalisation(features["norm4"], x))
        window = (2, 2, 0) if number < 5 else (3, 1, 1)
        x = features[f"pool{number}"].pool(x, "max", *window, ceil=True)
    stage = next(stages).with_scope("dilated_")
    x = _add_conv_relu(stage, _add_conv_relu(stage, x, 1024, 3, dilation=6), 1024, 1)
    mark_backbone_end(features, x)
    levels.append(x)
    for number, (width, kernel, stride, pad) in enumerate(_VGG_EXTRAS[size]):
        extra = features["extras"][number].with_scope(f"extra{number}_")
        x = _add_conv_relu(extra, levels[-1], width // 2, 1)
        levels.append(_add_conv_relu(extra, x, width, kernel, stride, pad))
    return levels


def add_resnet34_v1b(features: Block, x: Map) -> list[Map]:
    """Add a ResNet-34 whose third stage has no stride."""
    backbone = BACKBONES["resnet34_v1b"]
    first, second = (features[name].with_owner(backbone.owner) for name in ("stage1", "stage2"))
    levels = backbone.add([*islice(first, 6), *islice(second, 2)], x, strides=(1, 2, 1, 2))[1::2]
    mark_backbone_end(features, levels[-1])
    for number, width in enumerate(_NARROW):
        stage = features["more_stages"][number].with_owner("resnetv1bssd#_")
        x = _add_conv_relu(stage, levels[-1], width, 1)
        levels.append(_add_conv_relu(stage, x, width, 3, 2, pad=0 if number == 3 else 1))
    return levels


def add_resnet(features: Block, x: Map, layers: int) -> list[Map]:
    version, iter_layers = (1, iter_layers_v1) if layers <= 50 else (2, iter_layers_v2)
    added = iter_layers(features.with_owner(f"resnetv{version}#_", is_traced=True), x, layers)
    paths = [f"features.{path}" for path in _RESNET_LEVELS[layers]]
    levels = list(islice((layer for layer in added if layer.name in paths), len(paths)))
    # A ResNet of another depth would be read at other layers, and nothing shows which.
    if features.sketch.other_depths or len(levels) < len(paths):
        features.sketch.add_fault("the backbone", f"does not have {layers} layers")
    return _add_expansion(features, levels or [x], ((width, width) for width in _WIDE))


def add_mobilenet(features: Block, x: Map, multiplier: float, is_lite: bool = False) -> list[Map]:
    parts = [features.with_owner("mobilenet#_", is_traced=True)] * 3
    widths = _LITE if is_lite else _WIDE if multiplier == 1 else _NARROW
    pairs = ((width // 2 if is_lite else width, width) for width in widths)
    return _add_expansion(features, add_mobilenet_v1(parts, x, multiplier)[1:], pairs)


def _add_expansion(
    features: Block, levels: list[Map], widths: Iterable[tuple[int, int]]
) -> list[Map]:
    """Add a coarser level for each pair of widths, which are those of its two convolutions.

    GluonCV writes these layers as symbols, so their BatchNorms have that API's defaults.
    """
    x = levels[-1]
    mark_backbone_end(features, x)
    for number, (inner, outer) in enumerate(widths):
        for name, width, kernel, stride in (
            ("expand_trans_", inner, 1, 1),
            ("expand_", outer, 3, 2),
        ):
            owned = features.with_owner(name, is_traced=True)
            x = owned[f"{name}conv{number}"].conv(x, width, kernel, stride)
            x = owned[f"{name}bn{number}"].batch_norm(x, 1e-3, scale=False, is_symbol=True)
            x = owned[f"{name}relu{number}"].relu(x)
        levels.append(x)
    return levels


def _add_normalisation(block: Block, x: Map) -> Map:
    """Give each position's channels a length of 1, and then a learned scale."""
    scale, _ = require_array(block["scale"], "normalize0_normalize_scale", (1, x.channels, 1, 1))
    unit = block["unit"].op("L2Normalization", x, mode="channel", eps=1e-5)
    return block.op("broadcast_mul", unit, scale)


def _add_conv_relu(
    stage: Block,
    x: Map,
    width: int,
    kernel: int,
    stride: int = 1,
    pad: int | None = None,
    dilation: int = 1,
) -> Map:
    x = next(stage).conv(x, width, kernel, stride, pad=pad, bias=True, dilation=dilation)
    return next(stage).relu(x)
