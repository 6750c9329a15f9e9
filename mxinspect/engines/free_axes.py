"""Finding the sizes that a network takes along some axes, and one Program for all of them."""

import math
import sys
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import cycle
from typing import NamedTuple

from mxinspect.engines.network import Network
from mxinspect.errors import ShapeError, UnsupportedError
from mxinspect.graph.lowering import lower
from mxinspect.graph.node import Entry
from mxinspect.ops.shapes import is_known, replace_axis
from mxinspect.program.elastic import ElasticBuilder, check_same_steps, with_any_size
from mxinspect.program.program import Program
from mxinspect.types import Shape

STEPS = (1, 2, 4, 8, 16, 32, 64, 128)
FAR = 4096
"""A graph that takes a size this much larger than usual has no upper limit."""
# Trial sizes, as indices into the range of each axis. They give every kind of remainder.
_SCATTERED = ((1, 7, 4), (2, 22, 9), (3, 1, 18), (13, 2, 5), (6, 3, 1))
# Each halving of these leaves an odd size, whether it rounds up (257, 513) or down (255, 511).
_ODD_SIZES = ((257, 511, 384), (255, 384, 513), (384, 513, 255), (511, 257, 129))


@dataclass(frozen=True)
class FreeAxis:
    """A size that may vary, such as an image's height or the length that several inputs share."""

    name: str
    places: tuple[tuple[str, int], ...]
    """Each input that has this size, and the axis on which it does."""
    sizes: range = range(1, sys.maxsize)
    """A range with no upper limit ends at sys.maxsize."""

    @property
    def has_upper_limit(self) -> bool:
        return self.sizes.stop < sys.maxsize


class FreeProgram(NamedTuple):
    """One Program for all the sizes of some axes."""

    program: Program
    axes: tuple[FreeAxis, ...]


@dataclass(frozen=True)
class SizeSearch:
    """Tries a network at other sizes. A `sizes` argument has one for each of the axes."""

    network: Network
    axes: Sequence[FreeAxis]

    @property
    def usual(self) -> Shape:
        """The sizes that the network's feeds have."""
        places = (axis.places[0] for axis in self.axes)
        return tuple(self.network.feeds[name].shape[position] for name, position in places)

    def get_input_shapes(self, sizes: Shape, rows: int | None = None) -> dict[str, Shape]:
        shapes = self.network.get_input_shapes(rows)
        for axis, size in zip(self.axes, sizes, strict=True):
            for name, position in axis.places:
                shapes[name] = replace_axis(shapes[name], position, size)
        return shapes

    def infer_shapes(self, sizes: Shape, rows: int | None = None) -> dict[Entry, Shape]:
        """Return every shape in the graph, or raise ShapeError if the sizes do not fit it."""
        shapes = self.network.with_shapes(self.get_input_shapes(sizes, rows)).shapes
        for name, head in self.network.outputs.items():
            if not (is_known(shape := shapes.get(head)) and all(shape)):
                raise ShapeError(f"{name} is empty, or its shape is unknown.")
        return shapes

    def find_misfit(self, sizes: Shape) -> ShapeError | None:
        """Return why the graph does not take these sizes, or None if it does."""
        try:
            self.infer_shapes(sizes)
        except ShapeError as error:
            return error
        return None

    def accepts(self, index: int, size: int) -> bool:
        """Return whether the graph takes this size on one axis, with the others as usual."""
        return size > 0 and not self.find_misfit(replace_axis(self.usual, index, size))

    def is_free(self, index: int) -> bool:
        """Return whether an axis may double or halve. A dense layer allows a small change only."""
        usual = self.usual[index]
        return self.accepts(index, 2 * usual) or self.accepts(index, usual // 2)

    def lower_for_all(self, trials: Sequence[Shape]) -> Program:
        """Return one Program that fits these trial sizes, and with them the sizes in between.

        Raise ShapeError if the graph refuses one, or UnsupportedError if there is no such Program.
        """
        network, lowered = self.network, list[tuple[ElasticBuilder, Program]]()
        dtypes = {name: feed.dtype for name, feed in network.feeds.items()}
        numbered = enumerate(trials, 2)
        inferred = [self.infer_shapes(x, None if network.fixed_rows else n) for n, x in numbered]
        for shapes in inferred:
            builder = ElasticBuilder()
            program = lower(
                network.graph, network.outputs, shapes, network.weights, dtypes, builder
            )
            lowered.append((builder, program))
            check_same_steps(lowered[0][1], program)  # before an unrolled loop grows very long
        return with_any_size(lowered)

    def find_widest(self) -> FreeProgram:
        """Return the widest ranges of sizes that one Program takes, or raise if there is none.

        A dense layer or a table of anchors gives the ranges upper limits. Small sizes may be left
        out, because a detector's steps change once it has fewer boxes than it keeps.
        """
        widest = [self._find_range(index) for index in range(len(self.axes))]
        longest, lower_once = max(self.usual), cache(self._lower_for_ranges)

        def lower_from(floor: int) -> FreeProgram:
            """Start the longest axis at `floor`, and the others in proportion."""
            floors = (usual * floor // longest for usual in self.usual)
            return lower_once(tuple(map(_drop_below, widest, floors)))

        def has_program(floor: int) -> bool:
            try:
                return bool(lower_from(floor))
            except (ShapeError, UnsupportedError):
                return False

        if has_program(0):
            return lower_from(0)
        lower_from(longest)  # raises if even the usual sizes and larger ones have no Program
        return lower_from(bisect_left(range(longest), True, key=has_program))

    def _lower_for_ranges(self, ranges: Sequence[range]) -> FreeProgram:
        program = self.lower_for_all(_choose_trials(ranges))
        axes = (replace(axis, sizes=sizes) for axis, sizes in zip(self.axes, ranges, strict=True))
        return FreeProgram(program, tuple(axes))

    def _find_range(self, index: int) -> range:
        """Return the sizes that the graph takes on one axis, with the others as usual."""
        usual, step = self.usual[index], self._find_step(index)
        smaller = range(usual % step or step, usual, step)
        start = bisect_left(smaller, True, key=lambda size: self.accepts(index, size))
        larger = range(usual + step, usual + FAR + 1, step)
        stop = bisect_left(larger, True, key=lambda size: not self.accepts(index, size))
        limit = larger[stop] if stop < len(larger) else sys.maxsize
        return range(smaller.start + start * step, limit, step)

    def _find_step(self, index: int) -> int:
        """Return the distance between accepted sizes. A graph that joins scales needs multiples."""
        if not self.is_free(index):
            return 1
        usual = self.usual[index]
        for step in STEPS:
            moves = [step * n for n in (1, 2, 3, 5, 9, 17) if n == 1 or step * n <= usual // 2]
            if any(all(self.accepts(index, usual + way * x) for x in moves) for way in (1, -1)):
                return step
        return 1


def list_image_axes(name: str, height_axis: int) -> tuple[FreeAxis, FreeAxis]:
    """Return the height and the width of an image input."""
    height, width = ((name, height_axis),), ((name, height_axis + 1),)
    return FreeAxis("height", height), FreeAxis("width", width)


def is_wide(sizes: range) -> bool:
    """Return whether a size can double within this range, which no dense layer allows."""
    return sizes[-1] >= 2 * sizes[0]


def describe_range(sizes: range) -> str:
    if len(sizes) == 1:
        return str(sizes[0])
    span = f"{sizes[0]} to {sizes[-1]}" if sizes.stop < sys.maxsize else f"{sizes.start} or more"
    return span + (f", in steps of {sizes.step}" if sizes.step > 1 else "")


def _choose_trials(ranges: Sequence[range]) -> list[Shape]:
    """Return sizes, smallest first, at which a wrong formula for a constant would not fit."""
    near = [x[: FAR // x.step] if x.stop == sys.maxsize else x for x in ranges]
    # Any shape that varies at all must differ between the ends of the ranges.
    lowest = (0,) * len(near)
    ends = [lowest, (-1,) * len(near), *(replace_axis(lowest, i, -1) for i in range(len(near)))]
    odd = [[(y - x.start) // x.step for x, y in zip(near, cycle(row))] for row in _ODD_SIZES]
    trials = (
        tuple(sizes[index % len(sizes)] for sizes, index in zip(near, cycle(indices)))
        for indices in (*ends, *_SCATTERED, *odd)
    )
    return sorted(trials, key=math.prod)


def _drop_below(sizes: range, floor: int) -> range:
    return range(sizes[bisect_left(sizes[: floor + 1], floor)], sizes.stop, sizes.step)
