"""Choosing which groups of a graph's structure become classes, and naming their parts."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from mxinspect.exports.source.names import find_shared_start, make_identifier
from mxinspect.findings.blocks.finder import find_structure
from mxinspect.findings.blocks.parts import get_family
from mxinspect.findings.blocks.tree import Group
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node

_MOST_FLAT_LAYERS = 4  # a block with more convolutions than this has its units as classes too
_LARGEST_UNIT = 4
_ADDITIONS = ("elemwise_add", "broadcast_add", "add_n", "_npi_add")
_GLUON_NUMBERED = re.compile(r"^([a-z]+\d+(_|$))+")
_KINDS = {
    "BatchNorm": "bn",
    "Convolution": "conv",
    "Deconvolution": "deconv",
    "FullyConnected": "fc",
    "LayerNorm": "norm",
    "Pooling": "pool",
    "_sg_mkldnn_conv": "conv",
    "_sg_mkldnn_fully_connected": "fc",
}


@dataclass(eq=False)
class Block:
    """A group of layers whose operators and wiring occur several times in the graph."""

    group: Group
    stage: Group
    """The outermost group that holds it, or else the whole model."""
    wiring: Hashable
    children: list["Block"]
    names: dict["Node | Block", str] = field(default_factory=dict)
    """The attribute name of each child, and of each layer that is not in a child."""

    @property
    def is_unit(self) -> bool:
        """Whether it is one convolution, for example, with its normalisation and activation."""
        nodes = self.group.nodes
        is_small = len(nodes) <= _LARGEST_UNIT and _count_main_layers(self.group) < 2
        return is_small and not any(map(_is_join, nodes))

    @property
    def parts(self) -> list["Node | Block"]:
        owners = {node: child for child in self.children for node in child.group.nodes}
        return list(dict.fromkeys(owners.get(node, node) for node in self.group.nodes))


def find_blocks(graph: Graph) -> list[Block]:
    """Return the outermost blocks of a graph, in order. Shapes play no part in the choice."""
    root = find_structure(graph, {})
    wirings = {group: _describe_wiring(group) for group in _list_groups(root)}
    counts = Counter(wirings.values())

    def is_class(group: Group, more_than: int) -> bool:
        count, inner = counts[wirings[group]], list(_list_child_groups(group))
        if count <= more_than or sum(_owns_weights(graph, node) for node in group.nodes) < 2:
            return False
        if any(isinstance(child, Node) and _is_join(child) for child in group.children):
            return True
        if _count_main_layers(group) < 2:
            return len(group.nodes) <= _LARGEST_UNIT
        # A chain of alike parts, or of blocks that also occur elsewhere, is a stage.
        are_alike = len(inner) > 1 and len({wirings[child] for child in inner}) == 1
        return not are_alike and not any(
            _count_main_layers(child) > 1 and counts[wirings[child]] > count for child in inner
        )

    def choose(parent: Group, stage: Group, more_than: int) -> Iterator[Block]:
        for group in _list_child_groups(parent):
            if is_class(group, more_than):
                is_large = _count_main_layers(group) > _MOST_FLAT_LAYERS
                inner = choose(group, stage, counts[wirings[group]]) if is_large else ()
                yield Block(group, stage, wirings[group], list(inner))
            else:
                yield from choose(group, group if stage is root else stage, more_than)

    blocks, families = list(choose(root, root, 1)), defaultdict[Hashable, list[Block]](list)
    for block in _list_blocks(blocks):
        families[block.wiring].append(block)
    for family in families.values():
        _name_parts(family)
    return [x for x in blocks if len(families[x.wiring]) >= (3 if x.is_unit else 2)]


def _list_blocks(blocks: Sequence[Block]) -> Iterator[Block]:
    for block in blocks:
        yield block
        yield from _list_blocks(block.children)


def _list_child_groups(parent: Group) -> Iterator[Group]:
    """Yield the groups in a group, with each run of equal ones replaced by its members."""
    for child in parent.children:
        if isinstance(child, Group):
            yield from _list_child_groups(child) if child.repeats > 1 else [child]


def _list_groups(parent: Group) -> Iterator[Group]:
    for group in _list_child_groups(parent):
        yield group
        yield from _list_groups(group)


def _describe_wiring(group: Group) -> Hashable:
    """Return what is equal for groups that have the same operators, connected in the same way."""
    numbers: dict[Node, int] = {}
    described = []
    for node in group.nodes:
        inputs = [(numbers.setdefault(x.node, len(numbers)), x.output) for x in node.inputs]
        numbers[node] = len(numbers)
        described.append((_get_kind(node), *inputs))
    return tuple(described)


def _owns_weights(graph: Graph, node: Node) -> bool:
    """Return whether a layer has weights that it shares with no other."""
    weights = node.inputs_named(node.operator.weights).values() if node.operator else ()
    return bool(weights) and all(len(graph.readers[x.node]) == 1 for x in weights)


def _count_main_layers(group: Group) -> int:
    weighted = (node for node in group.nodes if node.operator and node.operator.weights)
    return sum(get_family(node) not in ("normalisation", "activation") for node in weighted)


def _list_computed_inputs(node: Node) -> set[Entry]:
    return {entry for entry in node.inputs if not entry.node.is_variable}


def _is_join(node: Node) -> bool:
    return len(_list_computed_inputs(node)) > 1


def _get_kind(node: Node) -> str:
    """Return a short word for what a layer does."""
    word = _KINDS.get(node.op) or node.setting("act_type") or node.op.removeprefix("_contrib_")
    return make_identifier(word).lower()


def suggest_class_name(block: Block) -> str:
    """Return a name for a block's class, from its operators and from how its branches join."""
    nodes = block.group.nodes
    if block.is_unit:
        return "".join(_get_kind(node).title().replace("_", "") for node in nodes)
    if {"batch_dot", "softmax"} <= {node.op for node in nodes}:
        return "TransformerLayer"
    join = next(filter(_is_join, reversed(nodes)), None)
    if join is None:
        is_grouped = any((node.setting("num_group") or 1) > 1 for node in nodes)
        return "SeparableBlock" if is_grouped else "Block"
    has_shortcut = any(entry.node not in nodes for entry in _list_computed_inputs(join))
    if join.op in _ADDITIONS or join.op == "_sg_mkldnn_conv":
        return "ResidualBlock" if has_shortcut else "ProjectionBlock"
    if join.op == "Concat":
        return "DenseLayer" if has_shortcut and join is nodes[-1] else "ConcatBlock"
    return "GatedBlock" if "mul" in join.op and has_shortcut else "Block"


def _name_parts(family: Sequence[Block]) -> None:
    """Name the parts of equally wired blocks: as the model does, or else by kind and number."""
    own = [_find_own_names(block) for block in family]
    agree = len({tuple(map(x.get, block.parts)) for block, x in zip(family, own, strict=True)}) == 1
    for block, given in zip(family, own, strict=True):
        kinds = {x: _get_kind(x) if isinstance(x, Node) else _get_role(x) for x in block.parts}
        totals, seen = Counter(kinds.values()), Counter[str]()
        for part, kind in kinds.items():
            seen[kind] += 1
            numbered = f"{kind}{seen[kind]}" if totals[kind] > 1 else kind
            name = given.get(part, numbered) if agree else numbered
            block.names[part] = name if name[0].isalpha() else f"{kind}_{name}"


def _get_role(child: Block) -> str:
    return (
        "unit"
        if child.is_unit
        else suggest_class_name(child).removesuffix("Block").lower() or "block"
    )


def _find_own_names(block: Block) -> Mapping[Node | Block, str]:
    """Return the names that the model's author gave to a block's weighted parts, if any."""
    words = {}
    for part in block.parts:
        nodes = [part] if isinstance(part, Node) else part.group.nodes
        if first := next((x for x in nodes if x.operator and x.operator.weights), None):
            words[part] = re.findall("[A-Za-z0-9]+", first.name.removesuffix("_fwd"))
    start = len(find_shared_start(words.values()))
    end = len(find_shared_start(x[start:][::-1] for x in words.values()))
    names = {part: "_".join(x[start : len(x) - end]) for part, x in words.items()}
    if any(node.name.endswith("_fwd") for node in block.group.nodes):
        # Gluon numbers its scopes, and the layers that the author did not name.
        names = {part: _GLUON_NUMBERED.sub("", name) for part, name in names.items()}
        names = {part: name for part, name in names.items() if name}
    names = {x: name for x, name in names.items() if isinstance(x, Node) or x.is_unit}
    is_usable = all(names.values()) and len(set(names.values())) == len(names)
    return names if is_usable and not block.is_unit else {}
