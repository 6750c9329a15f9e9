"""Finding the parts between a fork and the node at which its branches join."""

from collections import Counter
from collections.abc import Callable
from heapq import heappop, heappush

from mxinspect.findings.blocks.parts import Part, PartGraph

_MOST_PARTS, _MOST_PARTS_WITH_TAP, _MOST_LEVELS = 500, 16, 12


def find_fork_and_join(graph: PartGraph, join: Part) -> list[Part]:
    """Return the block that ends at `join`, without the fork, or [] if there is no such block.

    Apart from side inputs, a block reads one part. Only its join is read from outside, except
    that a small block may have one tap, from which a later part such as a detector's head reads.
    """
    inside, taps = {join}, list[Part]()
    waiting, seen = list[tuple[int, Part]](), set[Part]()
    part = join
    # Go back through the latest part each time, until all paths have met.
    while sources := graph.get_sources(part):
        for source in set(sources) - seen:
            seen.add(source)
            heappush(waiting, (-graph.get_position(source), source))
        _, part = heappop(waiting)
        if not waiting:
            block = graph.sort(inside)
            is_local = _measure_stride_gap(graph, block) <= (0 if taps else 1)
            return block if len(block) > 1 and is_local else []
        if not graph.feeds_only(part, inside):
            readers = (graph.owners[node] for _, node in part.outgoing)
            end = graph.get_position(join)
            if taps or any(x not in inside and graph.get_position(x) < end for x in readers):
                break
            taps.append(part)
        inside.add(part)
        if len(inside) > (_MOST_PARTS_WITH_TAP if taps else _MOST_PARTS):
            break
        if part.depth > _MOST_LEVELS or any(tap.has_fork for tap in taps):
            break
    return []


def _measure_stride_gap(graph: PartGraph, block: list[Part]) -> int:
    """Return how many more strides one branch has than another. A U-Net's skips have several."""
    fewest: dict[Part, int] = {}
    most: dict[Part, int] = {}
    for part in block:
        sources = graph.get_sources(part)
        fewest[part] = part.is_strided + min(fewest.get(source, 0) for source in sources)
        most[part] = part.is_strided + max(most.get(source, 0) for source in sources)
    return most[block[-1]] - fewest[block[-1]]


def add_feeders(graph: PartGraph, parts: list[Part], may_add: Callable[[Part], bool]) -> list[Part]:
    """Return these parts, with those that are computed only for them and that `may_add` accepts."""
    found, inside = list(parts), set(parts)
    reads = Counter[Part]()
    for part in found:  # the list grows meanwhile
        for source in (graph.owners[node] for node, _ in part.incoming):
            reads[source] += 1
            if source in inside or reads[source] < len(source.outgoing):
                continue
            if (
                source.depth <= _MOST_LEVELS
                and may_add(source)
                and graph.feeds_only(source, inside)
            ):
                inside.add(source)
                found.append(source)
    return graph.sort(found)
