"""The graph that the finder works on, in which nodes are merged into ever larger parts."""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from mxinspect.findings.blocks.equality import number_equal_nodes
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from mxinspect.graph.roles import Role, find_roles
from mxinspect.types import Shape

Kind: TypeAlias = Literal[
    "layer", "unit", "weights", "block", "branch", "join", "run", "step", "stem", "stage", "head",
    "part",
]  # fmt: skip
Edge: TypeAlias = tuple[Node, Node]
"""A node, and a node that reads it."""


@dataclass(eq=False)
class Part:
    """One node, or several parts that were merged."""

    kind: Kind
    nodes: list[Node]
    """In graph order."""
    key: int
    """Equal parts have the same key. It covers operators, settings and shapes, but not wiring."""
    incoming: list[Edge]
    outgoing: list[Edge]
    has_weights: bool
    is_strided: bool
    """Whether a stride inside it makes the feature maps smaller."""
    has_fork: bool = False
    children: Sequence["Part"] = ()
    depth: int = 0
    """The number of levels below it."""


class _Route(NamedTuple):
    """The way from a node to the next join."""

    key: int
    """Routes through equal nodes have the same key."""
    depth: int
    """The length of the longest path that leads to the join."""
    is_shorter: bool
    """Whether that longest path is another one."""


class PartGraph:
    """The parts of a graph, and how they are connected. At first, each node is a part.

    The *main path* leaves out weights, labels and side inputs, and what is computed from only them.
    A *fork* is a result that several branches read, and a *join* is where those branches meet.
    A *tap* is an inner result of a block that a later part also reads. A *run* is a series of equal
    blocks, each of which feeds the next.
    """

    def __init__(self, graph: Graph, shapes: Mapping[Entry, Shape]) -> None:
        self.positions = {node: index for index, node in enumerate(graph.nodes)}
        self.outputs = {entry.node for entry in graph.heads}
        self._keys: dict[Hashable, int] = {}
        self.node_keys = number_equal_nodes(graph, shapes)
        self.owners = {
            node: Part(
                "layer",
                [node],
                self._number(self.node_keys[node]),
                [(source, node) for source in dict.fromkeys(e.node for e in node.inputs)],
                [(node, reader) for reader in graph.readers[node]],
                bool(node.operator and node.operator.weights)
                and get_family(node) != "normalisation",
                _is_strided(node),
            )
            for node in graph.nodes
        }
        roles = find_roles(graph, {})
        data, labels = (
            {node for node in graph.variables if roles[node.name] is role}
            for role in (Role.DATA, Role.LABEL)
        )
        self.data_nodes = graph.downstream(data) if data else set(graph.nodes)
        """The nodes that depend on the model's inputs."""
        self.variable_nodes = graph.downstream(graph.variables)
        """The nodes that depend on any variable. The others are constants."""
        self.weight_nodes = self.variable_nodes - self.data_nodes - graph.downstream(labels)
        """The weights, and the nodes that are computed from them without any input or label."""
        self.main_nodes = set(self.data_nodes)
        self._side_edges = self._find_side_edges(graph)
        for node in graph.nodes:
            if node.operator and not self.get_sources(self.owners[node]):
                self.main_nodes.discard(node)

    def get_sources(self, part: Part) -> list[Part]:
        """Return the parts that feed a part on the main path, including the data variables."""
        edges = (e for e in part.incoming if e[0] in self.main_nodes and e not in self._side_edges)
        return list(dict.fromkeys(self.owners[source] for source, _ in edges))

    def feeds_only(self, part: Part, readers: Container[Part]) -> bool:
        """Return whether a part is computed only for these readers."""
        last = part.nodes[-1]
        is_inner = not last.is_variable and last not in self.outputs and bool(part.outgoing)
        return is_inner and all(self.owners[node] in readers for _, node in part.outgoing)

    def is_main(self, part: Part) -> bool:
        return part.nodes[-1] in self.main_nodes

    def get_position(self, part: Part) -> int:
        """Return a part's place in a topological order. Every merge must keep this order valid."""
        return self.positions[part.nodes[-1]]

    def sort(self, parts: Iterable[Part]) -> list[Part]:
        return sorted(parts, key=self.get_position)

    def merge(self, kind: Kind, parts: Iterable[Part], has_fork: bool = False) -> Part:
        """Replace parts, given in a topological order, by one. A single part stays as it is."""
        children = list(parts)
        if len(children) == 1:
            return children[0]
        inside = {node for child in children for node in child.nodes}
        nodes = sorted(inside, key=self.positions.__getitem__)
        merged = Part(
            kind,
            nodes,
            self._number(tuple(self.node_keys[node] for node in nodes)),
            [edge for child in children for edge in child.incoming if edge[0] not in inside],
            [edge for child in children for edge in child.outgoing if edge[1] not in inside],
            any(child.has_weights for child in children),
            any(child.is_strided for child in children),
            has_fork or any(child.has_fork for child in children),
            children,
            1 + max(child.depth for child in children),
        )
        self.owners.update(dict.fromkeys(inside, merged))
        return merged

    def _number(self, description: Hashable) -> int:
        return self._keys.setdefault(description, len(self._keys))

    def _find_side_edges(self, graph: Graph) -> set[Edge]:
        """Return the edges that hand one value to several blocks, such as an attention mask.

        From such a value, equal routes lead to joins at different depths of a longer path.
        """
        sources = {
            node: {e.node for e in node.inputs if e.node in self.main_nodes} for node in graph.nodes
        }
        depths: dict[Node, int] = {}
        for node in graph.nodes:
            depths[node] = 1 + max((depths[source] for source in sources[node]), default=0)

        side_edges = set[Edge]()
        routes: dict[Node, _Route] = {}  # through each node's first reader
        for node in reversed(graph.nodes):
            alike = defaultdict[int, dict[Node, _Route]](dict)
            for reader in reversed(graph.readers[node]):
                if len(sources[reader]) > 1:
                    route = _Route(-1, depths[reader], depths[reader] > depths[node] + 1)
                elif reader in routes:
                    route = routes[reader]
                else:
                    continue
                key = self._number(("route", self.node_keys[reader], route.key))
                routes[node] = alike[key][reader] = route._replace(key=key)
            for readers in alike.values():
                if len({route.depth for route in readers.values() if route.is_shorter}) > 1:
                    side_edges.update((node, reader) for reader in readers)
        return side_edges


def get_family(node: Node) -> str:
    """Return the module in ops/ that defines a node's operator, such as `convolution`."""
    return type(node.operator).__module__.rpartition(".")[2]


def _is_strided(node: Node) -> bool:
    window = node.operator.window if node.operator else None
    return window is not None and max(window.stride, default=1) > 1
