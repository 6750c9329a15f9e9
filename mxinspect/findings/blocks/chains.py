"""Dividing a chain of parts, in which each feeds only the next, into units and stages."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from mxinspect.findings.blocks.names import Names
from mxinspect.findings.blocks.parts import Kind, Part, PartGraph, get_family
from mxinspect.findings.blocks.runs import fold_runs

_LONGEST_SCOPE, _LONGEST_ENDING = 6, 4

# These patterns are written in the letters of `_classify`.
_UNIT = re.compile(
    r"""NAB | NA[WGF](?=NA[WGFB]|[^NA]|$)  # with pre-activation
    | [WGF](NA+|A+N?|N)?D? | NA
    | S?B(?!NA)(?P<ending>[NAD-]+) | SB | .""",
    re.VERBOSE,
)
_INVERTED_BOTTLENECK = re.compile(r"WN?A+ GN?A* WN? ")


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
    parts, units = [], _fold_units(graph, chain)
    for scope, found in groupby(units, names.find_scope):
        members = list(found)
        is_short = len(members) <= min(_LONGEST_SCOPE, len(units) - 1)
        if scope and is_short and names.is_whole_scope(scope, members):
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
            block = match.start("ending") - 1
            most = max(1, endings[ops[block : block + 1]] // 2)
            shortest = block + 1 + (letters[block + 1] == "A")
            end = min(end, block + 1 + _LONGEST_ENDING)
            while end > shortest and endings[ops[block:end]] <= most:
                end -= 1
        units.append(_merge_unit(graph, chain[start:end], "block" if "B" in match[0] else "unit"))
        spellings.append(f"{letters[start:end]} ")
        is_whole_chain = len(units) == 3 and end == len(chain)
        if _INVERTED_BOTTLENECK.fullmatch("".join(spellings[-3:])) and not is_whole_chain:
            units[-3:], spellings[-3:] = [graph.merge("block", units[-3:])], ["B "]
        start = end
    return units


def _merge_unit(graph: PartGraph, parts: Sequence[Part], kind: Kind) -> Part:
    """Merge parts. A block takes in its activation, for example, without one more level."""
    if len(parts) == 1:
        return parts[0]
    members = [x for part in parts for x in (part.children if part.kind == kind else [part])]
    return graph.merge(kind, members, has_fork=any(part.has_fork for part in parts))


def _classify(part: Part) -> str:
    """Return a letter for what a part does, or `-`.

    They are Block, Fully connected layer, Grouped convolution, other Weighted layer,
    Normalisation, Activation, Dropout, Pooling and Split.
    """
    node = part.nodes[-1]
    if part.kind not in ("layer", "unit"):
        return "B"
    if node.op == "Dropout":
        return "D"
    if node.op in ("relu", "sigmoid", "tanh", "clip", "_maximum_scalar", "_minimum_scalar"):
        return "A"
    if letter := {"normalisation": "N", "activation": "A", "pooling": "P"}.get(get_family(node)):
        return letter
    if get_family(node) == "dense":
        return "F"
    if len(node.visible) > 1 and not part.has_weights:
        return "S"
    if (node.setting("num_group") or 1) > 1:
        return "G"
    return "W" if node.operator and node.operator.weights else "-"


def fold_stages(graph: PartGraph, chain: Sequence[Part]) -> list[Part]:
    """Merge a chain into stages that each work at one resolution, a stem and a head."""
    stages: list[list[Part]] = [[]]
    has_weights = is_pooled = False
    for part in chain:
        # A pooling layer ends a stage, with any normalisation after it. Other strides start one.
        is_trailing = is_pooled and _classify(part) in "ND" and len(part.nodes) == 1
        is_boundary = (is_pooled and not is_trailing) or (part.is_strided and not _is_pooling(part))
        is_pooled = is_trailing or _is_pooling(part)
        if is_boundary and has_weights:
            stages.append([])
            has_weights = False
        stages[-1].append(part)
        has_weights |= part.has_weights

    # The plain layers before the first block are the stem. The head follows the last block, or else
    # starts at a global pooling.
    forks = [index for index, part in enumerate(stages[-1]) if part.has_fork]
    if forks and not _is_pooling(stages[-1][-1]):
        stages[-1:] = stages[-1][: forks[-1] + 1], stages[-1][forks[-1] + 1 :]
    elif stages[-1][0].is_strided:
        pools = [at for at, part in enumerate(stages[-1]) if part.nodes[-1].setting("global_pool")]
        stages[-1:] = [stages[-1][: pools[0]], stages[-1][pools[0] :]] if pools else stages[-1:]
    first = next((index for index, part in enumerate(stages[0]) if part.has_fork), 0)
    if stages[0][0].kind != "block":
        stages[:1] = stages[0][:first], stages[0][first:]
    stages = [stage for stage in stages if stage]
    return [graph.merge(_choose_kind(graph, stage, len(stages) > 1), stage) for stage in stages]


def rejoin_tapped_stages(graph: PartGraph, parts: Sequence[Part]) -> list[Part]:
    """Merge a stage's first block with the rest of the stage, where a tap in it ended the chain."""
    level = set(parts)
    for rest in parts:
        sources = graph.get_sources(rest)
        if rest.is_strided or not rest.has_fork or len(sources) != 1:
            continue
        first = sources[0]
        is_first_block = first.kind == "block" and first.is_strided and first in level
        # The stage takes the place of `rest` in the order, so the tap's readers must come later.
        if is_first_block and all(
            graph.owners[reader] is rest
            if node is first.nodes[-1]
            else graph.get_position(graph.owners[reader]) > graph.get_position(rest)
            for node, reader in first.outgoing
        ):
            level -= {first, rest}
            inner = rest.children if rest.kind == "stage" else [rest]
            level.add(graph.merge("stage", [first, *inner]))
    return graph.sort(level)


def _is_pooling(part: Part) -> bool:
    return part.is_strided and _classify(part) == "P"


def _choose_kind(graph: PartGraph, stage: Sequence[Part], has_neighbours: bool) -> Kind:
    if any(part.has_fork for part in stage):
        return "stage"
    if stage[-1].nodes[-1] in graph.outputs:
        return "head"
    if not any(part.has_weights for part in stage):
        return "part"
    sources = graph.get_sources(stage[0])
    if any(source.nodes[0].is_variable for source in sources):
        return "stem"
    is_trunk = has_neighbours or len(sources) > 1 or any(part.is_strided for part in stage)
    return "stage" if is_trunk else "branch"
