"""A graph is its heads. Every listing derives from one walk back from them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from glob import has_magic
from typing import Any, TypeVar

from mxinspect.errors import LayerError, abridge, did_you_mean
from mxinspect.graph.node import Entry, Node
from mxinspect.ops.base import HINTS

_Item = TypeVar("_Item")


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    heads: tuple[Entry, ...]
    is_np_shape: bool = False
    """Whether the file was saved in NumPy mode, where a size of 0 is a real size."""

    @cached_property
    def nodes(self) -> list[Node]:
        """Every reachable node, in MXNet's order."""
        return walk(_sources(self.heads), lambda node: [*_sources(node.inputs), *node.control_deps])

    @cached_property
    def computed(self) -> list[Node]:
        """The nodes that inference needs: not the labels of a loss, nor what makes them."""
        return walk(_sources(self.heads), lambda node: _sources(node.read_inputs))

    @cached_property
    def readers(self) -> Mapping[Node, list[Node]]:
        readers = defaultdict(list)
        for node in self.nodes:
            for source in dict.fromkeys(_sources(node.inputs)):
                readers[source].append(node)
        return readers

    @cached_property
    def variables(self) -> list[Node]:
        return [node for node in self.nodes if node.is_variable]

    @cached_property
    def auxiliary_states(self) -> list[Node]:
        mutated = {
            entry.node
            for node in self.nodes
            if node.operator
            for entry in node.inputs_named(node.operator.auxiliary).values()
        }
        return [node for node in self.variables if node in mutated]

    @cached_property
    def arguments(self) -> list[Node]:
        auxiliary = set(self.auxiliary_states)
        return [node for node in self.variables if node not in auxiliary]

    @cached_property
    def internals(self) -> list[Entry]:
        return [entry for node in self.nodes for entry in node.visible]

    @cached_property
    def labels(self) -> dict[Entry, str]:
        """A unique name for each internal and head: MXNet's, plus `#n` where that repeats."""
        names = {entry: entry.name for entry in (*self.internals, *self.heads)}
        totals, seen = Counter(names.values()), Counter[str]()
        for entry, name in names.items():
            if totals[name] > 1:
                seen[name] += 1
                names[entry] = f"{name}#{seen[name]}"
        return names

    @cached_property
    def _entries_by_label(self) -> Mapping[str, Entry]:
        return {label: entry for entry, label in self.labels.items()}

    def downstream(self, sources: Iterable[Node]) -> set[Node]:
        """These nodes, and every node that depends on one of them."""
        return set(walk(list(sources), self.readers.__getitem__))

    def attr_dict(self, nodes: Sequence[Node] | None = None) -> dict[str, dict[str, str]]:
        merged: dict[str, dict[str, str]] = {}
        for node in nodes or self.nodes:
            if node.attrs:
                bare = {
                    key: node.attrs[f"__{key}__"] for key in HINTS if f"__{key}__" in node.attrs
                }
                merged.setdefault(node.name, {}).update(node.attrs, **bare)
        return merged

    def nodes_called(self, name: str) -> list[Node]:
        """The nodes of this name, or else the one that computes this layer."""
        return [node for node in self.nodes if node.name == name] or [self.find(name).node]

    def labels_for(self, layer: str) -> list[str]:
        """The labels that a name can stand for."""
        if layer in self._entries_by_label:
            return [layer]
        name, mark, occurrence = layer.partition("#")
        return [
            label
            for entry, label in self.labels.items()
            if name in (entry.name, entry.node.name)
            and (not mark or label.endswith(f"#{occurrence}"))
        ]

    def find(self, layer: str) -> Entry:
        """The entry for `fc7_output`, `fc7` or, where a name repeats, `relu_output#2`."""
        entries, matches = self._entries_by_label, self.labels_for(layer)
        if len(matches) == 1:
            return entries[matches[0]]
        if matches:
            raise LayerError(f"The layer {layer} is ambiguous. Choose from {abridge(matches)}.")
        operators = [label for label, entry in entries.items() if not entry.node.is_variable]
        name = layer.partition("#")[0]
        wanted = name if name.endswith("output") else f"{name}_output"
        raise LayerError(
            f"There is no layer {layer}.{did_you_mean(wanted, operators)}"
            " `mxinspect layers` lists them all."
        )

    def find_all(self, layers: Iterable[str]) -> list[Entry]:
        """Like `find`, but a name that no layer has may be a glob, such as `stage*_relu`."""
        entries = []
        for layer in layers:
            if self.labels_for(layer) or not has_magic(layer):
                entries.append(self.find(layer))
            elif matches := [
                entry
                for entry, label in self.labels.items()
                if not entry.node.is_variable
                and any(fnmatchcase(name, layer) for name in (label, entry.node.name))
            ]:
                entries += matches
            else:
                raise LayerError(f"No layer matches {layer}. `mxinspect layers` lists them all.")
        return entries

    def cut(self, heads: Iterable[Entry]) -> Graph:
        return replace(self, heads=tuple(heads))

    def rewritten(self, rewrite: Callable[[Node], Node]) -> Graph:
        """A copy in which each node, once attached to the copies of its inputs, is rewritten.

        To substitute a variable, return another node; its first output takes the variable's place.
        """
        copies: dict[Node, Node] = {}

        def copied(entries: Iterable[Entry]) -> tuple[Entry, ...]:
            return tuple(Entry(copies[entry.node], entry.output) for entry in entries)

        for node in self.nodes:
            copies[node] = rewrite(replace(node, inputs=copied(node.inputs), control_deps=()))
        return self.cut(copied(self.heads))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Subgraph(Graph):
    """The body of a loop or a fused node. A variable is called `name#n`, as names may repeat."""

    document: Mapping[str, Any]
    """Its JSON, which is written back as it came: stored hashes of graphs depend on that."""


def _sources(entries: Iterable[Entry]) -> list[Node]:
    return [entry.node for entry in entries]


def walk(starts: Sequence[_Item], children: Callable[[_Item], list[_Item]]) -> list[_Item]:
    """Depth first and post-order, with a stack of its own: graphs can be very deep."""
    order: list[_Item] = []
    seen: set[_Item] = set()
    stack = [(node, False) for node in reversed(starts)]
    while stack:
        node, finished = stack.pop()
        if finished:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((child, False) for child in reversed(children(node)))
    return order
