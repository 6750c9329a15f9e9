"""Comparing a network's layers with a file's arrays, cheaply enough to try many networks."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from mxinspect.architectures.keys import Keys
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from mxinspect.ops.shapes import format_shape
from mxinspect.types import Shape

INPUT = "data"


class Tolerance(IntEnum):
    """How much a file may differ from the published network before the match is abandoned."""

    NONE = 0
    """Only in its classes and its input's channels."""
    SIZES = 1
    """In its widths and depths too."""
    ANY = 2
    """In anything. This serves only to list the differences."""


class MismatchError(Exception):
    """Raised when the file does not hold the network that is being tried."""


class Step(NamedTuple):
    name: str
    op: str
    inputs: tuple[str, ...]
    attrs: Mapping[str, object]


@dataclass
class Sketch:
    """The layers of one candidate network, and how the file's arrays differ from them."""

    keys: Keys
    tolerance: Tolerance
    steps: list[Step] = field(default_factory=list)
    channels: int = 3
    wanted: dict[str, Shape] = field(default_factory=dict)
    """The arrays that the steps read."""
    classifier: set[str] = field(default_factory=set)
    optional_keys: list[str] = field(default_factory=list)
    """The file's arrays that the published network also stores, but never reads."""
    faults: dict[str, str] = field(default_factory=dict)
    """A description of each difference from the file, by key or layer."""
    other_depths: float = 0.0
    other_widths: float = 0.0
    ranks: Counter[str] = field(default_factory=Counter)
    outputs: list[str] = field(default_factory=list)
    """The steps that are the graph's outputs. With none, that is the last step."""
    marks: defaultdict[str, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))
    """Attributes that describe a step or an array and compute nothing, by its name."""
    classes: int = 0
    """How many classes or joints a detector, a segmenter or a pose network has."""

    def require_array(self, key: str, shape: Shape) -> str:
        """Record an array that the network reads, check its stored shape, and return its key."""
        self.wanted[key] = shape
        found = self.keys.shapes.get(key)
        if found is None:
            self.add_fault(key, "is missing")
        elif found != shape:
            self.add_fault(key, f"is {format_shape(found)}, not {format_shape(shape)}")
        return key

    def get_stored_size(self, key: str, axis: int, usual: int) -> int:
        """Return one axis of a stored array's shape, or `usual` if the file lacks it."""
        shape = self.keys.shapes.get(key, ())
        return shape[axis] if len(shape) > axis and shape[axis] else usual

    def measure_deviation(self, found: int, usual: int) -> float:
        """Return the log distance of a size from the published one, if the tolerance allows any."""
        if found != usual and self.tolerance < Tolerance.SIZES:
            raise MismatchError
        return abs(math.log(found / usual))

    def add_fault(self, where: str, what: str) -> None:
        """Record a difference from the file, or raise MismatchError unless the tolerance is ANY."""
        if self.tolerance < Tolerance.ANY:
            raise MismatchError
        self.faults[where] = what

    @property
    def unused_keys(self) -> list[str]:
        known = {*self.wanted, *self.optional_keys}
        return [key for key in self.keys.shapes if key not in known]

    @property
    def distance(self) -> tuple[float, float]:
        """How far the file's depths and widths are from the published ones."""
        return self.other_depths, self.other_widths

    def build_graph(self, input_attrs: Mapping[str, str]) -> Graph:
        entries = {key: Entry(Node(key, attrs=self.marks[key])) for key in self.wanted}
        entries[INPUT] = Entry(Node(INPUT, attrs=input_attrs))
        for name, op, inputs, attrs in self.steps:
            sources = (entries[source] for source in inputs)
            entries[name] = Node.apply(op, name, *sources, **attrs, **self.marks[name])
        return Graph(tuple(entries[name] for name in self.outputs or [self.steps[-1].name]))
