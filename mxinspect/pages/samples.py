"""What the page shows of the user's inputs: probe's findings, and the first image's maps."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mxinspect.checkpoint.view import View
from mxinspect.checks.every_layer import ExposedCut, LayerValues
from mxinspect.checks.probe.probing import probe_layers
from mxinspect.checks.probe.results import LayerStatistics
from mxinspect.engines.resources import Resources
from mxinspect.graph.node import Entry
from mxinspect.inputs.source import Source
from mxinspect.pages.histograms import format_number
from mxinspect.pages.muting import mute_notices
from mxinspect.pages.outline import Json
from mxinspect.pages.thumbnails import MAPS_PER_LAYER, encode_image, encode_maps
from mxinspect.pictures.activations import get_fed_pixels
from mxinspect.planning.recipe import Recipe
from mxinspect.planning.splitters import Piece
from mxinspect.running.run import open_run

_PIXELS_PER_MAP = 64 * 64
_PIXELS_IN_ALL = 3_000_000  # each takes up to one byte of the page


@dataclass
class Samples:
    """The statistics and pictures computed from the inputs. It is empty without inputs."""

    summary: Json = field(default_factory=dict)
    layers: dict[Entry, Json] = field(default_factory=dict)
    are_tensors: bool = False
    better_flags: str | None = None
    """The flags of a preprocessing that fits the model far better."""


def measure_samples(
    view: View, cut: ExposedCut, source: Source, recipe: Recipe, resources: Resources
) -> Samples:
    """Probe the model with all the inputs, and draw the maps of the first image that is usable."""
    found = Samples(layers={entry: {} for entry in cut.outputs.values()})
    # This comes first, since it refuses an unknown range of pixels, for which probe would guess.
    with mute_notices(), open_run(cut, recipe, resources, source) as run:
        plan = run.feeding_plan
        found.are_tensors = plan.splitter.transform is None
        pieces = (piece for split in run.split_all(plan) for piece in split.pieces)
        if (
            cut.image_shape
            and (transform := plan.splitter.transform)
            and (first := next(pieces, None))
        ):
            picture = encode_image(get_fed_pixels(first, transform))
            caption = f"{first.input_id}, after preprocessing: {transform}."
            found.summary["image"] = {"picture": picture, "caption": caption}
            for name, maps in _draw_maps(cut, LayerValues(plan, run.session), first).items():
                found.layers[cut.outputs[name]] |= maps

    probe = probe_layers(view, source, None, recipe, resources)
    found.summary |= {"verdict": probe.verdict, "inputs": probe.inputs, "failed": probe.failed}
    found.better_flags = probe.better_flags
    for layer in probe.layers:
        found.layers[cut.outputs[layer.name]]["probe"] = _describe_statistics(layer)
    return found


def _draw_maps(cut: ExposedCut, values: LayerValues, piece: Piece) -> dict[str, Json]:
    drawn: dict[str, Json] = {}
    stacks = {}
    for name, array in values.compute(piece).items():
        if cut.outputs[name].node.is_variable:
            drawn[name] = {"isImage": True}
        elif (
            array.ndim == 4
            and len(array) == values.rows
            and (axis := values.find_channel_axis(name))
        ):
            maps = np.moveaxis(array[0], axis - 1, 0)
            if maps.size > len(maps) and np.isfinite(maps).all():
                stacks[name] = maps
    pixels = min(_PIXELS_PER_MAP, _PIXELS_IN_ALL // (MAPS_PER_LAYER * max(1, len(stacks))))
    return drawn | {name: {"maps": encode_maps(maps, pixels)} for name, maps in stacks.items()}


def _describe_statistics(layer: LayerStatistics) -> dict[str, Any]:
    texts = {key: format_number(getattr(layer, key)) for key in ("min", "max", "mean", "std")}
    numbers = {
        "largest": None if layer.min is None else max(-layer.min, layer.max or 0),
        "notFinite": layer.not_finite,
        "channels": layer.channels,
        "dead": layer.dead_channels,
        "misfit": layer.batchnorm_misfit,
        "seconds": layer.seconds,
    }
    return texts | {key: x for key, x in numbers.items() if x is not None and math.isfinite(x)}
