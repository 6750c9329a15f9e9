"""Laying out the inside of one block with Graphviz. The browser stretches it when a child opens."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import pygraphviz  # type: ignore[import-untyped]

BOX_WIDTH = 204
"""In pixels. Every closed box has this width, so that equal blocks share one layout."""
_SPACING = 16
_MOST_CROSSINGS = 150  # beyond this, separate lines are unreadable and slow to lay out
_POINTS_PER_INCH = 72


class Link(NamedTuple):
    """An arrow between two cells. Those with the same `wire` carry one layer, and share a line."""

    source: int
    target: int
    wire: int


@dataclass(frozen=True)
class Wiring:
    """What decides a block's layout. Its cells are numbered: boxes, input ports, output ports."""

    boxes: int
    inputs: int
    outputs: int
    links: tuple[Link, ...]


def lay_out(wiring: Wiring) -> dict[str, Any]:
    """Return the x and row of each cell, and the cells that each link passes through.

    A wire gets a further cell in each row that it crosses, so no line runs through a box.
    """
    ranked = _run_dot(wiring, {link[:2]: 1 for link in wiring.links}, effort=0)
    rows = [row for _, row in ranked]
    routes = _route_links(wiring.links, rows, [link.wire for link in wiring.links])
    if max(map(max, routes), default=0) - len(rows) > _MOST_CROSSINGS:
        routes = _route_links(wiring.links, rows, _bundle_links(wiring))

    # A chain of boxes and a long line each stay straight. They bend where they meet, and a box
    # that enters from the side, such as a label, gives way.
    steps = [step for route in routes for step in pairwise(route)]
    sides = {cell for cell, row in enumerate(rows) if row} - {b for _, b in steps}
    weights = {
        (a, b): 4 if (a < len(rows)) == (b < len(rows)) and a not in sides else 1 for a, b in steps
    }
    return {"cells": _run_dot(wiring, weights), "routes": routes}


def _route_links(
    links: Sequence[Link], rows: Sequence[int], lines: Sequence[Hashable]
) -> list[list[int]]:
    """Return the cells of each link. Links on the same line share those in the rows they cross."""
    crossings: dict[tuple[Hashable, int], int] = {}
    routes = []
    for (source, target, _), line in zip(links, lines, strict=True):
        crossed = range(rows[source] + 1, rows[target])
        passed = [crossings.setdefault((line, row), len(rows) + len(crossings)) for row in crossed]
        routes.append([source, *passed, target])
    return routes


def _bundle_links(wiring: Wiring) -> list[Hashable]:
    """Put each link on one line with all from its source, or all to its target if those are more.

    The ports count as a single cell for this.
    """
    ends = [(min(a, wiring.boxes), min(b, wiring.boxes)) for a, b, _ in wiring.links]
    leaving, entering = Counter(a for a, _ in ends), Counter(b for _, b in ends)
    return [("from", a) if leaving[a] >= entering[b] else ("to", b) for a, b in ends]


def _run_dot(
    wiring: Wiring, weights: dict[tuple[int, int], int], *, effort: int = 20
) -> list[tuple[int, int]]:
    """Lay out edges with these weights, and return the x and row of each cell.

    `effort` limits the iterations per cell that improve x. The rows do not depend on it.
    """
    first_output = wiring.boxes + wiring.inputs
    first_crossing = first_output + wiring.outputs
    count = max([first_crossing, *(max(edge) + 1 for edge in weights)])
    nodesep = _SPACING / _POINTS_PER_INCH
    graph = pygraphviz.AGraph(directed=True, splines="none", nodesep=nodesep, nslimit=effort)
    graph.node_attr.update(label="", shape="box", fixedsize="true", width=0.02)
    graph.add_nodes_from(range(wiring.boxes), width=BOX_WIDTH / _POINTS_PER_INCH)
    graph.add_nodes_from(range(wiring.boxes, count))
    graph.add_subgraph(range(wiring.boxes, first_output), rank="source")
    graph.add_subgraph(range(first_output, first_crossing), rank="sink")
    for edge, weight in weights.items():
        graph.add_edge(*edge, weight=weight)
    graph.layout("dot")
    points = [[*map(float, graph.get_node(cell).attr["pos"].split(","))] for cell in range(count)]
    rows = {y: row for row, y in enumerate(sorted({y for _, y in points}, reverse=True))}
    return [(round(x), rows[y]) for x, y in points]
