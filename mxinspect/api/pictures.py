"""`draw_graph`, `draw_activations` and `draw_map`."""

from pathlib import Path
from typing import Unpack

from mxinspect.api.options import Options, parse_options
from mxinspect.errors import UsageError
from mxinspect.graph.graph import list_layer_names
from mxinspect.inputs.opening import Inputs
from mxinspect.inputs.sources.memory import HeldSamples
from mxinspect.model import Model, view_of
from mxinspect.pictures.diagram import build_diagram, write_diagram
from mxinspect.planning.defaults import choose_cut
from mxinspect.running.guard import guard_outputs, protect_inputs
from mxinspect.running.run import list_inputs, open_run
from mxinspect.seals import is_sealed, write_sealed
from mxinspect.types import Layers, PathLike, ShapeOption

_MAP_SUFFIXES = (".html", ".png", ".jpg", ".jpeg", ".svg", ".pdf")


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
    marked = list_layer_names(layers)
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


def draw_map(
    features: PathLike,
    output: PathLike = "map.png",
    layer: str | None = None,
    *,
    sample: int = 2000,
    root: PathLike | None = None,
    overwrite: bool = False,
) -> Path:
    """Draw up to `sample` rows of an output file in two dimensions, coloured by label.

    An `output` that ends in .html is an interactive page, with thumbnails and nearest neighbours.
    `root` is where the stored ids start, if the inputs for its thumbnails have moved.
    """
    from mxinspect.pages.map_page import render_map_page
    from mxinspect.pictures.embedding_map import draw_map_picture, read_sample
    from mxinspect.pictures.stored_inputs import list_input_files
    from mxinspect.store.formats import open_output

    features, output, moved = Path(features), Path(output), Path(root) if root else None
    guard_outputs([output], features, overwrite=overwrite)
    if (suffix := output.suffix.lower()) not in _MAP_SUFFIXES:
        choices = ", ".join(_MAP_SUFFIXES)
        raise UsageError(f"The output must end in one of {choices}, unlike {output}.")
    if moved and suffix != ".html":
        raise UsageError("--root finds the thumbnails of a page, so the output must end in .html.")
    if output.is_file() and not is_sealed(output):  # it may be any of the stored inputs
        with open_output(features) as file:
            base = moved or Path(file.info.inputs_root)
            protect_inputs([output], base, list_input_files(file, base))

    found = read_sample(features, layer, sample)
    if suffix == ".html":
        write_sealed(output, render_map_page(found, features.name, moved).encode())
    else:
        draw_map_picture(found, output)
    return output
