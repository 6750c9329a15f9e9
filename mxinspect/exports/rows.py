"""Adding to a graph what `extract` does to its rows afterwards."""

from collections.abc import Mapping
from dataclasses import replace

from mxinspect.engines.network import Network
from mxinspect.graph.node import Entry, Node
from mxinspect.planning.graph_edits import add_pooling
from mxinspect.planning.recipe import Recipe
from mxinspect.planning.row_layout import RowLayout, find_row_layouts

_LEAST_SQUARE = 1e-36  # leaves a row of zeros as it is


def with_rows(network: Network, recipe: Recipe, mirrored: tuple[str, int] | None) -> Network:
    """As the Recipe asks. If it flips, `mirrored` is the image's name and its width's axis."""
    layouts = find_row_layouts(network) if recipe.pool or recipe.l2 else {}
    if recipe.pool:
        wider, layouts = add_pooling(network, layouts, recipe.pool)
        network = replace(wider, feeds=network.feeds)
    if recipe.flip or recipe.l2:  # integers would overflow
        network = _each(network, "Cast", "float", dtype="float32")
    if mirrored:
        network = _with_mirror(network, *mirrored)
    if layouts:
        network = _rows_first(network, layouts)
    return _each(network, "L2Normalization", "unit", eps=_LEAST_SQUARE) if recipe.l2 else network


def _each(network: Network, op: str, role: str, **attrs: object) -> Network:
    heads = (_after(entry, op, role, **attrs) for entry in network.graph.heads)
    return replace(network, graph=network.graph.cut(heads))


def _with_mirror(network: Network, image: str, width_axis: int) -> Network:
    mirror = Node.apply("reverse", "mirror", Entry(Node(image)), axis=width_axis).node
    other = network.graph.rewritten(lambda x: mirror if x.is_variable and x.name == image else x)
    pairs = zip(network.graph.heads, other.heads, strict=True)
    heads = (_after(entry, "elemwise_add", "both_ways", mirrored) for entry, mirrored in pairs)
    return replace(network, graph=network.graph.cut(heads))


def _rows_first(network: Network, layouts: Mapping[str, RowLayout]) -> Network:
    heads = []
    for name, entry in network.outputs.items():
        layout, rank = layouts[name], len(network.shapes[entry])
        if rank != len(layout.shape) + 1:
            sizes = (*layout.shape[: layout.axis], -1, *layout.shape[layout.axis :])
            entry, rank = _after(entry, "Reshape", "rows", shape=sizes), len(sizes)
        if layout.axis:
            order = (layout.axis, *(axis for axis in range(rank) if axis != layout.axis))
            entry = _after(entry, "transpose", "rows_first", axes=order)
        heads.append(entry)
    return replace(network, graph=network.graph.cut(heads))


def _after(entry: Entry, op: str, role: str, *others: Entry, **attrs: object) -> Entry:
    return Node.apply(op, f"{entry.node.name}_{role}", entry, *others, **attrs)
