"""What `mxinspect info` reports."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from mxinspect.analysis.layers import Layer, Totals, describe_layers
from mxinspect.engines.placement import ENGINES
from mxinspect.errors import abridge
from mxinspect.findings.embedding import suggest_embedding
from mxinspect.findings.family import find_family
from mxinspect.findings.inputs import Input, Origin, find_inputs
from mxinspect.findings.normalisation import find_normalisation
from mxinspect.graph.graph import Graph
from mxinspect.graph.roles import Role
from mxinspect.model import Model
from mxinspect.ops.base import Unknown
from mxinspect.ops.shapes import show
from mxinspect.types import ShapeOption

_NOT_IN_MXNET = ("Custom", "CuDNNBatchNorm")
_ORIGINS = {
    Origin.GIVEN: "as given",
    Origin.SIDECAR: "from the sidecar",
    Origin.DECLARED: "from __shape__",
    Origin.SOLVED: "solved",
    Origin.GUESSED: "a guess",
    Origin.UNKNOWN: "shape unknown",
}


@dataclass(frozen=True)
class Support:
    """How far an engine gets, judged by operators and attribute names alone."""

    installed: bool
    unsupported: list[str]
    runs_embedding: bool

    def __str__(self) -> str:
        lacking = f"lacks {abridge(self.unsupported, 3)}"
        partly = f"runs to the embedding; {lacking}" if self.runs_embedding else lacking
        verdict = partly if self.unsupported else "runs every layer"
        return verdict if self.installed else f"{verdict} (not installed)"


@dataclass(frozen=True)
class Summary:
    symbol: str
    params: str | None
    family: str
    inputs: list[Input]
    normalisation: str | None
    outputs: list[str]
    embedding: str | None
    layers: list[Layer]
    engines: dict[str, Support]

    def facts(self) -> list[tuple[str, str]]:
        """Headings and their text."""
        shapes = {layer.name: layer.shape for layer in self.layers}
        embedding = self.embedding and f"{self.embedding} {show(shapes.get(self.embedding))}"
        return [
            ("Symbol", self.symbol),
            ("Weights", self.params or "none"),
            ("Family", self.family),
            *(("Input" if i.role is Role.DATA else "Label", _describe(i)) for i in self.inputs),
            ("Normalisation", self.normalisation or "none inside the graph"),
            *(("Output", f"{name} {show(shapes.get(name))}") for name in self.outputs),
            ("Embedding", embedding or "no layer stands out"),
            ("Size", str(Totals.of(self.layers))),
            *((engine, str(support)) for engine, support in self.engines.items()),
        ]


def summarise(model: Model, shape: ShapeOption = None) -> Summary:
    checkpoint, graph = model._checkpoint, model._graph
    inputs, embedding = find_inputs(model, shape), suggest_embedding(model)

    def support(engine: str) -> Support:
        reaches = embedding is not None and not _unsupported(graph.cut([embedding]), engine)
        return Support(find_spec(engine) is not None, _unsupported(graph, engine), reaches)

    return Summary(
        symbol=str(checkpoint.symbol_path),
        params=str(checkpoint.params_path) if checkpoint.params_path else None,
        family=find_family(model).value,
        inputs=inputs,
        normalisation=find_normalisation(model),
        outputs=[graph.labels[head] for head in graph.heads],
        embedding=graph.labels[embedding] if embedding else None,
        layers=describe_layers(model, inputs),
        engines={engine: support(engine) for engine in ENGINES},
    )


def input_json(found: Input) -> dict[str, Any]:
    return {**vars(found), "role": found.role.value}


def _describe(found: Input) -> str:
    layout = found.layout or (f"batch on axis {found.batch_axis}" if found.batch_axis else None)
    parts = [f"{found.name} {show(found.shape)}" if found.shape else found.name, layout]
    return ", ".join([*filter(None, parts), _ORIGINS[found.origin]])


def _unsupported(graph: Graph, engine: str) -> list[str]:
    found = []
    for node in graph.computed:
        if operator := node.operator:
            if engine == "mxnet":
                lacking = isinstance(operator, Unknown) or node.op in _NOT_IN_MXNET
            else:
                lacking = not operator.is_lowered
            found += [node.op] if lacking else [f"{node.op}'s {k}" for k in operator.unrecognised]
    return list(dict.fromkeys(found))
