"""Finding stored weights whose shapes the graph does not allow."""

from collections.abc import Sequence

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.findings.shape.model_inputs import ModelInput, Origin
from mxinspect.graph.inference import infer_shapes
from mxinspect.graph.node import Entry, Node
from mxinspect.ops.shapes import format_shape, is_known
from mxinspect.types import Shape


def describe_misfit(name: str, found: Shape, needed: Shape) -> str:
    return f"{name} is {format_shape(found)}, but the model needs {format_shape(needed)}."


def find_misshapen_weights(
    checkpoint: Checkpoint, inputs: Sequence[ModelInput]
) -> dict[str, Shape]:
    """Return the shape that the graph needs for each stored array that has another.

    If an input's shape is our guess, only differences that no other guess could remove are
    returned. Raise ShapeError if the inputs do not fit the graph itself.
    """
    graph, stored = checkpoint.graph, checkpoint.shapes
    needed = infer_shapes(graph, {found.name: found.shape for found in inputs})
    is_guess = any(found.origin is Origin.GUESSED for found in inputs)

    def is_certain(variable: Node, wanted: Shape) -> bool:
        """Return whether a layer's own settings, and not the input, contradict the weight."""
        shape, readers = stored[variable.name], graph.readers[variable]
        if any(node.setting("num_filter") for node in readers):
            return True
        is_dense = any(node.setting("num_hidden") for node in readers)
        return len(shape) != len(wanted) or (is_dense and shape[0] != wanted[0])

    return {
        node.name: wanted
        for node in graph.variables
        if is_known(wanted := needed.get(Entry(node)))
        and stored.get(node.name, wanted) != wanted
        and (not is_guess or is_certain(node, wanted))
    }
