"""A network being laid over a file's arrays. It is cheap, so that many can be tried."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from mxinspect.architectures.keys import Keys
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from mxinspect.ops.shapes import show
from mxinspect.types import Shape

INPUT = "data"


class Leeway(IntEnum):
    """How far a file may stray from the published network before a sketch is given up."""

    NONE = 0
    """Only in its classes and its input's channels."""
    SIZES = 1
    """In its widths and depths too."""
    ANY = 2
    """In anything. Such a sketch only serves to list the differences."""


class Misfit(Exception):
    """The file is not this network."""


class Step(NamedTuple):
    name: str
    op: str
    inputs: tuple[str, ...]
    attrs: Mapping[str, object]


@dataclass
class Sketch:
    keys: Keys
    leeway: Leeway
    steps: list[Step] = field(default_factory=list)
    channels: int = 3
    wanted: dict[str, Shape] = field(default_factory=dict)
    """The arrays that the steps read."""
    classifier: set[str] = field(default_factory=set)
    spare: list[str] = field(default_factory=list)
    """Arrays that the network stores and never reads."""
    faults: dict[str, str] = field(default_factory=dict)
    """What is wrong, by the key or layer where it shows."""
    other_depths: float = 0.0
    other_widths: float = 0.0
    ranks: Counter[str] = field(default_factory=Counter)

    def take(self, key: str, shape: Shape) -> str:
        self.wanted[key] = shape
        found = self.keys.shapes.get(key)
        if found is None:
            self.fault(key, "is missing")
        elif found != shape:
            self.fault(key, f"is {show(found)}, not {show(shape)}")
        return key

    def size(self, key: str, axis: int, usual: int) -> int:
        """One size of a stored array. `take` reports an array that has none."""
        shape = self.keys.shapes.get(key, ())
        return shape[axis] if len(shape) > axis and shape[axis] else usual

    def stray(self, found: int, usual: int) -> float:
        if found != usual and self.leeway < Leeway.SIZES:
            raise Misfit
        return abs(math.log(found / usual))

    def fault(self, where: str, what: str) -> None:
        if self.leeway < Leeway.ANY:
            raise Misfit
        self.faults[where] = what

    @property
    def unused(self) -> list[str]:
        return [key for key in self.keys.shapes if key not in self.wanted and key not in self.spare]

    @property
    def distance(self) -> tuple[float, float]:
        return self.other_depths, self.other_widths

    def graph(self, input_attrs: Mapping[str, str]) -> Graph:
        entries = {key: Entry(Node(key)) for key in self.wanted}
        entries[INPUT] = Entry(Node(INPUT, attrs=input_attrs))
        for name, op, inputs, attrs in self.steps:
            entries[name] = Node.apply(op, name, *map(entries.__getitem__, inputs), **attrs)
        return Graph((entries[self.steps[-1].name],))
