"""Converting merged parts to Groups, each with a name of its own."""

import re
from collections import Counter
from collections.abc import Sequence

from mxinspect.findings.blocks.crowding import split_evenly
from mxinspect.findings.blocks.names import Names, join_range
from mxinspect.findings.blocks.parts import Part, PartGraph, get_family
from mxinspect.findings.blocks.tree import Group
from mxinspect.graph.node import Node

_LARGEST_UNIT = 6
_PLAIN_KINDS = ("block", "stem", "head")
_AUTOMATIC = re.compile(r"\d(_fwd)?$")  # MXNet numbers the layers that have no name

# These name modules in ops/.
_MINOR = ("normalisation", "activation")
_INCIDENTAL = (
    ("constants", "passthrough", "reshape"),
    ("joining", "layout", "slicing", "tiling"),
    ("elementwise", "unary"),
)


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
        name = name or self._reserve(join_range(blocks[0].name, blocks[-1].name))
        return Group(name, blocks, len(blocks), self._graph.positions)

    def _build_child(self, part: Part, prefix: str, counts: Counter[str]) -> Group:
        name = self._suggest_name(part, is_nested=bool(prefix))
        if name in self._uses and (prefix or part.kind != "join"):
            name = ""
        if part.kind == "run":
            if name and not prefix:  # it is a whole stage, which the numbers of the others skip
                counts["stage"] += 1
            name = name and self._reserve(name)
            return self._build_run(part, name, f"{name}_" if name else prefix, counts)
        kind = "part" if part.kind == "stage" and (prefix or self._has_own_stages) else part.kind
        if not name or kind == "stage":
            counts[kind] += 1
        number = "" if kind in ("stem", "head", "weights") and counts[kind] == 1 else counts[kind]
        name = self._reserve(name or f"{prefix}{kind}{number}")
        return self._build_group(_unwrap_only_unit(part.children), name, f"{name}_")

    def _suggest_name(self, part: Part, is_nested: bool) -> str:
        """Return a name from the names of a part's layers, or "" if they suggest none."""
        weighted = [node for node in part.nodes if node.inputs_named(["weight"])]
        is_small_end = part.kind in ("stem", "head") and len(weighted) < 2 and not is_nested
        if part.kind in ("step", "weights") or is_small_end:
            return ""
        if len(weighted) == 1 and len(part.nodes) <= _LARGEST_UNIT:
            own = self._all_names.shorten_name(weighted[0])
            return self._weighted_names.suggest_name(part) or own
        name = self._weighted_names.suggest_name(part) if len(weighted) > 1 else ""
        name = name or self._all_names.suggest_name(part)
        if part.kind == "stage":
            keeps_kind = len(weighted) > 1 and not is_nested and not self._has_own_stages
        else:
            keeps_kind = part.kind == "run" or (part.kind in _PLAIN_KINDS and bool(weighted))
        return name if name or keeps_kind else self._name_by_content(part)

    def _name_by_content(self, part: Part) -> str:
        """Name a part after a scope, its layers with weights, or its most significant operator."""
        last = part.nodes[-1]
        if part.kind == "join" and _rate_operator(last) < 2 and not _AUTOMATIC.search(last.name):
            return self._all_names.shorten_name(last)  # the author named this result
        weighted = [node for node in part.nodes if node.operator and node.operator.weights]
        main = [node for node in weighted if get_family(node) not in _MINOR] or weighted[:1]
        stored = main or [node for node in part.nodes if self._reads_stored_array(node)]
        if scope := self._all_names.suggest_scope(part, stored):
            return scope
        if len(stored) > 1:
            return self._all_names.suggest_range(stored[0], stored[-1])
        if main:
            return self._weighted_names.shorten_name(main[0])
        return self._all_names.shorten_name(max(reversed(part.nodes), key=_rate_operator))

    def _reads_stored_array(self, node: Node) -> bool:
        return any(e.node.is_variable and e.node in self._graph.weight_nodes for e in node.inputs)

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


def _rate_operator(node: Node) -> int:
    """Return how much an operator says about a group: 0 for a reshape, up to 3."""
    family = get_family(node)
    return next((rate for rate, found in enumerate(_INCIDENTAL) if family in found), 3)
