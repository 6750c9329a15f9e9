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


class Slot(NamedTuple):
    """Where one residual block goes, and what its place in the table asks of it."""

    block: Block
    stage: int
    """From 1."""
    width: int
    stride: int
    projects: bool
    """Whether its shortcut needs a convolution."""


def slots(
    stages: Iterable[Block],
    depths: Sequence[int],
    width: int,
    *,
    widens: bool,
    scope: str = "stage",
) -> Iterator[Slot]:
    """Each stage after the first halves the map and doubles the width.

    `widens` is whether the first stage puts out more channels than the stem does.
    """
    for number, (depth, stage) in enumerate(zip(depths, stages, strict=False), 1):
        for index, block in enumerate(stage.scoped(f"{scope}{number}_").repeated(depth)):
            halves = index == 0 and number > 1
            projects = halves or (index == 0 and widens)
            yield Slot(block, number, width << (number - 1), 2 if halves else 1, projects)


def children(sequence: Block) -> Iterator[Block]:
    while True:
        yield next(sequence)


def stem(features: Block, x: Map) -> Map:
    x = features.unit(x, 64, 7, 2)
    return next(features).pool(x, "max", 3, 2, 1)


def shortcut(slot: Slot, x: Map, width: int, *, pools: bool = False, kernel: int = 1) -> Map:
    """With `pools`, an average takes the stride, as in ResNet-D."""
    if not slot.projects:
        return x
    down, stride = slot.block["downsample"], slot.stride
    if pools:
        x = next(down).pool(x, "avg", stride, stride, ceil=True, count_include_pad=False)
    return down.unit(x, width, kernel, 1 if pools else stride, act=None)


def merge(block: Block, x: Map, skipped: Map) -> Map:
    return block.relu(block["add"].add(x, skipped))


def excite(se: Block, x: Map, width: int, *, dense: bool = False) -> Map:
    """Squeeze and excitation (Hu et al., 2018), with a reduction of 16."""

    def layer(x: Map, width: int) -> Map:
        return (
            next(se).dense(x, width, bias=False) if dense else next(se).conv(x, width, 1, bias=True)
        )

    gate = layer(se["pool"].average(x), width // 16)
    gate = layer(next(se).relu(gate), width)
    gate = next(se).op("Activation", gate, act_type="sigmoid")
    if dense:
        gate = se["reshape"].op("Reshape", gate, shape=(0, 0, 1, 1))
    return se.join("broadcast_mul", x, gate)
