"""`mxinspect params`, which works on weights that have no graph, too."""

import math
from pathlib import Path
from typing import Annotated

import mxinspect
from mxinspect.cli.flags import Text, option
from mxinspect.cli.options import (
    Json,
    ModelName,
    NetworkName,
    Overwrite,
    Params,
    Shapes,
    output_option,
)
from mxinspect.cli.output import format_number, print_json, print_lines, print_table


def params(
    model: ModelName,
    params: Params = None,
    network: NetworkName = None,
    *,
    shape: Shapes,
    match: Annotated[
        Text, option("Output", "Only the arrays whose name fits.", metavar="GLOB")
    ] = None,
    output: Annotated[
        Path | None, output_option("Write them to .safetensors, .npz or .params, or one to .npy.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """List the stored arrays with their statistics, warn of unsound ones, or write them out.

    Example: mxinspect params model-0000
    """
    found = mxinspect.params(
        model,
        params=params,
        network=network,
        shape=shape,
        match=match,
        output=output,
        overwrite=overwrite,
    )
    arrays, problems = found.arrays, found.warnings
    if as_json:
        print_json(found)
    else:
        rows = (
            [
                array.name,
                "x".join(map(str, array.shape)) or "scalar",
                array.dtype if array.storage == "dense" else f"{array.dtype} {array.storage}",
                *map(format_number, (array.min, array.max, array.mean, array.std)),
            ]
            for array in arrays
        )
        print_table(["Array", "Shape", "Type", "Min", "Max", "Mean", "Std"], rows, range(3, 7))
        count = sum(math.prod(array.shape) for array in arrays)
        print(f"\nTotal: {len(arrays):,} arrays, {count:,} values")
        print_lines(f"Warning: {problem.name}: {problem.message}." for problem in problems)
