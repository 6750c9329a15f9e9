"""Finding the stages, blocks and units of a graph from its dataflow.

Nodes are merged from the inside out: first each fork with its join, then the chains between them.
"""

from collections.abc import Mapping, Sequence

from mxinspect.findings.blocks.chains import (
    fold_chain,
    fold_stages,
    rejoin_tapped_stages,
    split_chains,
)
from mxinspect.findings.blocks.crowding import FEW_PARTS, merge_crowded_parts
from mxinspect.findings.blocks.forks import add_feeders, find_fork_and_join
from mxinspect.findings.blocks.grouping import GroupBuilder
from mxinspect.findings.blocks.names import Names, index_weighted_layers
from mxinspect.findings.blocks.parts import Part, PartGraph
from mxinspect.findings.blocks.runs import fold_time_steps
from mxinspect.findings.blocks.tree import Group
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry
from mxinspect.types import Shape


def find_structure(graph: Graph, shapes: Mapping[Entry, Shape]) -> Group:
    """Return the tree of a graph's operators. `shapes` may be empty or partial."""
    nodes = [node for node in graph.nodes if node.operator]
    parts = PartGraph(graph, shapes)
    names = index_weighted_layers(nodes)

    def add_side_branches(members: list[Part]) -> list[Part]:
        return add_feeders(parts, members, lambda part: not parts.is_main(part))

    fold_time_steps(parts)
    for node in reversed(nodes):
        if (part := parts.owners[node]).kind == "layer":
            parts.merge("unit", _fold_weights(parts, add_side_branches([part])))
    for node in nodes:
        part = parts.owners[node]
        is_end = part.kind in ("layer", "unit") and part.nodes[-1] is node
        if is_end and (block := find_fork_and_join(parts, part)):
            parts.merge("block", _arrange(parts, names, add_side_branches(block)), has_fork=True)
    top = _arrange(parts, names, parts.sort({parts.owners[node] for node in nodes}), is_root=True)
    return GroupBuilder(parts, names, nodes).build_root(top)


def _fold_weights(graph: PartGraph, unit: list[Part]) -> list[Part]:
    """Merge the layers that only prepare the weights of a unit's last layer, if they are many."""
    preparing = [part for part in unit if part.nodes[-1] in graph.weight_nodes]
    if len(preparing) < 3 or unit[-1] in preparing:
        return unit
    # Only constants can feed the weights, so this order is topological.
    others = [part for part in unit if part.nodes[-1] not in graph.weight_nodes]
    constants = [part for part in others if part.nodes[-1] not in graph.variable_nodes]
    fed = [part for part in others if part.nodes[-1] in graph.variable_nodes]
    return [*constants, graph.merge("weights", preparing), *fed]


def _arrange(
    graph: PartGraph, names: Names, parts: Sequence[Part], is_root: bool = False
) -> list[Part]:
    """Merge the parts of one level into the children that it will show."""
    chains = [fold_chain(graph, names, chain) for chain in split_chains(graph, parts)]
    if is_root or sum(map(len, chains)) > FEW_PARTS:
        chains = [fold_stages(graph, chain) for chain in chains]
    level = graph.sort(part for chain in chains for part in chain)
    return merge_crowded_parts(graph, rejoin_tapped_stages(graph, level) if is_root else level)
