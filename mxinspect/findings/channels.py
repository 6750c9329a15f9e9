"""Which axis of a layer holds its channels."""

from collections.abc import Mapping

from mxinspect.graph.node import Entry
from mxinspect.types import Shape


def find_channel_axis(entry: Entry, shapes: Mapping[Entry, Shape], batch_axis: int) -> int | None:
    """Follow the layer back to the operator that made its features, such as a convolution."""
    shape, source = shapes.get(entry, ()), entry
    rearranged = False
    while (operator := source.node.operator) and operator.channel_axis is None:
        inputs = source.node.read_inputs
        if not inputs:
            return None
        before, after = shapes.get(inputs[0], ()), shapes.get(source, ())
        rearranged |= source.node.op in ("transpose", "SwapAxis") or len(before) != len(after)
        source = inputs[0]

    made = shapes.get(source)
    if operator is None or operator.channel_axis is None or not made:
        return None
    if not rearranged:
        axis = operator.channel_axis % len(made)
        return None if axis == batch_axis else axis
    count = made[operator.channel_axis]
    matching = [axis for axis, size in enumerate(shape) if size == count and axis != batch_axis]
    return matching[0] if len(matching) == 1 else None
