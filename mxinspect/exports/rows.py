"""Adding `--pool`, `--flip` and `--l2` to a graph as layers."""

from collections.abc import Mapping
from dataclasses import replace

from mxinspect.engines.network import Network
from mxinspect.graph.node import Entry, Node
from mxinspect.planning.graph_edits import add_pooling
from mxinspect.planning.recipe import Recipe
from mxinspect.planning.row_layout import RowLayout, find_row_layouts

_L2_EPSILON = 1e-36  # leaves a row of zeros as it is


def add_postprocessing(
    network: Network, recipe: Recipe, mirrored: tuple[str, int] | None
) -> Network:
    """Add the layers that make a network return the same rows as `extract` with this Recipe.

    For a Recipe that flips, `mirrored` is the image input's name and its width axis.
    """
    layouts = find_row_layouts(network) if recipe.pool or recipe.l2 else {}
    if recipe.pool:
        wider, layouts = add_pooling(network, layouts, recipe.pool)
        network = replace(wider, feeds=network.feeds)
    if recipe.flip or recipe.l2:  # integers would overflow
        network = _append_to_outputs(network, "Cast", "float", dtype="float32")
    if mirrored:
        network = _add_mirrored_outputs(network, *mirrored)
    if layouts:
        network = _move_batch_axis_first(network, layouts)
    if recipe.l2:
        network = _append_to_outputs(network, "L2Normalization", "unit", eps=_L2_EPSILON)
    return network


def _append_to_outputs(network: Network, op: str, suffix: str, **attrs: object) -> Network:
    heads = (_append_node(entry, op, suffix, **attrs) for entry in network.graph.heads)
    return replace(network, graph=network.graph.cut(heads))


def _add_mirrored_outputs(network: Network, image: str, width_axis: int) -> Network:
    """Add to each output its value for the mirrored image."""
    mirror = Node.apply("reverse", "mirror", Entry(Node(image)), axis=width_axis).node
    other = network.graph.rewrite_nodes(
        lambda x: mirror if x.is_variable and x.name == image else x
    )
    pairs = zip(network.graph.heads, other.heads, strict=True)
    heads = (_append_node(x, "elemwise_add", "both_ways", mirrored) for x, mirrored in pairs)
    return replace(network, graph=network.graph.cut(heads))


def _move_batch_axis_first(network: Network, layouts: Mapping[str, RowLayout]) -> Network:
    heads = []
    for name, entry in network.outputs.items():
        layout, rank = layouts[name], len(network.shapes[entry])
        if rank != len(layout.shape) + 1:
            sizes = (*layout.shape[: layout.axis], -1, *layout.shape[layout.axis :])
            entry, rank = _append_node(entry, "Reshape", "rows", shape=sizes), len(sizes)
        if layout.axis:
            order = (layout.axis, *(axis for axis in range(rank) if axis != layout.axis))
            entry = _append_node(entry, "transpose", "rows_first", axes=order)
        heads.append(entry)
    return replace(network, graph=network.graph.cut(heads))


def _append_node(entry: Entry, op: str, suffix: str, *others: Entry, **attrs: object) -> Entry:
    return Node.apply(op, f"{entry.node.name}_{suffix}", entry, *others, **attrs)
