"""`Network`: a cut of a model, bound to input shapes and ready for any engine."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any, Self

import numpy as np

from mxinspect.errors import ShapeError, UnsupportedError
from mxinspect.graph.graph import Graph
from mxinspect.graph.inference import infer_shapes
from mxinspect.graph.lowering import UnsupportedNodeError, lower
from mxinspect.graph.node import Entry, Node
from mxinspect.ops.shapes import is_known, replace_axis
from mxinspect.program.dynamic import with_dynamic_batch
from mxinspect.program.program import Program
from mxinspect.types import Array, Shape

# Trial batch sizes, compared to find what depends on the batch. The large one exposes limits.
TRIAL_ROWS = (2, 3, 257)


@dataclass(frozen=True)
class Feed:
    """The shape and type of one input of a Network."""

    shape: Shape
    batch_axis: int = 0
    dtype: np.dtype[Any] = np.dtype(np.float32)  # noqa: RUF009 (a dtype is immutable)

    @property
    def rows(self) -> int:
        """The batch size."""
        return self.shape[self.batch_axis]

    def shape_at(self, rows: int) -> Shape:
        """Return the shape for a batch of `rows`."""
        return replace_axis(self.shape, self.batch_axis, rows)


@dataclass(frozen=True, eq=False)
class Precision:
    """The number format to compute in, with its calibration if that is int8."""

    name: str = "fp32"
    ranges: Mapping[str, Sequence[float]] | None = None
    """The lowest and highest number seen in each quantised value."""
    gains: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """Factors that give the channels of some values equal ranges before quantisation."""
    cosines: Mapping[str, float] | None = None
    """The cosine similarity of each output to its fp32 result."""

    @property
    def needs_calibration(self) -> bool:
        return self.name == "int8" and self.ranges is None


FP32 = Precision()


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """A graph with its weights and the shapes of its inputs, which an engine can run."""

    graph: Graph
    names: tuple[str, ...]
    """The name under which each head of the graph is returned."""
    weights: Mapping[str, Array]
    feeds: Mapping[str, Feed]
    pinned: bool = False
    """Whether to accept only the feeds' own batch size, even if the graph would take others."""

    @property
    def outputs(self) -> dict[str, Entry]:
        return dict(zip(self.names, self.graph.heads, strict=True))

    @property
    def rows(self) -> int:
        """The batch size of the feeds."""
        return next((feed.rows for feed in self.feeds.values()), 1)

    @cached_property
    def input_dependent_nodes(self) -> set[Node]:
        """The nodes whose values depend on a feed."""
        fed = set()
        for node in self.graph.computed:
            is_feed = node.is_variable and node.name in self.feeds
            if is_feed or any(entry.node in fed for entry in node.read_inputs):
                fed.add(node)
        return fed

    @cached_property
    def shapes(self) -> dict[Entry, Shape]:
        """The shape of every entry, given the feeds as they are."""
        return self._infer_shapes(self.get_input_shapes())

    @cached_property
    def trial_shapes(self) -> dict[int, dict[Entry, Shape]] | None:
        """Every entry's shape at each of TRIAL_ROWS, or None if the batch size is fixed."""
        if self.pinned or {feed.rows for feed in self.feeds.values()} != {self.rows}:
            return None
        if any(
            node.operator.has_batch_range for node in self.input_dependent_nodes if node.operator
        ):
            return None  # a row must not depend on which others happen to share its batch
        try:
            trials = {rows: self._infer_shapes(self.get_input_shapes(rows)) for rows in TRIAL_ROWS}
        except ShapeError:
            return None
        return None if self._has_hardcoded_batch(trials) else trials

    @cached_property
    def fixed_rows(self) -> int | None:
        """The only batch size that an engine may be given, if there is just one."""
        if self.trial_shapes and (self.unsupported_reason or self._dynamic_program):
            return None
        return self.rows

    @cached_property
    def program(self) -> Program:
        """The lowered graph. Raises UnsupportedError if an operator has no lowering."""
        return self._dynamic_program or self._lower(self.shapes)

    @cached_property
    def unsupported_reason(self) -> UnsupportedError | None:
        """Why there is no Program, if there is none."""
        try:
            _ = self.program  # lowering is the only way to find out
        except UnsupportedError as error:
            return error
        return None

    def get_input_shapes(self, rows: int | None = None) -> dict[str, Shape]:
        """Return the shape of each input, for a batch of `rows` if that is given."""
        return {name: x.shape_at(rows) if rows else x.shape for name, x in self.feeds.items()}

    def count_rows(self, inputs: Mapping[str, Array]) -> int:
        """Return the batch size of these inputs."""
        return next((inputs[name].shape[x.batch_axis] for name, x in self.feeds.items()), 1)

    def with_shapes(self, shapes: Mapping[str, Shape]) -> Network:
        """Return a Network that takes inputs of exactly these shapes."""
        feeds = {name: replace(feed, shape=shapes[name]) for name, feed in self.feeds.items()}
        return replace(self, feeds=feeds, pinned=True)

    def check_shapes(self) -> Self:
        """Return this Network, or raise ShapeError if the feeds' shapes do not fit the graph."""
        _ = self.shapes
        return self

    def accepts(self, shapes: Mapping[str, Shape]) -> bool:
        """Return whether an engine for this Network can be fed arrays of these shapes."""
        if all(shapes[name] == feed.shape for name, feed in self.feeds.items()):
            return True
        name, first = next(iter(self.feeds.items()))
        if self.fixed_rows or len(shapes[name]) != len(first.shape):
            return False
        rows = shapes[name][first.batch_axis]
        return rows > 1 and all(shapes[n] == feed.shape_at(rows) for n, feed in self.feeds.items())

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the fields without the cached properties."""
        return Network, (self.graph, self.names, self.weights, self.feeds, self.pinned)

    @cached_property
    def _dynamic_program(self) -> Program | None:
        """A Program for any batch size, if there is one."""
        if self.trial_shapes is None:
            return None
        name, feed = next(iter(self.feeds.items()))
        programs = {rows: self._lower(shapes) for rows, shapes in self.trial_shapes.items()}
        return with_dynamic_batch(programs, name, feed.batch_axis)

    def _infer_shapes(self, inputs: Mapping[str, Shape]) -> dict[Entry, Shape]:
        stored = {name: array.shape for name, array in self.weights.items()}
        return infer_shapes(self.graph, {**stored, **inputs})

    def _lower(self, shapes: Mapping[Entry, Shape]) -> Program:
        dtypes = {name: feed.dtype for name, feed in self.feeds.items()}
        try:
            return lower(self.graph, self.outputs, shapes, self.weights, dtypes)
        except UnsupportedNodeError as error:
            layer = self._find_last_layer_before(error.node)
            advice = f" The last layer before it that can be extracted is {layer}." if layer else ""
            raise UnsupportedError(f"{error}{advice}") from None

    def _find_last_layer_before(self, node: Node) -> str | None:
        """Return the name of the last layer before `node` that has a batch axis."""
        rows, shapes = max((self.trial_shapes or {self.rows: self.shapes}).items())
        for earlier in reversed(self.graph.cut(node.read_inputs).computed):
            entry = Entry(earlier)
            if (
                earlier in self.input_dependent_nodes
                and not earlier.is_variable
                and rows in shapes.get(entry, ())
            ):
                return self.graph.labels[entry]
        return None

    def _has_hardcoded_batch(self, trials: Mapping[int, Mapping[Entry, Shape]]) -> bool:
        """Return whether a node such as Reshape(50, -1) mixes the rows of other batch sizes."""
        few, many = trials[TRIAL_ROWS[0]], trials[TRIAL_ROWS[-1]]
        for node in self.graph.computed:
            if not node.inputs:
                continue
            before, after = many.get(node.inputs[0]), many.get(Entry(node))
            if not (before and after and is_known(before) and is_known(after)):
                continue
            lost_batch_axis = before[0] == TRIAL_ROWS[-1] and TRIAL_ROWS[-1] not in after
            kept_elements = math.prod(before) == math.prod(after)
            if lost_batch_axis and kept_elements and after[0] == few[Entry(node)][0] == self.rows:
                return True
        return False


def detach_loss_labels(graph: Graph) -> Graph:
    """Replace each loss's label with a new variable, so that no label is computed or shaped."""
    numbers = count(1)

    def detach_labels(node: Node) -> Node:
        inputs = list(node.inputs)
        for index in node.inputs_named(node.operator.unread_inputs if node.operator else ()):
            inputs[index] = Entry(Node(f"unread_label{next(numbers)}"))
        return replace(node, inputs=tuple(inputs))

    return graph.rewrite_nodes(detach_labels)
