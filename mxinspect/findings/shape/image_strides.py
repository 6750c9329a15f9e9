"""Relating a network's strides to the size of its images."""

import math
from collections.abc import Mapping

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.graph.node import Entry, Node
from mxinspect.ops.base import Window
from mxinspect.types import Shape


def find_main_path(checkpoint: Checkpoint, node: Node) -> list[Node]:
    """Return the path from a node back to a model input, by each node's first data input."""
    path = [node]
    while sources := [
        e.node for e in path[-1].read_inputs if e.node in checkpoint.input_dependent_nodes
    ]:
        path.append(sources[0])
    return path


def list_windows(checkpoint: Checkpoint, node: Node) -> list[tuple[Node, Window]]:
    """Return the sliding-window layers on the main path to a node, the nearest to it first."""
    path = find_main_path(checkpoint, node)
    return [(step, window) for step in path if step.operator and (window := step.operator.window)]


def total_stride(checkpoint: Checkpoint, node: Node) -> float:
    """Return the distance, in image pixels, between adjacent positions of a node's maps."""
    return math.prod(w.stride[-1] for _, w in list_windows(checkpoint, node) if w.stride)


def find_tight_size(checkpoint: Checkpoint, shapes: Mapping[Entry, Shape]) -> Shape | None:
    """Return the nearest image size that gives the same last map and leaves no pixel unread.

    Return None if the present size already leaves none.
    """
    sizes, has_unread_pixels = None, False
    for node, window in list_windows(checkpoint, checkpoint.graph.heads[0].node):
        before, after = (shapes.get(entry, ())[2:] for entry in (node.inputs[0], Entry(node)))
        pads = node.setting("pad") or (0,) * len(after)
        ranks = {len(each) for each in (before, after, pads, window.stride)}
        if len(ranks) > 1 or min(window.stride) < 1:
            return None
        tight = []
        for size, count, wanted, extent, stride, pad in zip(
            before, after, sizes or after, window.extent, window.stride, pads, strict=True
        ):
            has_unread_pixels |= extent >= stride and size > (count - 1) * stride + extent - pad
            last_read = (wanted - 1) * stride + max(extent, stride) - pad
            tight.append(int(min(max(wanted * stride, last_read - pad), last_read)))
        sizes = tuple(tight)
    return sizes if has_unread_pixels else None
