"""What `mxinspect info` reports."""

from dataclasses import dataclass, field

from mxinspect.checkpoint.view import View
from mxinspect.engines.base import Engine
from mxinspect.engines.placement import ENGINES
from mxinspect.errors import abridge
from mxinspect.findings.pixels.graph_normalisation import describe_normalisation
from mxinspect.findings.pixels.preprocessing import Preprocessing, choose_preprocessing
from mxinspect.findings.role.cuts import SuggestedCut, suggest_cuts
from mxinspect.findings.role.embedding import suggest_embedding
from mxinspect.findings.role.family import find_family
from mxinspect.findings.role.final_layers import PASS_THROUGH_OPS, skip_back_over
from mxinspect.findings.role.meanings import Meaning
from mxinspect.findings.role.outputs import find_result_layers, is_label
from mxinspect.findings.role.task import Task, TaskFinding, infer_task
from mxinspect.findings.role.zoo_attributes import find_zoo_network
from mxinspect.findings.shape.model_inputs import ModelInput, Origin, find_inputs
from mxinspect.graph.graph import Graph
from mxinspect.graph.roles import Role
from mxinspect.inspection.layers import Layer, Totals, describe_layers
from mxinspect.ops.shapes import format_shape
from mxinspect.types import ShapeOption

_WRAPPERS = PASS_THROUGH_OPS | {"MakeLoss"}
_ORIGINS = {
    Origin.GIVEN: "as given",
    Origin.SIDECAR: "from a file beside the model",
    Origin.DECLARED: "from the network's definition",
    Origin.STORED: "from a batch stored with the weights",
    Origin.SOLVED: "inferred from the model",
    Origin.GUESSED: "a guess",
    Origin.UNKNOWN: "shape unknown",
}


@dataclass(frozen=True)
class Coverage:
    """Which layers an engine supports, judged only by operator and attribute names."""

    installed: bool
    unsupported: list[str]
    runs_embedding: bool

    def __str__(self) -> str:
        """Return the words that follow the engine's name in a sentence."""
        verdict = "supports every layer"
        if self.unsupported:
            verdict = f"does not support {abridge(self.unsupported, 3)}"
            if self.runs_embedding:
                verdict += ", but supports the layers up to the embedding"
        return verdict if self.installed else f"(not installed) {verdict}"


@dataclass(frozen=True)
class Info:
    """A model's inputs, family, task and suggested embedding layer."""

    symbol: str
    params: str | None
    family: str
    inputs: list[ModelInput]
    normalisation: str | None
    outputs: list[str]
    embedding: str | None
    layers: list[Layer]
    engines: dict[str, Coverage]
    task: str
    embedding_pool: str | None
    """"avg" if the embedding is that layer averaged over its positions."""
    preprocessing: Preprocessing | None
    """None if it takes no images."""
    network: str | None = None
    """The name of the Gluon zoo network, if the graph was built from one."""
    task_origin: str = "default"
    """The source of the task. Any value other than "graph" and "sidecar" means a guess."""
    task_is_guess: bool = True
    task_summary: str = ""
    """The task and the evidence for it, in words."""
    output_meanings: dict[str, str] = field(default_factory=dict)
    """What each output holds, if that is known."""
    cuts: list[SuggestedCut] = field(default_factory=list)
    """The layers that are worth extracting. The embedding, if there is one, comes first."""

    @property
    def totals(self) -> Totals:
        return Totals.of(self.layers)

    def facts(self) -> list[tuple[str, str]]:
        """Return the lines of `mxinspect info`, as pairs of a heading and its text."""
        shapes = {layer.name: layer.shape for layer in self.layers}

        def describe_layer(name: str, meaning: str | None) -> str:
            return ", ".join(filter(None, [f"{name} {format_shape(shapes.get(name))}", meaning]))

        embedding = "none found"
        if self.embedding:
            embedding = describe_layer(
                self.embedding, self.embedding_pool and "averaged over its positions"
            )
        cuts = [
            cut for cut in self.cuts if cut.layer != self.embedding or self.task == Task.DETECTOR
        ]
        return [
            ("Symbol", self.symbol),
            ("Weights", self.params or "none"),
            *([("Network", self.network)] if self.network else []),
            ("Family", self.family),
            ("Task", self.task_summary or self.task),
            *map(_describe_input, self.inputs),
            ("Normalisation", self.normalisation or "none inside the graph"),
            *([("Images", self.preprocessing.summary)] if self.preprocessing else []),
            *(("Output", describe_layer(x, self.output_meanings.get(x))) for x in self.outputs),
            ("Embedding", embedding),
            *(("Cut", describe_layer(cut.layer, cut.meaning)) for cut in cuts),
            ("Size", str(self.totals)),
            *(("Engine", f"{engine} {support}") for engine, support in self.engines.items()),
        ]


def summarise_model(view: View, shape: ShapeOption = None) -> Info:
    """Return everything that `mxinspect info` reports about a model."""
    checkpoint, graph = view.checkpoint, view.graph
    inputs, finding = find_inputs(checkpoint, shape), infer_task(view)
    image = next((found for found in inputs if found.layout and found.shape), None)
    embedding, layers = suggest_embedding(view, finding), describe_layers(view, inputs)
    by_label = {layer.name: layer.shape for layer in layers}
    shapes = {entry: x for entry, label in graph.labels.items() if (x := by_label.get(label))}

    def find_coverage(engine: type[Engine]) -> Coverage:
        cut = graph.cut([embedding.entry]) if embedding else None
        reaches = cut is not None and not _find_unsupported(cut, engine)
        return Coverage(engine.is_installed(), _find_unsupported(graph, engine), reaches)

    return Info(
        symbol=str(checkpoint.symbol_path),
        params=str(checkpoint.params_path) if checkpoint.params_path else None,
        family=find_family(checkpoint).value,
        inputs=inputs,
        normalisation=describe_normalisation(checkpoint),
        outputs=[graph.labels[head] for head in graph.heads if not is_label(view, head)],
        embedding=graph.labels[embedding.entry] if embedding else None,
        layers=layers,
        task=finding.task.value,
        embedding_pool="avg" if embedding and embedding.pool else None,
        preprocessing=choose_preprocessing(checkpoint, image).to_preprocessing() if image else None,
        engines={
            name: find_coverage(engine)
            for name, engine in ENGINES.items()
            if not engine.is_specialist
        },
        network=find_zoo_network(checkpoint.graph),
        task_origin=finding.origin.value,
        task_is_guess=finding.origin.is_guess,
        task_summary=str(finding),
        output_meanings=_name_outputs(view, finding),
        cuts=suggest_cuts(view, finding, embedding, shapes),
    )


def _name_outputs(view: View, finding: TaskFinding) -> dict[str, str]:
    """Return the meaning of each head, by its name."""
    found = {skip_back_over(x.ending.entry, _WRAPPERS): x.meaning for x in finding.outputs}
    results, meanings = set(find_result_layers(view)), {}
    for head in view.graph.heads:
        meaning = found.get(skip_back_over(head, _WRAPPERS))
        if meaning is not Meaning.UNKNOWN and not is_label(view, head):
            other = "not part of the answer" if head in results else "only for training"
            meanings[view.graph.labels[head]] = str(meaning or other)
    return meanings


def _describe_input(found: ModelInput) -> tuple[str, str]:
    layout = found.layout or (f"batch on axis {found.batch_axis}" if found.batch_axis else None)
    parts = [f"{found.name} {format_shape(found.shape)}" if found.shape else found.name, layout]
    heading = "Input" if found.role is Role.DATA else "Label"
    return heading, ", ".join([*filter(None, parts), _ORIGINS[found.origin]])


def _find_unsupported(graph: Graph, engine: type[Engine]) -> list[str]:
    """Return the operators and settings in a graph that an engine cannot compute."""
    found = []
    for node in graph.computed:
        if operator := node.operator:
            settings = [f"{node.op}'s {key}" for key in operator.unrecognised_attrs]
            found += settings if engine.supports_operator(node) else [node.op]
    return list(dict.fromkeys(found))
