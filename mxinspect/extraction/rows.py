"""Finding the axis along which each output holds one row per input, or why it has none."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mxinspect.engines.base import Engine
from mxinspect.engines.network import TRIAL_ROWS, Feed, Network
from mxinspect.errors import LayerError
from mxinspect.graph.node import Entry
from mxinspect.ops.shapes import is_known, resized
from mxinspect.types import Array, Arrays, Shape

_PROBE_ROWS = 3
_NOISE = 1e-5  # of the largest value


@dataclass(frozen=True)
class RowLayout:
    axis: int
    shape: Shape
    """That of one row."""

    def rows_first(self, output: Array, rows: int) -> Array:
        # The reshape restores a batch axis of size 1 that an operator such as squeeze dropped.
        whole = output.reshape(*self.shape[: self.axis], rows, *self.shape[self.axis :])
        return np.moveaxis(whole, self.axis, 0)


def find_rows(network: Network, open_engine: Callable[[], Engine]) -> dict[str, RowLayout]:
    """Shapes settle it for ordinary networks. They cannot show that rows mix, so others are run."""
    if network.trial_shapes:
        _refuse_by_shape(network, network.trial_shapes[TRIAL_ROWS[-1]])
        if _keeps_rows(network, network.trial_shapes):
            shapes = network.trial_shapes[TRIAL_ROWS[0]]
            return {name: RowLayout(0, shapes[e][1:]) for name, e in network.outputs.items()}
    engine = open_engine()
    try:
        return _probe(network, engine)
    finally:
        engine.close()


def seeded_inputs(network: Network, rows: int, seed: int) -> Arrays:
    """Small whole numbers, which suit pixels, token ids and sequence lengths alike."""
    random = np.random.default_rng(seed)

    def draw(feed: Feed) -> Array:
        most = 255 if feed.dtype == np.uint8 else 4
        return random.integers(1, most, feed.shape_at(rows), endpoint=True).astype(feed.dtype)

    return {name: draw(feed) for name, feed in network.feeds.items()}


def _keeps_rows(network: Network, trials: dict[int, dict[Entry, Shape]]) -> bool:
    """Whether every layer that sees the data is known to keep its rows apart, along axis 0."""
    dependent = set()
    for node in network.graph.computed:
        is_feed = node.is_variable and node.name in network.feeds
        if not is_feed and not any(entry.node in dependent for entry in node.read_inputs):
            continue
        dependent.add(node)
        if node.operator and not node.operator.keeps_rows:
            return False
        found = [(rows, shapes.get(Entry(node))) for rows, shapes in trials.items()]
        if not all(is_known(shape) and shape[:1] == (rows,) for rows, shape in found):
            return False
        if len({shape[1:] for _, shape in found if shape}) > 1:
            return False
    return all(entry.node in dependent for entry in network.graph.heads)


def _refuse_by_shape(network: Network, shapes: dict[Entry, Shape]) -> None:
    rows = TRIAL_ROWS[-1]
    for name, entry in network.outputs.items():
        shape = shapes.get(entry)
        if is_known(shape) and rows not in shape:
            raise _no_rows(name, f"{rows} inputs give it the shape {shape}")


def _probe(network: Network, engine: Engine) -> dict[str, RowLayout]:
    """Change the middle input of a batch, and see which part of each output changes with it."""
    rows = network.fixed_rows or _PROBE_ROWS
    middle = rows // 2
    inputs, other = seeded_inputs(network, rows, 0), seeded_inputs(network, rows, 1)
    before = engine.run(inputs)
    for name, feed in network.feeds.items():
        index = (slice(None),) * feed.batch_axis + (middle,)
        inputs[name][index] = other[name][index]
    after = engine.run(inputs)

    layouts = {}
    for name, entry in network.outputs.items():
        old, new = (np.nan_to_num(run[name].astype(np.float64)) for run in (before, after))
        axes = [axis for axis, size in enumerate(old.shape) if size == rows]
        if network.trial_shapes and is_known(
            wide := network.trial_shapes[TRIAL_ROWS[-1]].get(entry)
        ):
            axes = [axis for axis in axes if wide[axis] == TRIAL_ROWS[-1]]
        if not axes or old.shape != new.shape:
            raise _no_rows(name, f"{rows} inputs give it the shape {old.shape}")
        changed = np.abs(new - old) > _NOISE * np.abs(old).max(initial=0)
        confined = [axis for axis in axes if not np.delete(changed, middle, axis).any()]
        if not confined:
            raise _no_rows(name, "each of its rows depends on other inputs of the batch too")
        layouts[name] = RowLayout(confined[0], resized(old.shape, confined[0]))
    return layouts


def _no_rows(name: str, evidence: str) -> LayerError:
    return LayerError(
        f"{name} has no row per input: {evidence}. "
        "Choose an earlier layer, or compute this one with Extractor.forward."
    )
