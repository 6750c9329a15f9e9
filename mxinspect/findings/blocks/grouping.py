"""Converting merged parts to Groups, each with a name of its own."""

from collections import Counter
from collections.abc import Sequence

from mxinspect.findings.blocks.crowding import split_evenly
from mxinspect.findings.blocks.names import DIGITS, Names
from mxinspect.findings.blocks.parts import Part, PartGraph
from mxinspect.findings.blocks.tree import Group
from mxinspect.graph.node import Node


class GroupBuilder:
    """Names a part after its layers if they suggest a name, or else by its kind and a number."""

    def __init__(self, graph: PartGraph, names: Names, nodes: Sequence[Node]) -> None:
        self._graph, self._names, self._all_names = graph, names, Names(nodes)
        self._uses = Counter[str]()
        # Our numbers could contradict the model's own.
        self._has_own_stages = any("stage" in node.name for node in nodes)

    def build_root(self, parts: Sequence[Part]) -> Group:
        name = self._reserve("model")
        if len(parts) == 1 and parts[0].children:
            return self._build_group(parts[0], name, "", Counter())
        return Group(name, self._build_children(parts, name, ""), 1, self._graph.positions)

    def _build_group(self, part: Part, name: str, prefix: str, counts: Counter[str]) -> Group:
        """Convert a part. The blocks of a run are numbered on from `counts`, like its siblings."""
        if part.kind != "run":
            children = self._build_children(part.children, name, prefix)
            return Group(name, children, 1, self._graph.positions)
        blocks = tuple(self._build_child(block, name, prefix, counts) for block in part.children)
        name = name or self._reserve(_join_range(blocks[0].name, blocks[-1].name))
        return Group(name, blocks, len(blocks), self._graph.positions)

    def _build_children(
        self, parts: Sequence[Part], parent: str, prefix: str
    ) -> tuple[Group | Node, ...]:
        # A unit that gave its name to the parent, and holds all its weights, needs no own level.
        weighted = [part for part in parts if part.has_weights]
        if len(weighted) == 1 and weighted[0].kind == "unit" and prefix:
            parts = self._graph.sort({*parts, *weighted[0].children} - {weighted[0]})
        counts = Counter[str]()
        return tuple(
            self._build_child(part, parent, prefix, counts) if part.children else part.nodes[0]
            for part in split_evenly(self._graph, parts)
        )

    def _build_child(self, part: Part, parent: str, prefix: str, counts: Counter[str]) -> Group:
        name = self._suggest_name(part)
        if part.kind == "run":
            name = "" if not name or name in self._uses else self._reserve(name)
            return self._build_group(part, name, f"{name}_" if name else prefix, counts)
        kind = "part" if part.kind == "stage" and self._has_own_stages else part.kind
        counts[kind] += 1
        if not name or name in self._uses:
            number = "" if kind in ("stem", "head") and counts[kind] == 1 else counts[kind]
            name = f"{prefix}{kind}{number}"
        name = self._reserve(name)
        return self._build_group(part, name, f"{name}_", counts)

    def _suggest_name(self, part: Part) -> str:
        if part.kind == "step":
            return ""
        if not part.has_weights:
            return self._all_names.suggest_name(part) or self._names.shorten_name(part.nodes[-1])
        weighted = [n for n in part.nodes if n.inputs_named(["weight"])]
        if name := self._names.suggest_name(part):
            return name
        return self._names.shorten_name(weighted[0]) if len(weighted) == 1 else ""

    def _reserve(self, name: str) -> str:
        """Return `name`, with a number added if it is in use."""
        unique = name
        while unique in self._uses:
            self._uses[name] += 1
            unique = f"{name}#{self._uses[name]}"
        self._uses[unique] = 1
        return unique


def _join_range(first: str, last: str) -> str:
    """Return a name for a run, such as `stage3_unit2-30`."""
    stem = first.rstrip(DIGITS)
    return (
        f"{first}-{last.removeprefix(stem)}" if last.rstrip(DIGITS) == stem else f"{first}-{last}"
    )
