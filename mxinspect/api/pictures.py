"""`draw_graph`, `draw_activations` and `draw_map`."""

from pathlib import Path
from typing import Unpack

from mxinspect.api.options import Options, parse_options
from mxinspect.errors import UsageError
from mxinspect.files import expand_home
from mxinspect.graph.graph import list_layer_names
from mxinspect.inputs.opening import Inputs
from mxinspect.inputs.sources.memory import HeldSamples
from mxinspect.model import Model, view_of
from mxinspect.pictures.diagram import build_diagram, write_diagram
from mxinspect.pictures.suffixes import check_suffix
from mxinspect.planning.defaults import choose_cut
from mxinspect.running.guard import guard_outputs, protect_inputs
from mxinspect.running.run import list_inputs, open_run
from mxinspect.seals import is_sealed, write_sealed
from mxinspect.spelling import option, using_arguments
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
    """Draw the graph from `first` to `last`, highlighting `layers` and dimming unneeded ones."""
    view, output = view_of(model), expand_home(output)
    guard_outputs([output], view.checkpoint, overwrite=overwrite)
    diagram = build_diagram(view, list_layer_names(layers), (first, last), collapse, weights, shape)
    write_diagram(diagram, output)
    return output


@using_arguments({"--layer": "layer"})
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
        raise UsageError(f"{option('--channels')} must be at least 1, not {channels}.")
    view, (recipe, resources) = view_of(model), parse_options(options)
    cut = choose_cut(view, layer, recipe)
    source = list_inputs(cut, recipe, image)
    output = expand_home(output)
    guard_outputs([output], cut.checkpoint, source, recipe, overwrite=overwrite)
    with open_run(cut, recipe, resources, HeldSamples([next(source.samples([0]))], 0)) as run:
        draw_maps(compute_maps(run, source.ids[0]), channels, output)
    return output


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
    `root` is the new folder of the inputs, if they have moved. The thumbnails are read from it.
    """
    from mxinspect.pages.map_page import render_map_page
    from mxinspect.pictures.embedding_map import draw_map_picture, read_sample
    from mxinspect.pictures.stored_inputs import list_input_files
    from mxinspect.store.formats import open_output

    features, output = expand_home(features), expand_home(output)
    moved = expand_home(root) if root else None
    guard_outputs([output], features, overwrite=overwrite)
    suffix = check_suffix(output, _MAP_SUFFIXES)
    if moved and suffix != ".html":
        raise UsageError(
            f"{option('--root')} is used only for the thumbnails of an interactive map, so the "
            "output must end in .html."
        )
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
