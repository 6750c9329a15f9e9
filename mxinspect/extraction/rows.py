"""Finding the axis along which each output holds one row per input, or why it has none."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mxinspect.engines.base import Engine
from mxinspect.engines.network import TRIAL_ROWS, Feed, Network
from mxinspect.errors import LayerError
from mxinspect.graph.node import Entry, Node
from mxinspect.ops.shapes import is_known, resized
from mxinspect.types import Array, Arrays, Shape

_PROBE_ROWS = 3
_NOISE = 1e-5
_NOISE_ELSEWHERE = 1e-3  # kernels may sum in another order for another row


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

    def has_rows(entry: Entry) -> bool:
        found = {rows: shapes.get(entry) for rows, shapes in trials.items()}
        rest = (found[TRIAL_ROWS[0]] or ())[1:]
        return all(is_known(shape) and shape == (rows, *rest) for rows, shape in found.items())

    def is_safe(node: Node) -> bool:
        if node.operator is None:
            return has_rows(Entry(node))
        fed_inputs = [entry for entry in node.read_inputs if entry.node in network.fed]
        # A computed weight, such as a tracker's template, is applied to every row.
        weights = node.inputs_named(node.operator.weights).values()
        return (
            node.operator.keeps_rows
            and all(map(has_rows, (Entry(node), *fed_inputs)))
            and network.fed.isdisjoint(entry.node for entry in weights)
        )

    heads = network.graph.heads
    return all(e.node in network.fed and has_rows(e) for e in heads) and all(
        map(is_safe, network.fed)
    )


def _refuse_by_shape(network: Network, shapes: dict[Entry, Shape]) -> None:
    rows = TRIAL_ROWS[-1]
    for name, entry in network.outputs.items():
        shape = shapes.get(entry)
        if is_known(shape) and rows not in shape:
            raise _no_rows(name, f"{rows} inputs give it the shape {shape}")


def _probe(network: Network, engine: Engine) -> dict[str, RowLayout]:
    """Rows are those slices of an output that change with one input alone, and move with it."""
    rows = network.fixed_rows or _PROBE_ROWS
    middle = rows // 2
    inputs, altered = seeded_inputs(network, rows, 0), seeded_inputs(network, rows, 1)
    rotated = {}
    for name, feed in network.feeds.items():
        others = (slice(None),) * feed.batch_axis + (np.arange(rows) != middle,)
        altered[name][others] = inputs[name][others]
        rotated[name] = np.roll(inputs[name], 1, feed.batch_axis)
    runs = [engine.run(batch) for batch in (inputs, altered, rotated)]

    layouts = {}
    for name, entry in network.outputs.items():
        old, new, moved = (np.nan_to_num(run[name]).astype(np.float64) for run in runs)
        axes = [axis for axis, size in enumerate(old.shape) if size == rows]
        wide = network.trial_shapes and network.trial_shapes[TRIAL_ROWS[-1]].get(entry)
        if wide and is_known(wide):
            axes = [axis for axis in axes if wide[axis] == TRIAL_ROWS[-1]]
        if not axes or not old.shape == new.shape == moved.shape:
            raise _no_rows(name, f"{rows} inputs give it the shape {old.shape}")
        # Not judged by the largest value, which may be a mask such as -1e18.
        sizes = np.abs(old[old != 0]) if old.any() else np.zeros(1)
        changed = ~np.isclose(new, old, rtol=_NOISE, atol=_NOISE * float(np.quantile(sizes, 0.25)))
        axes = [axis for axis in axes if not np.delete(changed, middle, axis).any()]
        if not axes:
            raise _no_rows(name, "each of its rows depends on other inputs of the batch too")
        drift = {axis: np.abs(np.roll(old, 1, axis) - moved).max(initial=0) for axis in axes}
        axis = min(drift, key=drift.__getitem__)
        if drift[axis] > _NOISE_ELSEWHERE * sizes.max():
            raise _no_rows(name, "its rows depend on where each input stands in the batch")
        layouts[name] = RowLayout(axis, resized(old.shape, axis))
    return layouts


def _no_rows(name: str, evidence: str) -> LayerError:
    return LayerError(
        f"{name} has no row per input: {evidence}. "
        "Choose an earlier layer, or compute this one with Extractor.forward."
    )
