"""`mxinspect params`, which works on weights that have no graph, too."""

import math
from collections.abc import Iterator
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
from mxinspect.errors import abridge
from mxinspect.inspection.health import Problem
from mxinspect.text import format_count


def params(
    model: ModelName,
    params: Params = None,
    network: NetworkName = None,
    *,
    shape: Shapes,
    match: Annotated[
        Text, option("Output", "List only the arrays whose names match this glob.", metavar="GLOB")
    ] = None,
    output: Annotated[
        Path | None,
        output_option(
            "Save the arrays to a .safetensors, .npz or .params file, or one array to a .npy file."
        ),
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """List the weights with their statistics and any problems, or save them to a file.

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
        print(f"\nTotal: {format_count(len(arrays), 'array')}, {format_count(count, 'value')}")
        print_lines(_format_warnings(problems))


def _format_warnings(problems: list[Problem]) -> Iterator[str]:
    """Yield a line for each problem. Several unused arrays, such as a whole head, share a line."""
    unused = [problem.name for problem in problems if problem.kind == "unused"]
    for problem in problems:
        if problem.kind != "unused" or len(unused) == 1:
            yield f"Warning: {problem.name}: {problem.message}."
    if len(unused) > 1:
        yield (
            f"Warning: {len(unused):,} arrays are stored, but the graph does not use them: "
            f"{abridge(unused)}. Add --json for the whole list."
        )
