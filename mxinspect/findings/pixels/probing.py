"""Running some of a network's layers on images that we generate."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.errors import CheckpointError, ShapeError, abridge
from mxinspect.findings.pixels.misfit import find_live_channels, read_stored_moments
from mxinspect.findings.shape.model_inputs import ModelInput
from mxinspect.graph.evaluation import lower_with_input
from mxinspect.graph.graph import Graph
from mxinspect.graph.inference import infer_shapes
from mxinspect.graph.node import Entry, Node
from mxinspect.graph.roles import Role
from mxinspect.ops.shapes import is_known
from mxinspect.types import Array, Arrays, Shape

_FRAMES = 4
_VALUE_COST = 40  # a layer writes one value in about the time of so many multiply-adds


@dataclass(frozen=True)
class LayerProbe:
    """The layers from an image input up to `heads`, bound to one input shape."""

    checkpoint: Checkpoint
    image: ModelInput
    heads: Sequence[Entry]
    shape: Shape
    graph: Graph
    shapes: Mapping[Entry, Shape]

    @classmethod
    def bind(
        cls,
        checkpoint: Checkpoint,
        image: ModelInput,
        heads: Sequence[Entry],
        count: int,
        size: tuple[int, int],
    ) -> "LayerProbe":
        """Return a probe for `count` images of this size, or for the batch that the graph fixes.

        Raise ShapeError if the layers do not take this size.
        """
        sizes = get_axis_sizes(image) | {"H": size[0], "W": size[1]}
        wanted = sizes | {"N": count, "T": min(sizes.get("T", 1), _FRAMES)}
        graph = checkpoint.graph.cut(heads)

        def bind_to(shape: Shape) -> "LayerProbe":
            shapes = infer_shapes(graph, {**checkpoint.shapes, image.name: shape})
            return cls(checkpoint, image, heads, shape, graph, shapes)

        try:
            return bind_to(tuple(wanted[axis] for axis in sizes))
        except ShapeError:
            return bind_to(tuple(sizes.values()))

    @property
    def cost(self) -> float:
        """The time that one image takes, in multiply-adds."""
        total = 0
        for node in self.graph.computed:
            if node.operator and is_known(output := self.shapes.get(Entry(node))):
                inputs = [self.shapes.get(entry, ()) for entry in node.inputs]
                total += node.operator.multiply_adds(inputs, output)
                total += _VALUE_COST * math.prod(output)
        return total / self.shape[0]

    def run(self, images: Array) -> list[Array]:
        """Return the value of each head for NCHW images. A clip repeats its image in each frame."""
        axes, batch = "".join(get_axis_sizes(self.image)), self.shape[0]
        fed = images[:, :, None] if "T" in axes else images.transpose(*map("NCHW".index, axes))
        results = []
        for start in range(0, len(fed), batch):
            rows = fed[np.arange(start, start + batch) % len(fed)].astype(np.float32, copy=False)
            rows = np.ascontiguousarray(np.broadcast_to(rows, self.shape))
            results.append(self._session(rows))
        return [np.concatenate(x) if x[1:] else x[0] for x in zip(*results, strict=True)]

    @cached_property
    def _session(self) -> Any:
        from mxinspect.engines.onnx_session import open_session, translate_errors  # slow to import

        name, stored = self.image.name, self.checkpoint.weights
        needed = {node.name for node in self.graph.computed if node.is_variable} - {name}
        if missing := sorted(needed.difference(stored)):
            raise CheckpointError(f"The checkpoint lacks {abridge(missing)}.")
        weights = {each: stored[each] for each in needed}
        weights |= _silence_dead_channels(self.checkpoint, self.graph)
        session = open_session(lower_with_input(self.graph, weights, name, self.shape), threads=1)
        return translate_errors()(lambda rows: session.run(None, {name: rows}))


def _silence_dead_channels(checkpoint: Checkpoint, graph: Graph) -> Arrays:
    """Return variances with which the channels that were constant in training stay constant.

    A generated image may activate such a channel, whose tiny variance would then amplify it.
    """
    variances = {}
    for node in graph.computed:
        if stored := read_stored_moments(checkpoint, node):
            variance = np.square(stored.deviation)
            is_dead = ~find_live_channels(stored) & (variance < (node.setting("eps") or 0) / 100)
            (entry,) = node.inputs_named(["moving_var"]).values()
            variances[entry.name] = np.where(is_dead, 1e20, variance).astype(np.float32)
    return variances


def get_axis_sizes(image: ModelInput) -> dict[str, int]:
    """Return the size of each axis of an input of images or clips, by its letter."""
    shape = image.shape or ()
    return dict(zip("NCTHW" if len(shape) == 5 else image.layout or "NCHW", shape, strict=True))


def list_image_layers(checkpoint: Checkpoint, image: ModelInput) -> Iterator[Node]:
    """Yield the layers that depend on this input and on no other, in the order of computing."""
    reached, mixed = set[Node](), set[Node]()
    for node in checkpoint.graph.computed:
        sources = [entry.node for entry in node.read_inputs]
        if node.is_variable and node.name == image.name:
            reached.add(node)
        elif (
            node.is_variable and checkpoint.roles[node.name] is not Role.WEIGHT
        ) or not mixed.isdisjoint(sources):
            mixed.add(node)
        elif not reached.isdisjoint(sources):
            reached.add(node)
            yield node
