"""`mxinspect extract`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import mxinspect
from mxinspect.cli.options import LayerNames, ModelName, Params, Shapes, parse_shapes


def extract(
    model: ModelName,
    folder: Annotated[Path, Argument(metavar="INPUT", help="A folder of images.")],
    layer: LayerNames = None,
    params: Params = None,
    shape: Shapes = None,
    output: Annotated[Path, Option("--output", "-o", help="The HDF5 file.")] = Path("features.h5"),
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the output.")] = False,
    engine: Annotated[str, Option(help="auto, onnxruntime or mxnet.")] = "auto",
    batch_size: Annotated[int | None, Option(help="Inputs in one pass.")] = None,
) -> None:
    """Compute layers for many inputs, and store one row per input.

    Example: mxinspect extract model-0000 models/samples --layer fc7_output -o features.h5
    """
    mxinspect.extract(
        mxinspect.load(model, params=params),
        folder,
        layer,
        output,
        overwrite=overwrite,
        progress=True,
        engine=engine,
        batch_size=batch_size,
        shape=parse_shapes(shape),
    )
