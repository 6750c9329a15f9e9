"""Inferring the properties of an input from the first layers that read it."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.graph.graph import Graph
from mxinspect.graph.inference import read_declared_shape
from mxinspect.graph.node import Entry, Node
from mxinspect.ops.base import SameShape
from mxinspect.ops.reshape import Reshaping
from mxinspect.types import Shape

ImageLayout = Literal["NCHW", "NHWC"]

_SWAPS = ("transpose", "SwapAxis", "_np_transpose", "_npi_transpose")
_LENGTHS = ("sequence_length", "length", "valid_length", "data_lengths")
_KEEP_AXES = ("Embedding", "Concat", "BatchNorm", "LayerNorm", "LeakyReLU", "broadcast_")


@dataclass(frozen=True)
class Stem:
    """The path from an input to the first layer that has a weight matrix or kernel."""

    path: list[Node]
    layer: Node
    weight: Shape
    """The weight's stored or declared shape, or () if it has neither."""

    @property
    def spatial_rank(self) -> int:
        """The number of axes that the layer convolves: 2 for images, 0 for no convolution."""
        window = self.layer.operator.window if self.layer.operator else None
        return len(window.extent) if window else 0

    @property
    def is_embedding_lookup(self) -> bool:
        return "embedding" in self.layer.op.lower()

    @property
    def input_width(self) -> int | None:
        """The number of channels or features that the weight requires of the input, if known."""
        if len(self.weight) < 2 or self.is_embedding_lookup:
            return None
        if self.layer.op == "Deconvolution":
            width = self.weight[0]
        else:
            axis = -1 if self.layer.setting("channels_last") else 1
            width = self.weight[axis] * (self.layer.setting("num_group") or 1)
        return width * self.slice_count if width > 0 and self.slice_count > 0 else None

    @property
    def slice_count(self) -> int:
        """The number of parts that axis 1 is split into, as for patches stacked as channels."""
        cuts = (n for n in self.path if n.op == "SliceChannel" and n.setting("axis") == 1)
        return math.prod(node.setting("num_outputs") for node in cuts)

    @property
    def has_channels_last(self) -> bool:
        last = self.spatial_rank + 1
        position = last
        for node in self.path:
            position = _track_axis(position, node, last + 1)
        return position == (last if self.layer.setting("channels_last") else 1)


def find_stem(checkpoint: Checkpoint, variable: Node) -> Stem | None:
    """Return the path from an input variable to the first weighted layer that reads it."""
    graph = checkpoint.graph
    for node, trace in _walk_forwards(graph, variable, lambda node: True):
        for entry in node.inputs_named(["weight"]).values():
            if (
                node.inputs[0].node in checkpoint.input_dependent_nodes
                and entry.node is not variable
            ):
                weight = checkpoint.shapes.get(entry.name) or read_declared_shape(entry.node, graph)
                return Stem(trace(), node, weight or ())
    return None


def holds_lengths(graph: Graph, variable: Node) -> bool:
    """Return whether an input gives the length of each sequence in a batch."""
    sources = {variable}
    for node, _ in _walk_forwards(graph, variable, _passes_lengths_on):
        if any(entry.node in sources for entry in node.inputs_named(_LENGTHS).values()):
            return True
        if _passes_lengths_on(node):
            sources.add(node)
    return False


def _passes_lengths_on(node: Node) -> bool:
    """Return whether a node has one input, or only broadcasts it by adding zeros, as BERT does."""
    if node.op == "broadcast_add":
        return any(map(_holds_zeros, node.inputs))
    return len(node.inputs) == 1


def _holds_zeros(entry: Entry) -> bool:
    node = entry.node
    while isinstance(node.operator, Reshaping):
        node = node.inputs[0].node
    return node.op == "zeros_like"


def find_batch_axis(graph: Graph, variable: Node) -> int:
    """Return an input's batch axis: 1 for time-major data or a fused RNN's state, otherwise 0."""
    for reader in graph.readers[variable]:
        if any(e.node is variable for e in reader.inputs_named(["state", "state_cell"]).values()):
            return 1
    for node, trace in _walk_forwards(graph, variable, _preserves_axes):
        if node.operator and node.operator.time_axis is not None:
            path, position = trace(), 0
            if node.inputs[0].node is not (path[-1] if path else variable):
                continue  # the variable holds the sequence lengths, not the data
            for step in path:
                position = _track_axis(position, step, 3)
            return int(position == node.operator.time_axis)
    return 0


def _preserves_axes(node: Node) -> bool:
    """Return whether a node keeps or only swaps its input's axes, so that they can be traced."""
    return (
        isinstance(node.operator, SameShape)
        or node.op.startswith(_KEEP_AXES + _SWAPS)
        or node.setting("flatten") is False
    )


def _track_axis(axis: int, node: Node, rank: int) -> int:
    """Return the position that an axis of a node's input has in the node's output."""
    if node.op not in _SWAPS:
        return axis
    if node.op == "SwapAxis":
        first, second = node.setting("dim1") % rank, node.setting("dim2") % rank
        return int({first: second, second: first}.get(axis, axis))
    axes = node.setting("axes") or range(rank)[::-1]
    order = [each % len(axes) for each in axes]
    return order.index(axis) if axis in order else axis


def _walk_forwards(
    graph: Graph, variable: Node, passes: Callable[[Node], bool]
) -> Iterator[tuple[Node, Callable[[], list[Node]]]]:
    """Yield the nodes reached through those that `passes` accepts, each with a path getter."""
    parents: dict[Node, Node] = {}

    def trace_path() -> list[Node]:
        path = [parents[node]]
        while path[-1] is not variable:
            path.append(parents[path[-1]])
        return path[-2::-1]

    waiting = deque([variable])
    while waiting:
        source = waiting.popleft()
        for node in graph.readers[source]:
            if node not in parents:
                parents[node] = source
                yield node, trace_path
                if passes(node):
                    waiting.append(node)
