"""ResNeXt (Xie et al., 2017), SE-ResNeXt and SENet (Hu et al., 2018)."""

from functools import partial

from mxinspect.architectures.blocks import CLASSES, Architecture, Block, Map
from mxinspect.architectures.families.residual import (
    DEPTHS,
    Slot,
    children,
    excite,
    merge,
    shortcut,
    slots,
    stem,
)


def resnext(net: Block, x: Map, layers: int, groups: int, se: bool, tweaked: bool) -> Map:
    """`tweaked` is ResNet v1e's stem and shortcuts."""
    features = net["features"]
    if tweaked:
        x = _deep_stem(features, x)
        x = next(features).pool(x, "max", 3, 2, 1)
    else:
        x = stem(features, x)
    for slot in slots(children(features), DEPTHS[layers], 256, widens=True):
        inner = 4 * groups << (slot.stage - 1)
        y = _body(slot, x, inner, inner, groups, se)
        x = merge(slot.block, y, shortcut(slot, x, slot.width, pools=tweaked and slot.stride > 1))
    return net["output"].dense(next(features).average(x), CLASSES)


def cifar_resnext29(net: Block, x: Map, groups: int, each: int) -> Map:
    features = net["features"]
    x = features.unit(x, 64, 3)
    for slot in slots(children(features), (3, 3, 3), 256, widens=True):
        inner = each * groups << (slot.stage - 1)
        x = merge(slot.block, _body(slot, x, inner, inner, groups), shortcut(slot, x, slot.width))
    return net["output"].dense(next(features).average(x), CLASSES)


def senet154(net: Block, x: Map, pools: bool) -> Map:
    features = net["features"]
    x = _deep_stem(features, x)
    x = next(features).pool(x, "max", 3, 2, ceil=True)
    for slot in slots(children(features), DEPTHS[152], 256, widens=True):
        y = _body(slot, x, slot.width // 2, slot.width, 64, se=True)
        pooled, kernel = pools and slot.stride > 1, 3 if slot.stride > 1 and not pools else 1
        x = merge(slot.block, y, shortcut(slot, x, slot.width, pools=pooled, kernel=kernel))
    x = next(features).average(x)
    return net["output"].dense(next(features).dropout(x, 0.2), CLASSES)


def _deep_stem(features: Block, x: Map) -> Map:
    for width, stride in ((64, 2), (64, 1), (128, 1)):
        x = features.unit(x, width, 3, stride)
    return x


def _body(slot: Slot, x: Map, reduced: int, grouped: int, groups: int, se: bool = False) -> Map:
    body = slot.block["body"]
    x = body.unit(x, reduced, 1)
    x = body.unit(x, grouped, 3, slot.stride, groups=groups, any_groups=True)
    x = body.unit(x, slot.width, 1, act=None)
    return excite(slot.block["se"], x, slot.width) if se else x


NETWORKS = [
    *(
        Architecture(
            f"{se}resnext{layers}{e}_{groups}x4d",
            partial(resnext, layers=layers, groups=groups, se=bool(se), tweaked=bool(e)),
        )
        for se in ("", "se_")
        for layers, e, groups in ((50, "", 32), (101, "", 32), (101, "", 64), (101, "e", 64))
    ),
    *(
        Architecture(f"cifar_resnext29_{n}x{d}d", partial(cifar_resnext29, groups=n, each=d), 32)
        for n, d in ((32, 4), (16, 64))
    ),
    Architecture("senet_154", partial(senet154, pools=False)),
    Architecture("senet_154e", partial(senet154, pools=True)),
]
