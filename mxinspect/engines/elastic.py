"""Networks that take images of several sizes."""

from __future__ import annotations

import sys
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from mxinspect.engines.free_axes import STEPS, FreeAxis, SizeSearch, describe_range, list_image_axes
from mxinspect.engines.network import Network
from mxinspect.errors import ShapeError, UnsupportedError
from mxinspect.graph.node import Entry
from mxinspect.program.program import Program
from mxinspect.types import Shape

# Trial sizes, as indices into the ranges of heights and widths. These give every kind of
# remainder, and the last is large enough to expose an upper limit.
_TRIALS = ((0, 0), (1, 130), (67, 5), (254, 35), (169, 400), (472, 223), (108, 314), (4115, 4252))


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
        heights, widths = describe_range(self.heights), describe_range(self.widths)
        if self.heights == self.widths:
            return f"a height and width of {heights}"
        return f"a height of {heights} and a width of {widths}"

    def as_axes(self, name: str, height_axis: int) -> tuple[FreeAxis, ...]:
        """Return the height and the width of the input `name`, with these ranges."""
        height, width = list_image_axes(name, height_axis)
        return replace(height, sizes=self.heights), replace(width, sizes=self.widths)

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
        for step in STEPS:
            smaller = range(step, max(self._search.usual) + step, step)
            index = bisect_left(smaller, True, key=lambda x: bool(self._infer_at((x, x))))
            sides = range(smaller[min(index, len(smaller) - 1)], sys.maxsize, step)
            try:
                program = self._search.lower_for_all([(sides[i], sides[j]) for i, j in _TRIALS])
            except ShapeError:
                continue
            except UnsupportedError:
                return ImageSizes(sides, sides, None)
            return ImageSizes(sides, sides, program)
        return None

    def find_widest_sizes(self) -> ImageSizes | None:
        """Return the widest ranges of sizes that one Program takes, or None for one size."""
        if self.takes_other_sizes and self.elastic_program:
            return self.unbounded_sizes
        try:
            program, (height, width) = self._search.find_widest()
        except (ShapeError, UnsupportedError):
            return None
        is_fixed = len(height.sizes) == len(width.sizes) == 1
        return None if is_fixed else ImageSizes(height.sizes, width.sizes, program)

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

    @cached_property
    def _search(self) -> SizeSearch:
        (name,) = self.feeds
        return SizeSearch(self.fixed_size_network, list_image_axes(name, self.height_axis))

    @cached_property
    def _shapes_at_double_size(self) -> dict[Entry, Shape] | None:
        return self._infer_at(tuple(2 * side for side in self._search.usual))

    def _infer_at(self, size: Shape) -> dict[Entry, Shape] | None:
        """Return every shape in the graph at this image size, or None if the size does not fit."""
        try:
            return self._search.infer_shapes(size)
        except ShapeError:
            return None


def _get_network_fields(network: Network) -> dict[str, Any]:
    return {field.name: getattr(network, field.name) for field in fields(Network)}
