"""Finding runs of equal blocks, in which each block feeds the next."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import TypeAlias

from mxinspect.findings.blocks.parts import Part, PartGraph
from mxinspect.graph.node import Entry, Node

_LONGEST_PERIOD = 150

_BlockBuilder: TypeAlias = Callable[[Sequence[Part]], Part]


def fold_runs(graph: PartGraph, parts: Sequence[Part], build_block: _BlockBuilder) -> list[Part]:
    """Merge each run among these parts, which must be consecutive in a topological order.

    `build_block` merges the parts of one repetition.
    """
    folded: list[Part] = []
    done = 0
    for start, period, end in _find_periodic_stretches([part.key for part in parts]):
        folded += [*parts[done:start], *_fold_stretch(graph, parts[start:end], period, build_block)]
        done = end
    return [*folded, *parts[done:]]


def fold_time_steps(graph: PartGraph) -> None:
    """Merge the steps of unrolled recurrent networks, which are repeats that share their weights.

    This must come first, since a step has several outputs and so does not look like a block.
    """
    nodes = [node for node in graph.positions if node.operator and node in graph.data_nodes]
    weights = [
        tuple(node.inputs_named(node.operator.weights).values()) if node.operator else ()
        for node in nodes
    ]
    keys = [(graph.node_keys[node], used) for node, used in zip(nodes, weights, strict=True)]
    for start, period, end in _find_periodic_stretches(keys):
        if any(weights[start : start + period]):
            parts = [graph.owners[node] for node in nodes[start:end]]
            _fold_stretch(
                graph, parts, period, lambda body: graph.merge("step", body, has_fork=True)
            )


def _fold_stretch(
    graph: PartGraph, parts: Sequence[Part], period: int, build_block: _BlockBuilder
) -> list[Part]:
    """Merge the runs among parts whose keys repeat with this period."""
    # The pattern may begin anywhere in what is left over. Take the place with the fewest inputs.
    starts = range(len(parts) % period, -1, -1)
    start = min(starts, key=lambda at: _count_inputs(graph, parts[at : at + period]))
    bodies = [parts[at : at + period] for at in range(start, len(parts) - period + 1, period)]
    folded: list[Part] = []
    done = 0
    for first, count in _find_loops(graph, bodies):
        folded += parts[done : start + first * period]
        folded.append(graph.merge("run", map(build_block, bodies[first : first + count])))
        done = start + (first + count) * period
    return [*folded, *parts[done:]]


def _find_periodic_stretches(keys: Sequence[Hashable]) -> Iterator[tuple[int, int, int]]:
    """Yield the start, period and end of stretches in which a pattern occurs at least twice."""
    start = 0
    while start < len(keys):
        best_period, best_end = 0, start
        for period in range(1, min(_LONGEST_PERIOD, (len(keys) - start) // 2) + 1):
            if start + 2 * period <= best_end and period % best_period == 0:
                continue
            end = start + period
            while end < len(keys) and keys[end] == keys[end - period]:
                end += 1
            if end >= start + 2 * period and end > best_end:
                best_period, best_end = period, end
        if best_period:
            yield start, best_period, best_end
        start = max(best_end, start + 1)


def _count_inputs(graph: PartGraph, parts: Sequence[Part]) -> int:
    return len({source for part in parts for source in graph.get_sources(part)} - set(parts))


def _find_loops(graph: PartGraph, bodies: Sequence[Sequence[Part]]) -> Iterator[tuple[int, int]]:
    """Yield the first index and the length of each series of bodies that one loop could compute."""
    blocks = [
        sorted((n for part in body for n in part.nodes), key=graph.positions.__getitem__)
        for body in bodies
    ]
    last = free = 0
    for link, links in groupby(_describe_link(graph, *pair) for pair in pairwise(blocks)):
        first = max(last, free)
        last += len(list(links))
        if link is not None and last > first:
            yield first, last + 1 - first
            free = last + 1


def _describe_link(graph: PartGraph, before: list[Node], after: list[Node]) -> Hashable | None:
    """Return how a block feeds the next, or None if it does not, or if they are not equal."""
    if len(before) != len(after) or len(before) < 2:
        return None
    places = {node: index for index, node in enumerate(before)}
    twins = dict(zip(before, after, strict=True))
    inside = set(after)
    inputs: dict[Entry, Entry] = {}
    for old, new in twins.items():
        if graph.node_keys[old] != graph.node_keys[new]:
            return None
        for old_input, new_input in zip(old.inputs, new.inputs, strict=True):
            if old_input.node in twins:
                expected = Entry(twins[old_input.node], old_input.output)
            else:
                expected = inputs.setdefault(old_input, new_input)
            if new_input != expected or (new_input.node in inside) != (old_input.node in twins):
                return None
    carried = [(places[e.node], e.output) if e.node in places else None for e in inputs.values()]
    if not any(carried) or len(set(inputs.values())) < len(inputs):
        return None
    return tuple(carried), tuple(old == new for old, new in inputs.items())
