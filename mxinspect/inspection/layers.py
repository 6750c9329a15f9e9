"""The rows of `mxinspect layers`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.view import View
from mxinspect.errors import LayerError, ShapeError, abridge
from mxinspect.findings.shape.misshapen import find_misshapen_weights
from mxinspect.findings.shape.model_inputs import (
    ModelInput,
    Origin,
    find_inputs,
    warn_of_inferred_shapes,
)
from mxinspect.graph.inference import infer_shapes
from mxinspect.graph.node import Entry, Node
from mxinspect.graph.roles import Role
from mxinspect.inspection.receptive import find_receptive_fields
from mxinspect.notices import log
from mxinspect.ops.base import Operator, Unknown
from mxinspect.ops.control import ControlFlow
from mxinspect.ops.shapes import format_shape, is_known
from mxinspect.spelling import option
from mxinspect.text import format_count
from mxinspect.types import Shape, ShapeOption

COLUMNS = ("Layer", "Operator", "Output", "Params", "MACs", "Field")

_OPERATOR_WIDTH = 24
# For each geometric setting: its letter, and the default value, which is not shown.
_GEOMETRY = {"kernel": ("", 0), "stride": ("s", 1), "pad": ("p", 0), "dilate": ("d", 1)}


@dataclass(frozen=True)
class Layer:
    """One output of one operator. A number that depends on an unknown shape is None."""

    name: str
    """The name to pass as a layer."""
    operator: str
    settings: dict[str, Any]
    """The main settings, with their effective values."""
    shape: Shape | None
    parameters: int | None
    """Learned values, without running statistics. A shared weight counts where it is first used.

    A weight that other layers only prepare, as for a Gluon RNN, counts at the layer that uses it.
    """
    multiply_adds: int | None
    """The count for the whole batch."""
    receptive_field: Shape | None
    """In input pixels along each spatial axis. Also None if the layer sees the whole input."""


@dataclass(frozen=True)
class Totals:
    layers: int
    parameters: int | None
    multiply_adds: int | None

    @classmethod
    def of(cls, rows: Sequence[Layer]) -> "Totals":
        """Sum the layers, parameters and multiply-adds of these rows."""
        parameters = _sum_if_known(row.parameters for row in rows)
        return cls(len(rows), parameters, _sum_if_known(row.multiply_adds for row in rows))

    def __str__(self) -> str:
        counts = {
            "layer": self.layers,
            "parameter": self.parameters,
            "multiply-add": self.multiply_adds,
        }
        return ", ".join(
            f"? {noun}s" if count is None else format_count(count, noun)
            for noun, count in counts.items()
        )


def list_layers(view: View, shape: ShapeOption, match: str | None) -> list[Layer]:
    """Return the rows of the layers whose name or operator matches a glob, or of all layers."""
    inputs = find_inputs(view.checkpoint, shape)
    warn_of_inferred_shapes(inputs)
    rows = describe_layers(view, inputs)
    if match is None:
        return rows
    # Match case first, or else 'conv*' would match every Convolution, whatever its name.
    if matching := _select_layers(rows, match) or _select_layers(rows, match, ignore_case=True):
        return matching
    part = f"*{match.strip('*')}*"
    would_help = _select_layers(rows, part, ignore_case=True)
    advice = f" To match part of a name, try '{part}'." if would_help else ""
    raise LayerError(f"No layer matches {match}.{advice}")


def _select_layers(layers: list[Layer], pattern: str, ignore_case: bool = False) -> list[Layer]:
    """Return the layers whose name, with or without `_output`, or whose operator matches a glob."""

    def matches(text: str) -> bool:
        if ignore_case:
            return fnmatchcase(text.casefold(), pattern.casefold())
        return fnmatchcase(text, pattern)

    return [
        layer
        for layer in layers
        if any(map(matches, (layer.name, layer.name.removesuffix("_output"), layer.operator)))
    ]


def describe_layers(view: View, inputs: Sequence[ModelInput]) -> list[Layer]:
    """Return a Layer, with its shape and costs, for each output of each operator."""
    return describe_layers_at(view, infer_layer_shapes(view, inputs))


def describe_layers_at(view: View, inferred: Mapping[Entry, Shape]) -> list[Layer]:
    """Return what `describe_layers` does, for shapes that were already inferred."""
    checkpoint, graph = view.checkpoint, view.graph
    shapes = {entry: shape for entry, shape in inferred.items() if is_known(shape)}
    fields = find_receptive_fields(graph, shapes, checkpoint.input_dependent_nodes)
    uncounted = {n.name for n in graph.arguments if checkpoint.roles[n.name] is Role.WEIGHT}
    prepared = {node: find_prepared_weights(checkpoint, node) for node in graph.nodes}
    postponed = {entry for entries in prepared.values() for entry in entries}

    rows = []
    for node in graph.nodes:
        if node.operator is None:
            continue
        is_on_data = node in checkpoint.input_dependent_nodes
        used = [*(e for e in node.inputs if is_on_data or e not in postponed), *prepared[node]]
        weights = {e.name: e for e in used if e.node.is_variable and e.name in uncounted}
        uncounted.difference_update(weights)
        parameters = _sum_if_known(
            math.prod(shapes[e]) if e in shapes else None for e in weights.values()
        )
        costs = parameters, _count_multiply_adds(node, shapes)
        settings = get_main_settings(node)
        for entry in node.visible:
            name, shape = graph.labels[entry], shapes.get(entry)
            rows.append(Layer(name, node.op, settings, shape, *costs, fields.get(entry)))
            costs = 0, 0
    return rows


def find_prepared_weights(checkpoint: Checkpoint, node: Node) -> list[Entry]:
    """Return the variables that reach a layer as its weights through layers such as reshapes."""
    dependent = checkpoint.input_dependent_nodes
    if node.operator is None or node not in dependent:
        return []
    weights = node.inputs_named([*node.operator.weights, "bias"]).values()
    computed = [e for e in weights if e.node.operator and e.node not in dependent]
    return [Entry(variable) for variable in checkpoint.graph.cut(computed).variables]


def format_layer_row(layer: Layer) -> list[str]:
    operator = describe_operator(layer.operator, layer.settings)
    numbers = format_shape_and_costs(layer.shape, layer.parameters, layer.multiply_adds)
    return [layer.name, operator, *numbers, _abbreviate_sizes(layer.receptive_field or ())]


def format_shape_and_costs(shape: Shape | None, *counts: int | None) -> list[str]:
    sizes = "?" if shape is None else "x".join(map(str, shape)) or "scalar"
    return [sizes, *map(_abbreviate_count, counts)]


def get_main_settings(node: Node) -> dict[str, Any]:
    return {key: node.setting(key) for key in node.operator.summary_attrs} if node.operator else {}


def describe_operator(operator: str, settings: Mapping[str, Any]) -> str:
    """Return a short description of an operator, such as `Convolution 3x3 s2 p1`."""
    for word in filter(None, (_abbreviate_setting(*setting) for setting in settings.items())):
        if len(operator) + len(word) < _OPERATOR_WIDTH or word[0].isdecimal() or len(word) < 4:
            operator += f" {word}"
    return operator


def infer_layer_shapes(view: View, inputs: Sequence[ModelInput]) -> dict[Entry, Shape]:
    """Infer every layer's shape from the inputs, adding advice to the error if they conflict.

    If our own guesses cause the conflict, warn, and leave the shapes that depend on them unknown.
    """
    checkpoint = view.checkpoint
    given = {found.name: found.shape for found in inputs}
    try:
        return infer_shapes(view.graph, {**checkpoint.shapes, **given})
    except ShapeError as error:
        guessed = [found.name for found in inputs if found.origin is Origin.GUESSED]
        if guessed and not _has_misshapen_weights(view, inputs):
            stated = {x.name: None if x.origin is Origin.SOLVED else x.shape for x in inputs}
            stated |= dict.fromkeys(guessed)
            with suppress(ShapeError):
                shapes = infer_shapes(view.graph, {**checkpoint.shapes, **stated})
                log.warning(
                    "The guessed shape of %s does not fit the model, so the shapes that depend "
                    "on it are shown as ?. Pass %s to see them.",
                    abridge(guessed),
                    option("--shape"),
                )
                return shapes
        data = [found for found in inputs if found.role is Role.DATA]
        used = ", ".join(f"{found.name} = {format_shape(found.shape)}" for found in data)
        is_given = any(found.origin is Origin.GIVEN for found in data)
        advice = f"Check {used}" if is_given else f"If {used} is wrong, pass {option('--shape')}"
        if checkpoint.params_path:
            advice += (
                f". If it is right, {checkpoint.params_path} may hold another model's weights: "
                "`mxinspect params` lists those that do not fit"
            )
        raise ShapeError(f"{error} {advice}.") from None


def _has_misshapen_weights(view: View, inputs: Sequence[ModelInput]) -> bool:
    try:
        return bool(find_misshapen_weights(view.checkpoint, inputs))
    except ShapeError:  # the inputs do not fit the graph, whatever the weights
        return False


def _count_multiply_adds(node: Node, shapes: Mapping[Entry, Shape]) -> int | None:
    """Return a layer's multiply-adds, or None if they depend on something unknown."""
    if node.operator is None or isinstance(node.operator, Unknown):
        return None
    if isinstance(node.operator, ControlFlow):  # its bodies run an unknown number of times
        inner = (x for body in node.subgraphs for x in body.nodes if x.operator)
        return None if any(_count_multiply_adds(x, {}) is None for x in inner) else 0
    if type(node.operator).multiply_adds is Operator.multiply_adds and node.op != "Custom":
        return 0  # at any shape
    if not all(e in shapes for e in (*node.read_inputs, Entry(node))):
        return None
    inputs = [shapes.get(entry, ()) for entry in node.inputs]
    return node.operator.multiply_adds(inputs, shapes[Entry(node)])


def _sum_if_known(counts: Iterable[int | None]) -> int | None:
    listed = list(counts)
    return None if None in listed else sum(filter(None, listed))


def _abbreviate_setting(key: str, value: Any) -> str:
    """Return a setting in a few characters, or "" if it is a default or the shape shows it."""
    if key in _GEOMETRY and isinstance(value, tuple):
        letter, plain = _GEOMETRY[key]
        if all(size == plain for size in value):
            return ""
        return "x".join(map(str, value)) if key == "kernel" else letter + _abbreviate_sizes(value)
    if key == "num_group":
        return f"g{value}" if value > 1 else ""
    if key in ("num_hidden", "num_filter") or value is None or value is False or value == ():
        return ""
    if value is True:
        return key.removesuffix("_pool")
    if isinstance(value, float):
        return f"{value:g}"
    return value if isinstance(value, str) else f"{key}={value}".replace(" ", "")


def _abbreviate_sizes(sizes: Shape) -> str:
    return "x".join(map(str, sizes[:1] if len(set(sizes)) == 1 else sizes))


def _abbreviate_count(count: int | None) -> str:
    """Format a count in at most five characters, such as `1.23M`."""
    if count is None:
        return "?"
    if count < 100_000:
        return str(count or "")
    for power, unit in enumerate("kMGTP", 1):
        if count < 1000**power * 1999 // 2:
            return f"{count / 1000**power:.3g}{unit}"
    return "huge"
