"""Finding the layers that `extract` would refuse, and why, without planning a run for each."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from mxinspect.checkpoint.view import View
from mxinspect.engines.mxnet_engine import MxnetEngine
from mxinspect.engines.network import TRIAL_ROWS
from mxinspect.errors import CheckpointError, ShapeError
from mxinspect.findings.shape.model_inputs import ModelInput
from mxinspect.graph.graph import Graph
from mxinspect.graph.inference import infer_shapes
from mxinspect.graph.lowering import UnsupportedNodeError, lower
from mxinspect.graph.node import Entry, Node
from mxinspect.graph.roles import Role
from mxinspect.graph.weight_checks import check_weights_are_usable
from mxinspect.ops.shapes import is_known, replace_axis
from mxinspect.program.builder import get_compute_dtype
from mxinspect.types import Shape


class RefusalFinder:
    """Finds why each layer cannot be extracted. Most reasons also apply to the layers after it.

    The reasons are written into the page, so they quote whole commands and never use `option`.
    """

    def __init__(
        self, view: View, inputs: Sequence[ModelInput], shapes: Mapping[Entry, Shape]
    ) -> None:
        self._checkpoint, self._graph, self._shapes = view.checkpoint, view.graph, shapes
        self._inputs = {found.name: found for found in inputs}
        self._weights = {
            node.name: (array := view.checkpoint.weights[node.name]).astype(
                get_compute_dtype(array.dtype), copy=False
            )
            for node in view.graph.variables
            if node.name in view.checkpoint.weights and node.name not in self._inputs
        }
        self._refusals: dict[Node, str] = {}
        self._only_in_mxnet: dict[Node, str] = {}
        for node in view.graph.nodes:
            self._inherit_reason(self._refusals, node, self._check_node(node))
        self._lower_all()
        self._batch_shapes = self._infer_batch_shapes()
        self._mixing: dict[Node, str] = {}
        for node in view.graph.nodes:
            self._inherit_reason(self._mixing, node, self._check_rows(node))

    def find_refusal(self, entry: Entry) -> str | None:
        """Return why the layer cannot be extracted, or None if it can."""
        if reason := self._refusals.get(entry.node):
            return reason
        shape, rows = self._batch_shapes.get(entry), TRIAL_ROWS[-1]
        if entry.node not in self._checkpoint.input_dependent_nodes:
            return "This layer does not depend on any input, so it has no row per input."
        if is_known(shape) and rows not in shape and (not shape or shape[0] % rows):
            return (
                "This layer has no row per input. To compute it in Python, use Extractor.forward."
            )
        return None

    def list_conditions(self, node: Node) -> list[str]:
        """Return what must also hold for extraction to succeed."""
        return list(filter(None, [self._only_in_mxnet.get(node), self._mixing.get(node)]))

    @staticmethod
    def _inherit_reason(reasons: dict[Node, str], node: Node, own: str | None) -> None:
        """Give a node the reason of its first input that has one, or else its own."""
        inherited = (reasons[x.node] for x in node.read_inputs if x.node in reasons)
        if reason := next(inherited, own):
            reasons.setdefault(node, reason)

    def _check_node(self, node: Node) -> str | None:
        if not node.is_variable:
            # Detached from the earlier layers, so that only its own weights are checked.
            inputs = (x if x.node.is_variable else Entry(Node("")) for x in node.inputs)
            alone = Graph((Entry(replace(node, inputs=tuple(inputs), control_deps=())),))
            try:
                check_weights_are_usable(alone, self._weights)
            except CheckpointError as error:
                return str(error)
        elif self._checkpoint.roles[node.name] is not Role.WEIGHT:
            if not is_known(self._shapes.get(Entry(node))):
                return (
                    f"The shape of {node.name} is unknown. Write this page again with `mxinspect "
                    "view MODEL --shape ...`."
                )
        elif node.name not in self._weights:
            if self._checkpoint.params_path is None:
                return (
                    "The model has no weights. Write this page again with `mxinspect view MODEL "
                    "--params FILE`."
                )
            return f"This layer needs {node.name}, which is missing from the weights."
        return None

    def _lower_all(self) -> None:
        """Translate the graph as a run would, which is the only way to find every refusal."""
        dtypes = dict.fromkeys(self._inputs, np.dtype(np.float32))
        while True:
            heads = [
                Entry(node)
                for node in self._graph.nodes
                if node not in self._refusals and node not in self._only_in_mxnet
            ]
            try:
                lower(self._graph.cut(heads), {}, self._shapes, self._weights, dtypes)
            except UnsupportedNodeError as error:
                self._note_unsupported(error.node, str(error))
            else:
                return

    def _note_unsupported(self, failed: Node, reason: str) -> None:
        def is_in_mxnet(node: Node) -> bool:
            is_understood = not (node.operator and node.operator.unrecognised_attrs)
            return is_understood and MxnetEngine.supports_operator(node)

        later = self._graph.downstream([failed])
        for node in (each for each in self._graph.nodes if each in later):
            own = f"This layer needs the mxnet extra. {reason}" if node is failed else None
            self._inherit_reason(self._only_in_mxnet, node, own)
            if node in self._only_in_mxnet:
                refusal = f"Cannot compute {node}: neither mxinspect nor MXNet 1.9.1 supports it."
                self._inherit_reason(self._refusals, node, None if is_in_mxnet(node) else refusal)

    def _infer_batch_shapes(self) -> dict[Entry, Shape]:
        """Return the shapes for a large batch, or none if the graph fixes the batch size."""
        given = {
            name: x.shape and replace_axis(x.shape, x.batch_axis, TRIAL_ROWS[-1])
            for name, x in self._inputs.items()
        }
        with suppress(ShapeError):
            return infer_shapes(self._graph, {**self._checkpoint.shapes, **given})
        return {}

    def _check_rows(self, node: Node) -> str | None:
        """Return a warning if only a trial run can show that a node keeps the inputs apart."""
        if not node.operator or node not in self._checkpoint.input_dependent_nodes:
            return None
        if node.operator.is_row_wise_at(len(self._shapes.get(node.inputs[0], ()))):
            return None
        return (
            f"Before it runs, extract tests that {node} keeps the inputs of a batch apart. It "
            "stops if the test fails."
        )
