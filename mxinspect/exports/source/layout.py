"""`Layout`: where each layer of a model lies in the generated module.

It depends only on the model's whole graph, never on the layers or sizes of one export. So a key of
a `state_dict` means the same weight in every export of the model, and can be read back.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mxinspect.engines.pytorch.layer_modules import get_original_name
from mxinspect.exports.source.blocks import Block, find_blocks, suggest_class_name
from mxinspect.exports.source.members import RESERVED_MEMBERS, strip_weight_suffix
from mxinspect.exports.source.names import (
    Names,
    find_shared_start,
    make_identifier,
    shorten_gluon_names,
)
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Node

BlockPath = tuple[str, ...]
"""The attributes that lead to a block, from the outermost. `stage1.0` is an item of a series."""


class Place(NamedTuple):
    """The block that holds a layer, and the layer's name in it."""

    block: BlockPath
    name: str
    copy: int = 0
    """Which run of the block this is. Under `--flip` there are two."""


class Layout:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._short_names = graph, shorten_gluon_names(graph)
        self._places: dict[Node, Place] = {}
        self.class_names: dict[BlockPath, str] = {}
        """The suggested name of each block's class."""
        for name, block in self._name_blocks(_find_series(graph, find_blocks(graph))):
            self._add_block((name,), block)

    def shorten(self, name: str) -> str:
        """Return the name of a layer or a weight without Gluon's additions."""
        return self._short_names.get(name, name)

    def find_places(self, graph: Graph, is_marked: bool = True) -> dict[Node, Place]:
        """Return the places of the layers that lie in blocks, for a graph that derives from ours.

        Where layers have the same name, their inputs tell them apart.
        """
        by_name, by_input = defaultdict(list), defaultdict(list)
        for node in self._graph.nodes:
            by_name[node.name, node.op].append(node)
            for entry in node.inputs:
                by_input[node.name, node.op, entry.node].append(node)
        originals: dict[Node, Node] = {}
        places, copies = {}, Counter[Node]()
        for node in graph.computed:
            name = get_original_name(node.name) if is_marked and node.operator else node.name
            found = by_name[name, node.op]
            if len(found) > 1:
                inputs = (originals[x.node] for x in node.inputs if x.node in originals)
                votes = Counter(x for source in inputs for x in by_input[name, node.op, source])
                found = sorted(votes, key=lambda x: (-votes[x], copies[x]))
            if found:
                originals[node] = original = found[0]
                if original in self._places:
                    places[node] = self._places[original]._replace(copy=copies[original])
                copies[original] += 1
        return places

    def _name_blocks(self, all_series: Sequence[list[Block]]) -> Iterator[tuple[str, Block]]:
        """Yield each block with its attribute, which is not the name of a layer outside it."""
        owners = defaultdict[str, set[Node]](set)
        for node in self._graph.nodes:
            if node.is_variable or (node.operator and node.operator.weights):
                name = make_identifier(strip_weight_suffix(self.shorten(node.name)))
                owners[name].update(self._graph.readers[node] if node.is_variable else [node])
        names = Names(RESERVED_MEMBERS)
        per_stage = Counter(series[0].stage for series in all_series if len(series) > 1)
        for series in all_series:
            first, is_single = series[0], len(series) == 1
            text = self._suggest_name(series, per_stage[first.stage] == 1)
            name = names.take(text)
            while not owners[name].issubset(first.group.nodes if is_single else ()):
                name = names.take(text)
            for index, block in enumerate(series):
                yield name if is_single else f"{name}.{index}", block

    def _suggest_name(self, series: Sequence[Block], is_whole_stage: bool) -> str:
        first = series[0]
        if len(series) == 1:
            main = next(x for x in first.group.nodes if x.operator and x.operator.weights)
            is_named_by_layer = first.is_unit and main.name.endswith("_fwd")
            return self.shorten(main.name) if is_named_by_layer else first.group.name
        if is_whole_stage and first.stage.name not in ("model", "head"):
            return first.stage.name
        words = (re.findall("[^_]+", block.group.name.rstrip("0123456789")) for block in series)
        return "_".join([*(x for x in find_shared_start(words) if x != "block"), "blocks"])

    def _add_block(self, path: BlockPath, block: Block) -> None:
        self.class_names[path], names = suggest_class_name(block), Names(RESERVED_MEMBERS)
        for part, text in block.names.items():
            if isinstance(part, Block):
                self._add_block((*path, names.take(text)), part)
            else:
                self._places[part] = Place(path, names.take(text))


def _find_series(graph: Graph, blocks: Sequence[Block]) -> list[list[Block]]:
    """Divide blocks into series: those of one stage, in which each feeds only the next."""
    all_series: list[list[Block]] = []
    heads = {entry.node for entry in graph.heads}
    for block in blocks:
        if all_series and (last := all_series[-1][-1]).stage is block.stage:
            readers = {x for node in last.group.nodes for x in graph.readers[node]}
            both = {*last.group.nodes, *block.group.nodes}
            if readers <= both and heads.isdisjoint(last.group.nodes):
                all_series[-1].append(block)
                continue
        all_series.append([block])
    return all_series
