"""A few layers of a graph as a NumPy function."""

from collections.abc import Callable, Mapping

import numpy as np

from mxinspect.graph.graph import Graph
from mxinspect.graph.inference import infer_shapes
from mxinspect.graph.lowering import lower
from mxinspect.program.evaluate import evaluate
from mxinspect.types import Array, Shape


def build_numpy_function(
    graph: Graph, stored: Mapping[str, Array], data: str, shape: Shape
) -> Callable[[Array], list[Array]]:
    """Return a NumPy function from the input `data` to the graph's heads."""
    # This may raise KeyError, ShapeError or UnsupportedError.
    names = [node.name for node in graph.variables if node.name != data]
    weights = {name: stored[name].astype(np.float32) for name in names}
    shapes = infer_shapes(graph, {name: x.shape for name, x in weights.items()} | {data: shape})
    outputs = {str(place): head for place, head in enumerate(graph.heads)}
    program = lower(graph, outputs, shapes, weights, {data: np.dtype(np.float32)})
    return lambda array: [*evaluate(program, {data: array}).values()]
