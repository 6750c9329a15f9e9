"""The sizes of image that an export can take besides its own."""

import sys
from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from mxinspect.engines.elastic import ElasticNetwork
from mxinspect.engines.network import Network
from mxinspect.errors import ShapeError, UnsupportedError, UsageError, abridge
from mxinspect.graph.node import Entry
from mxinspect.ops.shapes import resized
from mxinspect.program.program import Program
from mxinspect.types import Shape

_FAR = 4096  # a graph that takes a side this much longer has no limit


@dataclass(frozen=True)
class FreeSize:
    program: Program
    heights: range
    widths: range

    def __str__(self) -> str:
        if self.heights == self.widths == range(1, sys.maxsize):
            return "any height and width"
        if self.heights == self.widths:
            return f"a height and width of {_in_words(self.heights)}"
        return f"a height of {_in_words(self.heights)} and a width of {_in_words(self.widths)}"

    @property
    def limits(self) -> list[int | range | None]:
        """For each side its one size, its range, or None."""
        sides = self.heights, self.widths
        return [None if x.stop == sys.maxsize else x if len(x) > 1 else x[0] for x in sides]

    def other_than(self, height: int, width: int) -> tuple[int, int]:
        """A size near this one, to check an export at."""

        def near(sides: range, side: int, steps: int) -> int:
            return sides[(bisect_left(sides[: side + 1], side) + steps) % len(sides)]

        return near(self.heights, height, 3), near(self.widths, width, 10)


def _in_words(sides: range) -> str:
    if sides.stop < sys.maxsize:
        return f"{sides[0]} to {sides[-1]}" if len(sides) > 1 else str(sides[0])
    return f"{sides.start} or more" + f", in steps of {sides.step}" * (sides.step > 1)


def at_any_size(network: Network, height_axis: int) -> FreeSize | None:
    elastic = ElasticNetwork.of(network, height_axis)
    program = elastic.elastic_program if elastic.takes_other_sizes else None
    return FreeSize(program, elastic.sides, elastic.sides) if program else None


def needing_any_size(network: Network, height_axis: int | None) -> FreeSize:
    names = abridge(network.names)
    if height_axis is None:
        raise UsageError(f"--dynamic frees the size of images, which {names} does not take alone.")
    if free := at_any_size(network, height_axis):
        return free
    if ElasticNetwork.of(network, height_axis).takes_other_sizes:
        raise UnsupportedError(f"{names} is computed in another way at each size. Fix --shape.")
    raise ShapeError(f"{names} takes images of one size. Choose an earlier layer.")


def at_near_sizes(network: Network, height_axis: int) -> FreeSize | None:
    """For a graph that bounds a side, as a dense layer or a table of anchors does.

    Small sizes may be left out: a detector's steps change once it has fewer boxes than it keeps.
    """
    tried = set()
    for least_share in (0, 0.25, 0.5, 1):
        fields = vars(ElasticNetwork.of(network, height_axis))
        bounded = _Bounded(**fields, least_share=least_share)
        has_play = any(len(sides) > 1 for sides in bounded.ranges)
        if not has_play or bounded.ranges in tried:
            continue
        if program := bounded.elastic_program:
            return FreeSize(program, *bounded.ranges)
        tried.add(bounded.ranges)
    return None


@dataclass(frozen=True, eq=False, repr=False)
class _Bounded(ElasticNetwork):
    least_share: float = 0
    """Of the usual side."""

    @cached_property
    def ranges(self) -> tuple[range, range]:
        return self._range(0), self._range(1)

    def _range(self, axis: int) -> range:
        usual = self._feed.shape[self.height_axis :][:2]

        def fits(side: int) -> bool:
            height, width = resized(usual, axis, side)
            return bool(self._shapes_at(height, width))

        side = usual[axis]
        floor = max(1, int(side * self.least_share))
        least = floor + bisect_left(range(floor, side), True, key=fits)
        more = bisect_left(range(side + 1, side + _FAR + 1), True, key=lambda x: not fits(x))
        return range(least, sys.maxsize if more == _FAR else side + more + 1)

    @cached_property
    def _sizing(self) -> tuple[int, int, list[dict[Entry, Shape]]]:
        """Any size within the network that varies at all differs between the ranges' ends."""
        heights, widths = (sides[:_FAR] for sides in self.ranges)
        places = [*product((0, -1), repeat=2), (1, 7), (2, 22), (3, 1), (13, 2), (6, 3)]
        sizes = [(heights[i % len(heights)], widths[j % len(widths)]) for i, j in places]
        trials = [self._shapes_at(*x, self.fixed_rows or rows) for rows, x in enumerate(sizes, 2)]
        return 1, 1, list(filter(None, trials)) if all(trials) else []
