"""Finding the axis that holds a layer's channels."""

import math
from collections.abc import Mapping

from mxinspect.graph.node import Entry
from mxinspect.ops.layout import Permutation
from mxinspect.ops.reshape import Reshaping
from mxinspect.types import Shape


def find_channel_axis(entry: Entry, shapes: Mapping[Entry, Shape], batch_axis: int) -> int | None:
    """Return a layer's channel axis, traced from the operator that made it, or None if unknown."""
    path = [entry]
    while (operator := path[-1].node.operator) and operator.channel_axis is None:
        if not (inputs := path[-1].node.read_inputs):
            return None
        path.append(inputs[0])
    if operator is None or operator.channel_axis is None or not all(map(shapes.get, path)):
        return None

    source, *steps = reversed(path)
    axes = [operator.channel_axis % len(shapes[source])]
    for step in steps:
        if not (
            axes := _track_channels(axes, step, shapes[step.node.read_inputs[0]], shapes[step])
        ):
            return None
    return axes[0] if len(axes) == 1 and axes[0] != batch_axis else None


def _track_channels(axes: list[int], step: Entry, before: Shape, after: Shape) -> list[int]:
    """Return the axes that hold the channels after one operator, or [] if they are lost.

    The channels may span several axes for a while, as in a channel shuffle.
    """
    operator = step.node.operator
    if isinstance(operator, Permutation):
        return sorted(map(operator.get_axis_order(len(before)).index, axes))
    count = math.prod(before[axis] for axis in axes)
    if isinstance(operator, Reshaping) and before != after:
        outer = math.prod(before[: axes[0]])
        within = [
            axis
            for axis, size in enumerate(after)
            if size > 1 and outer < math.prod(after[: axis + 1]) <= outer * count
        ]
        whole = math.prod(after[axis] for axis in within) == count
        return within if whole and count == math.prod(before[axes[0] : axes[-1] + 1]) else []
    if len(before) == len(after):
        return axes
    matching = [axis for axis, size in enumerate(after) if size == count]
    return matching if len(matching) == 1 == before.count(count) else []
