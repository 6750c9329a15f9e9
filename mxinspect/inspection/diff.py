"""What differs between two checkpoints."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from mxinspect.inspection.health import iter_chunks
from mxinspect.inspection.matching import Matching, match_arrays, match_layers
from mxinspect.ops.base import Unknown
from mxinspect.types import Array

_COMMUTATIVE = "elemwise_add", "elemwise_mul", "broadcast_add", "broadcast_mul", "add_n"
_SLIDING = "Convolution", "Deconvolution", "Pooling"
_NEUTRAL = {"stride": 1, "dilate": 1, "pad": 0, "adj": 0}
_MATCHED_BY_STRUCTURE = (
    "The models name their layers differently, so the layers were matched by structure. "
    "The names shown are those of the first model."
)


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
class ActivationChange:
    name: str
    other: str
    """The layer's name on the second side."""
    error: float
    """The largest difference, as a share of the first side's largest value."""
    cosine: float
    diverges: bool


@dataclass(frozen=True)
class AnswerChange:
    id: str
    cosine: float
    """Between the two outputs for this input. With several outputs, the lowest."""
    before: int | None = None
    """For a classifier: the top class of the first model."""
    after: int | None = None


@dataclass(frozen=True)
class Diff:
    """The result of `diff`."""

    layers: list[LayerChange] | None
    """None unless both sides have a graph."""
    weights: list[WeightChange] | None
    """None unless both sides have weights."""
    unchanged_weights: int
    _: KW_ONLY
    activations: list[ActivationChange] | None = None
    """None unless there are inputs, or both sides are feature files."""
    answers: list[AnswerChange] | None = None
    """The inputs whose top class changed, or else whose outputs did. The lowest cosine is first."""
    compared_inputs: int = 0
    removed_rows: list[str] | None = None
    """For feature files: the ids that have a finished row in the first file alone."""
    added_rows: list[str] | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def first_divergence(self) -> str | None:
        """The first layer whose values differ by more than rounding."""
        return next((found.name for found in self.activations or () if found.diverges), None)

    @property
    def changed_inputs(self) -> list[str] | None:
        """The ids of `answers`."""
        return None if self.answers is None else [found.id for found in self.answers]


def compare_checkpoints(old: Checkpoint, new: Checkpoint, matching: Matching | None = None) -> Diff:
    """Compare the layers and the weights of two checkpoints, matching them by name if possible."""
    if old.graph.heads and new.graph.heads:
        counterparts = _find_renamed_nodes(matching or match_layers(old, new))
        layers = _compare_layers(old.graph, new.graph, counterparts)
        old_names = {node.name: x.name for node, x in counterparts.items() if node.is_variable}
    else:
        layers, old_names = None, match_arrays(old, new)
    notes = [_MATCHED_BY_STRUCTURE] if old_names else []
    if not (_has_weights(old) and _has_weights(new)):
        return Diff(layers, None, 0, notes=notes)
    stored_as = {
        _rename(name, old_names.get(name), old.shapes if old_names else ()): name
        for name in new.shapes
    }
    found = [
        _compare_weight(old, name, new, stored_as.get(name)) for name in old.shapes | stored_as
    ]
    return Diff(layers, [change for change in found if change], found.count(None), notes=notes)


def _has_weights(checkpoint: Checkpoint) -> bool:
    return bool(checkpoint.params_path or checkpoint.shapes)


def _rename(name: str, old_name: str | None, taken: Collection[str]) -> str:
    """Return `old_name` if there is one, or else `name`, with ' added if that is taken."""
    return old_name or (f"{name}'" if name in taken else name)


def _find_renamed_nodes(matching: Matching) -> dict[Node, Node]:
    """If the models name their layers differently, return the old node for each new one."""
    if not matching.is_by_structure:
        return {}
    found = {}
    for before, after in matching.pairs.items():
        found[after] = before
        for first, second in zip(before.inputs, after.inputs, strict=False):
            if first.node.is_variable and second.node.is_variable:
                found[second.node] = first.node
    return found


def _compare_layers(old: Graph, new: Graph, counterparts: Mapping[Node, Node]) -> list[LayerChange]:
    names = _name_nodes(old)
    old_names, taken = {x: names[y] for x, y in counterparts.items()}, set(names.values())
    renamed = {
        node: _rename(name, old_names.get(node), taken if counterparts else ())
        for node, name in _name_nodes(new).items()
    }
    before, after = _collect_layer_definitions(old, names), _collect_layer_definitions(new, renamed)
    found = []
    for name, layer in (before | after).items():
        if name not in before or name not in after:
            status = "added" if name in after else "removed"
            found.append(LayerChange(name, status, layer["operator"], {}))
        elif changes := _find_changed_values(before[name], after[name]):
            found.append(LayerChange(name, "changed", layer["operator"], changes))
    return found


def _name_nodes(graph: Graph) -> dict[Node, str]:
    """Return each node's name, with `#n` where a layer repeats one."""
    seen, names = Counter[str](), {}
    for node in graph.nodes:
        if not node.is_variable:
            seen[node.name] += 1
        repeated = seen[node.name] > 1 and not node.is_variable
        names[node] = f"{node.name}#{seen[node.name]}" if repeated else node.name
    return names


def _collect_layer_definitions(
    graph: Graph, names: Mapping[Node, str]
) -> dict[str, dict[str, Any]]:
    """Return each layer's operator, settings and inputs, by its name in `names`."""
    heads = {head.node for head in graph.heads}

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
    return {
        key: pair
        for key, pair in pairs.items()
        if repr(_normalise_value(old, key)) != repr(_normalise_value(new, key))  # NaN equals NaN
    }


def _normalise_value(layer: Mapping[str, Any], key: str) -> Any:
    """Return one form for the ways of writing a setting that have the same effect."""
    value = layer.get(key)
    if key == "inputs" and layer["operator"] in _COMMUTATIVE:
        return sorted(layer[key])
    if layer.get("operator") not in _SLIDING:
        return value
    is_unused = layer.get("global_pool") and key in ("kernel", "pooling_convention", *_NEUTRAL)
    is_neutral = key in _NEUTRAL and set(value or ()) <= {_NEUTRAL[key]}
    is_default = (key, value) == ("count_include_pad", True) or (
        key == "layout" and str(value).startswith("NC")
    )
    return None if is_unused or is_neutral or is_default else value


def _compare_weight(
    old: Checkpoint, name: str, new: Checkpoint, other: str | None
) -> WeightChange | None:
    if name not in old.weights or other is None:
        return WeightChange(name, "removed" if other is None else "added", {})
    first, second = old.weights.records[name], new.weights.records[other]
    changes = _find_changed_values(*({"shape": r.shape, "dtype": r.dtype} for r in (first, second)))
    if "shape" in changes:
        return WeightChange(name, "reshaped", changes)
    largest, relative = _measure_weight_change(old.weights[name], new.weights[other])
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
