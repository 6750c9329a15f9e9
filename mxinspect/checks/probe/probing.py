"""Running a model on inputs, and reporting on every layer."""

import math
from collections.abc import Mapping

from mxinspect.checkpoint.view import View
from mxinspect.checks.every_layer import ExposedCut, LayerValues, open_layer_values
from mxinspect.checks.probe.measuring import Measured, measure_layers
from mxinspect.checks.probe.pixel_ranges import find_better_range
from mxinspect.checks.probe.results import LayerStatistics, Probe
from mxinspect.checks.probe.verdict import Diagnosis
from mxinspect.checks.trial_inputs import assume_likeliest_range
from mxinspect.engines.profiling import time_layers
from mxinspect.engines.resources import Resources
from mxinspect.findings.pixels.misfit import compute_misfit, read_stored_moments
from mxinspect.findings.pixels.statistics import find_trained_norms
from mxinspect.inputs.opening import Inputs
from mxinspect.notices import log
from mxinspect.planning.recipe import Recipe
from mxinspect.planning.splitters import Piece
from mxinspect.running.crop_alignment import find_alignment_problem
from mxinspect.running.run import open_run
from mxinspect.types import Layers, PathLike

_VALUES_FOR_MISFIT = 8  # of each channel


def probe_layers(
    view: View,
    inputs: Inputs,
    layers: Layers,
    recipe: Recipe,
    resources: Resources,
    root: PathLike | None = None,
) -> Probe:
    """Measure `layers`, or all of them. The verdict also covers the layers that lead to them."""
    cut = ExposedCut(view, layers, recipe.shape)
    if cut.image_shape and find_trained_norms(cut.checkpoint, cut.required[0]):
        # The verdict says whether the pixel range fits, so a guess is acceptable here.
        given, recipe = recipe, assume_likeliest_range(cut, recipe)
        if recipe is not given:
            log.warning("The model's pixel range is unknown, so the most likely range is used.")
    with open_run(cut, recipe, resources, inputs, root) as run:
        values, pieces = open_layer_values(run)
        misaligned = find_alignment_problem(run, values.plan)
        measured = measure_layers(values, pieces)
    seconds = _time_layers(values, measured.examples[0])
    found = {name: _summarise(cut, measured, name, values.rows, seconds) for name in cut.outputs}
    diagnosis, transform = Diagnosis(cut, measured, found), values.plan.splitter.transform
    better = find_better_range(cut, transform, measured.examples) if transform else None
    return Probe(
        [
            *diagnosis.describe_faults(),
            *diagnosis.describe_fit(better),
            *filter(None, [misaligned]),
        ],
        diagnosis.first_not_finite,
        diagnosis.first_constant,
        diagnosis.misfit,
        better.preset.format_flags() if better else None,
        pieces.inputs,
        pieces.failed,
        sum(seconds.values()),
        [layer for name, layer in found.items() if not layers or name in cut.final],
    )


def _time_layers(values: LayerValues, piece: Piece) -> dict[str, float]:
    """Return the seconds for one piece by output name, or nothing if only MXNet runs the graph."""
    fed = values.feed(piece)
    network = values.bind(fed)
    if network.unsupported_reason:
        return {}
    seconds = time_layers(network, fed)
    return {
        name: seconds.pop(entry.node, 0) / values.rows for name, entry in network.outputs.items()
    }


def _summarise(
    cut: ExposedCut, measured: Measured, name: str, copies: int, seconds: Mapping[str, float]
) -> LayerStatistics:
    """Return a layer's row of the report. Each pass held this many copies of its input."""
    statistics, node = measured.statistics[name], cut.outputs[name].node
    whole = statistics.merge_channels()
    numbers = whole.lowest, whole.highest, *whole.moments
    has_channels = measured.axes[name] is not None
    can_vary = has_channels and statistics.count.max(initial=0) > copies
    misfit = None
    if (stored := read_stored_moments(cut.checkpoint, node)) and node.inputs[0] in cut.names:
        read = measured.statistics[cut.names[node.inputs[0]]]
        has_enough = read.count.min() >= _VALUES_FOR_MISFIT * copies
        if has_enough and read.count.shape == stored.mean.shape:
            misfit = compute_misfit(read.moments, stored)
    lowest, highest, mean, std = (x.item() if whole.count.any() else None for x in numbers)
    return LayerStatistics(
        name,
        lowest,
        highest,
        mean,
        std,
        not_finite=math.ceil(statistics.not_finite / copies),
        channels=len(statistics.count) if has_channels else None,
        dead_channels=int(statistics.is_dead.sum()) if can_vary else None,
        batchnorm_misfit=misfit,
        seconds=seconds.get(name),
    )
