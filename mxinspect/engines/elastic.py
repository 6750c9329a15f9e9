"""`ElasticNetwork`: a Network whose one input takes images of any height and width."""

from __future__ import annotations

import sys
from bisect import bisect_left
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from mxinspect.engines.network import Feed, Network
from mxinspect.errors import ShapeError, UnsupportedError
from mxinspect.graph.lowering import lower
from mxinspect.graph.node import Entry
from mxinspect.ops.shapes import is_known, resized
from mxinspect.program.elastic import ElasticBuilder, with_any_size
from mxinspect.program.program import Program
from mxinspect.types import Shape

# Added to the smallest side. They leave every kind of remainder, and the last exposes any bound.
_TRIALS = ((0, 0), (1, 130), (67, 5), (254, 35), (169, 400), (472, 223), (108, 314), (4115, 4252))
_GRAINS = (1, 2, 4, 8, 16, 32, 64, 128)


@dataclass(frozen=True, eq=False, repr=False)
class ElasticNetwork(Network):
    """Its feed has a usual size. If no Program suits all sizes, it has the one for that."""

    height_axis: int = 1
    """The width's comes next."""

    @classmethod
    def of(cls, network: Network, height_axis: int) -> ElasticNetwork:
        return cls(**_fields_of(network), height_axis=height_axis)

    @cached_property
    def fixed_rows(self) -> int | None:
        return self.at_its_size.fixed_rows

    @cached_property
    def program(self) -> Program:
        return self.elastic_program or self.at_its_size.program

    @cached_property
    def at_its_size(self) -> Network:
        return Network(**_fields_of(self))

    @cached_property
    def elastic_program(self) -> Program | None:
        dtypes = {name: feed.dtype for name, feed in self.feeds.items()}
        trials = []
        with suppress(UnsupportedError):
            for shapes in self._sizing[2]:
                builder = ElasticBuilder()
                program = lower(self.graph, self.outputs, shapes, self.weights, dtypes, builder)
                trials.append((builder, program))
            return with_any_size(trials) if trials else None
        return None

    @property
    def takes_other_sizes(self) -> bool:
        return self._doubled is not None

    @property
    def varying_outputs(self) -> list[str]:
        """Those whose shape follows the size of the image."""
        larger = self._doubled or self.shapes
        return [name for name, e in self.outputs.items() if larger.get(e) != self.shapes.get(e)]

    @property
    def sides(self) -> range:
        """The heights and widths that `elastic_program` is known to take."""
        grain, smallest, _ = self._sizing
        return range(smallest, sys.maxsize, grain)

    def fits(self, height: int, width: int) -> bool:
        """Whether MXNet would take an image of this size. Most sizes cost nothing to check."""
        grain, smallest, trials = self._sizing
        is_usual = (
            trials and not (height % grain or width % grain) and min(height, width) >= smallest
        )
        return bool(is_usual or self._shapes_at(height, width))

    def accepts(self, shapes: Mapping[str, Shape]) -> bool:
        """For a size that `fits`."""
        (shape,) = shapes.values()
        is_covered = all(int(side) in self.sides for side in shape[self.height_axis :][:2])
        return (is_covered and self.elastic_program is not None) or super().accepts(shapes)

    def __reduce__(self) -> tuple[Any, ...]:
        return ElasticNetwork.of, (self.at_its_size, self.height_axis)

    @property
    def _feed(self) -> Feed:
        (feed,) = self.feeds.values()
        return feed

    @cached_property
    def _doubled(self) -> dict[Entry, Shape] | None:
        height, width = self._feed.shape[self.height_axis :][:2]
        return self._shapes_at(2 * height, 2 * width)

    @cached_property
    def _sizing(self) -> tuple[int, int, list[dict[Entry, Shape]]]:
        """What sides must be multiples of, the smallest, and the shapes at several such sizes."""
        usual = max(self._feed.shape[self.height_axis :][:2])
        for grain in _GRAINS:
            sides = range(grain, usual + grain, grain)
            place = bisect_left(sides, True, key=lambda side: bool(self._shapes_at(side, side)))
            smallest, trials = sides[min(place, len(sides) - 1)], []
            for rows, (down, across) in enumerate(_TRIALS, 2):
                size = smallest + down * grain, smallest + across * grain
                if not (shapes := self._shapes_at(*size, self.fixed_rows or rows)):
                    break
                trials.append(shapes)
            else:
                return grain, smallest, trials
        return 1, usual, []

    def _shapes_at(self, height: int, width: int, rows: int = 0) -> dict[Entry, Shape] | None:
        shape = self._feed.shape_at(rows or self.rows)
        shape = resized(resized(shape, self.height_axis, height), self.height_axis + 1, width)
        try:
            shapes = self._infer(dict.fromkeys(self.feeds, shape))
        except ShapeError:
            return None
        found = [shapes.get(head) for head in self.graph.heads]
        return shapes if all(is_known(each) and all(each) for each in found) else None


def _fields_of(network: Network) -> dict[str, Any]:
    return {field.name: getattr(network, field.name) for field in fields(Network)}
