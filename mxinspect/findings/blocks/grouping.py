"""Converting merged parts to Groups, each with a name of its own."""

from collections import Counter
from collections.abc import Sequence

from mxinspect.findings.blocks.crowding import split_evenly
from mxinspect.findings.blocks.names import DIGITS, Names
from mxinspect.findings.blocks.parts import Part, PartGraph
from mxinspect.findings.blocks.tree import Group
from mxinspect.graph.node import Node

_LARGEST_UNIT = 6


class GroupBuilder:
    """Names a part after its layers if they suggest a name, or else by its kind and a number."""

    def __init__(self, graph: PartGraph, names: Names, nodes: Sequence[Node]) -> None:
        self._graph, self._weighted_names = graph, names
        self._all_names = Names({node: node.name for node in nodes})
        self._uses = Counter[str]()
        # Our numbers could contradict the model's own.
        self._has_own_stages = any("stage" in node.name for node in nodes)

    def build_root(self, parts: Sequence[Part]) -> Group:
        name, whole = self._reserve("model"), len(parts) == 1 and parts[0].children
        if whole and parts[0].kind == "run":
            return self._build_run(parts[0], name, "", Counter())
        return self._build_group(whole or parts, name, "")

    def _build_group(self, parts: Sequence[Part], name: str, prefix: str) -> Group:
        """Convert the parts of one level. `prefix` starts the names that we make up."""
        counts = Counter[str]()
        children = tuple(
            self._build_child(part, prefix, counts) if part.children else part.nodes[0]
            for part in split_evenly(self._graph, parts)
        )
        return Group(name, children, 1, self._graph.positions)

    def _build_run(self, run: Part, name: str, prefix: str, counts: Counter[str]) -> Group:
        """Convert a run. Its blocks are numbered on from `counts`, like the blocks beside it."""
        blocks = tuple(self._build_child(block, prefix, counts) for block in run.children)
        name = name or self._reserve(_join_range(blocks[0].name, blocks[-1].name))
        return Group(name, blocks, len(blocks), self._graph.positions)

    def _build_child(self, part: Part, prefix: str, counts: Counter[str]) -> Group:
        name = self._suggest_name(part, is_nested=bool(prefix))
        if name in self._uses:
            name = ""
        if part.kind == "run":
            if name and not prefix:  # it is a whole stage, which the numbers of the others skip
                counts["stage"] += 1
            name = name and self._reserve(name)
            return self._build_run(part, name, f"{name}_" if name else prefix, counts)
        kind = "part" if part.kind == "stage" and (prefix or self._has_own_stages) else part.kind
        if not name or kind == "stage":
            counts[kind] += 1
        number = "" if kind in ("stem", "head") and counts[kind] == 1 else counts[kind]
        name = self._reserve(name or f"{prefix}{kind}{number}")
        return self._build_group(_unwrap_only_unit(part.children), name, f"{name}_")

    def _suggest_name(self, part: Part, is_nested: bool) -> str:
        """Return a name from the names of a part's layers, or "" if they suggest none."""
        weighted = [node for node in part.nodes if node.inputs_named(["weight"])]
        is_small_end = part.kind in ("stem", "head") and len(weighted) < 2 and not is_nested
        if part.kind == "step" or is_small_end:
            return ""
        if len(weighted) == 1 and len(part.nodes) <= _LARGEST_UNIT:
            own = self._all_names.shorten_name(weighted[0])
            return self._weighted_names.suggest_name(part) or own
        name = self._weighted_names.suggest_name(part) if len(weighted) > 1 else ""
        name = name or self._all_names.suggest_name(part)
        if not name and part.kind != "run" and (part.kind in ("join", "unit") or not weighted):
            return self._all_names.shorten_name(part.nodes[-1])
        return name

    def _reserve(self, name: str) -> str:
        """Return `name`, with a number added if it is in use."""
        unique = name
        while unique in self._uses:
            self._uses[name] += 1
            unique = f"{name}#{self._uses[name]}"
        self._uses[unique] = 1
        return unique


def _unwrap_only_unit(parts: Sequence[Part]) -> Sequence[Part]:
    """Replace a unit by its layers if it is the only part here that is not a plain layer."""
    inner = [part for part in parts if part.children or part.has_weights]
    if len(inner) == 1 and inner[0].kind == "unit":
        return [layer for part in parts for layer in part.children or [part]]
    return parts


def _join_range(first: str, last: str) -> str:
    """Return a name for a run, such as `stage3_unit2-30`."""
    stem = first.rstrip(DIGITS)
    return f"{first}-{last.removeprefix(stem) if last.rstrip(DIGITS) == stem else last}"
