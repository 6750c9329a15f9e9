"""ResNet v1 (He et al., 2015) and v2 (2016), with their SE, CIFAR and wide forms."""

from collections.abc import Iterator
from functools import partial

from mxinspect.architectures.blocks import CLASSES, Architecture, Block, Map
from mxinspect.architectures.families.residual import (
    DEPTHS,
    Slot,
    add_residual,
    add_squeeze_excitation,
    add_stem,
    iter_slots,
)


def build_resnet_v1(net: Block, x: Map, layers: int, se: bool) -> Map:
    features = net["features"]
    *_, x = iter_layers_v1(features, x, layers, se)
    return net["output"].dense(next(features).global_avg_pool(x), CLASSES)


def build_resnet_v2(net: Block, x: Map, layers: int, se: bool) -> Map:
    features = net["features"]
    *_, x = iter_layers_v2(features, x, layers, se)
    return _add_classifier_v2(net, features, x)


def iter_layers_v1(features: Block, x: Map, layers: int, se: bool = False) -> Iterator[Map]:
    """Add the backbone of a v1 as far as it is read, and yield each block's output."""
    x, bottleneck = add_stem(features, x), layers >= 50
    for slot in iter_slots(features, DEPTHS[layers], 64, widens=bottleneck):
        x = _add_block_v1(slot, x, bottleneck, se)
        yield x


def iter_layers_v2(features: Block, x: Map, layers: int, se: bool = False) -> Iterator[Map]:
    """Add the backbone of a v2 as far as it is read, and yield each block's ReLUs and output."""
    x, bottleneck = add_stem(features, next(features).batch_norm(x, scale=False)), layers >= 50
    for slot in iter_slots(features, DEPTHS[layers], 64, widens=bottleneck):
        for layer in _iter_block_v2(slot, x, bottleneck, se):
            yield layer
        x = layer


def build_cifar_resnet_v1(net: Block, x: Map, layers: int) -> Map:
    features = net["features"]
    x = features.conv_bn_act(x, 16, 3, act=None)
    for slot in iter_slots(features, [(layers - 2) // 6] * 3, 16, widens=False):
        x = _add_block_v1(slot, x)
    return net["output"].dense(next(features).global_avg_pool(x), CLASSES)


def build_cifar_resnet_v2(net: Block, x: Map, layers: int) -> Map:
    features = net["features"]
    x = next(features).batch_norm(x, scale=False)
    x = next(features).conv(x, 16, 3)
    for slot in iter_slots(features, [(layers - 2) // 6] * 3, 16, widens=False):
        *_, x = _iter_block_v2(slot, x, projects_raw=True)
    return _add_classifier_v2(net, features, x)


def build_cifar_wide(net: Block, x: Map, layers: int, factor: int) -> Map:
    """Build a Wide ResNet (Zagoruyko and Komodakis, 2016)."""
    features = net["features"]
    x = features.conv_bn_act(next(features).batch_norm(x, scale=False), 16, 3, act=None)
    for slot in iter_slots(features, [(layers - 4) // 6] * 3, 16 * factor, widens=True):
        *_, x = _iter_block_v2(slot, x)
    return _add_classifier_v2(net, features, x)


def _add_block_v1(slot: Slot, x: Map, bottleneck: bool = False, se: bool = False) -> Map:
    body, width = slot.block["body"], slot.width
    if bottleneck:
        y = body.conv_bn_act(x, width, 1, slot.stride, bias=True)
        y = body.conv_bn_act(y, width, 3)
        width *= 4
        y = body.conv_bn_act(y, width, 1, act=None, bias=True)
    else:
        y = body.conv_bn_act(x, width, 3, slot.stride)
        y = body.conv_bn_act(y, width, 3, act=None)
    if se:
        y = add_squeeze_excitation(slot.block["se"], y, width, dense=True)
    return add_residual(slot, x, y, width)


def _iter_block_v2(
    slot: Slot, x: Map, bottleneck: bool = False, se: bool = False, projects_raw: bool = False
) -> Iterator[Map]:
    """Add a pre-activation block, and yield its ReLUs and then its output.

    With `projects_raw`, its projection skips the activation.
    """
    block, width, stride = slot.block, slot.width, slot.stride
    basic = [(width, 3, stride), (width, 3, 1)]
    rows = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)] if bottleneck else basic
    y, activated = x, []
    for number, (width, kernel, step) in enumerate(rows, 1):
        activated.append(block[f"relu{number}"].relu(block[f"bn{number}"].batch_norm(y)))
        yield activated[-1]
        y = block[f"conv{number}"].conv(activated[-1], width, kernel, step)
    if se:
        y = add_squeeze_excitation(block["se"], y, width, dense=True)
    if slot.projects:
        x = block["downsample"].conv(x if projects_raw else activated[0], width, 1, stride)
    yield block.add(y, x)


def _add_classifier_v2(net: Block, features: Block, x: Map) -> Map:
    for layer in (Block.batch_norm, Block.relu, Block.global_avg_pool, Block.flatten):
        x = layer(next(features), x)
    return net["output"].dense(x, CLASSES)


NETWORKS = [
    *(
        Architecture(f"{se}resnet{layers}_{version}", partial(build, layers=layers, se=bool(se)))
        for se in ("", "se_")
        for version, build in (("v1", build_resnet_v1), ("v2", build_resnet_v2))
        for layers in DEPTHS
    ),
    *(
        Architecture(f"cifar_resnet{layers}_{version}", partial(build, layers=layers), 32)
        for version, build in (("v1", build_cifar_resnet_v1), ("v2", build_cifar_resnet_v2))
        for layers in (20, 56, 110)
    ),
    *(
        Architecture(f"cifar_wideresnet{n}_{k}", partial(build_cifar_wide, layers=n, factor=k), 32)
        for n, k in ((16, 10), (28, 10), (40, 8))
    ),
]
