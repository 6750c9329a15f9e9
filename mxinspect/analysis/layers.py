"""The rows of `mxinspect layers`."""

from dataclasses import dataclass

from mxinspect.findings.inputs import find_inputs
from mxinspect.graph.inference import infer_shapes
from mxinspect.model import Model
from mxinspect.types import Shape, ShapeOption


@dataclass(frozen=True)
class Layer:
    name: str
    """What to pass as the layer."""
    operator: str
    shape: Shape | None


def list_layers(model: Model, shape: ShapeOption = None) -> list[Layer]:
    graph = model._graph
    given = {name: array.shape for name, array in model._checkpoint.weights.items()}
    given |= {found.name: found.shape for found in find_inputs(model, shape) if found.shape}
    shapes = infer_shapes(graph, given)
    return [
        Layer(graph.labels[entry], entry.node.op, shapes.get(entry))
        for entry in graph.internals
        if not entry.node.is_variable
    ]
