"""Running two engines, devices or precisions on the same inputs, and comparing every layer."""

from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import islice

import numpy as np

from mxinspect.checkpoint.view import View
from mxinspect.checks.decisions import comparable, restarted, rounds
from mxinspect.engines.network import Network, Precision
from mxinspect.engines.placement import choose_engine
from mxinspect.engines.resources import Resources
from mxinspect.errors import DeviceError, InputError, LayerError, UsageError, abridge
from mxinspect.findings.shape.model_inputs import announce_guesses
from mxinspect.graph.node import Entry, Node
from mxinspect.graph.roles import Role
from mxinspect.inputs.batches import Input
from mxinspect.inputs.opening import Inputs, iterate
from mxinspect.notices import log
from mxinspect.planning.cut import Cut
from mxinspect.planning.int8.calibration import fitted
from mxinspect.planning.planner import bind, tensor_shapes
from mxinspect.planning.recipe import Recipe
from mxinspect.planning.row_layout import seeded_inputs
from mxinspect.running.session import Session
from mxinspect.similarity import cosine, finite_values, relative_error
from mxinspect.types import Array, Arrays, Layers

TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 2e-2, "bf16": 1e-1, "int8": 3e-1}
_ROWS = 3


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


@dataclass(frozen=True)
class Comparison:
    """What `verify` finds."""

    subject: str
    reference: str
    tolerance: float
    differences: list[Difference]
    ignores_input: bool = False
    """Whether another input gave the very same numbers, in which both sides may well agree."""

    @property
    def first_divergence(self) -> Difference | None:
        return next((found for found in self.differences if found.diverges), None)


@dataclass(frozen=True)
class _Side:
    precision: Precision
    resources: Resources

    @classmethod
    def of(cls, network: Network, precision: Precision, resources: Resources) -> "_Side":
        engine = choose_engine(network, precision.name, resources)
        return cls(precision, replace(resources, engine=engine.name))

    def run(self, network: Network, fed: Arrays) -> Arrays:
        with Session(self.resources) as session:
            return session.forward(network, fitted(self.precision, network, [fed]), fed)

    def __str__(self) -> str:
        where = f"{self.resources.engine} on {self.resources.devices[0]}"
        return f"{where} in {self.precision.name}" + ", unoptimised" * (
            not self.resources.optimised
        )


def compare_engines(
    view: View,
    inputs: Inputs | None,
    layers: Layers,
    recipe: Recipe,
    subject: Resources,
    reference: Resources,
    tolerance: float | None,
) -> Comparison:
    final = Cut(view, layers or _last_computable(view), recipe.shape)
    on_the_way = [e for node in final.graph.computed if node.operator for e in node.visible]
    cut = Cut(view, [*(view.graph.labels[e] for e in on_the_way), *final.outputs], recipe.shape)
    given = _seeded_inputs(cut) if inputs is None else iterate(inputs, cut.image_shape)
    sample = list(islice(given, _ROWS))
    if not sample:
        raise InputError("There are no inputs to verify on.")
    plan = bind(cut, recipe, tensor_shapes(cut, sample[0].sample))
    pieces, failures = plan.pieces(list(islice(plan.split(sample, {}), len(sample))))
    for position, reason in failures.items():
        raise InputError(f"Input {sample[position].id} failed ({reason}).")
    network = plan.network
    alike = [piece for piece in pieces if piece.shapes == plan.piece_shapes] or pieces[:1]
    fed = plan.stack(alike[: network.fixed_rows])

    ours = _Side.of(network, plan.precision, subject)
    theirs, expected = _run_reference(reference, ours, network, fed)
    limit = TOLERANCES[recipe.precision] if tolerance is None else tolerance
    heads = network.graph.cut(network.outputs[name] for name in final.outputs)
    as_extracted = replace(network, graph=heads, names=tuple(final.outputs))
    labels = {entry: name for name, entry in network.outputs.items()}
    differences = []
    for candidate in (network, as_extracted):
        for name, actual in ours.run(*restarted(candidate, fed, expected, labels)).items():
            entry, optimised = network.outputs[name], candidate is as_extracted
            found, wanted = (
                comparable(entry, x, expected, labels) for x in (actual, expected[name])
            )
            differences.append(_compare(name, optimised, found, wanted, limit, rounds(entry.node)))
    ignores_input = _ignores_input(ours, as_extracted, fed)
    return Comparison(str(ours), str(theirs), limit, differences, ignores_input)


def _ignores_input(side: _Side, network: Network, fed: Arrays) -> bool:
    """Judged at the last learned layers: an argmax or a detector may well answer alike twice."""
    graph = network.graph
    learned = {node for node in network.fed if node.operator and node.operator.weights}
    earlier = graph.cut(entry for node in learned for entry in node.read_inputs).computed
    last = [Entry(node) for node in learned.difference(earlier)] or graph.heads
    probe = replace(network, graph=graph.cut(last), names=tuple(map(str, range(len(last)))))
    rows = next(fed[name].shape[feed.batch_axis] for name, feed in network.feeds.items())
    others = seeded_inputs(network, rows, seed=1)
    with Session(side.resources) as session:
        precision = fitted(side.precision, probe, [fed, others])
        first, second = (session.forward(probe, precision, batch) for batch in (fed, others))
    return all(np.array_equal(first[name], second[name]) for name in first)


def _last_computable(view: View) -> list[str]:
    """The model's outputs or, where one is out of reach, the last layers on the way to it."""
    checkpoint, graph = view.checkpoint, view.graph
    reachable: dict[Node, None] = {}
    for node in graph.computed:
        if node.operator:
            fine = node.operator.is_lowered and all(e.node in reachable for e in node.read_inputs)
        else:
            fine = node.name in checkpoint.weights or checkpoint.roles[node.name] is Role.DATA
        if fine:
            reachable[node] = None
    if not checkpoint.weights or all(entry.node in reachable for entry in graph.heads):
        return [graph.labels[entry] for entry in graph.heads]
    last = [
        graph.labels[node.visible[0]]
        for node in reachable
        if node.operator and not any(reader in reachable for reader in graph.readers[node])
    ]
    if not last:
        raise LayerError("mxinspect can compute no layer of this model by itself.")
    log.warning(
        "Checking up to %s: what follows needs other operators, labels or more weights.",
        abridge(last),
    )
    return last


def _seeded_inputs(cut: Cut) -> list[Input]:
    if len(cut.required) == 1 and cut.required[0].layout:
        images = np.random.default_rng(0).integers(0, 256, (_ROWS, 256, 256, 3), np.uint8)
        return [Input(row, str(row), image) for row, image in enumerate(images)]
    announce_guesses(cut.inputs)
    network = cut.bind()
    arrays = seeded_inputs(network, _ROWS, seed=0)
    return [
        Input(
            row, str(row), {n: arrays[n].take(row, f.batch_axis) for n, f in network.feeds.items()}
        )
        for row in range(_ROWS)
    ]


def _run_reference(
    wanted: Resources, subject: _Side, network: Network, fed: Arrays
) -> tuple[_Side, Arrays]:
    def run(engine: str) -> tuple[_Side, Arrays]:
        resources = replace(wanted, engine=engine, optimised=engine != "onnxruntime")
        side = _Side.of(network, Precision(), resources)
        if str(side) == str(subject):
            raise UsageError(f"Both sides would be {side}, so there is nothing to compare.")
        return side, side.run(network, fed)

    if wanted.engine != "auto":
        return run(wanted.engine)
    own = "onnxruntime" if wanted.devices == ("cpu",) else "torch"
    if subject.resources == replace(wanted, engine="mxnet"):
        return run(own)
    why = "MXNet is not installed."
    if find_spec("mxnet"):
        try:
            return run("mxnet")
        except DeviceError as error:
            why = str(error)
    log.warning("%s This checks mxinspect against itself, not against MXNet.", why)
    return run(own)


def _compare(
    layer: str, optimised: bool, actual: Array, expected: Array, limit: float, is_quantised: bool
) -> Difference:
    if (values := finite_values(actual, expected)) is None:
        return Difference(layer, optimised, np.inf, 0.0, diverges=True)
    (ours, theirs), error = values, relative_error(*values)
    is_one_step = is_quantised and expected.dtype.kind != "f" and (abs(ours - theirs) <= 1).all()
    diverges = error > limit and not is_one_step
    return Difference(layer, optimised, error, cosine(ours, theirs), diverges)
