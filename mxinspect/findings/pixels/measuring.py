"""Measuring what one input expects, by running a checkpoint's layers on generated images."""

import math
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.errors import CheckpointError, DeviceError, ShapeError, UnsupportedError
from mxinspect.findings.pixels.activations import score_by_activations
from mxinspect.findings.pixels.conventions import match_preset
from mxinspect.findings.pixels.graph_normalisation import find_normalisers
from mxinspect.findings.pixels.known_families import is_recognised
from mxinspect.findings.pixels.presets import FAMILY_PRESETS, PRESETS, Preset, list_common_presets
from mxinspect.findings.pixels.probing import LayerProbe, get_axis_sizes, list_image_layers
from mxinspect.findings.pixels.statistics import BatchNormProbe, TrainingPixels, find_trained_norms
from mxinspect.findings.pixels.training_size import find_better_side
from mxinspect.findings.pixels.untrained import has_trained_weights
from mxinspect.findings.role.family import find_family
from mxinspect.findings.shape.model_inputs import ModelInput, Origin, find_inputs
from mxinspect.findings.shape.solver import ShapeSolver
from mxinspect.findings.shape.stem import find_stem
from mxinspect.graph.node import Entry

_MISFIT_POWER = 6  # a convention with twice the misfit is 2**6 times less likely
_USUAL_SIZE = (224, 224)


@dataclass
class Measurements:
    """What the graph and the weights show. None of it depends on a run's flags or inputs."""

    side: int
    """The height of the images that the model takes by default."""
    graph: TrainingPixels | None = None
    """The pixels that the graph's own arithmetic would normalise."""
    weights: TrainingPixels | None = None
    """The pixels that give the BatchNorms their stored statistics."""
    better_side: int | None = None
    """An image size that fits those statistics clearly better than the guessed one."""
    is_trained: bool = True
    scores: dict[Preset, float] = field(default_factory=dict)
    """The log likelihood of each common convention, where `weights` is None."""
    note: str = ""
    """Why `weights` is None, as a sentence."""
    error: str = ""
    """Why a measurement failed, as a sentence."""


_MEASURED = WeakKeyDictionary[Checkpoint, dict[ModelInput, Measurements]]()


def measure_input(checkpoint: Checkpoint, image: ModelInput) -> Measurements:
    """Return the measurements of an image input, which are made once for each checkpoint."""
    known = _MEASURED.setdefault(checkpoint, {})
    if image not in known:
        image_as_found = _find_default_input(checkpoint, image)
        found = Measurements(get_axis_sizes(image_as_found)["H"])
        try:
            _take_measurements(checkpoint, image_as_found, found)
        except (CheckpointError, DeviceError, ShapeError, UnsupportedError) as error:
            found.error = f"The model could not be run to measure the range: {error}"
        known[image] = found
    return known[image]


def _take_measurements(checkpoint: Checkpoint, image: ModelInput, found: Measurements) -> None:
    """Fill in `found` step by step, so that an error leaves the earlier results."""
    presets = list(list_common_presets(get_axis_sizes(image)["C"], found.side))
    found.is_trained = has_trained_weights(checkpoint)
    found.graph = _estimate_from_graph(checkpoint, image)
    if norms := find_trained_norms(checkpoint, image):
        probe = BatchNormProbe(checkpoint, image, norms)
        found.weights = probe.fit_pixels(presets)
        if not found.weights:
            found.note = "The model's BatchNorm statistics do not match typical images."
            misfits = {preset: probe.compute_preset_misfit(preset) for preset in presets}
            found.scores = {x: -_MISFIT_POWER * math.log(misfits[x]) for x in presets}
        elif _has_doubtful_size(checkpoint, image, found.weights):
            found.better_side = find_better_side(checkpoint, image, found.weights)
    else:
        found.note = "The model has no BatchNorm statistics that would show the range."
        if found.is_trained and not found.graph:
            found.scores = score_by_activations(checkpoint, image, presets)


def _has_doubtful_size(checkpoint: Checkpoint, image: ModelInput, pixels: TrainingPixels) -> bool:
    """Return whether the image size was guessed to be 224 only because that size is common."""
    is_usual = (image.sizes.get("H"), image.sizes.get("W")) == _USUAL_SIZE
    if not is_usual or image.origin is not Origin.GUESSED:
        return False
    if not is_recognised(checkpoint):
        return True
    # A zoo's network that was trained on another range may have had another size too.
    usual = PRESETS[FAMILY_PRESETS[find_family(checkpoint)]]
    match = match_preset(pixels, None, _USUAL_SIZE[0])
    return match is not None and not match.best.preset.is_similar(usual)


def _find_default_input(checkpoint: Checkpoint, image: ModelInput) -> ModelInput:
    """Return the input as it is without --shape. For a frame of a clip, return the clip."""
    variable = next(node for node in checkpoint.graph.variables if node.name == image.name)
    stem = find_stem(checkpoint, variable)
    is_clip = stem is not None and stem.spatial_rank == 3
    if not (is_clip or (stem and image.origin is Origin.GIVEN and checkpoint.weights)):
        return image
    own = next(found for found in find_inputs(checkpoint) if found.name == image.name)
    shape = own.shape or ()
    is_alike = len(shape) == 5 if is_clip else own.layout == image.layout
    if not (shape and is_alike and get_axis_sizes(own)["C"] == image.sizes["C"]):
        return image
    return own if ShapeSolver(checkpoint).accepts(own.name, shape) else image


@np.errstate(all="ignore")
def _estimate_from_graph(checkpoint: Checkpoint, image: ModelInput) -> TrainingPixels | None:
    """Return the pixel statistics that the graph's own input arithmetic would normalise, if any."""
    steps = [node for node in find_normalisers(checkpoint) if "Norm" not in node.op]
    if not steps or steps[-1] not in list_image_layers(checkpoint, image):
        return None
    sizes, heads = get_axis_sizes(image), [Entry(steps[-1])]
    channels = sizes["C"]
    try:
        probe = LayerProbe.bind(checkpoint, image, heads, 1, (2, 2))
    except ShapeError:  # the graph holds a mean image
        probe = LayerProbe.bind(checkpoint, image, heads, 1, (sizes["H"], sizes["W"]))
    unit_colours = np.eye(channels + 1, channels)  # and then black
    *colours, black = (
        probe.run(colour[None, :, None, None])[0].ravel().astype(float) for colour in unit_colours
    )
    gains = np.transpose(colours - black)
    if not np.isfinite(gains).all():
        return None
    centre = np.linalg.lstsq(gains, -black, rcond=None)[0]
    if not centre.any():  # the graph only scales: into 0–1, or back up from it
        gain = np.abs(gains).max()
        centre += 115 if 0.9 < gain * 255 < 1.1 else 0.45 if 0.9 < gain / 255 < 1.1 else 0
    return TrainingPixels(tuple(centre.tolist()), abs(centre.mean()) / 2) if centre.all() else None
