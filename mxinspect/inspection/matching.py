"""Finding which layer of one model corresponds to which layer of another.

Layers with weights are matched by name or, if the two models name them differently, by their size,
values and place. The other layers often have automatic names, so they are matched by what they
follow.
"""

import re
from collections import defaultdict
from collections.abc import Hashable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.graph.node import Node
from mxinspect.graph.roles import Role
from mxinspect.similarity import cosine
from mxinspect.types import Array

_RELATED = 0.5  # the cosine between weights, above which one was trained from the other
_VALUES_COMPARED = 4096
_MATRICES = "weight", "parameters"
_SIZES = "num_filter", "num_hidden", "kernel", "num_group", "output_dim", "state_size"


class Matching(NamedTuple):
    pairs: dict[Node, Node]
    """For each layer of the first model that has one, its counterpart in the second."""
    is_by_structure: bool


class _Outline:
    """The layers of a model that have weights, and their positions in the graph."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.layers = [node for node in checkpoint.graph.nodes if node.operator]
        self.weighted: list[Node] = []
        self.depths: dict[Node, int] = {}
        """The most convolutions and dense layers on any path to a node."""
        self.follows: dict[Node, Node | None] = {}
        """The nearest layer with weights along the first inputs."""
        self.read_start = cache(partial(_read_start, checkpoint))
        has_weights = set[Node]()
        for node in self.layers:
            sources = [entry.node for entry in node.inputs]
            if any(x.is_variable and checkpoint.roles[x.name] is Role.WEIGHT for x in sources):
                self.weighted.append(node)
                has_weights.add(node)
            depth = max((self.depths.get(source, 0) for source in sources), default=0)
            self.depths[node] = depth + bool(node.inputs_named(_MATRICES))
            first = sources[0] if sources else None
            self.follows[node] = (
                first if first in has_weights else first and self.follows.get(first)
            )

    def describe(self, node: Node) -> Hashable:
        """Return what a layer with weights must share with its counterpart."""
        sized: Node | None = node  # a BatchNorm has the size of the convolution before it
        while sized and not any(map(sized.setting, _SIZES)):
            sized = self.follows[sized]
        return _get_kind(node), *(map(sized.setting, _SIZES) if sized else ())

    def read_matrix_start(self, node: Node) -> Array | None:
        """Return the first values of a layer's main weight, if it has one."""
        return next((self.read_start(x.name) for x in node.inputs_named(_MATRICES).values()), None)


def match_layers(old: Checkpoint, new: Checkpoint) -> Matching:
    """Match the layers of two models. Unrelated models give few pairs or none."""
    first, second = _Outline(old), _Outline(new)
    by_name = defaultdict(list)
    for node in second.weighted:
        by_name[node.name].append(node)
    pairs = {node: by_name[node.name].pop(0) for node in first.weighted if by_name[node.name]}

    def count_related(found: dict[Node, Node]) -> int:
        starts = (
            (first.read_matrix_start(a), second.read_matrix_start(b)) for a, b in found.items()
        )
        return sum(_measure_relation(*each) > 0 for each in starts)

    (fewest, most), is_by_structure = sorted([len(first.weighted), len(second.weighted)]), False
    if len(pairs) < most and len(found := _match_by_structure(first, second)) >= fewest / 2:
        # Automatic names may be shared and still mean other layers, if their counter has shifted.
        is_by_structure = len(pairs) < fewest / 2 or count_related(found) > count_related(pairs)
        pairs = found if is_by_structure else pairs
    return Matching(pairs | _match_weightless(first, second, pairs), is_by_structure)


def match_arrays(old: Checkpoint, new: Checkpoint) -> dict[str, str]:
    """Return the old name for each new array, where there is no graph and no name in common.

    Arrays of one shape and one last word, such as "bias", are matched by value or else in order.
    """

    def describe(checkpoint: Checkpoint, name: str) -> Hashable:
        return checkpoint.shapes[name], re.split("[._]", name)[-1]

    if not old.shapes.keys().isdisjoint(new.shapes):
        return {}
    found, alike, read_new = {}, defaultdict(list), cache(partial(_read_start, new))
    for name in new.shapes:
        alike[describe(new, name)].append(name)
    for name in old.shapes:
        if candidates := alike[describe(old, name)]:
            start = _read_start(old, name)
            scores = [_measure_relation(start, read_new(other)) for other in candidates]
            found[candidates.pop(scores.index(max(scores)))] = name
    return found if len(found) > min(len(old.shapes), len(new.shapes)) / 2 else {}


def _match_by_structure(first: _Outline, second: _Outline) -> dict[Node, Node]:
    """Match layers of the same kind and size: first by related weights, and then by place."""
    pairs, alike = dict[Node, Node](), defaultdict(list)
    for node in second.weighted:
        alike[second.describe(node)].append(node)

    def score_weights(node: Node, other: Node) -> tuple[float, ...]:
        found = _measure_relation(first.read_matrix_start(node), second.read_matrix_start(other))
        return (found, first.depths[node] == second.depths[other]) if found else ()

    def score_place(node: Node, other: Node) -> tuple[float, ...]:
        before = first.follows[node]
        follows_alike = before in pairs and pairs[before] is second.follows[other]
        return follows_alike, first.depths[node] == second.depths[other]

    for score in (score_weights, score_place):
        for node in first.weighted:
            candidates = [] if node in pairs else alike[first.describe(node)]
            scores = [score(node, other) for other in candidates]
            if any(best := max(scores, default=())):
                pairs[node] = candidates.pop(scores.index(best))
    return {node: pairs[node] for node in first.weighted if node in pairs}


@np.errstate(invalid="ignore")  # casting a signalling NaN would warn
def _read_start(checkpoint: Checkpoint, name: str) -> Array | None:
    stored = checkpoint.weights
    return stored[name].ravel()[:_VALUES_COMPARED].astype(float) if name in stored else None


@np.errstate(all="ignore")
def _measure_relation(first: Array | None, second: Array | None) -> float:
    """Return the cosine between the starts of two weights, or 0 if they are unrelated."""
    if first is None or second is None or first.shape != second.shape:
        return 0
    return found if (found := cosine(first, second)) > _RELATED else 0


def _match_weightless(
    first: _Outline, second: _Outline, pairs: dict[Node, Node]
) -> dict[Node, Node]:
    """Match the remaining layers by their kind and the last matched layer before them, or name."""
    numbers = {node: number for number, pair in enumerate(pairs.items(), 1) for node in pair}

    def group_layers(outline: _Outline) -> dict[tuple[int, str], list[Node]]:
        groups, latest, weighted = defaultdict(list), dict[Node, int](), set(outline.weighted)
        for node in outline.layers:
            before = max((latest.get(entry.node, 0) for entry in node.inputs), default=0)
            latest[node] = numbers.get(node, before)
            if node not in weighted:
                groups[before, _get_kind(node)].append(node)
        return groups

    found, counterparts = dict[Node, Node](), group_layers(second)
    for key, nodes in group_layers(first).items():
        others = counterparts.get(key, [])
        if sorted(node.name for node in nodes) == sorted(other.name for other in others):
            nodes, others = (sorted(x, key=lambda node: node.name) for x in (nodes, others))
        found.update(zip(nodes, others, strict=False))
    taken = {*pairs.values(), *found.values()}
    left = {node.name: node for node in second.layers if node not in taken}
    unmatched = (node for node in first.layers if node not in pairs and node not in found)
    return found | {node: left.pop(node.name) for node in unmatched if node.name in left}


def _get_kind(node: Node) -> str:
    """Return an operator's name without what differs between MXNet's ways of writing it."""
    name = node.setting("act_type") or node.op
    return re.sub("^(_np[ix]?|_contrib|elemwise|broadcast)_|_v1$|Output$|_", "", name).lower()
