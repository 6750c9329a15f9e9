"""GluonCV's own graphs, saved as checkpoints with seeded weights. Needs MXNet and GluonCV."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.networks import save, seeded_weights
from mxinspect.checkpoint.symbol import parse_symbol
from mxinspect.engines.mxnet_import import import_mxnet
from mxinspect.findings.role.final_layers import find_last_layers
from mxinspect.graph.graph import Graph
from mxinspect.types import Array, Shape
from scripts.check_zoo import zoos

_VOC_CLASSES = 21  # the background comes first


def export(name: str, prefix: Path, shapes: Sequence[Shape], **options: Any) -> None:
    """`shapes` has one for each input."""
    mx = import_mxnet()
    zoo = zoos()["gluoncv"]
    with (
        mock.patch.multiple("numpy", create=True, float=float, int=int),  # it still uses them
        # Some video networks fetch their backbone's weights whatever they are told.
        mock.patch.object(zoo.model_store, "get_model_file"),
        mock.patch.object(mx.gluon.Block, "load_parameters"),
        mock.patch.object(mx.gluon.ParameterDict, "reset_ctx"),
    ):
        net = zoo.get_model(name, pretrained=False, **options)
    inputs = {f"data{index or ''}": shape for index, shape in enumerate(shapes)}
    outputs = _symbols(net(*map(mx.sym.var, inputs)))
    named = [mx.sym.identity(x, name=f"output{index}") for index, x in enumerate(outputs)]
    graph = parse_symbol(mx.sym.Group(named).tojson())
    constants = {
        key: parameter.value.asnumpy()
        for key, parameter in net.collect_params().items()
        if isinstance(parameter, mx.gluon.Constant)
    }
    weights = seeded_weights(graph, **inputs)
    weights |= {key: array for key, array in constants.items() if key in weights}
    _calm_heads(graph, weights)
    save(prefix, graph, weights, inputs)


def _symbols(outputs: Any) -> Iterator[Any]:
    if isinstance(outputs, import_mxnet().sym.Symbol):
        yield outputs
    else:
        for each in outputs.values() if isinstance(outputs, dict) else outputs:
            yield from _symbols(each)


def _calm_heads(graph: Graph, weights: dict[str, Array]) -> None:
    """As in a trained detector, boxes stay near their anchors and most are background."""
    varying = graph.downstream(node for node in graph.variables if node.name not in weights)
    suppressions = (node for node in graph.nodes if "box_nms" in node.op)
    for layer in {x for node in suppressions for x in find_last_layers(node.inputs[0], varying)}:
        if layer.setting("no_bias") is False:
            _, weight, bias = (weights.get(entry.node.name) for entry in layer.inputs)
            weight *= 0.1
            if len(bias) % _VOC_CLASSES == 0:
                bias[::_VOC_CLASSES] += 4.5
