"""Adding normalisation before a Network and pooling after it.

Both are ordinary MXNet nodes, so every engine does them on its own device: only bytes travel
to a GPU, and only pooled rows travel back.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mxinspect.engines.network import TRIAL_ROWS, Feed, Network
from mxinspect.errors import LayerError
from mxinspect.findings.shape.channels import find_channel_axis
from mxinspect.graph.node import Entry, Node
from mxinspect.media.transform import Transform
from mxinspect.planning.row_layout import RowLayout
from mxinspect.types import Array

_POOLS = {"avg": "mean", "max": "max"}


def add_normalisation(network: Network, transform: Transform, channels_first: bool) -> Network:
    """Return a network that takes uint8 images or clips, channels last, and normalises them.

    If the input is one of the outputs too, that is the normalised one, and the feed is renamed.
    """
    ((name, feed),) = network.feeds.items()
    rank = len(feed.shape)
    frames = feed.shape[2:-2]  # only a clip has any
    weights = dict(network.weights)
    feed_name = f"{name}_pixels" if name in network.names else name
    value = Entry(Node(feed_name))
    if channels_first:
        axes = (0, rank - 1, *range(1, rank - 1))
        value = Node.apply("transpose", "pixels_transposed", value, axes=axes)
    dtype = "float32" if transform.normalises else feed.dtype.name
    value = Node.apply("Cast", "pixels_cast", value, dtype=dtype)
    mean, scale = _place_factors(transform, channels_first, bool(frames))
    for op, role, numbers, neutral in (
        ("broadcast_sub", "pixels_mean", mean, 0),
        ("broadcast_mul", "pixels_scale", scale, 1),
    ):
        if (numbers != neutral).any():
            weights[role] = numbers
            value = Node.apply(op, f"{role}_applied", value, Entry(Node(role)))

    shape = (feed.rows, *frames, transform.height, transform.width, transform.channels)
    pixels = Feed(shape, dtype=np.dtype(np.uint8))
    graph = network.graph.rewrite_nodes(
        lambda node: value.node if node.is_variable and node.name == name else node
    )
    return replace(network, graph=graph, weights=weights, feeds={feed_name: pixels})


def normalise_pixels(pixels: Array, transform: Transform, channels_first: bool) -> Array:
    """Return what the nodes of `add_normalisation` compute for a batch of images or clips."""
    values = np.moveaxis(pixels, -1, 1) if channels_first else pixels
    mean, scale = _place_factors(transform, channels_first, is_clip=pixels.ndim == 5)
    return np.ascontiguousarray((values - mean) * scale)


def _place_factors(transform: Transform, channels_first: bool, is_clip: bool) -> Iterator[Array]:
    """Yield the mean and then the scale, in shapes that broadcast over a batch."""
    scale = transform.scale / np.reshape(transform.std, (-1, 1, 1))
    for numbers in (transform.get_mean_array(), scale):
        placed = numbers if channels_first else np.moveaxis(numbers, 0, -1)
        yield np.ascontiguousarray((placed[:, None] if is_clip else placed)[None], np.float32)


def add_pooling(
    network: Network, layouts: dict[str, RowLayout], pool: str
) -> tuple[Network, dict[str, RowLayout]]:
    """Pool each output over all axes but the batch, the channels and a detector's boxes."""
    if network.trial_shapes:  # with a single row, a squeeze may drop the batch axis too
        feeds = {n: replace(f, shape=f.shape_at(TRIAL_ROWS[0])) for n, f in network.feeds.items()}
        network = replace(network, feeds=feeds)
    heads, reduced = [], {}
    for name, entry in network.outputs.items():
        layout = layouts[name]
        has_steps = layout.is_folded and layout.axis == 1
        boxes = layout.shape[:1] if layout.is_folded and not has_steps else ()
        rank = len(layout.shape) + 1 - len(boxes)
        if has_steps:
            size, steps = layout.shape[1], (-4, layout.shape[0], -1, -2)
            if rank > 3 and find_channel_axis(entry, network.shapes, 0) != 1:
                raise _make_pooling_error(name)
            entry = Node.apply("Reshape", f"{entry.node.name}_steps", entry, shape=steps)
            others = (0, *range(3, rank))
            entry = Node.apply(_POOLS[pool], f"{entry.node.name}_pooled", entry, axis=others)
            layout = RowLayout(0, (size,))
        elif rank > 2:
            channels = find_channel_axis(entry, network.shapes, layout.axis)
            if channels is None:
                raise _make_pooling_error(name)
            others = tuple(sorted(set(range(rank)) - {layout.axis, channels}))
            size = network.shapes[entry][channels]
            entry = Node.apply(_POOLS[pool], f"{entry.node.name}_pooled", entry, axis=others)
            layout = replace(layout, axis=int(layout.axis > channels), shape=(*boxes, size))
        heads.append(entry)
        reduced[name] = layout
    return replace(network, graph=network.graph.cut(heads)), reduced


def _make_pooling_error(name: str) -> LayerError:
    return LayerError(f"Cannot pool {name}: it is unclear which axis holds channels.")
