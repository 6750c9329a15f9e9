"""Grouping what is left when a level still has too many parts, as in a detector's heads."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise
from math import ceil

from mxinspect.findings.blocks.forks import add_feeders
from mxinspect.findings.blocks.parts import Part, PartGraph
from mxinspect.findings.blocks.runs import fold_runs

FEW_PARTS, _MANY_PARTS, _MOST_PARTS = 12, 24, 32


def merge_crowded_parts(graph: PartGraph, parts: list[Part]) -> list[Part]:
    """Merge the parts of a crowded level: first the small ones, and larger ones only if needed."""
    if len(parts) > _MANY_PARTS:
        parts = fold_runs(graph, parts, lambda body: graph.merge("block", body))
    for wanted, largest in (FEW_PARTS, 6), (_MANY_PARTS, 24), (_MANY_PARTS, 96):
        if len(parts) > wanted:
            parts = _fold_heads(graph, _fold_joins(graph, parts, largest))
        if len(parts) > _MANY_PARTS:
            parts = _fold_copies(graph, parts)
    return parts


def _fold_copies(graph: PartGraph, parts: list[Part]) -> list[Part]:
    """Merge many alike parts that follow each other, such as one for each class or time step."""
    series = [list(alike) for _, alike in groupby(parts, lambda part: part.key)]
    if len(series) == 1:
        return parts
    return [x for s in series for x in ([graph.merge("part", s)] if len(s) > FEW_PARTS else s)]


def _fold_joins(graph: PartGraph, parts: list[Part], largest: int) -> list[Part]:
    """Merge each part with the parts of at most `largest` nodes that feed only it."""
    level = set(parts)

    def is_small(part: Part) -> bool:
        is_backbone = part.kind in ("stem", "stage", "run") and largest < _MANY_PARTS
        return part in level and len(part.nodes) <= largest and not is_backbone

    for part in parts:
        members = add_feeders(graph, [part], is_small) if part.kind != "run" else [part]
        if 1 < len(members) < len(level):
            level.difference_update(members)
            # A join and the layers after it take their feeders in, without one more level.
            is_plain = part.kind in ("branch", "stage", "head", "part") and not part.has_fork
            own = part.children if is_plain else [part]
            level.add(graph.merge("head" if part.kind == "head" else "join", [*members[:-1], *own]))
    return graph.sort(level)


def _fold_heads(graph: PartGraph, parts: list[Part]) -> list[Part]:
    """Merge the outputs that are computed from one and the same part."""
    heads = defaultdict(list)
    for part in parts:
        sources = graph.get_sources(part)
        is_head = len(sources) == 1 and not part.outgoing
        heads[is_head, sources[0] if is_head else part].append(part)
    return graph.sort(graph.merge("head", members) for members in heads.values())


def split_evenly(graph: PartGraph, parts: Sequence[Part]) -> Sequence[Part]:
    """Merge consecutive parts until few enough are left. Cut where the fewest values cross."""
    while len(parts) > _MOST_PARTS:
        widths = _count_crossing_values(parts)
        size = len(parts) // ceil(len(parts) / _MANY_PARTS)
        cuts = [0]
        while len(parts) - cuts[-1] > _MOST_PARTS:
            ideal = cuts[-1] + size
            places = range(ideal - size // 2, ideal + size // 3)
            cuts.append(min((widths[at], abs(at - ideal), at) for at in places)[-1])
        parts = [graph.merge("part", parts[a:b]) for a, b in pairwise([*cuts, len(parts)])]
    return parts


def _count_crossing_values(parts: Sequence[Part]) -> list[int]:
    """Return for each part how many earlier results are read by it or by a later part."""
    places = {node: index for index, part in enumerate(parts) for node in part.nodes}
    last_read = {node: index for index, part in enumerate(parts) for node, _ in part.incoming}
    changes = [0] * (len(parts) + 1)
    for node in last_read.keys() & places.keys():
        changes[places[node] + 1] += 1
        changes[last_read[node] + 1] -= 1
    return list(accumulate(changes))
