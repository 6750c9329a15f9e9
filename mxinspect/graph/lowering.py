"""Translating a graph, at fixed shapes, into a Program."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from mxinspect.errors import UnsupportedError
from mxinspect.graph.graph import Graph
from mxinspect.graph.inference import infer_subgraph_shapes
from mxinspect.graph.node import Entry, Node
from mxinspect.ops.base import Operator, Target, Unknown, check_supported
from mxinspect.ops.shapes import is_known
from mxinspect.program.builder import Builder, Value
from mxinspect.program.program import Program
from mxinspect.types import Array, Shape

# Loops are unrolled, and an engine takes minutes to open a longer Program.
_MAX_STEPS = 100_000


class UnsupportedNodeError(UnsupportedError):
    """Raised for a node that cannot be translated to ONNX operators."""

    def __init__(self, node: Node, reason: object) -> None:
        super().__init__(f"Cannot compute {node}: {reason}.")
        self.node = node


def lower(
    graph: Graph,
    outputs: Mapping[str, Entry],
    shapes: Mapping[Entry, Shape],
    weights: Mapping[str, Array],
    dtypes: Mapping[str, np.dtype[Any]],
    builder: Builder | None = None,
) -> Program:
    """Translate a graph into a Program. Every variable is an input in `dtypes`, or in `weights`."""
    builder = builder or Builder()
    variables: dict[str, Value] = {}
    values: dict[Entry, Value] = {}
    for node in graph.computed:
        builder.layer = name = node.name
        if node.operator is None:
            if name not in variables:
                variables[name] = (
                    builder.input(name, dtypes[name], shapes[Entry(node)])
                    if name in dtypes
                    else builder.weight(name, weights[name])
                )
            values[Entry(node)] = variables[name]
            continue
        try:
            results = _lower_node(node, node.operator, builder, values, shapes)
        except UnsupportedError as error:
            raise UnsupportedNodeError(node, error) from None
        except (ArithmeticError, LookupError, MemoryError, ValueError) as error:
            raise UnsupportedNodeError(node, f"its attributes are invalid ({error})") from error
        for entry, value in results.items():
            label = graph.labels.get(entry)
            values[entry] = builder.label(value, label) if label else value
    return builder.finish({name: _get_value(entry, values) for name, entry in outputs.items()})


def _lower_node(
    node: Node,
    operator: Operator,
    builder: Builder,
    values: Mapping[Entry, Value],
    shapes: Mapping[Entry, Shape],
) -> dict[Entry, Value]:
    """Record the ONNX operators for one node, and return its outputs."""
    if isinstance(operator, Unknown):
        raise UnsupportedError("mxinspect does not know this operator")
    if not operator.is_lowered:
        raise UnsupportedError("only MXNet itself can compute this operator")
    check_supported(
        not operator.unrecognised_attrs, f"the attribute {', '.join(operator.unrecognised_attrs)}"
    )
    unread = node.inputs_named(operator.unread_inputs)
    inputs = [
        None if index in unread else _get_value(entry, values)
        for index, entry in enumerate(node.inputs)
    ]
    outputs = (Entry(node, i) for i in range(len(node.suffixes)))
    known = list(takewhile(lambda entry: is_known(shapes.get(entry)), outputs))
    check_supported(known, "an output whose shape cannot be inferred")
    bodies = [partial(_lower_subgraph, body, builder) for body in node.subgraphs]
    builder.sources = [value for value in inputs if value]
    results = operator.lower(Target(builder, [shapes[entry] for entry in known], bodies), *inputs)
    listed = [results] if isinstance(results, Value) else results
    return {entry: value.shaped(shapes[entry]) for entry, value in zip(known, listed, strict=False)}


def _lower_subgraph(body: Graph, builder: Builder, variables: Sequence[Value]) -> list[Value]:
    """Record the ONNX operators for one run of a subgraph, and return its heads."""
    check_supported(builder.step_count < _MAX_STEPS, f"a loop of over {_MAX_STEPS:,} operations")
    shapes = infer_subgraph_shapes(body, [value.shape for value in variables])
    values = dict(zip(map(Entry, body.variables), variables, strict=True))
    for node in body.computed:
        if node.operator:
            try:
                values |= _lower_node(node, node.operator, builder, values, shapes)
            except UnsupportedError as error:
                raise UnsupportedError(f"at {node}, {error}") from None
    return [_get_value(head, values) for head in body.heads]


def _get_value(entry: Entry, values: Mapping[Entry, Value]) -> Value:
    """Return the Value of an entry, or raise UnsupportedError if inference has none."""
    check_supported(entry in values, f"{entry.name}, an output that is computed only in training,")
    return values[entry]
