"""One image beside a layer's feature maps."""

import math
from pathlib import Path

import numpy as np

from mxinspect.engines.resources import Resources
from mxinspect.errors import InputError, LayerError
from mxinspect.findings.shape.channels import find_channel_axis
from mxinspect.inputs.source import Source
from mxinspect.pictures.figures import figure_at
from mxinspect.planning.cut import Cut
from mxinspect.planning.int8.calibration import calibrated
from mxinspect.planning.planner import plan, tensor_shapes
from mxinspect.planning.recipe import Recipe
from mxinspect.running.session import Session
from mxinspect.text import escape_controls
from mxinspect.types import Array


def draw_maps(name: str, pixels: Array, maps: Array, channels: int, path: Path) -> None:
    with figure_at(path, (12, 6.4)) as figure:
        strongest = np.argsort(-maps.mean(axis=(1, 2)), kind="stable")[:channels]
        size = "×".join(map(str, maps.shape))
        figure.suptitle(
            f"{escape_controls(name)} ({size}): the {len(strongest)} strongest channels"
        )
        left, right = figure.subfigures(1, 2, width_ratios=(1, 3))

        plain, heated = left.subplots(2)
        plain.imshow(pixels, cmap="gray", vmin=0, vmax=255)
        plain.set_title("As the network sees it", fontsize=10)
        picture = heated.imshow(pixels.mean(axis=2), cmap="gray", vmin=0, vmax=255)
        heated.set_title("Strength, all channels", fontsize=10)
        strength = np.linalg.norm(maps, axis=0)
        extent = picture.get_extent()
        heated.imshow(strength, cmap="inferno", alpha=0.6, extent=extent, interpolation="bilinear")

        height, width = maps.shape[1:]
        rows = min(len(strongest), max(1, round(math.sqrt(len(strongest) * width / height / 1.7))))
        grid = right.subplots(rows, math.ceil(len(strongest) / rows), squeeze=False)
        for axes, channel in zip(grid.flat, strongest, strict=False):
            axes.imshow(maps[channel], cmap="viridis", interpolation="nearest")
            axes.set_title(f"#{channel}  mean {maps[channel].mean():.3g}", fontsize=8)
        for axes in (plain, heated, *grid.flat):
            axes.set_axis_off()


def feature_maps(
    cut: Cut, recipe: Recipe, resources: Resources, source: Source
) -> tuple[str, Array, Array]:
    """The layer's full name, the preprocessed RGB image, and the maps with channels first."""
    first = list(source.inputs([0]))
    if tensor_shapes(cut, first[0].sample) is not None:
        raise InputError(f"{source.opened_from or 'The input'} is not an image.")
    planned = plan(cut, recipe, resources, None)
    (name, entry), *_ = planned.network.outputs.items()
    layout = planned.layouts[name]
    if len(layout.shape) != 3:
        raise LayerError(
            f"{name} has the shape {layout.shape}, so it holds no feature maps. "
            "Choose a convolution, or a layer soon after one."
        )
    pieces, failures = planned.pieces(first)
    for reason in failures.values():
        raise InputError(f"Cannot use {first[0].id}: {reason}.")
    with Session(resources) as session:
        row = session.compute(calibrated(planned, first, resources), pieces)[name][0]

    axis = find_channel_axis(entry, planned.network.shapes, layout.axis) or 1
    maps = np.moveaxis(row.reshape(layout.shape), axis - (axis > layout.axis), 0)
    (pixels,) = pieces[0].arrays.values()
    pixels = pixels[..., :3]  # a fourth band would be drawn as transparency
    return name, pixels[..., ::-1] if planned.transform and planned.transform.bgr else pixels, maps
