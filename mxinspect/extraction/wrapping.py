"""Adding normalisation before a Network and pooling after it.

Both are ordinary MXNet nodes, so every engine does them on its own device: only bytes travel
to a GPU, and only pooled rows travel back.
"""

from dataclasses import replace

import numpy as np

from mxinspect.data.preprocessing import Preprocessing
from mxinspect.engines.network import TRIAL_ROWS, Feed, Network
from mxinspect.errors import LayerError
from mxinspect.extraction.rows import RowLayout
from mxinspect.findings.channels import find_channel_axis
from mxinspect.graph.node import Entry, Node

_POOLS = {"avg": "mean", "max": "max"}


def taking_pixels(network: Network, steps: Preprocessing, channels_first: bool) -> Network:
    """The network, fed uint8 images of height × width × channels."""
    ((name, feed),) = network.feeds.items()
    weights = dict(network.weights)
    value = Entry(Node(name))
    if channels_first:
        value = Node.apply("transpose", "pixels_transposed", value, axes=(0, 3, 1, 2))
    dtype = "float32" if steps.normalises else feed.dtype.name
    value = Node.apply("Cast", "pixels_cast", value, dtype=dtype)
    for op, role, numbers, neutral in (
        ("broadcast_sub", "pixels_mean", np.array(steps.mean), 0),
        ("broadcast_mul", "pixels_scale", steps.scale / np.array(steps.std), 1),
    ):
        if (numbers != neutral).any():
            shape = (1, -1, 1, 1) if channels_first else (1, 1, 1, -1)
            weights[role] = numbers.astype(np.float32).reshape(shape)
            value = Node.apply(op, f"{role}_applied", value, Entry(Node(role)))

    pixels = Feed((feed.rows, steps.height, steps.width, steps.channels), dtype=np.dtype(np.uint8))
    graph = network.graph.rewritten(
        lambda node: value.node if node.is_variable and node.name == name else node
    )
    return replace(network, graph=graph, weights=weights, feeds={name: pixels})


def pooled(
    network: Network, layouts: dict[str, RowLayout], pool: str
) -> tuple[Network, dict[str, RowLayout]]:
    """Each output reduced over all its axes but the batch and the channels."""
    if network.trial_shapes:  # with a single row, a squeeze may drop the batch axis too
        feeds = {n: replace(f, shape=f.shape_at(TRIAL_ROWS[0])) for n, f in network.feeds.items()}
        network = replace(network, feeds=feeds)
    heads, reduced = [], {}
    for name, entry in network.outputs.items():
        layout = layouts[name]
        if len(layout.shape) > 1:
            channels = find_channel_axis(entry, network.shapes, layout.axis)
            if channels is None:
                raise LayerError(f"Cannot pool {name}: it is unclear which axis holds channels.")
            others = tuple(sorted(set(range(len(layout.shape) + 1)) - {layout.axis, channels}))
            entry = Node.apply(_POOLS[pool], f"{entry.node.name}_pooled", entry, axis=others)
            size = layout.shape[channels - (channels > layout.axis)]
            layout = RowLayout(int(layout.axis > channels), (size,))
        heads.append(entry)
        reduced[name] = layout
    return replace(network, graph=network.graph.cut(heads)), reduced
