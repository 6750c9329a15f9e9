"""`Group`: a stage, a block or a unit of a graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from mxinspect.graph.node import Node


@dataclass(frozen=True, eq=False)
class Group:
    """Operators that belong together. Drawing any groups as single boxes never makes a cycle."""

    name: str
    """A readable name, which no other group of the model has."""
    children: tuple["Group | Node", ...]
    """In a topological order. Only the root of a graph with one operator or none has under two."""
    repeats: int = 1
    """If it is above 1, the children are that many equal Groups, and each feeds the next.

    Their `nodes` then agree, one by one, in operator, settings, wiring and all known shapes.
    """
    positions: Mapping[Node, int] = field(default_factory=dict, repr=False)
    """The index of each node in the graph."""

    @cached_property
    def nodes(self) -> list[Node]:
        """All operators inside, in graph order."""
        nodes = (n for x in self.children for n in (x.nodes if isinstance(x, Group) else [x]))
        return sorted(nodes, key=lambda node: self.positions.get(node, 0))
