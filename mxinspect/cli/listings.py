"""The commands that list what a graph holds."""

import json
from collections.abc import Callable
from dataclasses import asdict

from mxinspect.cli.options import Json, ModelName, Params, Shapes, parse_shapes
from mxinspect.model import load
from mxinspect.ops.shapes import show


def layers(
    model: ModelName, params: Params = None, shape: Shapes = None, as_json: Json = False
) -> None:
    """List the layers, with their shapes.

    Example: mxinspect layers model-0000
    """
    rows = load(model, params=params).layers(parse_shapes(shape))
    if as_json:
        print(json.dumps([asdict(row) for row in rows]))
        return
    width = max((len(row.name) for row in rows), default=0)
    for row in rows:
        print(f"{row.name:<{width}}  {row.operator:<16}  {show(row.shape)}")


COMMANDS: list[Callable[..., None]] = [layers]
