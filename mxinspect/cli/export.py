"""`mxinspect export`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import mxinspect
from mxinspect.cli.flags import Group, option
from mxinspect.cli.options import (
    L2,
    Classes,
    Flip,
    LayerNames,
    LoadedModel,
    Overwrite,
    Pool,
    output_option,
)
from mxinspect.cli.output import print_lines
from mxinspect.cli.run_options import ImageFlags, Threads

_RAW_HELP = "Include the preprocessing in the ONNX file, so that it takes uint8 RGB images."
_DYNAMIC_HELP = "Accept other image sizes or, in ONNX, other sequence lengths."
_FROM_HELP = "Use this layer's value as the input of the export. Repeat for several layers."
_DTYPE_HELP = "The type in which an ONNX file or an MXNet checkpoint stores its weights."
_OUTPUT_HELP = "The file to write: NAME.py, NAME.onnx, or the prefix of an MXNet checkpoint."


@dataclass
class _ExportFlags:
    raw_images: Annotated[bool, option("Output", _RAW_HELP, "--preprocess")] = False
    dynamic: Annotated[bool, option("Output", _DYNAMIC_HELP, "--dynamic")] = False
    dtype: Annotated[str, option("Output", _DTYPE_HELP, metavar="float32|float16")] = "float32"
    opset: Annotated[
        int | None, option("Output", "The ONNX opset, from 11 to 18. Default: 18.", metavar="N")
    ] = None
    classes: Classes = None
    overwrite: Overwrite = False
    pool: Pool = None
    flip: Flip = False
    l2: L2 = False


def export(
    model: LoadedModel,
    *,
    output: Annotated[Path, output_option(_OUTPUT_HELP)],
    layer: LayerNames = None,
    start: Annotated[
        list[str] | None, option("Model", _FROM_HELP, "--from", metavar="LAYER")
    ] = None,
    contents: Annotated[_ExportFlags, Group(_ExportFlags)],
    images: ImageFlags,
    threads: Threads = None,
) -> None:
    """Write the model, cut at any layers, as PyTorch source, ONNX or a smaller MXNet checkpoint.

    Example: mxinspect export model-0000 --layer fc7_output --preprocess -o net.onnx
    """
    options = vars(contents) | images
    written = mxinspect.export(model, output, layer, start=start, threads=threads, **options)
    print_lines(map(str, written))
