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

_RAW_HELP = "ONNX that takes uint8 RGB images of any size, and prepares them itself."
_DYNAMIC_HELP = "Free the height and width, or in ONNX a sequence's length."
_FROM_HELP = "Take this layer's value as the input. Repeat for several."


@dataclass
class _ExportFlags:
    raw_images: Annotated[bool, option("Output", _RAW_HELP, "--preprocess")] = False
    dynamic: Annotated[bool, option("Output", _DYNAMIC_HELP, "--dynamic")] = False
    dtype: Annotated[
        str, option("Output", "How ONNX or a checkpoint stores weights.", metavar="float32|float16")
    ] = "float32"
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
    output: Annotated[Path, output_option("NAME.py, NAME.onnx, or a checkpoint's prefix.")],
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
