"""Running a port and its model on the same batches, and comparing them."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice

import numpy as np

from mxinspect.checkpoint.view import View
from mxinspect.checks.every_layer import ExposedCut, LayerValues, open_layer_values
from mxinspect.checks.ports.base import Port, PortValues
from mxinspect.checks.ports.judging import PortJudge
from mxinspect.checks.trial_inputs import TRIAL_INPUTS, choose_trial_inputs
from mxinspect.checks.verify import TOLERANCES, Comparison
from mxinspect.engines.resources import Resources
from mxinspect.errors import InputError
from mxinspect.inputs.opening import Inputs
from mxinspect.planning.recipe import Recipe
from mxinspect.planning.splitters import Piece
from mxinspect.running.run import open_run
from mxinspect.types import Arrays, Layers

_ROWS = 2  # with a batch of one, a port that mixes the rows of a batch would pass


def compare_with_port(
    view: View,
    inputs: Inputs | None,
    layers: Layers,
    recipe: Recipe,
    resources: Resources,
    port: Port,
    tolerance: float | None,
) -> Comparison:
    """Compare a port's outputs with `layers`. If they differ, find where the port goes wrong."""
    names = {name for entry, name in view.graph.labels.items() if entry.node.operator}
    if not layers and names.issuperset(port.output_names):
        layers = list(port.output_names)
    cut = ExposedCut(view, layers, recipe.shape)
    given, recipe = choose_trial_inputs(cut, recipe, inputs)
    with open_run(cut, recipe, resources, given) as run:
        values, stream = open_layer_values(run)
        pieces = list(islice(stream, TRIAL_INPUTS))
        if stream.failed:
            raise InputError(
                f"The port was not checked, because {stream.failed} of the first inputs failed."
            )
        batches = _make_batches(values, port, [x for x in pieces if x.shapes == pieces[0].shapes])
        passes = [_run_both(cut, values, port, batch) for batch in batches]
    limit = TOLERANCES["fp32"] if tolerance is None else tolerance
    return PortJudge(cut, passes, limit).judge(port.name, is_chosen=bool(layers))


def _make_batches(values: LayerValues, port: Port, pieces: Sequence[Piece]) -> Iterator[Arrays]:
    """Yield a few different batches of the pieces, in a size that both sides take."""
    plan, rows = values.plan, values.rows
    if not (plan.has_fixed_shapes or plan.network.fixed_rows):
        feed, *_ = plan.network.feeds.values()
        rows = port.get_batch_size(feed.batch_axis) or _ROWS
    for start in range(len(pieces) if rows == 1 else min(len(pieces), 2)):
        yield plan.stack_pieces(list(islice(cycle(pieces), start, start + rows)))


def _run_both(
    cut: ExposedCut, values: LayerValues, port: Port, fed: Arrays
) -> tuple[Arrays, PortValues]:
    ours = values.run(fed)
    if values.plan.splitter.transform:
        name, (pixels,) = cut.required[0].name, fed.values()
        return ours, port.run({name: ours[name]}, pixels)
    # MXNet takes token ids as floats, where other libraries need integers.
    ids = {node.inputs[0].name for node in cut.graph.computed if node.op == "Embedding"}
    tensors = {name: x.astype(np.int64) if name in ids else x for name, x in fed.items()}
    return ours, port.run(tensors, None)
