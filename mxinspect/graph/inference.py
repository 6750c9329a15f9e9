"""Shape inference: each operator's rules, applied both ways until nothing changes."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from mxinspect.errors import CheckpointError, ShapeError
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node, create_operator
from mxinspect.ops.attributes import Ints, parse
from mxinspect.ops.control import Foreach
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
        if isinstance(operator, Foreach):
            demanded, results = _through_body(operator, current(node.inputs))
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


def _through_body(loop: Foreach, inputs: list[Partial]) -> tuple[Sequence[Partial], list[Partial]]:
    """What one step of a loop demands of the loop's inputs, and the shapes of its outputs."""
    body = _body_of(loop.subgraphs[0])
    variables = [body.variables[place] for place in loop.places]
    seeds = zip(variables, loop.one_step(inputs), strict=True)
    found = infer_shapes(body, {node.name: shape for node, shape in seeds if shape})
    sequences = len(loop.in_data_locs)
    demanded = [None] * sequences + [found.get(Entry(node)) for node in variables[sequences:]]
    return demanded, loop.all_steps(inputs, [found.get(head) for head in body.heads])


def _body_of(subgraph: Mapping[str, Any]) -> Graph:
    """Variables are named by position, since a body's own names may repeat."""
    nodes: list[Node] = []

    def entries(references: Sequence[Sequence[int]]) -> tuple[Entry, ...]:
        return tuple(Entry(nodes[index], output) for index, output, *_ in references)

    try:
        for record in subgraph["nodes"]:
            op, attrs, inputs = record["op"], record.get("attrs", {}), entries(record["inputs"])
            if op == "null":
                nodes.append(Node(f"{record['name']}#{len(nodes)}", attrs=attrs))
            else:
                inner = create_operator(op, attrs, len(inputs), 1, record.get("subgraphs", ()))
                nodes.append(Node(record["name"], op, inner, attrs, inputs))
        return Graph(entries(subgraph["heads"]))
    except (TypeError, AttributeError):
        raise ShapeError("its subgraph is malformed") from None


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
