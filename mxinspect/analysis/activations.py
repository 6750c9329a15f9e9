"""One image beside a layer's feature maps."""

import math
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from mxinspect.analysis.figures import figure_at
from mxinspect.data.sources import stream
from mxinspect.errors import InputError, LayerError
from mxinspect.extraction.extractor import Extractor
from mxinspect.findings.channels import find_channel_axis
from mxinspect.model import Model
from mxinspect.text import escape_controls
from mxinspect.types import Array


def draw_activations(
    model: Model, image: str, layer: str, path: Path, channels: int, **options: Any
) -> None:
    """Show the `channels` maps with the highest mean. `options` are those of `Extractor`."""
    with figure_at(path, (12, 6.4)) as figure:
        name, pixels, maps = feature_maps(model, image, layer, **options)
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


def feature_maps(model: Model, image: str, layer: str, **options: Any) -> tuple[str, Array, Array]:
    """The layer's full name, the preprocessed RGB image, and the maps with channels first."""
    item = next(stream(image))
    extractor = Extractor(model, layer, **options)
    job = extractor._planner.job_for(item.sample)
    ((name, entry),) = job.network.outputs.items()
    layout = job.layouts[name]
    if job.preprocessing is None:
        raise InputError(f"{image} holds tensors, not an image.")
    if len(layout.shape) != 3:
        raise LayerError(
            f"{name} has the shape {layout.shape}, so it holds no feature maps. "
            "Choose a convolution, or a layer soon after one."
        )
    with closing(extractor._start(job, 1)) as pipeline:
        (batch,) = pipeline.run([item])
    for reason in batch.failures.values():
        raise InputError(f"Cannot use {image}: {reason}.")

    axis = find_channel_axis(entry, job.network.shapes, layout.axis) or 1
    maps = np.moveaxis(batch.features[name][0], axis - (axis > layout.axis), 0)
    pixels = job.preprocessing.pixels(item.sample)
    return name, pixels[..., ::-1] if job.preprocessing.bgr else pixels, maps
