"""Finding the axis along which each output holds one row per input, or why it has none."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mxinspect.engines.network import FP32, TRIAL_ROWS, Network
from mxinspect.engines.trials import get_trial_resources, make_seeded_inputs, open_engine
from mxinspect.errors import LayerError
from mxinspect.graph.node import Entry, Node
from mxinspect.ops.proposals import MultiProposal
from mxinspect.ops.regions import OnRegions
from mxinspect.ops.reshape import Reshaping
from mxinspect.ops.shapes import is_known, replace_axis
from mxinspect.spelling import has_option
from mxinspect.text import format_count
from mxinspect.types import Array, Arrays, Shape

_PROBE_ROWS = 3
_NOISE = 1e-5
_NOISE_ELSEWHERE = 1e-3  # kernels may sum in another order for another row
_ATTEMPTS = 3  # such noise can change a choice between boxes, but seldom twice


@dataclass(frozen=True)
class RowLayout:
    """Where a layer's output has one row for each input."""

    axis: int
    shape: Shape
    """The shape of one row."""
    is_folded: bool = False
    """Whether the output's first axis has several entries for each input.

    With `axis` 0 they come input by input, as a detector's boxes do. With `axis` 1 they come step
    by step, as in a recurrent network's (steps × batch, n).
    """

    def move_rows_first(self, output: Array, rows: int) -> Array:
        """Return the output of a batch of `rows` inputs, with one input in each row of axis 0."""
        # The reshape restores a batch axis of size 1 that an operator such as squeeze dropped.
        whole = output.reshape(*self.shape[: self.axis], rows, *self.shape[self.axis :])
        return np.moveaxis(whole, self.axis, 0)


def find_row_layouts(network: Network, engine: str = "auto") -> dict[str, RowLayout]:
    """Return the layout of each output, or raise LayerError if one has no row per input.

    Shapes decide for ordinary networks. They cannot show that rows mix, so any other is run.
    """
    if network.trial_shapes:
        _refuse_by_shape(network, network.trial_shapes[TRIAL_ROWS[-1]])
        if _is_known_to_keep_rows(network, network.trial_shapes):
            rows, shapes = TRIAL_ROWS[0], network.trial_shapes[TRIAL_ROWS[0]]
            return {
                name: _make_layout_along_axis(0, shapes[e], rows)
                for name, e in network.outputs.items()
            }
    shapes = network.shapes
    if network.fixed_rows == 1 and all(is_known(shapes.get(e)) for e in network.graph.heads):
        return {
            name: _make_single_input_layout(network, name, shapes[e])
            for name, e in network.outputs.items()
        }
    with open_engine(network, FP32, get_trial_resources(engine)) as opened:
        return _find_layouts_by_trial(network, opened.run)


def _make_layout_along_axis(axis: int, shape: Shape, rows: int) -> RowLayout:
    if shape[axis] == rows:
        return RowLayout(axis, replace_axis(shape, axis))
    return RowLayout(0, (shape[0] // rows, *shape[1:]), is_folded=True)


def _make_single_input_layout(network: Network, name: str, shape: Shape) -> RowLayout:
    """Return the layout for a network that takes one input at a time."""
    on_the_way = network.graph.cut([network.outputs[name]]).computed
    has_boxes = any(isinstance(node.operator, OnRegions | MultiProposal) for node in on_the_way)
    axes = _find_possible_axes(network, name, shape, 1)
    return _make_layout_along_axis(axes[-1] if has_boxes and axes[-1] == 0 else axes[0], shape, 1)


def _is_known_to_keep_rows(network: Network, trials: dict[int, dict[Entry, Shape]]) -> bool:
    """Return whether every layer that sees the data is known to keep rows apart along axis 0."""

    def count_per_input(entry: Entry) -> int:
        """Count an input's entries along axis 0; 0 unless only that axis follows the batch."""
        found = {rows: shapes.get(entry) for rows, shapes in trials.items()}
        size, *rest = found[TRIAL_ROWS[0]] or (0,)
        each = size // TRIAL_ROWS[0]
        follows = all(is_known(s) and s == (rows * each, *rest) for rows, s in found.items())
        return each if follows else 0

    def keeps_rows_apart(node: Node) -> bool:
        if node.operator is None:
            return count_per_input(Entry(node)) == 1
        counts = {
            count_per_input(e) for e in (Entry(node), *node.read_inputs) if e.node in data_nodes
        }
        # A computed weight, such as a tracker's template, is applied to every row.
        weights = node.inputs_named(node.operator.weights).values()
        return (
            node.operator.is_row_wise_at(len(trials[TRIAL_ROWS[0]].get(node.inputs[0], ())))
            and all(counts)
            and (len(counts) == 1 or isinstance(node.operator, Reshaping))
            and data_nodes.isdisjoint(entry.node for entry in weights)
        )

    data_nodes = _find_data_nodes(network, trials)
    heads = network.graph.heads
    return all(e.node in data_nodes and count_per_input(e) for e in heads) and all(
        map(keeps_rows_apart, data_nodes)
    )


def _find_data_nodes(network: Network, trials: dict[int, dict[Entry, Shape]]) -> set[Node]:
    """Return the nodes that depend on the input's values or batch size. Anchors, say, do not."""
    data_nodes: set[Node] = set()
    for node in network.graph.computed:
        measured = node.inputs_named(node.operator.shape_only_inputs) if node.operator else {}
        sources = {entry.node for index, entry in enumerate(node.inputs) if index not in measured}
        varies = len({shapes.get(Entry(node)) for shapes in trials.values()}) > 1
        if node in network.input_dependent_nodes and (varies or not data_nodes.isdisjoint(sources)):
            data_nodes.add(node)
    return data_nodes


def _refuse_by_shape(network: Network, shapes: dict[Entry, Shape]) -> None:
    """Raise if the shape of an output shows already that it has no row per input."""
    rows = TRIAL_ROWS[-1]
    for name, entry in network.outputs.items():
        shape = shapes.get(entry)
        if is_known(shape) and rows not in shape and (not shape or shape[0] % rows):
            raise _make_batch_shape_error(name, rows, shape)


def _find_possible_axes(network: Network, name: str, shape: Shape, rows: int) -> list[int]:
    """Return the axes that have an entry for each input, then axis 0 if it may have several."""
    axes = [axis for axis, size in enumerate(shape) if size == rows]
    axes += [0] if shape and shape[0] > rows and shape[0] % rows == 0 else []
    wide = network.trial_shapes and network.trial_shapes[TRIAL_ROWS[-1]].get(network.outputs[name])
    if wide and is_known(wide) and len(wide) == len(shape):
        axes = [axis for axis in axes if wide[axis] * rows == shape[axis] * TRIAL_ROWS[-1]]
    if not axes:
        raise _make_batch_shape_error(name, rows, shape)
    return axes


def _find_layouts_by_trial(
    network: Network, run: Callable[[Arrays], Arrays]
) -> dict[str, RowLayout]:
    """Find each output's rows by running batches with one input changed, and with all rotated."""
    rows = network.fixed_rows or _PROBE_ROWS
    layouts: dict[str, RowLayout] = {}
    for attempt in range(_ATTEMPTS):
        inputs, altered = (make_seeded_inputs(network, rows, 2 * attempt + n) for n in range(2))
        rotated = {}
        for name, feed in network.feeds.items():
            others = (slice(None),) * feed.batch_axis + (np.arange(rows) != rows // 2,)
            altered[name][others] = inputs[name][others]
            rotated[name] = np.roll(inputs[name], 1, feed.batch_axis)
        runs = [run(batch) for batch in (inputs, altered, rotated)]
        for name in network.names:
            results = (np.nan_to_num(each[name]).astype(np.float64) for each in runs)
            if name not in layouts and (layout := _choose_layout(network, name, rows, *results)):
                layouts[name] = layout
        if not (unknown := [name for name in network.names if name not in layouts]):
            return {name: layouts[name] for name in network.names}
    raise _make_no_rows_error(
        unknown[0], "its rows depend on the position of each input in the batch"
    )


def _choose_layout(network: Network, name: str, rows: int, *results: Array) -> RowLayout | None:
    """Choose a layout from three trial outputs; None if the rows did not move with their inputs."""
    old, new, moved = results
    if not old.shape == new.shape == moved.shape:
        raise _make_batch_shape_error(name, rows, old.shape)
    layouts = [
        _make_layout_along_axis(a, old.shape, rows)
        for a in _find_possible_axes(network, name, old.shape, rows)
    ]
    if layouts[-1].is_folded:
        layouts.append(replace(layouts[-1], axis=1))
    # Not judged by the largest value, which may be a mask such as -1e18.
    sizes = np.abs(old[old != 0]) if old.any() else np.zeros(1)
    changed = ~np.isclose(new, old, rtol=_NOISE, atol=_NOISE * float(np.quantile(sizes, 0.25)))
    if layouts[0].is_folded and not changed.any():  # so nothing shows in which order it is folded
        raise _make_batch_shape_error(name, rows, old.shape)
    layouts = [
        x for x in layouts if not np.delete(x.move_rows_first(changed, rows), rows // 2, 0).any()
    ]
    if not layouts:
        raise _make_no_rows_error(name, "each of its rows depends on other inputs of the batch too")

    def measure_drift(layout: RowLayout) -> float:
        before, after = (layout.move_rows_first(each, rows) for each in (old, moved))
        return float(np.abs(np.roll(before, 1, 0) - after).max(initial=0))

    best = min(layouts, key=measure_drift)
    return best if measure_drift(best) <= _NOISE_ELSEWHERE * sizes.max() else None


def _make_batch_shape_error(name: str, rows: int, shape: Shape) -> LayerError:
    return _make_no_rows_error(
        name, f"a batch of {format_count(rows, 'input')} gives it the shape {shape}"
    )


def _make_no_rows_error(name: str, evidence: str) -> LayerError:
    advice = "Choose an earlier layer, or compute" if has_option("--layer") else "You can compute"
    return LayerError(
        f"{name} has no row per input: {evidence}. {advice} this one with Extractor.forward in "
        "Python."
    )
