"""`mxinspect graph`, `activations` and `plot`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import mxinspect
from mxinspect.cli.flags import Text, option
from mxinspect.cli.options import (
    FeaturesPath,
    LayerNames,
    LoadedModel,
    Overwrite,
    Shapes,
    StoredLayer,
    output_option,
)
from mxinspect.cli.output import print_lines
from mxinspect.cli.run_options import ImageFlags, Threads

_COLLAPSE_HELP = "Draw each block, or each sequence of identical blocks, as one box."
_GRAPH_HELP = "The file to write: .svg, .png, .pdf or .dot."
_PICTURE_HELP = "The file to write: .png, .jpg, .svg or .pdf."
_LAYER_HELP = "The layer whose feature maps are drawn."
_CHANNELS_HELP = "The number of feature maps to draw."
_SAMPLE_HELP = "The maximum number of rows to draw."
_MAP_HELP = "The file to write: .png, .jpg, .svg, .pdf, or .html for an interactive page."
_ROOT_HELP = "The new folder of the inputs, if they have moved. It is used for thumbnails."


def graph(
    model: LoadedModel,
    *,
    layer: LayerNames = None,
    shape: Shapes,
    output: Annotated[Path, output_option(_GRAPH_HELP)] = Path("graph.svg"),
    first: Annotated[
        Text, option("Output", "Start the drawing at this layer.", "--from", metavar="LAYER")
    ] = None,
    last: Annotated[
        Text, option("Output", "End the drawing at this layer.", "--to", metavar="LAYER")
    ] = None,
    collapse: Annotated[bool, option("Output", _COLLAPSE_HELP, "--collapse")] = False,
    weights: Annotated[bool, option("Output", "Draw the weights too.", "--weights")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Draw the model's graph. --layer highlights a layer and dims the layers it does not need.

    Example: mxinspect graph model-0000 --layer fc7_output -o net.svg
    """
    drawn = mxinspect.draw_graph(
        model,
        output,
        layer,
        first=first,
        last=last,
        collapse=collapse,
        weights=weights,
        shape=shape,
        overwrite=overwrite,
    )
    print_lines([str(drawn)])


def activations(
    model: LoadedModel,
    *,
    image: Annotated[str, Argument(metavar="IMAGE", help="The image to show.")],
    layer: Annotated[str, option("Model", _LAYER_HELP, "--layer", "-l", metavar="LAYER")],
    output: Annotated[Path, output_option(_PICTURE_HELP)] = Path("maps.png"),
    channels: Annotated[
        int, Option(help=_CHANNELS_HELP, metavar="N", min=1, max=256, rich_help_panel="Output")
    ] = 24,
    overwrite: Overwrite = False,
    images: ImageFlags,
    threads: Threads = None,
) -> None:
    """Draw an image beside a layer's feature maps, strongest first.

    Example: mxinspect activations model-0000 models/samples/0/002.png --layer relu2_2 -o maps.png
    """
    drawn = mxinspect.draw_activations(
        model,
        image,
        layer,
        output,
        channels=channels,
        overwrite=overwrite,
        threads=threads,
        **images,
    )
    print_lines([str(drawn)])


def plot(
    features: FeaturesPath,
    layer: StoredLayer = None,
    sample: Annotated[
        int, Option(help=_SAMPLE_HELP, metavar="N", min=10, rich_help_panel="Rows")
    ] = 2000,
    output: Annotated[Path, output_option(_MAP_HELP)] = Path("map.png"),
    root: Annotated[Path | None, option("Output", _ROOT_HELP, metavar="DIR")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw a two-dimensional map of stored embeddings, coloured by label.

    Example: mxinspect plot features.h5 -o map.png
    """
    drawn = mxinspect.draw_map(
        features, output, layer, sample=sample, root=root, overwrite=overwrite
    )
    print_lines([str(drawn)])
