"""The parts that the residual families share."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mxinspect.architectures.blocks import Block, Map

DEPTHS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}
STRIDES, DILATIONS = (1, 2, 2, 2), (1, 1, 1, 1)
"""The stride and the dilation of each stage of a classifier."""


class Slot(NamedTuple):
    """The position of one residual block in its network, with its width and stride."""

    block: Block
    stage: int
    """Counted from 1."""
    width: int
    stride: int
    projects: bool
    """Whether its shortcut needs a convolution."""
    dilation: int = 1


def iter_slots(
    stages: Iterable[Block],
    depths: Sequence[int],
    width: int,
    *,
    widens: bool,
    scope: str = "stage",
    strides: Sequence[int] = STRIDES,
    dilations: Sequence[int] = DILATIONS,
) -> Iterator[Slot]:
    """Yield a Slot for each residual block of each stage.

    Each stage after the first doubles the width. `widens` is whether the first stage puts out more
    channels than the stem does. A stage's first block has its stride, and half its dilation.
    """
    for number, (depth, stage) in enumerate(zip(depths, stages, strict=False), 1):
        blocks = stage.with_scope(f"{scope}{number}_").iter_stage_blocks(depth)
        stride, dilation, wide = strides[number - 1], dilations[number - 1], width << (number - 1)
        yield Slot(next(blocks), number, wide, stride, widens or number > 1, max(dilation // 2, 1))
        yield from (Slot(block, number, wide, 1, False, dilation) for block in blocks)


def add_stem(features: Block, x: Map) -> Map:
    x = features.conv_bn_act(x, 64, 7, 2)
    return next(features).pool(x, "max", 3, 2, 1)


def add_residual(
    slot: Slot, x: Map, y: Map, width: int, *, pools: bool = False, kernel: int = 1
) -> Map:
    """Sum a block's body `y` with its input `x`, projected if need be, and apply a ReLU.

    With `pools`, an average pooling takes the projection's stride, as in ResNet-D.
    """
    if slot.projects:
        down, stride = slot.block["downsample"], slot.stride
        if pools:
            x = next(down).pool(x, "avg", stride, stride, ceil=True, count_include_pad=False)
        x = down.conv_bn_act(x, width, kernel, 1 if pools else stride, act=None)
    return slot.block.relu(slot.block["add"].add(y, x))


def add_squeeze_excitation(se: Block, x: Map, width: int, *, dense: bool = False) -> Map:
    """Add squeeze and excitation (Hu et al., 2018), with a reduction of 16."""

    def add_projection(x: Map, width: int) -> Map:
        block = next(se)
        return block.dense(x, width, bias=False) if dense else block.conv(x, width, 1, bias=True)

    gate = add_projection(se["pool"].global_avg_pool(x), width // 16)
    gate = add_projection(next(se).relu(gate), width)
    gate = next(se).op("Activation", gate, act_type="sigmoid")
    if dense:
        gate = se["reshape"].op("Reshape", gate, shape=(0, 0, 1, 1))
    return se.combine("broadcast_mul", x, gate)
