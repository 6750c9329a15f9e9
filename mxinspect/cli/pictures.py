"""The commands that draw."""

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

Picture = Annotated[Path, output_option("A .png, .jpg, .svg or .pdf.")]


def graph(
    model: LoadedModel,
    *,
    layer: LayerNames = None,
    shape: Shapes,
    output: Annotated[Path, output_option("An .svg, .png, .pdf or .dot.")] = Path("graph.svg"),
    first: Annotated[Text, option("Output", "Start here.", "--from", metavar="LAYER")] = None,
    last: Annotated[Text, option("Output", "Stop here.", "--to", metavar="LAYER")] = None,
    collapse: Annotated[
        bool, option("Output", "Draw each block, or run of equal blocks, as a box.", "--collapse")
    ] = False,
    weights: Annotated[bool, option("Output", "Draw the weights too.", "--weights")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Draw the graph. --layer marks a cut and dims what it does not need.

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
    layer: Annotated[str, option("Model", "A layer of maps.", "--layer", "-l", metavar="LAYER")],
    output: Picture = Path("maps.png"),
    channels: Annotated[
        int, Option(help="How many maps.", metavar="N", min=1, max=256, rich_help_panel="Output")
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
        int, Option(help="The most rows to draw.", metavar="N", min=10, rich_help_panel="Rows")
    ] = 2000,
    output: Annotated[
        Path, output_option("A .png, .jpg, .svg or .pdf, or an interactive .html.")
    ] = Path("map.png"),
    root: Annotated[
        Path | None, option("Output", "For thumbnails: where the ids start now.", metavar="DIR")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw a two-dimensional map of stored embeddings, coloured by label.

    Example: mxinspect plot features.h5 -o map.png
    """
    drawn = mxinspect.draw_map(
        features, output, layer, sample=sample, root=root, overwrite=overwrite
    )
    print_lines([str(drawn)])
