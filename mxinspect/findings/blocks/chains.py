"""Dividing a chain of parts, in which each feeds only the next, into units and stages."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby, pairwise

from mxinspect.findings.blocks.names import Names
from mxinspect.findings.blocks.parts import Kind, Part, PartGraph, get_family
from mxinspect.findings.blocks.runs import fold_runs

_LONGEST_SCOPE, _LONGEST_ENDING = 6, 4

# These patterns are written in the letters of `_classify`.
_UNIT = re.compile(
    r"""NAB | NA[WG](?=NA[WGB]|[^NA]|$)  # with pre-activation
    | [WG](NA|AN|N|A)?D? | NA
    | B(?!NA)(?P<ending>[NAD-]+) | .""",
    re.VERBOSE,
)
_INVERTED_BOTTLENECK = re.compile(r"WN?A GN?A? WN? ")


def split_chains(graph: PartGraph, parts: Sequence[Part]) -> list[list[Part]]:
    """Divide parts, given in a topological order, into the longest possible chains."""
    chains: dict[Part, list[Part]] = {}  # by last part
    for part in parts:
        sources = graph.get_sources(part)
        follows = len(sources) == 1 and graph.feeds_only(sources[0], {part})
        chains[part] = chains.pop(sources[0], []) if follows else []
        chains[part].append(part)
    return list(chains.values())


def fold_chain(graph: PartGraph, names: Names, chain: Sequence[Part]) -> list[Part]:
    """Merge the units of a chain, then the blocks that names suggest, and then the runs."""
    parts = []
    for scope, found in groupby(_fold_units(graph, chain), names.find_scope):
        members = list(found)
        if scope and len(members) <= _LONGEST_SCOPE and names.is_whole_scope(scope, members):
            members = [_merge_sequence(graph, members)]
        parts += members
    return _fold_sequence(graph, parts)


def _merge_sequence(graph: PartGraph, parts: Sequence[Part]) -> Part:
    return graph.merge("block", _fold_sequence(graph, parts))


def _fold_sequence(graph: PartGraph, parts: Sequence[Part]) -> list[Part]:
    return fold_runs(graph, parts, lambda body: _merge_sequence(graph, body))


def _fold_units(graph: PartGraph, chain: Sequence[Part]) -> list[Part]:
    """Merge each layer or block with its normalisation and activation."""
    letters = "".join(map(_classify, chain))
    ops = tuple(part.nodes[-1].op for part in chain)
    # What follows most blocks belongs to them. What follows only the last belongs to the head.
    endings = Counter(
        ops[at : at + 1 + length]
        for at, letter in enumerate(letters)
        for length in range(min(_LONGEST_ENDING + 1, len(chain) - at))
        if letter == "B"
    )
    units, spellings = [], []
    start = 0
    while match := _UNIT.match(letters, start):
        end = match.end()
        if match["ending"]:
            most = max(1, endings[ops[start : start + 1]] // 2)
            shortest = start + 1 + (letters[start + 1] == "A")
            end = min(end, start + 1 + _LONGEST_ENDING)
            while end > shortest and endings[ops[start:end]] <= most:
                end -= 1
        kind: Kind = "block" if "B" in match[0] else "unit"
        members = chain[start:end]
        if len(members) > 1:  # a block takes its activation in, without one more level
            members = [x for m in members for x in (m.children if m.kind == kind else [m])]
        units.append(graph.merge(kind, members))
        spellings.append(f"{letters[start:end]} ")
        is_whole_chain = len(units) == 3 and end == len(chain)
        if _INVERTED_BOTTLENECK.fullmatch("".join(spellings[-3:])) and not is_whole_chain:
            units[-3:], spellings[-3:] = [graph.merge("block", units[-3:])], ["B "]
        start = end
    return units


def _classify(part: Part) -> str:
    """Return a letter for what a part does, or `-`.

    They are Block, Weighted layer, Grouped convolution, Normalisation, Activation, Dropout and
    Pooling.
    """
    node = part.nodes[-1]
    if part.kind not in ("layer", "unit"):
        return "B"
    if node.op == "Dropout":
        return "D"
    if node.op in ("relu", "sigmoid", "tanh", "clip"):
        return "A"
    if letter := {"normalisation": "N", "activation": "A", "pooling": "P"}.get(get_family(node)):
        return letter
    if (node.setting("num_group") or 1) > 1:
        return "G"
    return "W" if node.operator and node.operator.weights else "-"


def fold_stages(graph: PartGraph, chain: Sequence[Part]) -> list[Part]:
    """Merge a chain into stages that each work at one resolution, a stem and a head."""
    stages: list[list[Part]] = [[chain[0]]]
    has_weights = chain[0].has_weights
    for before, part in pairwise(chain):
        # A pooling layer ends a stage, and any other stride starts one.
        is_boundary = _is_pooling(before) or (part.is_strided and not _is_pooling(part))
        if is_boundary and has_weights:
            stages.append([])
            has_weights = False
        stages[-1].append(part)
        has_weights |= part.has_weights

    # The plain layers before the first block, and after the last, stand apart from the blocks.
    forks = [index for index, part in enumerate(stages[-1]) if part.has_fork]
    if forks and not _is_pooling(stages[-1][-1]):
        stages[-1:] = stages[-1][: forks[-1] + 1], stages[-1][forks[-1] + 1 :]
    first = next((index for index, part in enumerate(stages[0]) if part.has_fork), 0)
    if stages[0][0].kind != "block":
        stages[:1] = stages[0][:first], stages[0][first:]
    stages = [stage for stage in stages if stage]
    return [graph.merge(_choose_kind(graph, stage, len(stages) > 1), stage) for stage in stages]


def _is_pooling(part: Part) -> bool:
    return part.is_strided and _classify(part) == "P"


def _choose_kind(graph: PartGraph, stage: Sequence[Part], has_neighbours: bool) -> Kind:
    if any(part.has_fork for part in stage):
        return "stage"
    if stage[-1].nodes[-1] in graph.outputs:
        return "head"
    if not any(part.has_weights for part in stage):
        return "part"
    is_first = any(source.nodes[0].is_variable for source in graph.get_sources(stage[0]))
    if is_first and has_neighbours:
        return "stem"
    return "stage" if has_neighbours or any(part.is_strided for part in stage) else "branch"
