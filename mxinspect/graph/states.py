"""The start states of recurrent layers, where a graph takes them as inputs."""

import re
from collections.abc import Collection, Mapping

from mxinspect.errors import ShapeError
from mxinspect.graph.graph import Graph, walk
from mxinspect.graph.inference import infer_shapes
from mxinspect.graph.node import Entry, Node
from mxinspect.ops.shapes import Partial, is_known, replace_axis
from mxinspect.types import Shape

_NAMES = re.compile(r"(^|_)(init(ial)?_(h|c|hidden|cell|state)|begin_state)(_?\d+)?$")
_SUMS = ("elemwise_add", "broadcast_add", "add_n")
_PRODUCTS = ("elemwise_mul", "broadcast_mul")
_GATING = (*_SUMS, "SliceChannel", "Activation", "sigmoid")


def find_states(graph: Graph) -> dict[Node, int]:
    """Return each variable that is the start state of a recurrent layer, with its batch axis."""
    states = {node: 0 for node in graph.variables if _NAMES.search(node.name)}
    readers = (layer for node in graph.variables for layer in graph.readers[node])
    first_steps = [layer for layer in readers if _is_first_recurrent_step(graph, layer)]
    states |= {layer.inputs[0].node: 0 for layer in first_steps}

    # No weight is applied to an LSTM's cell state. Only the first step's forget gate reads it.
    gates = set(walk(first_steps, lambda node: [n for n in graph.readers[node] if n.op in _GATING]))
    for product in {n for gate in gates for n in graph.readers[gate] if n.op in _PRODUCTS}:
        factors = (entry.node for entry in product.inputs)
        states |= {n: 0 for n in factors if n.is_variable and graph.readers[n] == [product]}

    for node in graph.nodes:
        slots = node.inputs_named(["state", "state_cell"]).values()
        states |= {entry.node: 1 for entry in slots if entry.node.is_variable}
    return states


def with_zero_states(graph: Graph, names: Collection[str], known: Mapping[str, Shape]) -> Graph:
    """Return the graph with zeros for these start states, given the other variables' shapes."""
    unknown: dict[str, Partial] = dict.fromkeys(names)  # __shape__ has the training batch size
    shapes = infer_shapes(graph, {**known, **unknown})
    zeros = {}
    for state, batch_axis in find_states(graph).items():
        if state.name in names:
            # As in MXNet's own cells, a batch size of 0 is inferred from the layers that read it.
            shape = replace_axis(_infer_state_shape(state, graph, shapes), batch_axis, 0)
            zeros[state.name] = Node.apply("_zeros", state.name, shape=shape).node
    return graph.rewrite_nodes(
        lambda node: zeros.get(node.name, node) if node.is_variable else node
    )


def _is_first_recurrent_step(graph: Graph, layer: Node) -> bool:
    """Return whether a layer applies an unrolled cell's hidden-to-hidden weight to a variable."""
    if layer.op not in ("FullyConnected", "Convolution") or not layer.inputs[0].node.is_variable:
        return False
    weight = layer.inputs[1].node
    if "h2h" in weight.name:
        return True
    steps = graph.readers[weight]
    return (
        len(steps) > 1
        and all(step is layer or not step.inputs[0].node.is_variable for step in steps)
        and all(reader.op in _GATING for reader in graph.readers[layer])
        and graph.downstream([layer]).issuperset(steps)
    )


def _infer_state_shape(state: Node, graph: Graph, shapes: Mapping[Entry, Shape]) -> Shape:
    if is_known(shape := shapes.get(Entry(state))):
        return shape
    for layer in graph.readers[state]:
        for weight in layer.inputs_named(["weight"]).values():
            # A step keeps the size of its maps, so only the channels differ from the gates'.
            if is_known(gates := shapes.get(Entry(layer))) and weight in shapes:
                return replace_axis(gates, 1, shapes[weight][1] * (layer.setting("num_group") or 1))
    raise ShapeError(f"The shape of the start state {state.name} is unknown. Pass it as an input.")
