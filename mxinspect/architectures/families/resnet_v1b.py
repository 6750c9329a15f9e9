"""ResNet v1b to v1s (He et al., "Bag of Tricks", 2018), and ResNeSt (Zhang et al., 2020)."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from mxinspect.architectures.blocks import CLASSES, Architecture, Block, Map
from mxinspect.architectures.families.residual import (
    DEPTHS,
    DILATIONS,
    STRIDES,
    Slot,
    add_residual,
    iter_slots,
)

# The width of the stem of three 3x3 convolutions, if it has one, and whether shortcuts pool.
_VARIANTS = {"b": (0, False), "c": (32, False), "d": (32, True), "e": (64, True), "s": (64, False)}
_PRUNED = {
    "resnet18_v1b": (0.89,),
    "resnet50_v1d": (0.86, 0.48, 0.37, 0.11),
    "resnet101_v1d": (0.76, 0.73),
}
# Depths and the stem's width.
_RESNESTS = {
    "resnest14": ((1, 1, 1, 1), 32),
    "resnest26": ((2, 2, 2, 2), 32),
    "resnest50": ((3, 4, 6, 3), 32),
    "resnest101": ((3, 4, 23, 3), 64),
    "resnest200": ((3, 24, 36, 3), 64),
    "resnest269": ((3, 30, 48, 8), 64),
}
_SIZES = {"resnest101": 256, "resnest200": 320, "resnest269": 416}

PARTS = ("conv1", "bn1", "relu", "maxpool", "layer1", "layer2", "layer3", "layer4")
"""The attributes that hold the backbone. Networks that borrow it may keep them elsewhere."""


class Backbone(NamedTuple):
    """One of these networks without its classifier."""

    body: Callable[[Slot, Map], Map]
    depths: Sequence[int]
    stem: int
    pools: bool
    owner: str
    """Its prefix in the older keys."""

    def add(
        self,
        parts: Iterable[Block],
        x: Map,
        strides: Sequence[int] = STRIDES,
        dilations: Sequence[int] = DILATIONS,
    ) -> list[Map]:
        """Add the layers to one block for each of PARTS, and return each stage's output."""
        first, norm, relu, pool, *stages = islice(parts, len(PARTS))
        if stem := self.stem:
            x = first.conv_bn_act(first.conv_bn_act(x, stem, 3, 2), stem, 3)
            x = next(first).conv(x, 2 * stem, 3)
        else:
            x = first.conv(x, 64, 7, 2)
        x = pool.pool(relu.relu(norm.batch_norm(x)), "max", 3, 2, 1)

        expansion, outputs = 1 if self.body is _add_basic_body else 4, {}
        for slot in iter_slots(
            stages,
            self.depths,
            64,
            widens=expansion > 1,
            scope="layers",
            strides=strides,
            dilations=dilations,
        ):
            down = slot._replace(block=slot.block.with_scope(f"down{slot.stage}_"))
            x = add_residual(down, x, self.body(slot, x), slot.width * expansion, pools=self.pools)
            outputs[slot.stage] = x
        return list(outputs.values())


def build_resnet(net: Block, x: Map, backbone: Backbone) -> Map:
    x = backbone.add((net[part] for part in PARTS), x)[-1]
    return net["fc"].dense(net["flat"].flatten(net["avgpool"].global_avg_pool(x)), CLASSES)


def _add_basic_body(slot: Slot, x: Map) -> Map:
    x = _add_conv_bn_relu(slot.block, 1, x, slot.width, 3, slot.stride)
    return _add_conv_bn_relu(slot.block, 2, x, slot.width, 3, last=True)


def _add_bottleneck_body(slot: Slot, x: Map) -> Map:
    x = _add_conv_bn_relu(slot.block, 1, x, slot.width, 1)
    x = _add_conv_bn_relu(slot.block, 2, x, slot.width, 3, slot.stride, slot.dilation)
    return _add_conv_bn_relu(slot.block, 3, x, 4 * slot.width, 1, last=True)


def _add_resnest_body(slot: Slot, x: Map) -> Map:
    x = _add_conv_bn_relu(slot.block, 1, x, slot.width, 1)
    x = _add_split_attention(slot.block["conv2"], x, slot.width, slot.dilation)
    if slot.projects and slot.stage > 1:  # even where dilation has replaced the stride
        x = slot.block["avd_layer"].pool(x, "avg", 3, slot.stride, 1)
    return _add_conv_bn_relu(slot.block, 3, x, 4 * slot.width, 1, last=True)


def _add_split_attention(block: Block, x: Map, width: int, dilation: int) -> Map:
    """Add ResNeSt's split attention, with a radix of 2 and a cardinality of 1."""
    x = block["conv"].conv(x, 2 * width, 3, groups=2, dilation=dilation)
    x = block["relu"].relu(block["bn"].batch_norm(x))
    gate = block["pool"].global_avg_pool(_sum_channel_halves(block["sum"], x))
    gate = block["fc1"].conv(gate, width // 2, 1, bias=True)
    gate = block["relu1"].relu(block["bn1"].batch_norm(gate))
    gate = block["fc2"].conv(gate, 2 * width, 1, bias=True)
    gate = block["splits"].op("Reshape", gate, shape=(0, 2, -1))
    gate = block["softmax"].op("softmax", gate, axis=1)
    gate = block["attention"].op("Reshape", gate, shape=(0, -1, 1, 1))
    return _sum_channel_halves(block, block["weighted"].combine("broadcast_mul", x, gate))


def _sum_channel_halves(block: Block, x: Map) -> Map:
    half = x.channels // 2
    parts = (
        block[f"split{n}"].op("slice_axis", x, axis=1, begin=n * half, end=(n + 1) * half)
        for n in range(2)
    )
    return block.add(*parts)._replace(channels=half)


def _add_conv_bn_relu(
    block: Block,
    number: int,
    x: Map,
    width: int,
    kernel: int,
    stride: int = 1,
    dilation: int = 1,
    last: bool = False,
) -> Map:
    x = block[f"conv{number}"].conv(x, width, kernel, stride, dilation=dilation)
    x = block[f"bn{number}"].batch_norm(x)
    return x if last else block[f"relu{number}"].relu(x)


def _define_v1(letter: str, layers: int) -> Backbone:
    body = _add_bottleneck_body if layers >= 50 else _add_basic_body
    return Backbone(body, DEPTHS[layers], *_VARIANTS[letter], f"resnetv1{letter}_")


BACKBONES = {
    f"resnet{layers}_v1{letter}": _define_v1(letter, layers)
    for letter in _VARIANTS
    for layers in DEPTHS
    if layers >= 50 or letter == "b"
} | {
    name: Backbone(_add_resnest_body, depths, stem, True, "resnest_")
    for name, (depths, stem) in _RESNESTS.items()
}
NETWORKS = [
    Architecture(
        name,
        partial(build_resnet, backbone=backbone),
        _SIZES.get(name, 224),
        tuple(f"{name}_{share}" for share in _PRUNED.get(name, ())),
    )
    for name, backbone in BACKBONES.items()
]
