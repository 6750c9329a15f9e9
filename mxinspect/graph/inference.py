"""Shape inference: each operator's rules, applied both ways until nothing changes."""

from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial

from mxinspect.errors import CheckpointError, ShapeError
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from mxinspect.ops.attributes import Ints, parse
from mxinspect.ops.control import ControlFlow, Shapes
from mxinspect.ops.shapes import UNKNOWN, Partial, from_legacy, is_known, require, show, unify
from mxinspect.types import Shape


def infer_shapes(graph: Graph, given: Mapping[str, Partial]) -> dict[Entry, Shape]:
    """All that follows from the shapes `given` by variable name, which override `__shape__`.

    An entry of unknown rank is absent from the result, and any size may be UNKNOWN.
    Raises ShapeError, naming the node, on a conflict.
    """
    shapes: dict[Entry, Shape] = {}
    for node in graph.variables:
        seed = given[node.name] if node.name in given else declared_shape(node, graph)
        if seed is not None:
            shapes[Entry(node)] = seed

    waiting = deque(graph.nodes)
    queued = set(waiting)
    while waiting:
        node = waiting.popleft()
        changed = _apply_rules(node, shapes)
        for entry in changed:
            for neighbour in (entry.node, *graph.readers[entry.node]):
                if neighbour not in queued:
                    queued.add(neighbour)
                    waiting.append(neighbour)
        queued.remove(node)
    return shapes


def declared_shape(variable: Node, graph: Graph) -> Partial:
    if "__shape__" not in variable.attrs:
        return None
    try:
        shape: Shape = parse(variable.attrs["__shape__"], Ints)
    except ValueError as error:
        raise CheckpointError(f"{variable} has a malformed __shape__: {error}.") from None
    return tuple(max(size, UNKNOWN) for size in shape) if graph.is_np_shape else from_legacy(shape)


def _apply_rules(node: Node, shapes: dict[Entry, Shape]) -> list[Entry]:
    """Refine the shapes around one node, and return the entries that changed."""
    operator = node.operator
    if operator is None:
        return []
    outputs = [Entry(node, i) for i in range(len(operator.outputs) + len(operator.hidden))]

    def current(entries: Sequence[Entry]) -> list[Partial]:
        return [shapes.get(entry) for entry in entries]

    try:
        if isinstance(operator, ControlFlow):
            bodies = [partial(_through_body, body) for body in node.subgraphs]
            demanded, results = operator.infer_through(bodies, current(node.inputs))
            return _refine(shapes, node.inputs, demanded) + _refine(shapes, outputs, results)
        demanded = operator.infer_inputs(current(node.inputs), current(outputs))
        changed = _refine(shapes, node.inputs, demanded)
        if all(is_known(shape) for shape in current(node.read_inputs)):
            inferred = operator.infer(*current(node.inputs))
            changed += _refine(
                shapes, outputs, inferred if isinstance(inferred, list) else [inferred]
            )
    # A rule given senseless settings, such as a stride of 0, fails in Python's own words.
    except (ShapeError, ArithmeticError, LookupError, ValueError) as error:
        seen = f" on input {show(shapes.get(node.inputs[0]))}" if node.inputs else ""
        raise ShapeError(f"Shapes do not fit at {node}{seen}: {_plainly(error)}.") from None
    return changed


def infer_body(body: Graph, variables: Shapes) -> dict[Entry, Shape]:
    """The shapes in a subgraph, given those of its variables in order."""
    seeds = zip(body.variables, variables, strict=True)
    return infer_shapes(body, {node.name: shape for node, shape in seeds if shape is not None})


def _through_body(body: Graph, variables: Shapes) -> tuple[Shapes, Shapes]:
    found = infer_body(body, variables)
    return [found.get(Entry(node)) for node in body.variables], [*map(found.get, body.heads)]


def _refine(
    shapes: dict[Entry, Shape], entries: Sequence[Entry], found: Sequence[Partial]
) -> list[Entry]:
    changed = []
    for entry, shape in zip(entries, found, strict=False):
        known = shapes.get(entry)
        if shape is None or shape == known:
            continue
        require(min(shape, default=0) >= UNKNOWN, f"{entry.name} would have a negative size")
        try:
            merged = unify([known, shape])
        except ShapeError:
            raise ShapeError(f"{entry.name} must be {show(shape)} but is {show(known)}") from None
        if merged is not None and merged != known:
            shapes[entry] = merged
            changed.append(entry)
    return changed


def _plainly(error: Exception) -> str:
    """Rules unpack the shapes they are given, which fails when the rank is wrong."""
    wrong_rank = isinstance(error, ValueError) and "values to unpack" in str(error)
    return "the number of axes is wrong" if wrong_rank else str(error).removesuffix(".")
