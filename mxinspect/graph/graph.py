"""A graph, defined by its heads (its outputs), and the listings of its nodes."""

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
from mxinspect.types import Layers

_Item = TypeVar("_Item")


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    heads: tuple[Entry, ...]
    is_np_shape: bool = False
    """Whether the file was saved in NumPy mode, where a size of 0 is a real size."""

    @cached_property
    def nodes(self) -> list[Node]:
        """Every reachable node, in MXNet's order."""
        return walk(_get_nodes(self.heads), lambda n: [*_get_nodes(n.inputs), *n.control_deps])

    @cached_property
    def computed(self) -> list[Node]:
        """The nodes that inference needs. This excludes a loss's labels and what computes them."""
        return walk(_get_nodes(self.heads), lambda node: _get_nodes(node.read_inputs))

    @cached_property
    def readers(self) -> Mapping[Node, list[Node]]:
        """The nodes that take each node as an input."""
        readers = defaultdict(list)
        for node in self.nodes:
            for source in dict.fromkeys(_get_nodes(node.inputs)):
                readers[source].append(node)
        return readers

    @cached_property
    def variables(self) -> list[Node]:
        """The nodes that have no operator: data, labels and weights."""
        return [node for node in self.nodes if node.is_variable]

    @cached_property
    def auxiliary_states(self) -> list[Node]:
        states = {
            entry.node
            for node in self.nodes
            if node.operator
            for entry in node.inputs_named(node.operator.auxiliary_inputs).values()
        }
        return [node for node in self.variables if node in states]

    @cached_property
    def arguments(self) -> list[Node]:
        """The variables that are not auxiliary states."""
        auxiliary = set(self.auxiliary_states)
        return [node for node in self.variables if node not in auxiliary]

    @cached_property
    def internals(self) -> list[Entry]:
        """The visible outputs of every node, as in MXNet's `get_internals`."""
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
        """Return these nodes, and every node that depends on one of them."""
        return set(walk(list(sources), self.readers.__getitem__))

    def attr_dict(self, nodes: Sequence[Node] | None = None) -> dict[str, dict[str, str]]:
        """Return the attributes of each node by its name, as MXNet's `attr_dict` does."""
        merged: dict[str, dict[str, str]] = {}
        for node in nodes or self.nodes:
            if node.attrs:
                hints = {k: node.attrs[f"__{k}__"] for k in HINTS if f"__{k}__" in node.attrs}
                merged.setdefault(node.name, {}).update(node.attrs, **hints)
        return merged

    def find_nodes(self, name: str) -> list[Node]:
        """Return the nodes with this name, or else the node that computes this layer."""
        return [node for node in self.nodes if node.name == name] or [self.find(name).node]

    def find_labels(self, layer: str) -> list[str]:
        """Return the labels of all the outputs that a layer name can refer to."""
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
        """Return the entry for a name such as `fc7_output`, `fc7` or `relu_output#2`."""
        entries, matches = self._entries_by_label, self.find_labels(layer)
        if len(matches) == 1:
            return entries[matches[0]]
        if matches:
            raise LayerError(f"The layer {layer} is ambiguous. Choose from {abridge(matches)}.")
        operators = [label for label, entry in entries.items() if not entry.node.is_variable]
        name = layer.partition("#")[0]
        if "," in layer and all(map(self.find_labels, layer.split(","))):
            raise LayerError(
                f"There is no layer {layer}. Name each layer separately, without commas."
            )
        wanted = name if name.endswith("output") else f"{name}_output"
        raise LayerError(
            f"There is no layer {layer}.{did_you_mean(wanted, operators)}"
            " `mxinspect layers` lists them all."
        )

    def find_all(self, layers: Iterable[str]) -> list[Entry]:
        """Return the entries for several layer names or globs, such as `stage*_relu`."""
        entries = []
        for layer in layers:
            if self.find_labels(layer) or not has_magic(layer):
                entries.append(self.find(layer))
            elif matches := [
                entry
                for entry, label in self.labels.items()
                if not entry.node.is_variable
                and any(fnmatchcase(name, layer) for name in (label, entry.node.name))
            ]:
                entries += matches
            else:
                raise LayerError(
                    f"No layer matches {layer}. A pattern must match a layer's whole name, not its "
                    "operator. `mxinspect layers` lists the names."
                )
        return entries

    def cut(self, heads: Iterable[Entry]) -> Graph:
        """Return the graph that ends at these heads."""
        return replace(self, heads=tuple(heads))

    def rewrite_nodes(
        self, rewrite: Callable[[Node], Node], substitutes: Mapping[Entry, Entry] | None = None
    ) -> Graph:
        """Return a copy of the graph in which `rewrite` has been applied to each node.

        Each node is attached to its rewritten inputs first. To substitute a variable, return
        another node; its first output takes the variable's place. `substitutes` does that for any
        single output.
        """
        copies: dict[Node, Node] = {}
        others = substitutes or {}

        def copy_entries(entries: Iterable[Entry]) -> tuple[Entry, ...]:
            return tuple(others.get(x) or Entry(copies[x.node], x.output) for x in entries)

        for node in self.nodes:
            copies[node] = rewrite(replace(node, inputs=copy_entries(node.inputs), control_deps=()))
        return self.cut(copy_entries(self.heads))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Subgraph(Graph):
    """The body of a loop or a fused node. A variable is called `name#n`, as names may repeat."""

    document: Mapping[str, Any]
    """The subgraph's JSON. It is written back unchanged, because stored hashes depend on it."""


def _get_nodes(entries: Iterable[Entry]) -> list[Node]:
    return [entry.node for entry in entries]


def walk(starts: Sequence[_Item], children: Callable[[_Item], list[_Item]]) -> list[_Item]:
    """Return all that is reachable from `starts`, in depth-first post-order."""
    # This does not use recursion, because graphs can be very deep.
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


def list_layer_names(layers: Layers) -> list[str]:
    """Convert a `layers` argument (one name, several names or None) to a list of names."""
    if layers is None:
        return []
    names = [layers] if isinstance(layers, str) or not isinstance(layers, Iterable) else [*layers]
    if not all(isinstance(name, str) for name in names):
        raise LayerError(f'Choose layers by name, such as "fc7_output". Got {layers!r}.')
    return names
