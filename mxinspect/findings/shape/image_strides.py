"""What a network's strides say about the size of its images."""

from collections.abc import Mapping

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.graph.node import Entry, Node
from mxinspect.types import Shape


def trunk(checkpoint: Checkpoint, node: Node) -> list[Node]:
    """The way back from a node to an input, by the first source of each that depends on one."""
    path = [node]
    while sources := [e.node for e in path[-1].read_inputs if e.node in checkpoint.varying]:
        path.append(sources[0])
    return path


def total_stride(checkpoint: Checkpoint, node: Node) -> float:
    """How many pixels of the image lie between two positions of a node's maps."""
    stride = 1.0
    for step in trunk(checkpoint, node):
        if step.operator and (window := step.operator.window) and window.stride:
            stride *= window.stride[-1]
    return stride


def without_remainder(checkpoint: Checkpoint, shapes: Mapping[Entry, Shape]) -> Shape | None:
    """The nearest spatial size that gives the same last map, and of which every pixel is read.

    None if that is so already.
    """
    path = trunk(checkpoint, checkpoint.graph.heads[0].node)
    windows = [(node, w) for node in path if node.operator and (w := node.operator.window)]
    sizes, is_wasteful = None, False
    for node, window in windows:
        before, after = (shapes.get(entry, ())[2:] for entry in (node.inputs[0], Entry(node)))
        pads = node.setting("pad") or (0,) * len(after)
        if (
            not len(before) == len(after) == len(pads) == len(window.stride)
            or min(window.stride) < 1
        ):
            return None
        tight = []
        for size, count, wanted, extent, stride, pad in zip(
            before, after, sizes or after, window.extent, window.stride, pads, strict=True
        ):
            is_wasteful |= extent >= stride and size > (count - 1) * stride + extent - pad
            last_read = (wanted - 1) * stride + max(extent, stride) - pad
            tight.append(int(min(max(wanted * stride, last_read - pad), last_read)))
        sizes = tuple(tight)
    return sizes if is_wasteful else None
