"""`mxinspect export`."""

from pathlib import Path
from typing import Annotated

import mxinspect
from mxinspect.cli.options import LayerNames, ModelName, Params, Shapes, parse_shapes
from mxinspect.cli.output import print_lines
from mxinspect.cli.run_options import Overwrite, option


def export(
    model: ModelName,
    output: Annotated[
        Path,
        option("Output", "NAME.onnx, or a checkpoint's prefix.", "--output", "-o", metavar="FILE"),
    ],
    layer: LayerNames = None,
    params: Params = None,
    shape: Shapes = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the model, cut at any layers, as ONNX or as a smaller MXNet checkpoint.

    Example: mxinspect export model-0000 --layer fc7_output -o net.onnx
    """
    loaded = mxinspect.load(model, params=params)
    paths = mxinspect.export(loaded, output, layer, shape=parse_shapes(shape), overwrite=overwrite)
    print_lines(map(str, paths))
