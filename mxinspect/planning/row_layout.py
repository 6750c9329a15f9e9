"""Finding the axis along which each output holds one row per input, or why it has none."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mxinspect.engines.network import TRIAL_ROWS, Feed, Network
from mxinspect.errors import LayerError
from mxinspect.graph.node import Entry, Node
from mxinspect.ops.proposals import MultiProposal
from mxinspect.ops.regions import OnRegions
from mxinspect.ops.reshape import Reshaping
from mxinspect.ops.shapes import is_known, resized
from mxinspect.types import Array, Arrays, Shape

_PROBE_ROWS = 3
_NOISE = 1e-5
_NOISE_ELSEWHERE = 1e-3  # kernels may sum in another order for another row
_ATTEMPTS = 3  # that noise can tip a choice between boxes, but seldom twice


@dataclass(frozen=True)
class RowLayout:
    axis: int
    shape: Shape
    """That of one row."""
    is_folded: bool = False
    """Whether axis 0 has several entries for each input in turn, as a detector has boxes."""

    def rows_first(self, output: Array, rows: int) -> Array:
        # The reshape restores a batch axis of size 1 that an operator such as squeeze dropped.
        whole = output.reshape(*self.shape[: self.axis], rows, *self.shape[self.axis :])
        return np.moveaxis(whole, self.axis, 0)


def find_rows(network: Network, run: Callable[[Arrays], Arrays]) -> dict[str, RowLayout]:
    """Shapes settle it for ordinary networks. They cannot show that rows mix, so others are run."""
    if network.trial_shapes:
        _refuse_by_shape(network, network.trial_shapes[TRIAL_ROWS[-1]])
        if _keeps_rows(network, network.trial_shapes):
            rows, shapes = TRIAL_ROWS[0], network.trial_shapes[TRIAL_ROWS[0]]
            return {name: _along(0, shapes[e], rows) for name, e in network.outputs.items()}
    shapes = network.shapes
    if network.fixed_rows == 1 and all(is_known(shapes.get(e)) for e in network.graph.heads):
        return {name: _alone(network, name, shapes[e]) for name, e in network.outputs.items()}
    return _probe(network, run)


def seeded_inputs(network: Network, rows: int, seed: int) -> Arrays:
    """Small whole numbers, which suit pixels, token ids and sequence lengths alike."""
    random = np.random.default_rng(seed)

    def draw(feed: Feed) -> Array:
        most = 255 if feed.dtype == np.uint8 else 4
        return random.integers(1, most, feed.shape_at(rows), endpoint=True).astype(feed.dtype)

    return {name: draw(feed) for name, feed in network.feeds.items()}


def _along(axis: int, shape: Shape, rows: int) -> RowLayout:
    if shape[axis] == rows:
        return RowLayout(axis, resized(shape, axis))
    return RowLayout(0, (shape[0] // rows, *shape[1:]), is_folded=True)


def _alone(network: Network, name: str, shape: Shape) -> RowLayout:
    """Where a run holds a single input, all of the output is that input's."""
    on_the_way = network.graph.cut([network.outputs[name]]).computed
    has_boxes = any(isinstance(node.operator, OnRegions | MultiProposal) for node in on_the_way)
    axes = _possible_axes(network, name, shape, 1)
    return _along(axes[-1] if has_boxes and axes[-1] == 0 else axes[0], shape, 1)


def _keeps_rows(network: Network, trials: dict[int, dict[Entry, Shape]]) -> bool:
    """Whether every layer that sees the data is known to keep its rows apart, along axis 0."""

    def per_input(entry: Entry) -> int:
        """How many entries of axis 0 each input has; 0 unless that alone follows the batch."""
        found = {rows: shapes.get(entry) for rows, shapes in trials.items()}
        size, *rest = found[TRIAL_ROWS[0]] or (0,)
        each = size // TRIAL_ROWS[0]
        return each * all(is_known(s) and s == (rows * each, *rest) for rows, s in found.items())

    def is_safe(node: Node) -> bool:
        if node.operator is None:
            return per_input(Entry(node)) == 1
        counts = {per_input(e) for e in (Entry(node), *node.read_inputs) if e.node in seeing}
        # A computed weight, such as a tracker's template, is applied to every row.
        weights = node.inputs_named(node.operator.weights).values()
        return (
            node.operator.keeps_rows_at(len(trials[TRIAL_ROWS[0]].get(node.inputs[0], ())))
            and all(counts)
            and (len(counts) == 1 or isinstance(node.operator, Reshaping))
            and seeing.isdisjoint(entry.node for entry in weights)
        )

    seeing = _seeing(network, trials)
    heads = network.graph.heads
    return all(e.node in seeing and per_input(e) for e in heads) and all(map(is_safe, seeing))


def _seeing(network: Network, trials: dict[int, dict[Entry, Shape]]) -> set[Node]:
    """The fed nodes, less those such as anchors, which are the same whatever the batch."""
    seeing: set[Node] = set()
    for node in network.graph.computed:
        measured = node.inputs_named(node.operator.shape_only) if node.operator else {}
        sources = {entry.node for index, entry in enumerate(node.inputs) if index not in measured}
        varies = len({shapes.get(Entry(node)) for shapes in trials.values()}) > 1
        if node in network.fed and (varies or not seeing.isdisjoint(sources)):
            seeing.add(node)
    return seeing


def _refuse_by_shape(network: Network, shapes: dict[Entry, Shape]) -> None:
    rows = TRIAL_ROWS[-1]
    for name, entry in network.outputs.items():
        shape = shapes.get(entry)
        if is_known(shape) and rows not in shape and (not shape or shape[0] % rows):
            raise _no_rows(name, f"{rows} inputs give it the shape {shape}")


def _possible_axes(network: Network, name: str, shape: Shape, rows: int) -> list[int]:
    """Those with an entry for each input, and then axis 0 if it may have several."""
    axes = [axis for axis, size in enumerate(shape) if size == rows]
    axes += [0] if shape and shape[0] > rows and shape[0] % rows == 0 else []
    wide = network.trial_shapes and network.trial_shapes[TRIAL_ROWS[-1]].get(network.outputs[name])
    if wide and is_known(wide) and len(wide) == len(shape):
        axes = [axis for axis in axes if wide[axis] * rows == shape[axis] * TRIAL_ROWS[-1]]
    if not axes:
        raise _no_rows(name, f"{rows} inputs give it the shape {shape}")
    return axes


def _probe(network: Network, run: Callable[[Arrays], Arrays]) -> dict[str, RowLayout]:
    """Rows are those slices of an output that change with one input alone, and move with it."""
    rows = network.fixed_rows or _PROBE_ROWS
    layouts: dict[str, RowLayout] = {}
    for attempt in range(_ATTEMPTS):
        inputs, altered = (seeded_inputs(network, rows, 2 * attempt + n) for n in range(2))
        rotated = {}
        for name, feed in network.feeds.items():
            others = (slice(None),) * feed.batch_axis + (np.arange(rows) != rows // 2,)
            altered[name][others] = inputs[name][others]
            rotated[name] = np.roll(inputs[name], 1, feed.batch_axis)
        runs = [run(batch) for batch in (inputs, altered, rotated)]
        for name in network.names:
            results = (np.nan_to_num(each[name]).astype(np.float64) for each in runs)
            if name not in layouts and (layout := _judged(network, name, rows, *results)):
                layouts[name] = layout
        if not (unsettled := [name for name in network.names if name not in layouts]):
            return {name: layouts[name] for name in network.names}
    raise _no_rows(unsettled[0], "its rows depend on where each input stands in the batch")


def _judged(network: Network, name: str, rows: int, *results: Array) -> RowLayout | None:
    """None if the rows are apart, but did not move with their inputs."""
    old, new, moved = results
    if not old.shape == new.shape == moved.shape:
        raise _no_rows(name, f"{rows} inputs give it the shape {old.shape}")
    layouts = [_along(a, old.shape, rows) for a in _possible_axes(network, name, old.shape, rows)]
    # Not judged by the largest value, which may be a mask such as -1e18.
    sizes = np.abs(old[old != 0]) if old.any() else np.zeros(1)
    changed = ~np.isclose(new, old, rtol=_NOISE, atol=_NOISE * float(np.quantile(sizes, 0.25)))
    if layouts[0].is_folded and not changed.any():  # so nothing shows in which order it is folded
        raise _no_rows(name, f"{rows} inputs give it the shape {old.shape}")
    layouts = [x for x in layouts if not np.delete(x.rows_first(changed, rows), rows // 2, 0).any()]
    if not layouts:
        raise _no_rows(name, "each of its rows depends on other inputs of the batch too")

    def drift(layout: RowLayout) -> float:
        before, after = (layout.rows_first(each, rows) for each in (old, moved))
        return float(np.abs(np.roll(before, 1, 0) - after).max(initial=0))

    best = min(layouts, key=drift)
    return best if drift(best) <= _NOISE_ELSEWHERE * sizes.max() else None


def _no_rows(name: str, evidence: str) -> LayerError:
    return LayerError(
        f"{name} has no row per input: {evidence}. "
        "Choose an earlier layer, or compute this one with Extractor.forward."
    )
