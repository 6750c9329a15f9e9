"""Running two engines, devices or precisions on the same inputs, and comparing every layer."""

from contextlib import closing
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import islice

import numpy as np

from mxinspect.data.preprocessing import Preprocess
from mxinspect.data.samples import Item
from mxinspect.data.sources import Inputs, stream
from mxinspect.engines.base import EngineOptions
from mxinspect.engines.devices import cpu_budget
from mxinspect.engines.network import Network
from mxinspect.engines.placement import choose_devices, choose_engine, engine_class
from mxinspect.errors import DeviceError, InputError, LayerError, UsageError, abridge
from mxinspect.extraction.binding import Cut, Layers
from mxinspect.extraction.calibration import cosine, with_ranges
from mxinspect.extraction.job import Job, Postprocessing
from mxinspect.extraction.planning import Planner
from mxinspect.extraction.rows import seeded_inputs
from mxinspect.findings.inputs import announce_guesses
from mxinspect.graph.node import Node
from mxinspect.graph.roles import Role
from mxinspect.model import Model, require_model
from mxinspect.notices import log
from mxinspect.types import Array, Arrays, ShapeOption

TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 2e-2, "bf16": 1e-1, "int8": 3e-1}
_ROWS = 3


@dataclass(frozen=True)
class Difference:
    layer: str
    optimised: bool
    """Whether the layer was computed as `extract` does it, rather than with all layers exposed."""
    error: float
    """The largest difference, as a share of the reference's largest value."""
    cosine: float
    diverges: bool


@dataclass(frozen=True)
class Comparison:
    subject: str
    reference: str
    tolerance: float
    differences: list[Difference]

    @property
    def first_divergence(self) -> Difference | None:
        return next((found for found in self.differences if found.diverges), None)


@dataclass(frozen=True)
class _Side:
    engine: str
    device: str
    options: EngineOptions

    def run(self, network: Network, inputs: Arrays) -> Arrays:
        options = self.options
        if options.precision == "int8":
            options = with_ranges(options, network, [inputs])
        with closing(engine_class(self.engine)(network, self.device, options)) as engine:
            return engine.run(inputs)

    def __str__(self) -> str:
        manner = "" if self.options.optimised else ", unoptimised"
        return f"{self.engine} on {self.device} in {self.options.precision}{manner}"


def verify(
    model: Model,
    inputs: Inputs | None = None,
    layers: Layers = None,
    *,
    engine: str = "auto",
    device: str = "cpu",
    precision: str = "fp32",
    against: str = "auto",
    against_device: str = "cpu",
    tolerance: float | None = None,
    shape: ShapeOption = None,
    preset: str | None = None,
    preprocess: Preprocess | None = None,
) -> Comparison:
    """Compare `layers`, and all that leads to them, with an fp32 reference.

    It runs the first few `inputs`, or seeded ones. The reference is MXNet where that is installed.
    """
    require_model(model)
    final = Cut(model, layers or _last_computable(model), shape)
    on_the_way = [e for node in final.graph.computed if node.operator for e in node.visible]
    cut = Cut(model, [*(model._graph.labels[e] for e in on_the_way), *final.outputs], shape)
    options = EngineOptions(precision, cpu_budget())
    planner = Planner(cut, preset, preprocess or Preprocess(), Postprocessing(), engine, options)
    items = _seeded_items(cut) if inputs is None else list(islice(stream(inputs), _ROWS))
    if not items:
        raise InputError("There are no inputs to verify on.")
    network, preprocessing = planner.network_for(items[0].sample)
    job = Job(network, {}, preprocessing, Postprocessing(), engine, options)
    loaded, failures = job.load(items)
    for row, reason in failures.items():
        raise InputError(f"Input {items[row].id} failed ({reason}).")
    fed = job.as_fed(loaded)

    subject = _Side(*_placed(engine, device, precision, network), options)
    reference, expected = _run_reference(against, against_device, subject, network, fed)
    limit = TOLERANCES[precision] if tolerance is None else tolerance
    heads = network.graph.cut(network.outputs[name] for name in final.outputs)
    as_extracted = replace(network, graph=heads, names=tuple(final.outputs))
    differences = [
        _compare(name, candidate is as_extracted, actual, expected[name], limit)
        for candidate in (network, as_extracted)
        for name, actual in subject.run(candidate, fed).items()
    ]
    return Comparison(str(subject), str(reference), limit, differences)


def _last_computable(model: Model) -> list[str]:
    """The model's outputs or, where one is out of reach, the last layers on the way to it."""
    checkpoint, graph = model._checkpoint, model._graph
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
        raise LayerError("No layer of this model can be computed without MXNet.")
    log.warning(
        "Checking up to %s: what follows needs MXNet, labels or more weights.", abridge(last)
    )
    return last


def _seeded_items(cut: Cut) -> list[Item]:
    if len(cut.inputs) == 1 and cut.inputs[0].layout:
        images = np.random.default_rng(0).integers(0, 256, (_ROWS, 256, 256, 3), np.uint8)
        return [Item(row, str(row), image) for row, image in enumerate(images)]
    announce_guesses(cut.inputs)
    network = cut.bind()
    arrays = seeded_inputs(network, _ROWS, seed=0)
    return [
        Item(
            row, str(row), {n: arrays[n].take(row, f.batch_axis) for n, f in network.feeds.items()}
        )
        for row in range(_ROWS)
    ]


def _placed(engine: str, device: str, precision: str, network: Network) -> tuple[str, str]:
    devices = choose_devices(None, [device], soft=False)
    return choose_engine(engine, network, devices, precision), devices[0]


def _run_reference(
    against: str, device: str, subject: _Side, network: Network, inputs: Arrays
) -> tuple[_Side, Arrays]:
    def run(engine: str) -> tuple[_Side, Arrays]:
        placed = _placed(engine, device, "fp32", network)
        options = EngineOptions(cpus=cpu_budget(), optimised=placed[0] != "onnxruntime")
        side = _Side(*placed, options)
        if str(side) == str(subject):
            raise UsageError(f"Both sides would be {side}, so there is nothing to compare.")
        return side, side.run(network, inputs)

    if against != "auto":
        return run(against)
    why = "MXNet is not installed."
    if subject.engine == "mxnet" and subject.device == device:
        return run("onnxruntime" if device == "cpu" else "torch")
    if find_spec("mxnet"):
        try:
            return run("mxnet")
        except DeviceError as error:
            why = str(error)
    log.warning("%s This checks mxinspect against itself, not against MXNet.", why)
    return run("onnxruntime" if device == "cpu" else "torch")


def _compare(
    layer: str, optimised: bool, actual: Array, expected: Array, limit: float
) -> Difference:
    if actual.shape != expected.shape:
        return Difference(layer, optimised, np.inf, 0.0, diverges=True)
    ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(theirs) & np.isfinite(ours)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return Difference(layer, optimised, np.inf, 0.0, diverges=True)
    ours, theirs = ours[finite], theirs[finite]
    error = float(np.abs(ours - theirs).max(initial=0) / (np.abs(theirs).max(initial=0) or 1))
    return Difference(layer, optimised, error, cosine(ours, theirs), diverges=error > limit)
