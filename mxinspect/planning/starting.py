"""Starting a model from inner layers, whose values become its inputs."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.view import View
from mxinspect.errors import LayerError, MxinspectError, abridge
from mxinspect.findings.role.zoo_attributes import START_ATTRIBUTE
from mxinspect.findings.shape.model_inputs import find_inputs
from mxinspect.graph.graph import Graph, list_layer_names, walk
from mxinspect.graph.inference import infer_shapes
from mxinspect.graph.node import Entry, Node
from mxinspect.graph.roles import Role
from mxinspect.ops.shapes import as_shape, is_known
from mxinspect.planning.cut import INTEGER_FLAGS, Cut
from mxinspect.planning.row_layout import find_row_layouts
from mxinspect.types import Layers, Shape, ShapeOption


@dataclass(frozen=True, eq=False, repr=False)
class _StartedCheckpoint(Checkpoint):
    whole_graph: Graph | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _StartedCheckpoint, super().__reduce__()[1]


def get_whole_graph(checkpoint: Checkpoint) -> Graph:
    """Return a checkpoint's graph as it was before any `start_from`."""
    whole = checkpoint.whole_graph if isinstance(checkpoint, _StartedCheckpoint) else None
    return whole or checkpoint.graph


def start_from(view: View, layers: Layers, shape: ShapeOption = None) -> View:
    """Return the part of a model that follows some layers, as a checkpoint of its own.

    Each layer becomes an input with its full name. `shape` is that of the model's input, or a dict
    that may also have the shapes of these layers.
    """
    checkpoint, graph = view.checkpoint, view.graph
    whole = checkpoint.graph  # a name's `#n` counts in this, as `layers` shows it
    starts = dict.fromkeys(whole.find_all(list_layer_names(layers)))
    _check_starts(view, starts)
    names = {entry: whole.labels[entry] for entry in starts if not entry.node.is_variable}
    shapes = dict[str, Shape]()
    if isinstance(shape, Mapping):
        inner = {key: names[whole.find(key)] for key in shape if _names_one_of(whole, key, names)}
        shapes = {name: as_shape(name, shape[key]) for key, name in inner.items()}
        shape = {key: x for key, x in shape.items() if key not in inner}
    inputs = {x.name: x.shape for x in find_inputs(checkpoint, shape) if x.shape}
    inferred = infer_shapes(graph.cut(names), checkpoint.shapes | inputs)
    known = {name: inferred[x] for x, name in names.items() if is_known(inferred.get(x))}

    variables = {x: _make_input(View(checkpoint, (x,)), name, shape) for x, name in names.items()}
    head = graph.rewrite_nodes(lambda node: node, variables)
    used = {node.name for node in head.variables}
    records = {name: x for name, x in checkpoint.weights.records.items() if name in used}
    kept = checkpoint.with_records(records)
    settings: dict[str, Any] = {each.name: getattr(kept, each.name) for each in fields(kept)} | {
        "graph": head,
        "sidecar_shapes": {k: x for k, x in (inputs | known | shapes).items() if k in used},
        "is_edited": True,
        "whole_graph": get_whole_graph(checkpoint),
    }
    started = _StartedCheckpoint(**settings)
    return View(started, head.heads if view.heads else None)


def _names_one_of(graph: Graph, key: str, names: Mapping[Entry, str]) -> bool:
    return any(label in names.values() for label in graph.find_labels(key))


def _check_starts(view: View, starts: Collection[Entry]) -> None:
    """Raise a LayerError if a start is not needed, or if a connection bypasses the starts."""
    graph, checkpoint = view.graph, view.checkpoint

    def list_names(entries: Collection[Entry]) -> list[str]:
        return [label for entry, label in checkpoint.graph.labels.items() if entry in entries]

    if not starts:
        raise LayerError("Name a layer to start from.")
    if fixed := [x for x in starts if x.node not in checkpoint.input_dependent_nodes]:
        raise LayerError(
            f"Cannot start from {abridge(list_names(fixed))}: it depends on no input of the model."
        )
    reached = walk(graph.heads, lambda x: [] if x in starts else x.node.read_inputs)
    if unused := [x for x in set(starts).difference(reached) if not x.node.is_variable]:
        raise LayerError(
            f"{abridge(list_names(graph.heads))} would not use the value of "
            f"{abridge(list_names(unused))}. Start only from layers that it needs."
        )

    earlier = set(graph.cut(starts).computed)
    bypassing = set[Entry]()  # the values that still need an input from before the starts
    for entry in reached:
        node = entry.node
        if node in earlier and entry not in starts and node.name not in checkpoint.states:
            is_data = node.is_variable and checkpoint.roles[node.name] is Role.DATA
            if is_data or bypassing.intersection(node.read_inputs):
                bypassing.add(entry)
    read = [
        *graph.heads,
        *(e for x in reached if x.node not in earlier for e in x.node.read_inputs),
    ]
    if needed := list_names(bypassing.intersection(read)):
        raise LayerError(
            f"A connection bypasses {abridge(list_names(starts))}. Start from "
            f"{abridge(needed, 20)} as well, or from a later layer, or choose other outputs."
        )


def _make_input(front: View, name: str, shape: ShapeOption) -> Entry:
    """Return a variable with the type and batch axis of the only output of `front`."""
    attrs = {START_ATTRIBUTE: ""}
    with suppress(MxinspectError):  # the earlier layers may be the ones that cannot run
        network = Cut(front, None, shape).bind()
        (result,) = network.program.outputs.values()
        dtype = network.program.types[result].dtype
        if flags := [flag for flag, each in INTEGER_FLAGS.items() if dtype == each]:
            attrs["__dtype__"] = flags[0]
        (layout,) = find_row_layouts(network).values()
        attrs[START_ATTRIBUTE] = str(0 if layout.is_folded else layout.axis)
    return Entry(Node(name, attrs=attrs))
