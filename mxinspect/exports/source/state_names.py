"""`StateNames`: which layers of a model the keys of a `state_dict` refer to."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.engines.network import Network
from mxinspect.exports.source.forward import list_members, translate_program
from mxinspect.exports.source.layout import Layout, Place
from mxinspect.exports.source.members import (
    Member,
    collect_state,
    name_block_members,
    name_members,
    strip_weight_suffix,
)
from mxinspect.exports.source.names import LONGEST_NAME, make_identifier
from mxinspect.exports.source.scope import Scope
from mxinspect.graph.node import Node
from mxinspect.planning.starting import get_whole_graph
from mxinspect.types import Arrays

CONSTANT = re.compile(r"(.*?)_?constant(_\d+)?|mean_image")
_NUMBER = re.compile(r"_\d+$")


class StateNames:
    """Names a model's weights in the same way as the export from which `keys` come.

    A layer is named by its path in a block, or by its own name without Gluon's additions. The keys
    may instead have the layers' full names, as the exports of earlier versions do.
    """

    def __init__(self, checkpoint: Checkpoint, keys: Collection[str]) -> None:
        graph = checkpoint.graph
        self._layout = Layout(get_whole_graph(checkpoint))
        self._places = self._layout.find_places(graph, is_marked=False)
        self._nodes = graph.computed
        # A block's loose tensor has its layer's name and one more word.
        paths = {
            x
            for key in keys
            for x in (key.rpartition(".")[0], _NUMBER.sub("", key).rpartition("_")[0])
        }
        self._nested = {node for node, place in self._places.items() if _join(place) in paths}
        self._blocks = {self._places[node].block for node in self._nested}
        nested = {".".join(block) for block in self._blocks}
        self._members = {key.partition(".")[0] for key in keys if not _is_below(key, nested)}

        short, full = map(self._list_known_names, (self._layout.shorten, _keep_full_name))
        has_full_names = not full.isdisjoint(self._members - short)
        self._shorten = _keep_full_name if has_full_names else self._layout.shorten
        self._known = (full if has_full_names else short) | {x.partition(".")[0] for x in nested}

    def list_named_nodes(self) -> list[Node]:
        """Return the layers and weights that the keys name."""
        constants = (found[1] for found in map(CONSTANT.fullmatch, self._members) if found)
        wanted = {self.get_stem(member) for member in self._members}.union(constants)
        return [
            x for x in self._nodes if x in self._nested or wanted & _list_names(x, self._shorten)
        ]

    def get_stem(self, member: str) -> str:
        """Return a member's name without any number that the export added to make it unique."""
        return member if member in self._known else _NUMBER.sub("", member)

    def translate(self, network: Network, weights: Arrays) -> Arrays:
        """Return the `state_dict` that the source of a marked network has with these weights."""
        constants = {name: weights.get(name, x) for name, x in network.program.constants.items()}
        scope = Scope(network, replace(network.program, constants=constants))
        places = {node.name: x for node, x in self._layout.find_places(network.graph).items()}
        flat, blocks = list[Member](), defaultdict[str, list[tuple[Member, str]]](list)
        for statement in translate_program(scope):
            place, members = places.get(statement.layer), list_members(scope, statement)
            if place and place.block in self._blocks:
                blocks[".".join(place.block)] += [(member, place.name) for member in members]
            else:
                flat += members
        state = collect_state(name_members(flat, self._shorten))
        for block, uses in blocks.items():
            own = collect_state(name_block_members(uses) or {})
            state |= {f"{block}.{key}": stored for key, stored in own.items()}
        return {key: stored.array for key, stored in state.items()}

    def _list_known_names(self, shorten: Callable[[str], str]) -> set[str]:
        return {name for node in self._nodes for name in _list_names(node, shorten)}


def _list_names(node: Node, shorten: Callable[[str], str]) -> set[str]:
    """Return the names that the source may give to a layer, or to the owner of a weight."""
    name = shorten(node.name)
    stem = strip_weight_suffix(name) if node.is_variable else name
    return {make_identifier(name), make_identifier(stem)}


def _keep_full_name(name: str) -> str:
    """Return the last characters of a name, not counting a weight's suffix."""
    stem = strip_weight_suffix(name)
    return re.sub("[^A-Za-z0-9_]+", "_", stem)[-LONGEST_NAME:] + name[len(stem) :]


def _join(place: Place) -> str:
    return ".".join([*place.block, place.name])


def _is_below(key: str, blocks: Collection[str]) -> bool:
    """Return whether a key names a tensor of one of these blocks, or of a module in one."""
    return any(key.rsplit(".", depth)[0] in blocks for depth in (1, 2))
