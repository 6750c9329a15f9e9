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

MODEL_HELP = (
    "A checkpoint: a prefix such as model-0000, a -symbol.json or .params file, a folder or an "
    "archive."
)

ModelName = Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP, show_default=False)]
Params = Annotated[
    Path | None,
    option("Model", "Use the weights in this .params, .npz or .safetensors file.", metavar="FILE"),
]
NetworkName = Annotated[
    str | None,
    option(
        "Model",
        "The Gluon zoo network to build, for weights that have no symbol file.",
        metavar="NAME",
    ),
]
Constants = Annotated[
    list[str] | None,
    option(
        "Model",
        "Give a model input a fixed value, as numbers or a .npy file. Can be repeated.",
        metavar="NAME=X,Y,...",
    ),
]
LayerNames = Annotated[
    list[str] | None,
    option(
        "Model",
        "A layer name from `mxinspect layers`, or a pattern such as 'fc*'. Can be repeated.",
        "--layer",
        "-l",
        metavar="LAYER",
    ),
]
FeaturesPath = Annotated[
    Path, Argument(metavar="FEATURES", help="A feature file written by extract.")
]
StoredLayer = Annotated[
    str | None,
    option("Rows", "The layer to use, if the file has several.", "--layer", "-l", metavar="LAYER"),
]
Json = Annotated[bool, option("Output", "Print the result as JSON.", "--json")]
Overwrite = Annotated[bool, option("Output", "Replace the output if it exists.", "--overwrite")]
Classes = Annotated[
    Path | None,
    option("Output", "A text file with one class name per line, like synset.txt.", metavar="FILE"),
]
ROWS = "After the network"
Pool = Annotated[
    Text, option(ROWS, "Reduce each channel to its average or maximum.", metavar="avg|max")
]
Flip = Annotated[bool, option(ROWS, "Add the embedding of the mirrored image.", "--flip")]
L2 = Annotated[bool, option(ROWS, "Normalise each row to unit length.", "--l2")]


def output_option(help_text: str) -> object:
    """Declare the --output flag."""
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
            f"--constant takes NAME=NUMBERS or NAME=FILE.npy, as in stage_num0=0,1,2, not {text}. "
            "If you named a file, check that it exists."
        ) from None


Loader = Annotated[Callable[[str], Model], Group(_make_loader)]


def _load_model(model: ModelName, load: Loader) -> Model:
    return load(model)


def _parse_shape_flags(
    shape: Annotated[
        list[str] | None,
        option(
            "Model",
            "The shape of an input, including the batch axis. Repeat it for several inputs.",
            metavar="[NAME=]N,C,H,W",
        ),
    ] = None,
) -> ShapeOption:
    shapes: dict[str, Shape] = {}
    for text in shape or ():
        name, _, sizes = text.rpartition("=")
        parts = [part.strip() for part in sizes.strip("()[], ").replace("x", ",").split(",")]
        if not all(part.isdecimal() and int(part) > 0 for part in parts):
            raise UsageError(f"--shape takes positive sizes, such as 1,3,224,224, not {text}.")
        shapes[name] = tuple(map(int, parts))
    if "" in shapes and len(shape or ()) > 1:
        raise UsageError(
            "If you give several shapes, name each input, as in --shape data=1,3,224,224."
        )
    return shapes.get("") or shapes or None


LoadedModel = Annotated[Model, Group(_load_model)]
Shapes = Annotated[ShapeOption, Group(_parse_shape_flags)]
