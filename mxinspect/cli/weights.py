"""The commands that look at stored values. They work on weights that have no graph, too."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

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
from mxinspect.cli.output import print_json, print_lines, print_table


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
                *map(_format_number, (array.min, array.max, array.mean, array.std)),
            ]
            for array in arrays
        )
        print_table(["Array", "Shape", "Type", "Min", "Max", "Mean", "Std"], rows, range(3, 7))
        count = sum(math.prod(array.shape) for array in arrays)
        print(f"\nTotal: {len(arrays):,} arrays, {count:,} values")
        print_lines(f"Warning: {problem.name}: {problem.message}." for problem in problems)


def diff(
    model: ModelName,
    other: Annotated[
        str, Argument(metavar="OTHER", help="The checkpoint to compare with.", show_default=False)
    ],
    network: NetworkName = None,
    as_json: Json = False,
) -> None:
    """Show the layers that differ between two checkpoints, and how far each weight moved.

    Example: mxinspect diff model-0000 model-0010
    """
    found = mxinspect.diff(model, other, network=network)
    if as_json:
        print_json(found)
        return

    if found.layers is None:
        print("Layers: not compared, as one side has no graph")
    else:
        print(f"Layers: {len(found.layers) or 'none'} differ")
        for layer in found.layers:
            print_lines([f"  {layer.status:<7} {layer.name} ({layer.operator})"])
            print_lines(f"            {change}" for change in _format_changes(layer.changes))
    if found.weights is None:
        print("Weights: not compared, as one side has none")
        return
    print(f"Weights: {len(found.weights) or 'none'} differ, {found.unchanged_weights} identical")
    rows = [
        [
            weight.name,
            _format_number(weight.largest_change),
            _format_number(weight.relative_change),
            ", ".join([weight.status, *_format_changes(weight.changes)]),
        ]
        for weight in found.weights
    ]
    if rows:
        print_table(["Array", "Largest change", "Relative", "Status"], rows, right=(1, 2))


def _format_changes(changes: Mapping[str, tuple[Any, Any]]) -> list[str]:
    return [
        "subgraphs differ" if key == "subgraphs" else f"{key}: {old} -> {new}"
        for key, (old, new) in changes.items()
    ]


def _format_number(value: float | None) -> str:
    return "" if value is None else f"{value:.3g}"
