"""`View`: a checkpoint with chosen outputs, which is the data inside a Model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry


@dataclass(frozen=True, eq=False, repr=False)
class View:
    """A checkpoint, and the layers that serve as its outputs if they are not its own."""

    checkpoint: Checkpoint
    heads: tuple[Entry, ...] | None = None

    @cached_property
    def graph(self) -> Graph:
        """The checkpoint's graph, cut at `heads` if there are any."""
        whole = self.checkpoint.graph
        return whole if self.heads is None else whole.cut(self.heads)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the heads by position, so that they refer to the nodes of the copied graph."""
        places = {node: place for place, node in enumerate(self.checkpoint.graph.nodes)}
        heads = [(places[node], output) for node, output in self.heads or ()]
        return _unpickle_view, (self.checkpoint, heads)


def _unpickle_view(checkpoint: Checkpoint, heads: list[tuple[int, int]]) -> View:
    entries = tuple(Entry(checkpoint.graph.nodes[place], output) for place, output in heads)
    return View(checkpoint, entries or None)
