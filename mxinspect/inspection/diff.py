"""What differs between two checkpoints."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from mxinspect.inspection.health import iter_chunks
from mxinspect.ops.base import Unknown
from mxinspect.types import Array


@dataclass(frozen=True)
class LayerChange:
    name: str
    status: str
    """added, removed or changed."""
    operator: str
    changes: dict[str, tuple[Any, Any]]
    """Old and new values, keyed by a setting, "operator", "inputs", "is_output" or "subgraphs"."""


@dataclass(frozen=True)
class WeightChange:
    name: str
    status: str
    """added, removed, reshaped or changed."""
    changes: dict[str, tuple[Any, Any]]
    """Old and new values, keyed by "shape" or "dtype"."""
    largest_change: float | None = None
    relative_change: float | None = None
    """The norm of the difference, divided by the norm of the first array."""


@dataclass(frozen=True)
class Diff:
    """The result of `diff`."""

    layers: list[LayerChange] | None
    """None unless both sides have a graph."""
    weights: list[WeightChange] | None
    """None unless both sides have weights."""
    unchanged_weights: int


def compare_checkpoints(old: Checkpoint, new: Checkpoint) -> Diff:
    """Compare the layers and the weights of two checkpoints, matching them by name."""
    layers = _compare_layers(old.graph, new.graph) if old.graph.heads and new.graph.heads else None
    if not (old.params_path and new.params_path):
        return Diff(layers, None, 0)
    found = [_compare_weight(name, old, new) for name in old.shapes | new.shapes]
    return Diff(layers, [change for change in found if change], found.count(None))


def _compare_layers(old: Graph, new: Graph) -> list[LayerChange]:
    before, after = _collect_layer_definitions(old), _collect_layer_definitions(new)
    found = []
    for name, layer in (before | after).items():
        if name not in before or name not in after:
            status = "added" if name in after else "removed"
            found.append(LayerChange(name, status, layer["operator"], {}))
        elif changes := _find_changed_values(before[name], after[name]):
            found.append(LayerChange(name, "changed", layer["operator"], changes))
    return found


def _collect_layer_definitions(graph: Graph) -> dict[str, dict[str, Any]]:
    """Return each layer's operator, settings and inputs by name, with `#n` on repeated names."""
    seen, heads = Counter[str](), {head.node for head in graph.heads}
    names: dict[Node, str] = {}
    for node in graph.nodes:
        if not node.is_variable:
            seen[node.name] += 1
        repeated = seen[node.name] > 1 and not node.is_variable
        names[node] = f"{node.name}#{seen[node.name]}" if repeated else node.name

    def name_entry(entry: Entry) -> str:
        return f"{names[entry.node]}[{entry.output}]" if entry.output else names[entry.node]

    layers = {}
    for node in graph.nodes:
        if operator := node.operator:
            # Settings are compared by value, so writing out a default is not a change.
            opaque = node.attrs if isinstance(operator, Unknown) else operator.unrecognised_attrs
            layers[names[node]] = {
                **{key: node.attrs[key] for key in opaque if not key.startswith("__")},
                **operator.settings,
                "operator": node.op,
                "inputs": [name_entry(entry) for entry in node.inputs],
                "is_output": node in heads,
                "subgraphs": tuple(subgraph.document for subgraph in node.subgraphs),
            }
    return layers


def _find_changed_values(
    old: Mapping[str, Any], new: Mapping[str, Any]
) -> dict[str, tuple[Any, Any]]:
    pairs = {key: (old.get(key), new.get(key)) for key in {**old, **new}}
    return {key: (a, b) for key, (a, b) in pairs.items() if repr(a) != repr(b)}  # NaN equals NaN


def _compare_weight(name: str, old: Checkpoint, new: Checkpoint) -> WeightChange | None:
    first, second = old.weights.records.get(name), new.weights.records.get(name)
    if first is None or second is None:
        return WeightChange(name, "added" if second else "removed", {})
    changes = _find_changed_values(*({"shape": r.shape, "dtype": r.dtype} for r in (first, second)))
    if "shape" in changes:
        return WeightChange(name, "reshaped", changes)
    largest, relative = _measure_weight_change(old.weights[name], new.weights[name])
    return WeightChange(name, "changed", changes, largest, relative) if largest or changes else None


@np.errstate(all="ignore")
def _measure_weight_change(old: Array, new: Array) -> tuple[float, float]:
    """Return the largest and the relative change. Gaining or losing a NaN is an infinite change."""
    largest = moved = size = 0.0
    for before, after in zip(iter_chunks(old), iter_chunks(new), strict=True):
        start, end = before.astype(np.float64), after.astype(np.float64)
        same = (start == end) | (np.isnan(start) & np.isnan(end))
        distance = np.where(same, 0, np.abs(end - start))
        distance[np.isnan(distance)] = np.inf
        largest = max(largest, float(distance.max()))
        moved += float(np.square(distance).sum())
        size += float(np.square(start[np.isfinite(start)]).sum())
    return largest, math.sqrt(moved / size) if size else (math.inf if moved else 0.0)
