"""`probe`."""

from typing import Unpack

from mxinspect.api.options import ExtractOptions, parse_options
from mxinspect.checks.probe.probing import probe_layers
from mxinspect.checks.probe.results import Probe
from mxinspect.graph.graph import list_layer_names
from mxinspect.inputs.opening import Inputs
from mxinspect.model import Model, view_of
from mxinspect.types import Layers, PathLike


def probe(
    model: Model,
    inputs: Inputs,
    layers: Layers = None,
    *,
    root: PathLike | None = None,
    **options: Unpack[ExtractOptions],
) -> Probe:
    """Run the inputs, and return statistics of each layer with a verdict on the model.

    With `layers`, only those are listed. `options` are those of `Extractor`, apart from `pool`,
    `flip`, `l2` and `flatten`. Memory does not grow with the number of inputs.
    """
    return probe_layers(
        view_of(model),
        inputs,
        list_layer_names(layers),
        *parse_options(options, ExtractOptions),
        root,
    )
