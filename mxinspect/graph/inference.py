"""Shape inference: each operator's rules, applied forwards and backwards until nothing changes."""

from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial

from mxinspect.errors import CheckpointError, ShapeError
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from mxinspect.ops.attributes import Ints, parse
from mxinspect.ops.control import ControlFlow, InAndOutShapes
from mxinspect.ops.shapes import (
    UNKNOWN,
    Partial,
    PartialShapes,
    format_shape,
    from_legacy,
    is_known,
    require,
    unify,
)
from mxinspect.types import Shape


def infer_shapes(graph: Graph, given: Mapping[str, Partial]) -> dict[Entry, Shape]:
    """Infer every entry's shape from the variables' shapes in `given`, which override `__shape__`.

    An entry of unknown rank is absent from the result, and any size may be UNKNOWN. Raise
    ShapeError, naming the node, on a conflict.
    """
    shapes: dict[Entry, Shape] = {}
    for node in graph.variables:
        seed = given[node.name] if node.name in given else read_declared_shape(node, graph)
        if seed is not None:
            shapes[Entry(node)] = seed

    waiting = deque(graph.nodes)
    queued = set(waiting)
    while waiting:
        node = waiting.popleft()
        for entry in _apply_shape_rules(node, shapes):
            for neighbour in (entry.node, *graph.readers[entry.node]):
                if neighbour not in queued:
                    queued.add(neighbour)
                    waiting.append(neighbour)
        queued.remove(node)
    return shapes


def read_declared_shape(variable: Node, graph: Graph) -> Partial:
    """Return the shape in a variable's `__shape__` attribute, if it has one."""
    if "__shape__" not in variable.attrs:
        return None
    try:
        shape: Shape = parse(variable.attrs["__shape__"], Ints)
    except ValueError as error:
        raise CheckpointError(f"{variable} has a malformed __shape__: {error}.") from None
    return tuple(max(size, UNKNOWN) for size in shape) if graph.is_np_shape else from_legacy(shape)


def _apply_shape_rules(node: Node, shapes: dict[Entry, Shape]) -> list[Entry]:
    """Refine the shapes around one node, and return the entries that changed."""
    operator = node.operator
    if operator is None:
        return []
    outputs = [Entry(node, i) for i in range(len(node.suffixes))]

    def get_shapes(entries: Sequence[Entry]) -> list[Partial]:
        return [shapes.get(entry) for entry in entries]

    try:
        if isinstance(operator, ControlFlow):
            bodies = [partial(_infer_subgraph_shapes, body) for body in node.subgraphs]
            required, results = operator.infer_with_subgraphs(bodies, get_shapes(node.inputs))
            changed = _refine_shapes(shapes, node.inputs, required)
            return changed + _refine_shapes(shapes, outputs, results)
        required = operator.infer_input_shapes(get_shapes(node.inputs), get_shapes(outputs))
        changed = _refine_shapes(shapes, node.inputs, required)
        if all(is_known(shape) for shape in get_shapes(node.read_inputs)):
            inferred = operator.infer_shape(*get_shapes(node.inputs))
            results = inferred if isinstance(inferred, list) else [inferred]
            changed += _refine_shapes(shapes, outputs, results)
    # Invalid settings, such as a stride of 0, make a rule raise one of Python's own errors.
    except (ShapeError, ArithmeticError, LookupError, ValueError) as error:
        seen = f" on input {format_shape(shapes.get(node.inputs[0]))}" if node.inputs else ""
        misfit = ShapeError(f"Shapes do not fit at {node}{seen}: {_describe_error(error)}.")
        misfit.layer = str(node)
        raise misfit from None
    return changed


def infer_subgraph_shapes(body: Graph, variables: PartialShapes) -> dict[Entry, Shape]:
    """Infer the shapes in a subgraph, given those of its variables in order."""
    seeds = zip(body.variables, variables, strict=True)
    return infer_shapes(body, {node.name: shape for node, shape in seeds if shape is not None})


def _infer_subgraph_shapes(body: Graph, variables: PartialShapes) -> InAndOutShapes:
    found = infer_subgraph_shapes(body, variables)
    return [found.get(Entry(node)) for node in body.variables], [*map(found.get, body.heads)]


def _refine_shapes(
    shapes: dict[Entry, Shape], entries: Sequence[Entry], found: PartialShapes
) -> list[Entry]:
    """Merge newly found shapes into `shapes`, and return the entries that changed."""
    changed = []
    for entry, shape in zip(entries, found, strict=False):
        known = shapes.get(entry)
        if shape is None or shape == known:
            continue
        require(min(shape, default=0) >= UNKNOWN, f"{entry.name} would have a negative size")
        try:
            merged = unify([known, shape])
        except ShapeError:
            raise ShapeError(
                f"{entry.name} must be {format_shape(shape)} but is {format_shape(known)}"
            ) from None
        if merged is not None and merged != known:
            shapes[entry] = merged
            changed.append(entry)
    return changed


def _describe_error(error: Exception) -> str:
    """Return the message for a failed shape rule. A failure to unpack means a wrong rank."""
    wrong_rank = isinstance(error, ValueError) and "values to unpack" in str(error)
    return "the number of axes is wrong" if wrong_rank else str(error).removesuffix(".")
