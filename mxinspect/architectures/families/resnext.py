"""ResNeXt (Xie et al., 2017), SE-ResNeXt and SENet (Hu et al., 2018)."""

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


def build_resnext(net: Block, x: Map, layers: int, groups: int, se: bool, tweaked: bool) -> Map:
    """Build a ResNeXt. `tweaked` selects the stem and shortcuts of ResNet v1e."""
    features = net["features"]
    if tweaked:
        x = _add_deep_stem(features, x)
        x = next(features).pool(x, "max", 3, 2, 1)
    else:
        x = add_stem(features, x)
    for slot in iter_slots(features, DEPTHS[layers], 256, widens=True):
        inner = 4 * groups * 2 ** (slot.stage - 1)
        y = _add_grouped_bottleneck(slot, x, inner, inner, groups, se)
        x = add_residual(slot, x, y, slot.width, pools=tweaked and slot.stride > 1)
    return net["output"].dense(next(features).global_avg_pool(x), CLASSES)


def build_cifar_resnext29(net: Block, x: Map, groups: int, each: int) -> Map:
    features = net["features"]
    x = features.conv_bn_act(x, 64, 3)
    for slot in iter_slots(features, (3, 3, 3), 256, widens=True):
        inner = each * groups * 2 ** (slot.stage - 1)
        y = _add_grouped_bottleneck(slot, x, inner, inner, groups)
        x = add_residual(slot, x, y, slot.width)
    return net["output"].dense(next(features).global_avg_pool(x), CLASSES)


def build_senet154(net: Block, x: Map, pools: bool) -> Map:
    features = net["features"]
    x = _add_deep_stem(features, x)
    x = next(features).pool(x, "max", 3, 2, ceil=True)
    for slot in iter_slots(features, DEPTHS[152], 256, widens=True):
        y = _add_grouped_bottleneck(slot, x, slot.width // 2, slot.width, 64, se=True)
        pooled, kernel = pools and slot.stride > 1, 3 if slot.stride > 1 and not pools else 1
        x = add_residual(slot, x, y, slot.width, pools=pooled, kernel=kernel)
    x = next(features).global_avg_pool(x)
    return net["output"].dense(next(features).dropout(x, 0.2), CLASSES)


def _add_deep_stem(features: Block, x: Map) -> Map:
    for width, stride in ((64, 2), (64, 1), (128, 1)):
        x = features.conv_bn_act(x, width, 3, stride)
    return x


def _add_grouped_bottleneck(
    slot: Slot, x: Map, reduced: int, grouped: int, groups: int, se: bool = False
) -> Map:
    body = slot.block["body"]
    x = body.conv_bn_act(x, reduced, 1)
    x = body.conv_bn_act(x, grouped, 3, slot.stride, groups=groups, any_groups=True)
    x = body.conv_bn_act(x, slot.width, 1, act=None)
    return add_squeeze_excitation(slot.block["se"], x, slot.width) if se else x


NETWORKS = [
    *(
        Architecture(
            f"{se}resnext{layers}{e}_{groups}x4d",
            partial(build_resnext, layers=layers, groups=groups, se=bool(se), tweaked=bool(e)),
        )
        for se in ("", "se_")
        for layers, e, groups in ((50, "", 32), (101, "", 32), (101, "", 64), (101, "e", 64))
    ),
    *(
        Architecture(
            f"cifar_resnext29_{n}x{d}d", partial(build_cifar_resnext29, groups=n, each=d), 32
        )
        for n, d in ((32, 4), (16, 64))
    ),
    Architecture("senet_154", partial(build_senet154, pools=False)),
    Architecture("senet_154e", partial(build_senet154, pools=True)),
]
