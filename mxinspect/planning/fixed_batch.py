"""Finding the batch size that training left in a graph, as in `Reshape(32, -1)`."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from mxinspect.engines.network import Network
from mxinspect.errors import ShapeError
from mxinspect.graph.graph import Graph
from mxinspect.ops.shapes import Partial, is_known
from mxinspect.types import Shape

_SHAPE_SETTINGS = ("shape", "target_shape", "newshape")
_LARGEST_BATCH, _MOST_TRIES = 4096, 48


def find_fixed_batch(network: Network) -> Network | None:
    """Return the network at the batch size that its graph fixes, if its own does not fit."""
    if not network.feeds or _has_rows(network):
        return None
    with_steps = []
    for rows in islice(dict.fromkeys(_list_batch_sizes(network)), _MOST_TRIES):
        feeds = {name: replace(f, shape=f.shape_at(rows)) for name, f in network.feeds.items()}
        if _has_rows(other := replace(network, feeds=feeds)) and other.trial_shapes is None:
            return other
        if _list_output_shapes(other):
            with_steps.append(other)
    # An output of shape (steps × batch, n) does not show the batch size, but only one size fits.
    return with_steps[0] if len(with_steps) == 1 and not _list_output_shapes(network) else None


def _has_rows(network: Network) -> bool:
    """Return whether the shapes fit, and every output has an axis of the batch size."""
    shapes = _list_output_shapes(network)
    return bool(shapes) and all(network.rows in shape for shape in shapes if is_known(shape))


def _list_output_shapes(network: Network) -> list[Partial]:
    """Return the shape of each output, or none if the shapes do not fit."""
    try:
        return [network.shapes.get(head) for head in network.graph.heads]
    except ShapeError:
        return []


def _list_batch_sizes(network: Network) -> Iterator[int]:
    """Yield candidate batch sizes: those in the graph, leading ones first, then their divisors."""
    # A size in the graph may be the batch size times the number of steps.
    shapes = [*_list_shapes_in_attributes(network.graph), *_list_constant_shapes(network)]
    leading = [shape[0] for shape in shapes if shape]
    sizes = dict.fromkeys(n for n in (*leading, *(n for s in shapes for n in s[1:])) if n > 1)
    yield from (size for size in sizes if size <= _LARGEST_BATCH)
    common = math.lcm(*islice(sizes, _MOST_TRIES))
    yield from (rows for rows in range(1, _LARGEST_BATCH + 1) if common % rows == 0)


def _list_shapes_in_attributes(graph: Graph) -> Iterator[Shape]:
    for node in graph.computed:
        yield from filter(None, map(node.setting, _SHAPE_SETTINGS))
        if node.op == "SliceChannel" and node.setting("axis") == 0:
            yield (node.setting("num_outputs"),)


def _list_constant_shapes(network: Network) -> Iterator[Shape]:
    """Yield the shapes of stored arrays that are not weights, such as a constant for a batch."""
    for node in network.graph.computed:
        if node.operator and not node.operator.weights:
            names = (entry.name for entry in node.inputs if entry.node.is_variable)
            yield from (network.weights[name].shape for name in names if name in network.weights)
