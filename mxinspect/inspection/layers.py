"""The rows of `mxinspect layers`."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from mxinspect.checkpoint.view import View
from mxinspect.errors import LayerError, ShapeError
from mxinspect.findings.shape.model_inputs import ModelInput, Origin, announce_guesses, find_inputs
from mxinspect.graph.inference import infer_shapes
from mxinspect.graph.node import Entry, Node
from mxinspect.graph.roles import Role
from mxinspect.inspection.receptive import find_receptive_fields
from mxinspect.ops.shapes import is_known, show
from mxinspect.types import Shape, ShapeOption

COLUMNS = ("Layer", "Operator", "Output", "Params", "MACs", "Field")

_OPERATOR_WIDTH = 24
# Each geometric setting's letter, and the value that goes without saying.
_GEOMETRY = {"kernel": ("", 0), "stride": ("s", 1), "pad": ("p", 0), "dilate": ("d", 1)}


@dataclass(frozen=True)
class Layer:
    """One output of one operator. A number that depends on an unknown shape is None."""

    name: str
    """What to pass as the layer."""
    operator: str
    settings: dict[str, Any]
    """The main ones, with the values in force."""
    shape: Shape | None
    parameters: int | None
    """Learned values, without running statistics. A shared weight counts where it is first used."""
    multiply_adds: int | None
    """For the whole batch."""
    receptive_field: Shape | None
    """In input pixels along each spatial axis. None too if the layer sees the whole input."""


@dataclass(frozen=True)
class Totals:
    layers: int
    parameters: int | None
    multiply_adds: int | None

    @classmethod
    def of(cls, rows: Sequence[Layer]) -> "Totals":
        parameters = _total(row.parameters for row in rows)
        return cls(len(rows), parameters, _total(row.multiply_adds for row in rows))

    def __str__(self) -> str:
        return ", ".join(
            f"{'?' if count is None else f'{count:,}'} {what}"
            for count, what in (
                (self.layers, "layers"),
                (self.parameters, "parameters"),
                (self.multiply_adds, "multiply-adds"),
            )
        )


def list_layers(view: View, shape: ShapeOption, match: str | None) -> list[Layer]:
    inputs = find_inputs(view.checkpoint, shape)
    announce_guesses(inputs)
    rows = describe_layers(view, inputs)
    if match is None:
        return rows
    # Case counts where it can, or 'conv*' would take in every Convolution, whatever its name.
    for fold in str, str.casefold:
        if matching := [row for row in rows if _matches(row, match, fold)]:
            return matching
    part = f"*{match.strip('*')}*"
    would_help = any(_matches(row, part, str.casefold) for row in rows)
    advice = f" For part of a name, try '{part}'." * would_help
    raise LayerError(f"No layer matches {match}.{advice}")


def _matches(layer: Layer, pattern: str, fold: Callable[[str], str]) -> bool:
    texts = layer.name, layer.name.removesuffix("_output"), layer.operator
    return any(fnmatchcase(fold(text), fold(pattern)) for text in texts)


def describe_layers(view: View, inputs: Sequence[ModelInput]) -> list[Layer]:
    checkpoint, graph = view.checkpoint, view.graph
    shapes = {
        entry: shape for entry, shape in shapes_given(view, inputs).items() if is_known(shape)
    }
    fields = find_receptive_fields(graph, shapes, checkpoint.varying)
    uncounted = {n.name for n in graph.arguments if checkpoint.roles[n.name] is Role.WEIGHT}

    rows = []
    for node in graph.nodes:
        if node.operator is None:
            continue
        weights = {e.name: e for e in node.inputs if e.node.is_variable and e.name in uncounted}
        uncounted.difference_update(weights)
        parameters = _total(math.prod(shapes[e]) if e in shapes else None for e in weights.values())
        costs = parameters, _multiply_adds(node, shapes)
        settings = main_settings(node)
        for entry in node.visible:
            name, shape = graph.labels[entry], shapes.get(entry)
            rows.append(Layer(name, node.op, settings, shape, *costs, fields.get(entry)))
            costs = 0, 0
    return rows


def cells(layer: Layer) -> list[str]:
    """A layer's row under COLUMNS."""
    shape = "?" if layer.shape is None else "x".join(map(str, layer.shape)) or "scalar"
    field = _sizes(layer.receptive_field or ())
    return [
        layer.name,
        describe_operator(layer.operator, layer.settings),
        shape,
        _count(layer.parameters),
        _count(layer.multiply_adds),
        field,
    ]


def main_settings(node: Node) -> dict[str, Any]:
    return {key: node.setting(key) for key in node.operator.shown} if node.operator else {}


def describe_operator(operator: str, settings: Mapping[str, Any]) -> str:
    """Such as `Convolution 3x3 s2 p1`."""
    for word in filter(None, (_word(*setting) for setting in settings.items())):
        if len(operator) + len(word) < _OPERATOR_WIDTH or word[0].isdecimal() or len(word) < 4:
            operator += f" {word}"
    return operator


def shapes_given(view: View, inputs: Sequence[ModelInput]) -> dict[Entry, Shape]:
    checkpoint = view.checkpoint
    given = {found.name: found.shape for found in inputs}
    try:
        return infer_shapes(view.graph, {**checkpoint.shapes, **given})
    except ShapeError as error:
        data = [found for found in inputs if found.role is Role.DATA]
        used = ", ".join(f"{found.name} = {show(found.shape)}" for found in data)
        is_given = any(found.origin is Origin.GIVEN for found in data)
        advice = f"Check {used}" if is_given else f"If {used} is wrong, pass --shape"
        if checkpoint.params_path:
            advice += (
                f". If it is right, {checkpoint.params_path} may hold another model's weights: "
                "`mxinspect params` lists those that do not fit"
            )
        raise ShapeError(f"{error} {advice}.") from None


def _multiply_adds(node: Node, shapes: Mapping[Entry, Shape]) -> int | None:
    if node.operator is None or not all(e in shapes for e in (*node.read_inputs, Entry(node))):
        return None
    inputs = [shapes.get(entry, ()) for entry in node.inputs]
    return node.operator.multiply_adds(inputs, shapes[Entry(node)])


def _total(counts: Iterable[int | None]) -> int | None:
    listed = list(counts)
    return None if None in listed else sum(filter(None, listed))


def _word(key: str, value: Any) -> str:
    """A setting in few characters; nothing if the shape or the default makes it plain."""
    if key in _GEOMETRY and isinstance(value, tuple):
        letter, plain = _GEOMETRY[key]
        if all(size == plain for size in value):
            return ""
        return "x".join(map(str, value)) if key == "kernel" else letter + _sizes(value)
    if key == "num_group":
        return f"g{value}" if value > 1 else ""
    if key in ("num_hidden", "num_filter") or value is None or value is False or value == ():
        return ""
    if value is True:
        return key.removesuffix("_pool")
    if isinstance(value, float):
        return f"{value:g}"
    return value if isinstance(value, str) else f"{key}={value}".replace(" ", "")


def _sizes(sizes: Shape) -> str:
    return "x".join(map(str, sizes[:1] if len(set(sizes)) == 1 else sizes))


def _count(count: int | None) -> str:
    """At most five characters."""
    if count is None:
        return "?"
    if count < 100_000:
        return str(count or "")
    for power, unit in enumerate("kMGTP", 1):
        if count < 1000**power * 1999 // 2:
            return f"{count / 1000**power:.3g}{unit}"
    return "huge"
