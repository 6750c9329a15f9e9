"""`draw_graph` and `draw_activations`."""

from pathlib import Path
from typing import Unpack

from mxinspect.api.options import Options, parse_options
from mxinspect.errors import UsageError
from mxinspect.inputs.opening import Inputs
from mxinspect.inputs.sources.memory import HeldSamples
from mxinspect.model import Model, view_of
from mxinspect.pictures.diagram import build_diagram, write_diagram
from mxinspect.pictures.embedding_map import draw_map as draw_map
from mxinspect.planning.defaults import choose_cut
from mxinspect.running.guard import guard_outputs
from mxinspect.running.run import list_inputs, open_run
from mxinspect.types import Layers, PathLike, ShapeOption


def draw_graph(
    model: Model,
    output: PathLike = "graph.svg",
    layers: Layers = None,
    *,
    first: str | None = None,
    last: str | None = None,
    collapse: bool = False,
    weights: bool = False,
    shape: ShapeOption = None,
    overwrite: bool = False,
) -> Path:
    """Draw from `first` to `last`, marking `layers` and dimming what they do not need."""
    guard_outputs([Path(output)], view_of(model).checkpoint, overwrite=overwrite)
    marked = [layers] if isinstance(layers, str) else layers or ()
    write_diagram(
        build_diagram(view_of(model), marked, (first, last), collapse, weights, shape), Path(output)
    )
    return Path(output)


def draw_activations(
    model: Model,
    image: Inputs,
    layer: str,
    output: PathLike = "maps.png",
    *,
    channels: int = 24,
    overwrite: bool = False,
    **options: Unpack[Options],
) -> Path:
    """Draw an image beside the `channels` maps of a layer that have the highest mean."""
    from mxinspect.pictures.activations import compute_maps, draw_maps

    if channels < 1:
        raise UsageError(f"channels must be at least 1, not {channels}.")
    view, (recipe, resources) = view_of(model), parse_options(options)
    cut = choose_cut(view, layer, recipe)
    source = list_inputs(cut, recipe, image)
    guard_outputs([Path(output)], cut.checkpoint, source, recipe, overwrite=overwrite)
    with open_run(cut, recipe, resources, HeldSamples([next(source.samples([0]))], 0)) as run:
        draw_maps(compute_maps(run, source.ids[0]), channels, Path(output))
    return Path(output)
