"""From a Recipe to a Plan. It needs no GPU, so a cluster's driver can plan too."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mxinspect.engines.elastic import ElasticNetwork
from mxinspect.engines.network import Network, Precision
from mxinspect.engines.resources import Resources
from mxinspect.errors import InputError, LayerError, ShapeError, UsageError, abridge
from mxinspect.findings.pixels.preprocessing import Choice, choose_preprocessing
from mxinspect.findings.role.face_models import takes_aligned_faces
from mxinspect.findings.shape.model_inputs import ModelInput, Origin
from mxinspect.inputs.file_names import is_video
from mxinspect.inputs.types import Sample, as_tensors, sole_array
from mxinspect.media.preprocess import Preprocess
from mxinspect.media.sampling import Sampling
from mxinspect.notices import log
from mxinspect.ops.shapes import inserted, resized
from mxinspect.planning.cut import Cut
from mxinspect.planning.graph_edits import pooled, taking_pixels
from mxinspect.planning.plan import Plan
from mxinspect.planning.recipe import Recipe
from mxinspect.running.session import probe_rows
from mxinspect.types import Shape

TensorShapes = tuple[tuple[str, Shape], ...] | None
"""The name and shape of each input that is fed; None for images."""


_USUAL_SECONDS = 1.0
_CLIP_ASPECT = 340 / 256  # GluonCV stretches every video to this


def takes_clips(cut: Cut) -> bool:
    """Whether its one input is colour frames, as batch × channels × frames × height × width."""
    shape = cut.required[0].shape if len(cut.required) == 1 else None
    return shape is not None and len(shape) == 5 and shape[1] == 3


def takes_videos(cut: Cut, recipe: Recipe) -> bool:
    return bool(recipe.every) or takes_clips(cut)


def suited(cut: Cut, recipe: Recipe, first: Sample) -> Recipe:
    """If the first input is a video, the run is one for videos."""
    if takes_videos(cut, recipe) or not is_video(first):
        return recipe
    cut.tell_once("Taking a frame of video every second; --every overrides it.")
    return replace(recipe, every=_USUAL_SECONDS)


def plan(cut: Cut, recipe: Recipe, resources: Resources, shapes: TensorShapes) -> Plan:
    """A run that gives a row for each piece."""
    bound = bind(cut, recipe, shapes)
    network, layouts = bound.network, probe_rows(bound.network, resources)
    if recipe.pool:
        network, layouts = pooled(network, layouts, recipe.pool)
    if bound.transform and bound.transform.native:
        network = _at_any_size(network)
    return replace(bound, network=network, layouts=layouts)


def _at_any_size(network: Network) -> ElasticNetwork:
    elastic = ElasticNetwork.of(network, height_axis=1)
    if not elastic.takes_other_sizes:
        raise ShapeError(
            f"{abridge(network.names)} takes images of one size. Choose an earlier layer."
        )
    if varying := elastic.varying_outputs:
        raise LayerError(
            f"Images of different sizes give rows of different shapes for {abridge(varying)}. "
            "Pass --pool avg or --pool max."
        )
    if not elastic.elastic_program:
        log.warning("This graph must be compiled for each size of image anew, which is slow.")
    return elastic


def bind(cut: Cut, recipe: Recipe, shapes: TensorShapes) -> Plan:
    """A Plan that can feed its network, but knows nothing of rows."""
    precision, overrides = Precision(recipe.precision), recipe.preprocess or Preprocess()
    if shapes is not None:
        if recipe.faces or recipe.every:
            raise UsageError("These inputs are tensors, which hold neither faces nor video.")
        if recipe.flip or recipe.preset or replace(overrides, exif=None) != Preprocess():
            raise UsageError(
                "These inputs are tensors, which are fed as they are. "
                "Flipping and preprocessing apply to images, such as uint8 arrays."
            )
        network = _bind_tensors(cut, dict(shapes))
        return Plan(recipe, network, precision, None, {}, pixel_range=_pixel_range(cut))

    image, *others = cut.required
    if others:
        raise InputError(
            f"{abridge(cut.outputs)} needs {abridge(found.name for found in others)} as "
            f"well as {image.name}. Pass an .npz with an array for each, or cut earlier."
        )
    if takes_clips(cut):
        return _bind_clips(cut, recipe, overrides)
    if recipe.faces:
        if overrides.is_native or overrides.resize or overrides.crop == "center":
            raise UsageError("Aligned faces cannot go with --size native, --resize or --crop.")
        overrides = replace(overrides, crop="none")
    choice = _chosen(cut, image, recipe, overrides)
    steps, layout = choice.transform, image.layout or "NCHW"
    network = cut.bind_rows({image.name: steps.input_shape(layout, image.sizes.get("N", 1))})
    network = taking_pixels(network, steps, layout == "NCHW")
    if recipe.faces and steps.channels == 4:
        raise UsageError(f"{image.name} takes 4 channels, which aligned faces do not have.")
    sampling = Sampling(every=recipe.every) if recipe.every else None
    wants_crops = takes_aligned_faces(cut.checkpoint)
    return Plan(recipe, network, precision, steps, {}, choice.origins, None, sampling, wants_crops)


def _bind_clips(cut: Cut, recipe: Recipe, overrides: Preprocess) -> Plan:
    (clip,) = cut.required
    if recipe.faces or overrides.is_native:
        raise UsageError("A network that takes clips cannot go with --faces or --size native.")
    rows, channels, length, *size = clip.shape or ()
    frame = replace(clip, shape=(rows, channels, *size), layout="NCHW")
    choice = _chosen(cut, frame, recipe, overrides)
    steps = choice.transform
    stretch = None
    if steps.resize and not overrides.resize:
        stretch = steps.resize, round(steps.resize * _CLIP_ASPECT)
    log.warning(
        "Clips: %d frames%s, %s%s.",
        length,
        " (a guess; --shape sets it)" * (clip.origin is Origin.GUESSED),
        f"every {recipe.every:g} s" if recipe.every else "from each video's middle (--every)",
        f", stretched to {stretch[0]}×{stretch[1]} first (--resize)" if stretch else "",
    )
    network = cut.bind_rows({clip.name: (rows, channels, length, steps.height, steps.width)})
    network = taking_pixels(network, steps, channels_first=True)
    sampling = Sampling(every=recipe.every, length=length, stretch=stretch)
    precision = Precision(recipe.precision)
    return Plan(recipe, network, precision, steps, {}, choice.origins, sampling=sampling)


def _chosen(cut: Cut, image: ModelInput, recipe: Recipe, overrides: Preprocess) -> Choice:
    choice = choose_preprocessing(cut.checkpoint, image, recipe.preset, overrides)
    choice = choice.continuing(recipe.earlier) if recipe.earlier else choice
    choice.announce()
    return choice


def tensor_shapes(cut: Cut, sample: Sample) -> TensorShapes:
    """The input shapes that samples like this one imply."""
    if not cut.inputs:
        raise LayerError(f"{abridge(cut.outputs)} has no row per input: it uses none.")
    inputs = cut.inputs_among(sample if isinstance(sample, Mapping) else ())
    names = [found.name for found in inputs]
    tensors = as_tensors(sample, names, cut.takes_images and not _is_banded(cut, sample))
    if tensors is None:
        return None
    shapes = []
    for found, tensor in zip(inputs, cut.select(tensors).values(), strict=True):
        evidence = cut.evidence.get(found.name) if tensor.size else None
        if evidence and (objection := evidence.objection_to_values(tensor)):
            cut.tell_once(objection, about=found.name)
        rows = found.shape[found.batch_axis] if found.shape else 1
        implied = inserted(tensor.shape, found.batch_axis, rows)
        shapes.append((found.name, (found.origin is Origin.GIVEN and found.shape) or implied))
    return tuple(shapes)


def _bind_tensors(cut: Cut, shapes: dict[str, Shape]) -> Network:
    """A misfit shows at some weight, but lies with the arrays if they are not as expected."""
    try:
        return cut.bind_rows(shapes)
    except ShapeError as error:
        for found in cut.inputs_among(shapes):
            given = resized(shapes[found.name], found.batch_axis)
            if found.shape and given != (usual := resized(found.shape, found.batch_axis)):
                misfit = f"Each input has the shape {given}, but {found.name} takes {usual}."
                raise ShapeError(f"{misfit} {_reshaping(found, given) or error}") from None
        raise


def _reshaping(found: ModelInput, given: Shape) -> str | None:
    channels = found.sizes.get("C") if found.layout else None
    if len(given) == 2 and channels == 1:
        return f"Add an axis for the channel, to make the array {found.layout}."
    first, last = (given[0], given[-1]) if len(given) == 3 else (0, 0)
    if found.layout == "NCHW" and last == channels != first:
        return "Put the channels first, with x.transpose(0, 3, 1, 2), or pass uint8 images."
    if found.layout == "NHWC" and first == channels != last:
        return "Put the channels last, with x.transpose(0, 2, 3, 1), or pass uint8 images."
    return None


def _pixel_range(cut: Cut) -> tuple[float, float] | None:
    """None too if the first input has already drawn a warning about its values."""
    name = cut.required[0].name
    is_open = cut.takes_images and name in cut.evidence and not cut.has_told(name)
    return cut.evidence[name].ends if is_open else None


def _is_banded(cut: Cut, sample: Sample) -> bool:
    """Four bands that already lie as the model takes them need no preprocessing."""
    found, array = cut.required[0], sole_array(sample) if isinstance(sample, Mapping) else sample
    if found.layout != "NCHW" or not found.shape or not isinstance(array, np.ndarray):
        return False
    return array.ndim == 3 and found.shape[1] == array.shape[0] == 4 != array.shape[2]
