"""Computing the receptive field of each layer."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from mxinspect.types import Shape

# These operators change the size of a map, but not its receptive field.
_TRIMMING = frozenset("Crop Pad slice slice_axis slice_like".split())


class _Field(NamedTuple):
    """A receptive field per spatial axis, in input pixels. It is empty before the first window."""

    size: tuple[float, ...] = ()
    step: tuple[float, ...] = ()


def find_receptive_fields(
    graph: Graph, shapes: Mapping[Entry, Shape], varying: set[Node]
) -> dict[Entry, Shape]:
    """Return the receptive field of each layer that is a map and sees only part of the input."""
    fields: dict[Node, _Field] = {}
    for node in graph.nodes:
        field = _Field() if node.is_variable else _propagate_field(node, fields, shapes, varying)
        if field is not None:
            fields[node] = field
    return {
        entry: tuple(map(math.ceil, field.size))
        for node, field in fields.items()
        if field.size and all(map(math.isfinite, field.size))
        for entry in node.visible
    }


def _propagate_field(
    node: Node, fields: Mapping[Node, _Field], shapes: Mapping[Entry, Shape], varying: set[Node]
) -> _Field | None:
    """Return a node's receptive field from those of its inputs, or None if it has none."""
    sources = [entry for entry in node.read_inputs if entry.node in varying]
    if node.op in _TRIMMING:
        sources = sources[:1]  # any other input supplies only its shape
    before, after = shapes.get(sources[0]) if sources else None, shapes.get(Entry(node))
    if not (node.operator and before and after) or any(e.node not in fields for e in sources):
        return None
    seen = [fields[entry.node] for entry in sources if fields[entry.node].size]
    field = _Field(
        tuple(map(max, zip(*(each.size for each in seen), strict=False))),
        tuple(map(min, zip(*(each.step for each in seen), strict=False))),
    )

    if window := node.operator.window:
        ones = (1.0,) * len(window.extent)
        axes = zip(field.size or ones, field.step or ones, window.extent, strict=False)
        return _Field(
            tuple(size + (extent - 1) * step for size, step, extent in axes),
            tuple(a * b for a, b in zip(field.step or ones, window.stride, strict=False)),
        )
    if len(after) < 3 or node.operator.time_axis is not None or node.setting("global_pool"):
        return None
    same_positions = before[2:] == after[2:] or before[:-1] == after[:-1]
    rearranged = math.prod(before) == math.prod(after)  # such as a channel shuffle
    return field if same_positions or rearranged or node.op in _TRIMMING else None
