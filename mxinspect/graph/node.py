"""Nodes, and the entries that refer to their outputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from mxinspect.errors import CheckpointError
from mxinspect.ops.base import REGISTRY, Operator, Unknown

if TYPE_CHECKING:  # graphs hold nodes, which hold graphs
    from mxinspect.graph.graph import Subgraph


class Entry(NamedTuple):
    """One output of a node."""

    node: Node
    output: int = 0

    @property
    def name(self) -> str:
        """The name that MXNet's `list_outputs` gives this output."""
        if self.node.is_variable:
            return self.node.name
        suffix = self.node.suffixes[self.output]
        return f"{self.node.name}_{suffix}" if self.node.name else suffix


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """A variable or an application of an operator. Names may repeat, so compare by identity."""

    name: str
    op: str = "null"
    """MXNet's canonical operator name; "null" for a variable."""
    operator: Operator | None = None
    attrs: Mapping[str, str] = field(default_factory=dict)
    """The attributes as written in the file, after MXNet's upgrades of old files."""
    inputs: tuple[Entry, ...] = ()
    control_deps: tuple[Node, ...] = ()
    subgraphs: tuple[Subgraph, ...] = ()

    @classmethod
    def apply(cls, op: str, name: str, *inputs: Entry, **attrs: object) -> Entry:
        """Create a node that applies `op` to `inputs`, and return its first output."""
        written = {key: str(value) for key, value in attrs.items()}
        return Entry(cls(name, op, create_operator(op, written, len(inputs)), written, inputs))

    @property
    def is_variable(self) -> bool:
        return self.operator is None

    @cached_property
    def suffixes(self) -> tuple[str, ...]:
        """The name suffixes of the visible outputs, then of the hidden ones."""
        return (*self.operator.outputs, *self.operator.hidden_outputs) if self.operator else ()

    @property
    def visible(self) -> list[Entry]:
        """The outputs that MXNet's `get_internals` lists."""
        count = len(self.operator.outputs) if self.operator else 1
        return [Entry(self, index) for index in range(count)]

    @property
    def read_inputs(self) -> list[Entry]:
        """The inputs that inference uses."""
        skipped = self.inputs_named(self.operator.unread_inputs) if self.operator else {}
        return [entry for index, entry in enumerate(self.inputs) if index not in skipped]

    def setting(self, key: str) -> Any:
        """Return the value or default of an operator's attribute, or None if it has none."""
        return getattr(self.operator, key, None)

    def inputs_named(self, names: Iterable[str]) -> dict[int, Entry]:
        """Return the inputs that the operator knows by these names, keyed by position."""
        wanted = set(names)
        if not wanted or self.operator is None:
            return {}
        named = zip(self.operator.inputs, self.inputs, strict=False)
        return {index: entry for index, (name, entry) in enumerate(named) if name in wanted}

    def __repr__(self) -> str:
        return f"{self.name} ({'variable' if self.is_variable else self.op})"


def create_operator(
    op: str,
    attrs: Mapping[str, str],
    input_count: int,
    output_count: int = 1,
    subgraphs: Sequence[Subgraph] = (),
) -> Operator:
    """Create the Operator for a node. The counts are used only if `op` is not registered."""
    if op not in REGISTRY:
        return Unknown(input_count, max(output_count, 1))
    inner = [(node.op, node.attrs) for subgraph in subgraphs for node in subgraph.nodes]
    try:
        return REGISTRY[op].kind(attrs, inner)
    except CheckpointError as error:
        raise CheckpointError(f"{op}: {error}") from None
    except (ArithmeticError, LookupError, ValueError):
        raise CheckpointError(f"{op}: its attributes contradict each other") from None
