"""The rows of `mxinspect layers --blocks`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from mxinspect.checkpoint.view import View
from mxinspect.errors import LayerError
from mxinspect.findings.blocks.finder import find_structure
from mxinspect.findings.blocks.tree import Group
from mxinspect.findings.shape.model_inputs import find_inputs, warn_of_inferred_shapes
from mxinspect.graph.node import Entry, Node
from mxinspect.inspection.layers import (
    Totals,
    describe_layers_at,
    format_shape_and_costs,
    infer_layer_shapes,
)
from mxinspect.types import Shape, ShapeOption

BLOCK_COLUMNS = ("Block", "Repeats", "Output", "Params", "MACs", "Last layer")


@dataclass(frozen=True)
class Block:
    """A stage, a block or a single layer. A number that depends on an unknown shape is None."""

    name: str
    repeats: int
    """If it is above 1, `blocks` holds that many equal blocks, each of which feeds the next."""
    first: str
    """The name of its first layer."""
    last: str
    """The name of its last layer. Pass it as a layer to get the block's result."""
    shape: Shape | None
    """The shape of its last layer."""
    parameters: int | None
    """The count for all repeats together, as is `multiply_adds`."""
    multiply_adds: int | None
    blocks: list["Block"]
    """What it consists of. A single layer has none."""


def list_blocks(view: View, shape: ShapeOption) -> list[Block]:
    """Return a model's outermost blocks, which together hold all its layers."""
    inputs = find_inputs(view.checkpoint, shape)
    warn_of_inferred_shapes(inputs)
    graph, shapes = view.graph, infer_layer_shapes(view, inputs)
    layers = {layer.name: layer for layer in describe_layers_at(view, shapes)}

    def describe(part: Group | Node) -> Block:
        group = part if isinstance(part, Group) else Group(graph.labels[Entry(part)], (part,))
        rows = [layers[graph.labels[Entry(node)]] for node in group.nodes]
        totals = Totals.of(rows)
        return Block(
            group.name,
            group.repeats,
            rows[0].name,
            rows[-1].name,
            rows[-1].shape,
            totals.parameters,
            totals.multiply_adds,
            [describe(child) for child in group.children] if group is part else [],
        )

    root = find_structure(graph, shapes)
    return [describe(part) for part in ([root] if root.repeats > 1 else root.children)]


def select_blocks(blocks: Sequence[Block], pattern: str) -> list[Block]:
    """Return the outermost blocks, at any level, whose names match a glob."""

    def search(level: Sequence[Block]) -> Iterator[Block]:
        for block in level:
            is_match = fnmatchcase(block.name.casefold(), pattern.casefold())
            yield from [block] if is_match else search(block.blocks)

    if found := list(search(blocks)):
        return found
    raise LayerError(f"No block matches {pattern}. `mxinspect layers --blocks` lists them.")


def format_block_rows(blocks: Sequence[Block], expand: bool, level: int = 0) -> Iterator[list[str]]:
    """Yield an indented row for each block, and for the larger blocks inside it.

    The parts of a repeated or small block are not listed, unless `expand` is set. That applies
    only to `blocks` themselves, not to the blocks inside them.
    """
    for block in blocks:
        repeats = f"x{block.repeats}" if block.repeats > 1 else ""
        numbers = format_shape_and_costs(block.shape, block.parameters, block.multiply_adds)
        yield ["  " * level + block.name, repeats, *numbers, block.last]
        if expand or (block.repeats == 1 and _count_levels(block) > (2 if level else 1)):
            yield from format_block_rows(block.blocks, False, level + 1)


def _count_levels(block: Block) -> int:
    return max((1 + _count_levels(child) for child in block.blocks), default=0)
