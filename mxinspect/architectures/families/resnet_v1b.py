"""ResNet v1b to v1s (He et al., "Bag of Tricks", 2018), and ResNeSt (Zhang et al., 2020)."""

from collections.abc import Callable, Sequence
from functools import partial

from mxinspect.architectures.blocks import CLASSES, Architecture, Block, Map
from mxinspect.architectures.families.residual import DEPTHS, Slot, add_residual, iter_slots

# The width of the stem of three 3x3 convolutions, if it has one, and whether shortcuts pool.
_VARIANTS = {"b": (0, False), "c": (32, False), "d": (32, True), "e": (64, True), "s": (64, False)}
_PRUNED = {
    "resnet18_v1b": (0.89,),
    "resnet50_v1d": (0.86, 0.48, 0.37, 0.11),
    "resnet101_v1d": (0.76, 0.73),
}
# Depths, the stem's width and the image size.
_RESNESTS = {
    14: ((1, 1, 1, 1), 32, 224),
    26: ((2, 2, 2, 2), 32, 224),
    50: ((3, 4, 6, 3), 32, 224),
    101: ((3, 4, 23, 3), 64, 256),
    200: ((3, 24, 36, 3), 64, 320),
    269: ((3, 30, 48, 8), 64, 416),
}

_Body = Callable[[Slot, Map], Map]


def build_resnet(
    net: Block, x: Map, body: _Body, depths: Sequence[int], stem: int, pools: bool
) -> Map:
    first = net["conv1"]
    if stem:
        x = first.conv_bn_act(first.conv_bn_act(x, stem, 3, 2), stem, 3)
        x = next(first).conv(x, 2 * stem, 3)
    else:
        x = first.conv(x, 64, 7, 2)
    x = net["maxpool"].pool(net["relu"].relu(net["bn1"].batch_norm(x)), "max", 3, 2, 1)

    expansion = 1 if body is _add_basic_body else 4
    stages = (net[f"layer{number}"] for number in range(1, 5))
    for slot in iter_slots(stages, depths, 64, widens=expansion > 1, scope="layers"):
        down = slot._replace(block=slot.block.with_scope(f"down{slot.stage}_"))
        x = add_residual(down, x, body(slot, x), slot.width * expansion, pools=pools)
    return net["fc"].dense(net["flat"].flatten(net["avgpool"].global_avg_pool(x)), CLASSES)


def _add_basic_body(slot: Slot, x: Map) -> Map:
    x = _add_conv_bn_relu(slot.block, 1, x, slot.width, 3, slot.stride)
    return _add_conv_bn_relu(slot.block, 2, x, slot.width, 3, last=True)


def _add_bottleneck_body(slot: Slot, x: Map) -> Map:
    x = _add_conv_bn_relu(slot.block, 1, x, slot.width, 1)
    x = _add_conv_bn_relu(slot.block, 2, x, slot.width, 3, slot.stride)
    return _add_conv_bn_relu(slot.block, 3, x, 4 * slot.width, 1, last=True)


def _add_resnest_body(slot: Slot, x: Map) -> Map:
    x = _add_conv_bn_relu(slot.block, 1, x, slot.width, 1)
    x = _add_split_attention(slot.block["conv2"], x, slot.width)
    if slot.stride > 1:
        x = slot.block["avd_layer"].pool(x, "avg", 3, slot.stride, 1)
    return _add_conv_bn_relu(slot.block, 3, x, 4 * slot.width, 1, last=True)


def _add_split_attention(block: Block, x: Map, width: int) -> Map:
    """Add ResNeSt's split attention, with a radix of 2 and a cardinality of 1."""
    x = block["relu"].relu(block["bn"].batch_norm(block["conv"].conv(x, 2 * width, 3, groups=2)))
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
    block: Block, number: int, x: Map, width: int, kernel: int, stride: int = 1, last: bool = False
) -> Map:
    x = block[f"bn{number}"].batch_norm(block[f"conv{number}"].conv(x, width, kernel, stride))
    return x if last else block[f"relu{number}"].relu(x)


def _define_v1(letter: str, layers: int) -> Architecture:
    name, (stem, pools) = f"resnet{layers}_v1{letter}", _VARIANTS[letter]
    body = _add_bottleneck_body if layers >= 50 else _add_basic_body
    build = partial(build_resnet, body=body, depths=DEPTHS[layers], stem=stem, pools=pools)
    return Architecture(name, build, aliases=tuple(f"{name}_{x}" for x in _PRUNED.get(name, ())))


NETWORKS = [
    *(_define_v1(letter, n) for letter in _VARIANTS for n in DEPTHS if n >= 50 or letter == "b"),
    *(
        Architecture(
            f"resnest{layers}",
            partial(build_resnet, body=_add_resnest_body, depths=depths, stem=stem, pools=True),
            size,
        )
        for layers, (depths, stem, size) in _RESNESTS.items()
    ),
]
