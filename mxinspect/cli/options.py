"""The flags that name a model, its layers and its shapes."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument

import mxinspect
from mxinspect.checkpoint.constants import is_array_file
from mxinspect.cli.flags import Group, Text, option
from mxinspect.errors import UsageError
from mxinspect.model import Model
from mxinspect.types import Shape, ShapeOption

MODEL_HELP = "A checkpoint: model-0000, model, model,0, either file, a folder or an archive."

ModelName = Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP, show_default=False)]
Params = Annotated[
    Path | None, option("Model", "Other weights: MXNet's, .npz or .safetensors.", metavar="FILE")
]
NetworkName = Annotated[
    str | None,
    option("Model", "The Gluon zoo network of weights that have no graph.", metavar="NAME"),
]
Constants = Annotated[
    list[str] | None,
    option(
        "Model",
        "The numbers, or a .npy file, of an input that never changes. Repeat for several.",
        metavar="NAME=X,Y,...",
    ),
]
LayerNames = Annotated[
    list[str] | None,
    option(
        "Model",
        "A layer, as `layers` names it, or a glob. Repeat for several.",
        "--layer",
        "-l",
        metavar="LAYER",
    ),
]
FeaturesPath = Annotated[Path, Argument(metavar="FEATURES", help="A file that extract wrote.")]
StoredLayer = Annotated[
    str | None, option("Rows", "Where the file has several.", "--layer", "-l", metavar="LAYER")
]
Json = Annotated[bool, option("Output", "Print JSON.", "--json")]
Overwrite = Annotated[bool, option("Output", "Replace an existing output.", "--overwrite")]
Classes = Annotated[
    Path | None, option("Output", "A name on each line, as in synset.txt.", metavar="FILE")
]
ROWS = "After the network"
Pool = Annotated[Text, option(ROWS, "Reduce each channel.", metavar="avg|max")]
Flip = Annotated[bool, option(ROWS, "Sum the embeddings of an image and its mirror.", "--flip")]
L2 = Annotated[bool, option(ROWS, "Scale each row to length 1.", "--l2")]


def output_option(help_text: str) -> object:
    return option("Output", help_text, "--output", "-o", metavar="FILE")


def _make_loader(
    params: Params = None, network: NetworkName = None, constant: Constants = None
) -> Callable[[str], Model]:
    constants = dict(map(_parse_constant, constant or ()))
    return partial(mxinspect.load, params=params, network=network, constants=constants)


def _parse_constant(text: str) -> tuple[str, object]:
    name, _, values = text.partition("=")
    if is_array_file(values):
        return name, values
    try:
        return name, [float(part) for part in values.strip("()[], ").split(",")]
    except ValueError:
        raise UsageError(
            f"--constant {text} must be an input's name, '=' and then numbers or a readable .npy "
            "file, such as stage_num0=0,1,2."
        ) from None


Loader = Annotated[Callable[[str], Model], Group(_make_loader)]


def _load_model(model: ModelName, load: Loader) -> Model:
    return load(model)


def _parse_shape_flags(
    shape: Annotated[
        list[str] | None,
        option(
            "Model",
            "An input's shape, batch included. Repeat for several inputs.",
            metavar="[NAME=]N,C,H,W",
        ),
    ] = None,
) -> ShapeOption:
    shapes: dict[str, Shape] = {}
    for text in shape or ():
        name, _, sizes = text.rpartition("=")
        parts = [part.strip() for part in sizes.strip("()[], ").replace("x", ",").split(",")]
        if not all(part.isdecimal() and int(part) > 0 for part in parts):
            raise UsageError(f"--shape {text} must be positive sizes, such as 1,3,224,224.")
        shapes[name] = tuple(map(int, parts))
    if "" in shapes and len(shape or ()) > 1:
        raise UsageError("With several shapes, name each input: --shape data=1,3,224,224.")
    return shapes.get("") or shapes or None


LoadedModel = Annotated[Model, Group(_load_model)]
Shapes = Annotated[ShapeOption, Group(_parse_shape_flags)]
