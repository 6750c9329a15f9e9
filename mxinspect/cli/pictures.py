"""The commands that draw."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mxinspect.cli import run_options as run
from mxinspect.cli.options import LayerNames, ModelName, Params, Shapes, parse_shapes
from mxinspect.cli.output import print_lines
from mxinspect.cli.run_options import Text, option
from mxinspect.model import load

Picture = Annotated[
    Path, option("Output", "A .png, .jpg, .svg or .pdf.", "--output", "-o", metavar="FILE")
]


def graph(
    model: ModelName,
    layer: LayerNames = None,
    params: Params = None,
    shape: Shapes = None,
    output: Annotated[
        Path, option("Output", "An .svg, .png, .pdf or .dot.", "--output", "-o", metavar="FILE")
    ] = Path("graph.svg"),
    first: Annotated[Text, option("Output", "Start here.", "--from", metavar="LAYER")] = None,
    last: Annotated[Text, option("Output", "Stop here.", "--to", metavar="LAYER")] = None,
    collapse: Annotated[
        bool, option("Output", "Draw each block, or run of equal blocks, as a box.", "--collapse")
    ] = False,
    weights: Annotated[bool, option("Output", "Draw the weights too.", "--weights")] = False,
) -> None:
    """Draw the graph. --layer marks a cut and dims what it does not need.

    Example: mxinspect graph model-0000 --layer fc7_output -o net.svg
    """
    from mxinspect.analysis.diagram import draw_graph

    draw_graph(
        load(model, params=params),
        output,
        layers=layer or (),
        first=first,
        last=last,
        collapse=collapse,
        weights=weights,
        shape=parse_shapes(shape),
    )
    print_lines([str(output)])


def activations(
    model: ModelName,
    image: Annotated[str, Argument(metavar="IMAGE", help="The image to show.")],
    layer: Annotated[str, option("Model", "A layer of maps.", "--layer", "-l", metavar="LAYER")],
    params: Params = None,
    shape: Shapes = None,
    output: Picture = Path("maps.png"),
    channels: Annotated[
        int, Option(help="How many maps.", metavar="N", min=1, max=256, rich_help_panel="Output")
    ] = 24,
    preset: run.Preset = None,
    size: run.Size = None,
    resize: run.Resize = None,
    crop: run.Crop = None,
    interpolation: run.Interpolation = None,
    mean: run.Mean = None,
    std: run.Std = None,
    scale: run.Scale = None,
    bgr: run.Bgr = None,
    no_exif: run.NoExif = False,
) -> None:
    """Draw an image beside a layer's feature maps, strongest first.

    Example: mxinspect activations model-0000 models/samples/0/002.png --layer relu2_2 -o maps.png
    """
    from mxinspect.analysis.activations import draw_activations

    draw_activations(
        load(model, params=params),
        image,
        layer,
        output,
        channels,
        shape=parse_shapes(shape),
        preset=preset,
        preprocess=run.parse_preprocess(
            size, resize, crop, interpolation, mean, std, scale, bgr, no_exif
        ),
    )
    print_lines([str(output)])


def plot(
    features: Annotated[Path, Argument(metavar="FEATURES", help="A file that extract wrote.")],
    layer: Annotated[
        Text, option("Rows", "Where the file has several.", "--layer", "-l", metavar="LAYER")
    ] = None,
    sample: Annotated[
        int, Option(help="The most rows to draw.", metavar="N", min=10, rich_help_panel="Rows")
    ] = 2000,
    output: Picture = Path("map.png"),
) -> None:
    """Draw a two-dimensional map of stored embeddings, coloured by label.

    Example: mxinspect plot features.h5 -o map.png
    """
    from mxinspect.analysis.embedding_map import draw_map

    draw_map(features, output, layer, sample)
    print_lines([str(output)])
