"""Running a model with every layer exposed, which `probe`, `diff` and `verify` all need."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import tee
from typing import TypeVar

from mxinspect.checkpoint.view import View
from mxinspect.cpus import map_in_threads
from mxinspect.engines.base import Goal
from mxinspect.engines.network import Network
from mxinspect.errors import InputError, LayerError, UsageError, abridge
from mxinspect.findings.shape.channels import find_channel_axis
from mxinspect.graph.node import Node
from mxinspect.graph.roles import Role
from mxinspect.inputs.input_warnings import InputWarning
from mxinspect.inputs.types import Reason
from mxinspect.notices import log
from mxinspect.planning.cut import Cut
from mxinspect.planning.plan import Plan, Postprocessing
from mxinspect.planning.splitters import Piece
from mxinspect.running.failures import FailureLimit
from mxinspect.running.reporting import log_warnings
from mxinspect.running.run import Run
from mxinspect.running.session import Session
from mxinspect.spelling import option
from mxinspect.types import Arrays, Layers, Shape, ShapeOption

_Result = TypeVar("_Result")
_VALUES_IN_FLIGHT = 150_000_000  # of all the passes that run at once
_SHAPES_KEPT = 8


class ExposedCut(Cut):
    """A cut whose outputs are the inputs, `layers`, and every layer between them."""

    def __init__(self, view: View, layers: Layers, shape: ShapeOption = None) -> None:
        final = Cut(view, layers or find_last_computable(view), shape)
        varying, required = view.checkpoint.input_dependent_nodes, {x.name for x in final.required}
        nodes = [x for x in final.graph.computed if x in varying]
        entries = [e for x in nodes if x.operator or x.name in required for e in x.visible]
        heads = dict.fromkeys([*entries, *final.outputs.values()])
        super().__init__(View(view.checkpoint, tuple(heads)), None, shape)
        self.view = view
        self.final = list(final.outputs)
        """The names of the layers that were asked for, or else of the model's outputs."""
        self.names = {entry: name for name, entry in self.outputs.items()}

    @cached_property
    def weights(self) -> Arrays:
        """The weights. Unlike in a Cut, they may contain NaN, so that the caller can trace it."""
        return {name: self.checkpoint.weights[name] for name in self._weight_names}

    def list_sources(self, name: str) -> list[str]:
        """Return the exposed layers that a layer reads, except those read only for their shape."""
        node = self.outputs[name].node
        measured = node.inputs_named(node.operator.shape_only_inputs if node.operator else ())
        read = (entry for entry in node.read_inputs if entry not in measured.values())
        return [self.names[entry] for entry in read if entry in self.names]


class LayerValues:
    """Computes every layer of a plan for one piece at a time. Threads may share it.

    With one piece to a pass, all of a layer's values belong to that piece, whatever the layer does
    with the batch axis. A graph that fixes its batch size gets copies of the piece.
    """

    def __init__(self, plan: Plan, session: Session) -> None:
        if plan.precision.name == "int8":
            raise UsageError(
                "The layers cannot be inspected in int8. Choose another precision, or check int8 "
                "with `mxinspect verify MODEL --precision int8`."
            )
        if plan.postprocessing != Postprocessing():
            names = ", ".join(map(option, ("--pool", "--flip", "--l2", "--flatten")))
            raise UsageError(f"The options {names} do not apply when layers are inspected.")
        self.plan, self._session, network = plan, session, plan.network
        self.rows = network.rows if plan.has_fixed_shapes else network.fixed_rows or 1
        self.network = network.with_shapes(network.get_input_shapes(self.rows))
        self._bind = lru_cache(_SHAPES_KEPT)(self._bind_shapes)
        self._resources = resources = session.resources
        is_default = resources.engine == "auto" and set(resources.devices) == {"cpu"}
        if is_default and plan.precision.name == "fp32" and not network.unsupported_reason:
            self._resources = replace(resources, engine="onnxruntime")  # OpenVINO can hide NaN

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """The shape of each layer, for pieces like the first."""
        return {name: self.network.shapes.get(x, ()) for name, x in self.network.outputs.items()}

    def feed(self, piece: Piece) -> Arrays:
        """Return the network's inputs for a piece."""
        return self.plan.stack_pieces([piece] * self.rows)

    def bind(self, fed: Arrays) -> Network:
        """Return the network for inputs of these shapes."""
        return self._bind(tuple(array.shape for array in fed.values()))

    def compute(self, piece: Piece) -> Arrays:
        """Return the value of each layer, with its batch axis."""
        return self.run(self.feed(piece))

    def run(self, fed: Arrays) -> Arrays:
        """Return the value of each layer for a batch."""
        network, precision, resources = self.bind(fed), self.plan.precision, self._resources
        with self._session.lease_engines(network, precision, resources, Goal.REFERENCE) as pool:
            return pool.run(fed)

    def map_pieces(
        self, function: Callable[[Piece], _Result], pieces: Iterable[Piece]
    ) -> Iterator[_Result]:
        """Yield `function` of each piece in order. As many run at once as memory allows."""
        size = sum(abs(math.prod(shape)) for shape in self.shapes.values())
        count = max(1, min(self._resources.cpus, _VALUES_IN_FLIGHT // max(1, size)))
        return map_in_threads(function, pieces, count)

    def find_channel_axis(self, name: str) -> int | None:
        """Return the axis of a layer's channels, or None if it has none that is known."""
        network = self.network
        entry = network.outputs[name]
        for reader in network.graph.readers[entry.node]:
            if reader.inputs[0] == entry and reader.inputs_named(["moving_mean"]):
                return int(reader.setting("axis") or 1) % len(network.shapes[entry])
        return find_channel_axis(entry, network.shapes, 0)

    def _bind_shapes(self, shapes: tuple[Shape, ...]) -> Network:
        by_name = dict(zip(self.network.feeds, shapes, strict=True))
        return self.network.with_shapes(by_name).check_shapes()


class UsablePieces:
    """The pieces of a run's inputs. Iterate over it once. It counts the inputs that fail."""

    def __init__(self, run: Run, plan: Plan) -> None:
        self._run, self._plan = run, plan
        self.inputs = 0
        self.failed = 0

    def __iter__(self) -> Iterator[Piece]:
        splits, copies = tee(self._run.split_all(self._plan))
        last_seen, last_failed, is_empty = -1, -1, True
        for batch, (pieces, _) in zip(log_warnings(x.batch for x in splits), copies, strict=True):
            ((position, name),) = batch.inputs.items()
            self.inputs, last_seen = self.inputs + (position != last_seen), position
            if any(piece.warning is InputWarning.NOT_FINITE for piece in pieces):
                batch.failures[position] = Reason.NOT_FINITE
            if not batch.failures:
                is_empty = is_empty and not pieces
                yield from pieces
            elif position != last_failed:
                self.failed, last_failed = self.failed + 1, position
                log.warning("Input %s failed (%s).", name, batch.failures[position])
        FailureLimit().check(self.failed, self.inputs)
        if is_empty:
            raise InputError("The inputs contain no face or video frame to run the model on.")


def open_layer_values(run: Run) -> tuple[LayerValues, UsablePieces]:
    """Plan a run on an ExposedCut. Return what computes the layers, and the pieces to give it."""
    return LayerValues(run.feeding_plan, run.session), UsablePieces(run, run.feeding_plan)


def find_last_computable(view: View) -> list[str]:
    """Return the model's outputs or, if one cannot be computed, the last layers before it."""
    checkpoint, graph = view.checkpoint, view.graph
    reachable: dict[Node, None] = {}
    for node in graph.computed:
        if node.operator:
            is_computable = node.operator.is_lowered and all(
                e.node in reachable for e in node.read_inputs
            )
        else:
            is_computable = (
                node.name in checkpoint.weights or checkpoint.roles[node.name] is Role.DATA
            )
        if is_computable:
            reachable[node] = None
    if not checkpoint.weights or all(entry.node in reachable for entry in graph.heads):
        return [graph.labels[entry] for entry in graph.heads]
    last = [
        graph.labels[node.visible[0]]
        for node in reachable
        if node.operator and not any(reader in reachable for reader in graph.readers[node])
    ]
    if not last:
        raise LayerError(
            "mxinspect cannot compute any layer of this model. Its first layers need an "
            "unsupported operator, a label or a missing weight."
        )
    log.warning(
        "Checking up to %s. The later layers need an unsupported operator, a label or a missing "
        "weight.",
        abridge(last),
    )
    return last
