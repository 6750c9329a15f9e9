"""One image beside a layer's feature maps."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mxinspect.errors import InputError, LayerError
from mxinspect.findings.shape.channels import find_channel_axis
from mxinspect.media.transform import Transform
from mxinspect.pictures.figures import open_figure
from mxinspect.planning.splitters import Piece
from mxinspect.running.run import Run
from mxinspect.text import escape_controls, format_count
from mxinspect.types import Array


class FeatureMaps(NamedTuple):
    layer: str
    pixels: Array
    """The image as it was fed, in RGB."""
    maps: Array
    """Channels × height × width."""


def draw_maps(found: FeatureMaps, channels: int, path: Path) -> None:
    """Draw the image, its heat map, and the maps of the strongest channels."""
    name, pixels = found.layer, found.pixels
    maps = found.maps.astype(np.float64)  # the squares of large values overflow in float32
    with open_figure(path, (12, 6.4)) as figure:
        strongest = find_strongest_channels(maps, channels)
        size = "×".join(map(str, maps.shape))
        figure.suptitle(
            f"{escape_controls(name)} ({size}): {format_count(len(strongest), 'strongest channel')}"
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


def compute_maps(run: Run, input_id: str) -> FeatureMaps:
    """Return the feature maps of a run on one image."""
    plan = run.plan
    if (transform := plan.splitter.transform) is None:
        raise InputError(f"The input {input_id} is not an image.")
    (name, entry), *_ = plan.network.outputs.items()
    layout = plan.layouts[name]
    if len(layout.shape) != 3:
        raise LayerError(
            f"{name} has the shape {layout.shape}, so it holds no feature maps. "
            "Choose a convolution, or a layer soon after one."
        )
    pieces, batch = run.split_inputs(plan, run.peek_inputs(1))
    if batch.failures:
        raise InputError(f"Cannot use {input_id}: {batch.failures[0]}.")
    if (batch := next(run.compute_batches())).failures:
        raise InputError(f"Cannot draw the maps of {input_id}: {batch.failures[0]}.")
    row = batch.features[name][0]

    axis = find_channel_axis(entry, plan.network.shapes, layout.axis) or 1
    maps = np.moveaxis(row.reshape(layout.shape), axis - (axis > layout.axis), 0)
    return FeatureMaps(name, get_fed_pixels(pieces[0], transform), maps)


def find_strongest_channels(maps: Array, count: int) -> Array:
    """Return the numbers of the channels that have the highest mean, the highest first."""
    return np.argsort(-maps.mean(axis=(1, 2)), kind="stable")[:count]


def get_fed_pixels(piece: Piece, transform: Transform) -> Array:
    """Return the image that a piece feeds to the network, in RGB or grey."""
    (pixels,) = piece.arrays.values()
    pixels = pixels[..., :3]  # a fourth band would be drawn as transparency
    return pixels[..., ::-1] if transform.bgr else pixels
