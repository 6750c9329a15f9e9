"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mxinspect.errors import UsageError
from mxinspect.types import Shape, ShapeOption

MODEL_HELP = "A checkpoint: model-0000, model, model,0, either file, a folder or an archive."

ModelName = Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP, show_default=False)]
Params = Annotated[
    Path | None,
    Option(
        metavar="FILE", help="Weights whose name follows no convention.", rich_help_panel="Model"
    ),
]
Shapes = Annotated[
    list[str] | None,
    Option(
        "--shape",
        metavar="[NAME=]N,C,H,W",
        help="An input's shape, batch included. Repeat for several inputs.",
        rich_help_panel="Model",
    ),
]
LayerNames = Annotated[
    list[str] | None,
    Option(
        "--layer",
        "-l",
        metavar="LAYER",
        help="A layer, as `layers` names it. Repeat for several.",
        rich_help_panel="Model",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON.", rich_help_panel="Output")]


def parse_shapes(texts: list[str] | None) -> ShapeOption:
    shapes: dict[str, Shape] = {}
    for text in texts or ():
        name, _, sizes = text.rpartition("=")
        parts = [part.strip() for part in sizes.strip("()[], ").replace("x", ",").split(",")]
        if not all(part.isdecimal() and int(part) > 0 for part in parts):
            raise UsageError(f"--shape {text} must be positive sizes, such as 1,3,224,224.")
        shapes[name] = tuple(map(int, parts))
    if "" in shapes and len(texts or ()) > 1:
        raise UsageError("With several shapes, name each input: --shape data=1,3,224,224.")
    return shapes.get("") or shapes or None
