"""Finding which layer of one model stands for which layer of another.

Layers with weights are matched by name or, if the two models name them differently, by their depth
and shape. The other layers often have automatic names, so they are matched by what they follow.
"""

import re
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.graph.node import Node
from mxinspect.graph.roles import Role
from mxinspect.similarity import cosine

_RELATED = 0.5  # the cosine between weights, above which one was trained from the other
_VALUES_COMPARED = 4096
_SIZES = "num_filter", "num_hidden", "kernel", "num_group", "output_dim", "state_size"


class Matching(NamedTuple):
    pairs: dict[Node, Node]
    """For each layer of the first model that has one, its counterpart in the second."""
    is_by_structure: bool


class _Outline:
    """The layers of a model that have weights, and where they stand."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.layers = [node for node in checkpoint.graph.nodes if node.operator]
        self.weighted: dict[Node, list[str]] = {}
        self.depths: dict[Node, int] = {}
        """The most convolutions and dense layers on any path to a node."""
        self.follows: dict[Node, Node | None] = {}
        """The nearest layer with weights along the first inputs."""
        for node in self.layers:
            sources = [entry.node for entry in node.inputs]
            variables = (source.name for source in sources if source.is_variable)
            if names := [name for name in variables if checkpoint.roles[name] is Role.WEIGHT]:
                self.weighted[node] = names
            depth = max((self.depths.get(source, 0) for source in sources), default=0)
            self.depths[node] = depth + bool(node.inputs_named(["weight", "parameters"]))
            first = sources[0] if sources else node
            self.follows[node] = first if first in self.weighted else self.follows.get(first)

    def describe(self, node: Node) -> Hashable:
        """Return what a layer with weights must share with its counterpart."""
        sized: Node | None = node  # a BatchNorm has the size of the convolution before it
        while sized and not any(map(sized.setting, _SIZES)):
            sized = self.follows[sized]
        return self.depths[node], _get_kind(node), *(map(sized.setting, _SIZES) if sized else ())


def match_layers(old: Checkpoint, new: Checkpoint) -> Matching:
    """Match the layers of two models. Unrelated models give few pairs or none."""
    first, second = _Outline(old), _Outline(new)
    by_name = defaultdict(list)
    for node in second.weighted:
        by_name[node.name].append(node)
    pairs = {node: by_name[node.name].pop(0) for node in first.weighted if by_name[node.name]}
    enough = min(len(first.weighted), len(second.weighted)) / 2
    is_by_structure = False
    if len(pairs) < enough and len(found := _match_by_structure(first, second)) >= enough:
        pairs, is_by_structure = found, True
    return Matching(pairs | _match_weightless(first, second, pairs), is_by_structure)


def _match_by_structure(first: _Outline, second: _Outline) -> dict[Node, Node]:
    """Match the layers with weights. Parallel twins, as in attention, go by their weights."""
    pairs, alike = dict[Node, Node](), defaultdict(list)
    for node in second.weighted:
        alike[second.describe(node)].append(node)

    def score(node: Node, other: Node) -> tuple[bool, float]:
        before = first.follows[node]
        follows_alike = before is not None and pairs.get(before) is second.follows[other]
        names = zip(first.weighted[node], second.weighted[other], strict=False)
        return follows_alike, sum(_measure_relation(first, a, second, b) for a, b in names)

    for node in first.weighted:
        if candidates := alike[first.describe(node)]:
            scores = (
                [score(node, other) for other in candidates] if candidates[1:] else [(True, 0.0)]
            )
            pairs[node] = candidates.pop(scores.index(max(scores)))
    return pairs


@np.errstate(all="ignore")
def _measure_relation(first: _Outline, name: str, second: _Outline, other: str) -> float:
    """Return the cosine between two weights, or 0 if they are unrelated."""
    old, new = first.checkpoint, second.checkpoint
    if name not in old.shapes or old.shapes[name] != new.shapes.get(other):
        return 0
    starts = (x.ravel()[:_VALUES_COMPARED] for x in (old.weights[name], new.weights[other]))
    return found if (found := cosine(*starts)) > _RELATED else 0


def _match_weightless(
    first: _Outline, second: _Outline, pairs: dict[Node, Node]
) -> dict[Node, Node]:
    """Match the remaining layers by their kind and the last matched layer before them, or name."""
    numbers = {node: number for number, pair in enumerate(pairs.items(), 1) for node in pair}

    def group_layers(outline: _Outline) -> dict[tuple[int, str], list[Node]]:
        groups, latest = defaultdict(list), dict[Node, int]()
        for node in outline.layers:
            before = max((latest.get(entry.node, 0) for entry in node.inputs), default=0)
            latest[node] = numbers.get(node, before)
            if node not in outline.weighted:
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
