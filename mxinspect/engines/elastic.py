"""Networks that take images of several sizes, and the search for those sizes."""

from __future__ import annotations

import sys
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import product
from typing import Any

from mxinspect.engines.network import Network
from mxinspect.errors import ShapeError, UnsupportedError
from mxinspect.graph.lowering import lower
from mxinspect.graph.node import Entry
from mxinspect.ops.shapes import is_known, replace_axis
from mxinspect.program.elastic import ElasticBuilder, with_any_size
from mxinspect.program.program import Program
from mxinspect.types import Shape

_Size = tuple[int, int]

_MULTIPLES = (1, 2, 4, 8, 16, 32, 64, 128)
_FAR = 4096  # a graph that takes a side this much longer than usual has no upper limit
# Trial sizes, as indices into the ranges of heights and widths. These give every kind of
# remainder, and the last is large enough to expose an upper limit.
_TRIALS = ((0, 0), (1, 130), (67, 5), (254, 35), (169, 400), (472, 223), (108, 314), (4115, 4252))
# These include both ends of each range, where any shape that varies at all must differ.
_BOUNDED_TRIALS = (*product((0, -1), repeat=2), (1, 7), (2, 22), (3, 1), (13, 2), (6, 3))


@dataclass(frozen=True)
class ImageSizes:
    """The image sizes that a network accepts. A range with no upper limit ends at sys.maxsize."""

    heights: range
    widths: range
    program: Program | None
    """One Program for all of these sizes, or None if there is no such Program."""

    def __contains__(self, size: Shape) -> bool:
        return int(size[0]) in self.heights and int(size[1]) in self.widths

    def __str__(self) -> str:
        if self.heights == self.widths == range(1, sys.maxsize):
            return "any height and width"
        heights, widths = _describe_range(self.heights), _describe_range(self.widths)
        if self.heights == self.widths:
            return f"a height and width of {heights}"
        return f"a height of {heights} and a width of {widths}"

    @property
    def limits(self) -> list[int | range | None]:
        """For the height and the width: the only size, the range, or None for no upper limit."""
        sides = self.heights, self.widths
        return [None if x.stop == sys.maxsize else x if len(x) > 1 else x[0] for x in sides]


@dataclass(frozen=True, eq=False, repr=False)
class ElasticNetwork(Network):
    """A Network whose only input takes other image sizes besides the usual one of its feed."""

    height_axis: int = 1
    """The width is on the next axis."""

    @classmethod
    def of(cls, network: Network, height_axis: int) -> ElasticNetwork:
        return cls(**_get_network_fields(network), height_axis=height_axis)

    @cached_property
    def fixed_rows(self) -> int | None:
        return self.fixed_size_network.fixed_rows

    @cached_property
    def program(self) -> Program:
        """The Program for all sizes if there is one, or else that for the usual size."""
        return self.elastic_program or self.fixed_size_network.program

    @cached_property
    def fixed_size_network(self) -> Network:
        """The plain Network, which takes only the usual size."""
        return Network(**_get_network_fields(self))

    @property
    def elastic_program(self) -> Program | None:
        """The Program that takes all of `unbounded_sizes`, if there is one."""
        return self.unbounded_sizes.program if self.unbounded_sizes else None

    @property
    def takes_other_sizes(self) -> bool:
        return self._shapes_at_double_size is not None

    @property
    def varying_outputs(self) -> list[str]:
        """The names of the outputs whose shape depends on the image size."""
        larger = self._shapes_at_double_size or self.shapes
        return [name for name, e in self.outputs.items() if larger.get(e) != self.shapes.get(e)]

    @cached_property
    def unbounded_sizes(self) -> ImageSizes | None:
        """The accepted sizes if they have no upper limit: all multiples of a power of two."""
        for step in _MULTIPLES:
            smaller = range(step, max(self._usual_size) + step, step)
            index = bisect_left(smaller, True, key=lambda x: bool(self._infer_at((x, x))))
            sides = range(smaller[min(index, len(smaller) - 1)], sys.maxsize, step)
            if found := self._try_sizes(sides, sides, [(sides[i], sides[j]) for i, j in _TRIALS]):
                return found
        return None

    def find_widest_sizes(self) -> ImageSizes | None:
        """Return the widest ranges of sizes that one Program takes, or None if it takes one size.

        A dense layer or a table of anchors gives the ranges upper limits. Small sizes may be left
        out, because a detector's steps change once it has fewer boxes than it keeps.
        """
        if self.takes_other_sizes and self.elastic_program:
            return self.unbounded_sizes
        tried = set()
        for min_fraction in (0, 0.25, 0.5, 1):
            heights, widths = (self._find_side_range(axis, min_fraction) for axis in (0, 1))
            if len(heights) == len(widths) == 1 or (heights, widths) in tried:
                continue
            tried.add((heights, widths))
            ys, xs = heights[:_FAR], widths[:_FAR]
            trials = [(ys[i % len(ys)], xs[j % len(xs)]) for i, j in _BOUNDED_TRIALS]
            if (found := self._try_sizes(heights, widths, trials)) and found.program:
                return found
        return None

    def accepts_image_size(self, height: int, width: int) -> bool:
        """Return whether MXNet would accept an image of this size."""
        size = height, width
        return size in (self.unbounded_sizes or ()) or bool(self._infer_at(size))

    def accepts(self, shapes: Mapping[str, Shape]) -> bool:
        (shape,) = shapes.values()
        is_covered = shape[self.height_axis :][:2] in (self.unbounded_sizes or ())
        return (is_covered and self.elastic_program is not None) or super().accepts(shapes)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the fields without the cached properties."""
        return ElasticNetwork.of, (self.fixed_size_network, self.height_axis)

    @property
    def _usual_size(self) -> Shape:
        (feed,) = self.feeds.values()
        return feed.shape[self.height_axis :][:2]

    @cached_property
    def _shapes_at_double_size(self) -> dict[Entry, Shape] | None:
        return self._infer_at(tuple(2 * side for side in self._usual_size))

    def _find_side_range(self, axis: int, min_fraction: float) -> range:
        """Return the accepted heights (axis 0) or widths, from a fraction of the usual one up."""

        def is_accepted(side: int) -> bool:
            return bool(self._infer_at(replace_axis(self._usual_size, axis, side)))

        usual = self._usual_size[axis]
        floor = max(1, int(usual * min_fraction))
        start = floor + bisect_left(range(floor, usual), True, key=is_accepted)
        longer = range(usual + 1, usual + _FAR + 1)
        index = bisect_left(longer, True, key=lambda side: not is_accepted(side))
        return range(start, longer[index] if index < _FAR else sys.maxsize)

    def _try_sizes(self, heights: range, widths: range, sizes: list[_Size]) -> ImageSizes | None:
        """Return these ranges and their Program, or None if the graph refuses a trial size."""
        trials = []
        for rows, size in enumerate(sizes, 2):
            if not (shapes := self._infer_at(size, self.fixed_rows or rows)):
                return None
            trials.append(shapes)
        dtypes = {name: feed.dtype for name, feed in self.feeds.items()}
        lowered = []
        try:
            for shapes in trials:
                builder = ElasticBuilder()
                program = lower(self.graph, self.outputs, shapes, self.weights, dtypes, builder)
                lowered.append((builder, program))
            return ImageSizes(heights, widths, with_any_size(lowered))
        except UnsupportedError:
            return ImageSizes(heights, widths, None)

    def _infer_at(self, size: Shape, rows: int = 0) -> dict[Entry, Shape] | None:
        """Return every shape in the graph at this image size, or None if the size does not fit."""
        ((name, feed),), axis = self.feeds.items(), self.height_axis
        shape = feed.shape_at(rows or self.rows)
        try:
            shapes = self._infer_shapes({name: (*shape[:axis], *size, *shape[axis + 2 :])})
        except ShapeError:
            return None
        found = [shapes.get(head) for head in self.graph.heads]
        return shapes if all(is_known(each) and all(each) for each in found) else None


def _get_network_fields(network: Network) -> dict[str, Any]:
    return {field.name: getattr(network, field.name) for field in fields(Network)}


def _describe_range(sides: range) -> str:
    if sides.stop < sys.maxsize:
        return f"{sides[0]} to {sides[-1]}" if len(sides) > 1 else str(sides[0])
    return f"{sides.start} or more" + (f", in steps of {sides.step}" if sides.step > 1 else "")
