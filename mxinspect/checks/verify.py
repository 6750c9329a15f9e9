"""Running two engines, devices or precisions on the same inputs, and comparing every layer."""

from dataclasses import dataclass, field, replace
from importlib.util import find_spec

import numpy as np

from mxinspect.checkpoint.view import View
from mxinspect.checks.decisions import feed_decisions, is_quantised, make_comparable
from mxinspect.checks.every_layer import find_last_computable
from mxinspect.checks.trial_inputs import TRIAL_INPUTS, choose_trial_inputs
from mxinspect.engines.base import LONG_JOB, Goal
from mxinspect.engines.network import FP32, Network, Precision
from mxinspect.engines.not_finite import trace_not_finite
from mxinspect.engines.placement import choose_engine
from mxinspect.engines.resources import Resources
from mxinspect.engines.trials import make_seeded_inputs, open_engine
from mxinspect.errors import DeviceError, InputError, LayerError, UsageError
from mxinspect.graph.node import Entry
from mxinspect.inputs.opening import Inputs
from mxinspect.notices import log
from mxinspect.planning.cut import Cut
from mxinspect.planning.int8.calibration import calibrate_ranges, find_fp32_layers, leave_in_fp32
from mxinspect.planning.plan import Plan
from mxinspect.planning.planner import Planner
from mxinspect.planning.recipe import Recipe
from mxinspect.running.run import Run, open_run
from mxinspect.similarity import cosine, finite_values, relative_error
from mxinspect.spelling import option
from mxinspect.types import Array, Arrays, Layers

TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 2e-2, "bf16": 1e-1, "int8": 3e-1}


@dataclass(frozen=True)
class Difference:
    """How far one layer is from the reference."""

    layer: str
    optimised: bool
    """Whether the layer was computed as `extract` does it, rather than with all layers exposed."""
    error: float
    """The largest difference, as a share of the reference's largest value."""
    cosine: float
    diverges: bool
    counterpart: str | None = None
    """For a port: its own name for the value that this layer was compared with."""


@dataclass(frozen=True)
class Comparison:
    """The result of `verify`: the difference of each layer from the reference."""

    subject: str
    reference: str
    tolerance: float
    differences: list[Difference]
    ignores_input: bool = False
    """Whether a different input gave identical results, in which case agreement proves little."""
    first_not_finite: str | None = None
    """The layer in which NaN or infinity first arises, if it reaches a final layer."""
    last_agreeing: str | None = None
    """For a port that diverges: the last earlier layer whose values the port also computes."""
    notes: list[str] = field(default_factory=list)

    @property
    def first_divergence(self) -> Difference | None:
        return next((found for found in self.differences if found.diverges), None)


@dataclass(frozen=True)
class _Side:
    """One of the two ways of computing that are compared."""

    resources: Resources
    precision: str = "fp32"
    goal: Goal = Goal.LATENCY

    @classmethod
    def choose(cls, network: Network, resources: Resources, precision: str) -> "_Side":
        """Return the side with the engine that `resources` lead to for this network."""
        engine = choose_engine(network, precision, resources).name
        return cls(replace(resources, engine=engine), precision)

    def run(self, network: Network, fed: Arrays, precision: Precision = FP32) -> Arrays:
        with open_engine(network, precision, self.resources, self.goal) as engine:
            engine.prepare_for(LONG_JOB)
            return engine.run(fed)

    def __str__(self) -> str:
        where = f"{self.resources.engine} on {self.resources.devices[0]} in {self.precision}"
        return f"{where}, unoptimised" if self.goal is Goal.REFERENCE else where


def compare_engines(
    view: View,
    inputs: Inputs | None,
    layers: Layers,
    recipe: Recipe,
    subject: Resources,
    reference: Resources,
    tolerance: float | None,
) -> Comparison:
    """Compare every layer on the way to `layers` with a reference, then `layers` as extracted."""
    final = Cut(view, layers or find_last_computable(view), recipe.shape)
    on_the_way = [e for node in final.graph.computed if node.operator for e in node.visible]
    cut = Cut(view, [*(view.graph.labels[e] for e in on_the_way), *final.outputs], recipe.shape)
    cut.reported = final.reported
    given, recipe = choose_trial_inputs(cut, recipe, inputs)
    with open_run(final, recipe, subject, given) as run:
        sample = run.peek_inputs(TRIAL_INPUTS)
        plan = Planner(cut, recipe).plan_feeding(sample[0].sample)
        pieces, batch = run.split_inputs(plan, sample)
        if failed := next(iter(batch.failures.items()), None):
            raise InputError(f"Input {batch.inputs[failed[0]]} failed ({failed[1]}).")
        network = plan.network
        alike = [piece for piece in pieces if piece.shapes == plan.piece_shapes] or pieces[:1]
        fed = plan.stack_pieces(alike[: network.fixed_rows])
        heads = network.graph.cut(network.outputs[name] for name in final.outputs)
        as_extracted = replace(network, graph=heads, names=tuple(final.outputs))
        ours = _Side.choose(network, subject, recipe.precision)
        theirs, expected = _run_reference(reference, ours, network, fed)
        precisions = _calibrate_as_extract(run, plan, as_extracted)

    limit = TOLERANCES[recipe.precision] if tolerance is None else tolerance
    labels = {entry: name for name, entry in network.outputs.items()}
    broken = _list_layers_not_finite(network, expected, list(final.outputs))
    differences = []
    for candidate, precision in zip((network, as_extracted), precisions, strict=True):
        staged, staged_inputs = feed_decisions(candidate, fed, expected, labels)
        for name, actual in ours.run(staged, staged_inputs, precision).items():
            entry, optimised = network.outputs[name], candidate is as_extracted
            found, wanted = (
                make_comparable(entry, x, expected, labels) for x in (actual, expected[name])
            )
            if name in broken:  # agreeing on NaN proves nothing
                differences.append(Difference(name, optimised, np.nan, np.nan, diverges=True))
                continue
            is_integer = is_quantised(entry.node)
            differences.append(_compare_layer(name, optimised, found, wanted, limit, is_integer))
    first_not_finite = next((name for name in network.names if name in broken), None)
    ignores_input = not broken and _ignores_input(ours, as_extracted, fed)
    return Comparison(str(ours), str(theirs), limit, differences, ignores_input, first_not_finite)


def _list_layers_not_finite(network: Network, results: Arrays, final: list[str]) -> set[str]:
    """Return the layers through which NaN or infinity reaches any of the final ones."""
    outputs = network.outputs
    values = {outputs[name]: array for name, array in results.items()}
    entries = {entry for name in final for entry in trace_not_finite(outputs[name], values)}
    return {name for name, entry in outputs.items() if entry in entries}


def _calibrate_as_extract(run: Run, exposed: Plan, final: Network) -> tuple[Precision, Precision]:
    """Return the precisions for the network with every layer exposed, and for the final one.

    The second is exactly the calibration that `extract` makes. Exposing layers prevents fusions, so
    more values are rounded. Those are calibrated on the same inputs, with the same fp32 layers.
    """
    if not exposed.precision.needs_calibration:
        return exposed.precision, exposed.precision
    batches = [exposed.stack_pieces([piece]) for piece in run.split_for_calibration(exposed)]
    measured = calibrate_ranges(exposed.precision, exposed.network, batches)
    try:
        extracted = run.precision
    except LayerError:  # `extract` refuses these layers, so they are checked as `forward` runs them
        return measured, calibrate_ranges(exposed.precision, final, batches)
    spared = find_fp32_layers(run.plan.network, extracted)
    return leave_in_fp32(measured, exposed.network, spared), extracted


def _ignores_input(side: _Side, network: Network, fed: Arrays) -> bool:
    """Return whether another input leaves the last learned layers exactly as they were."""
    # Not the outputs, since an argmax or a detector may well give the same answer twice.
    graph = network.graph
    learned = {
        node for node in network.input_dependent_nodes if node.operator and node.operator.weights
    }
    earlier = graph.cut(entry for node in learned for entry in node.read_inputs).computed
    last = [Entry(node) for node in learned.difference(earlier)] or graph.heads
    probe = replace(network, graph=graph.cut(last), names=tuple(map(str, range(len(last)))))
    others = make_seeded_inputs(network, network.count_rows(fed), seed=1)
    precision = calibrate_ranges(Precision(side.precision), probe, [fed, others])
    with open_engine(probe, precision, side.resources) as engine:
        first, second = engine.run(fed), engine.run(others)
    return all(np.array_equal(first[name], second[name]) for name in first)


def _run_reference(
    wanted: Resources, subject: _Side, network: Network, fed: Arrays
) -> tuple[_Side, Arrays]:
    """Choose the reference, which is MXNet if that works here, and return it with its outputs."""

    def run_on(engine: str) -> tuple[_Side, Arrays]:
        side = _Side.choose(network, replace(wanted, engine=engine), "fp32")
        if engine == "onnxruntime":
            side = replace(side, goal=Goal.REFERENCE)
        if str(side) == str(subject):
            raise UsageError(
                f"Both sides would run as {side}, so there is nothing to compare. Choose another "
                f"reference with {option('--against')}."
            )
        return side, side.run(network, fed)

    if wanted.engine != "auto":
        return run_on(wanted.engine)
    own = "onnxruntime" if wanted.devices == ("cpu",) else "torch"
    if subject.resources == replace(wanted, engine="mxnet"):
        return run_on(own)
    why = "MXNet is not installed."
    if find_spec("mxnet"):
        try:
            return run_on("mxnet")
        except DeviceError as error:
            why = str(error)
    log.warning(
        "%s The reference is therefore one of mxinspect's own engines, so this is a check of "
        "mxinspect against itself, not against MXNet.",
        why,
    )
    return run_on(own)


def _compare_layer(
    layer: str, optimised: bool, actual: Array, expected: Array, limit: float, is_integer: bool
) -> Difference:
    if (values := finite_values(actual, expected)) is None:
        return Difference(layer, optimised, np.inf, 0.0, diverges=True)
    (ours, theirs), error = values, relative_error(*values)
    is_one_step = is_integer and expected.dtype.kind != "f" and (abs(ours - theirs) <= 1).all()
    diverges = error > limit and not is_one_step
    return Difference(layer, optimised, error, cosine(ours, theirs), diverges)
