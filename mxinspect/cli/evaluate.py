"""The command that measures face verification on pairs of images."""

from pathlib import Path
from typing import Annotated

from typer import Argument

import mxinspect
from mxinspect.cli.flags import Text, option
from mxinspect.cli.options import Json, LoadedModel
from mxinspect.cli.output import print_json, print_lines
from mxinspect.cli.run_options import DeviceFlags, ImageFlags


def evaluate(
    model: LoadedModel,
    *,
    pairs: Annotated[Path, Argument(metavar="PAIRS", help="An insightface pack, such as lfw.bin.")],
    layer: Annotated[
        Text, option("Model", "The embedding.", "--layer", "-l", metavar="LAYER")
    ] = None,
    images: ImageFlags,
    devices: DeviceFlags,
    as_json: Json = False,
) -> None:
    """Measure face verification accuracy by insightface's 10-fold protocol.

    Example: mxinspect evaluate arcface/model-0000 lfw.bin
    """
    result = mxinspect.evaluate(model, pairs, layer, **images, **devices)
    if as_json:
        print_json(result)
    else:
        score = f"Accuracy {result.accuracy:.5f} +- {result.std:.5f}"
        print_lines([f"{score} on {result.pairs:,} pairs, with {result.layer}"])
