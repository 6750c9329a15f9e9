"""Finding the shapes of the inputs, and explaining those that do not fit the model."""

from dataclasses import replace
from typing import TypeAlias

import numpy as np

from mxinspect.engines.network import Network
from mxinspect.errors import LayerError, ShapeError, abridge
from mxinspect.findings.shape.model_inputs import ModelInput, Origin
from mxinspect.inputs.types import Sample, as_tensors, sole_array
from mxinspect.ops.shapes import insert_axis, replace_axis
from mxinspect.planning.cut import Cut
from mxinspect.text import format_count
from mxinspect.types import Shape

_SIZES_TRIED = 8

TensorShapes: TypeAlias = tuple[tuple[str, Shape], ...] | None
"""The name and shape of each tensor that is fed, or None for images."""


def find_tensor_shapes(cut: Cut, sample: Sample) -> TensorShapes:
    """Return the input shapes that samples like this one imply, or None if it is an image."""
    if not cut.inputs:
        raise LayerError(
            f"{abridge(cut.outputs)} cannot be extracted, because it depends on no input. "
            "To save weights, use `mxinspect params -o FILE`."
        )
    inputs = cut.find_fed_inputs(sample if isinstance(sample, dict) else ())
    names = list_images_first(inputs)
    tensors = as_tensors(sample, names, cut.takes_images and not _has_four_bands(cut, sample))
    if tensors is None:
        return None
    shapes = []
    for found, tensor in zip(inputs, cut.select_inputs(tensors).values(), strict=True):
        evidence = cut.evidence.get(found.name) if tensor.size else None
        if evidence and (objection := evidence.find_range_warning(tensor)):
            cut.warn_once(objection, about=found.name)
        rows = found.shape[found.batch_axis] if found.shape else 1
        implied = insert_axis(tensor.shape, found.batch_axis, rows)
        shapes.append((found.name, (found.origin is Origin.GIVEN and found.shape) or implied))
    return tuple(shapes)


def list_images_first(inputs: list[ModelInput]) -> list[str]:
    """Return the inputs' names, beginning with the one that a lone image or array is meant for."""
    return [found.name for found in sorted(inputs, key=lambda found: not found.layout)]


def bind_tensors(cut: Cut, shapes: dict[str, Shape]) -> Network:
    """Bind the cut to these shapes. An error names the input that has a wrong shape."""
    try:
        return cut.bind_rows(shapes)
    except ShapeError as error:
        inputs = cut.find_fed_inputs(shapes)
        for found in inputs:
            if fitting := _find_fitting_shape(cut, found, shapes):
                raise ShapeError(_describe_misfit(found, shapes[found.name], fitting)) from None
        # Either several shapes are wrong or the model is broken, so the layer's error is kept.
        if unusual := [found for found in inputs if found.shape != shapes[found.name]]:
            given = (f"{_drop_batch_axis(x, shapes[x.name])} for {x.name}" for x in unusual)
            raise ShapeError(
                f"The model cannot be run on inputs of the shape {' and '.join(given)}. {error}"
            ) from None
        raise


def bind_image_size(cut: Cut, image: ModelInput, shape: Shape) -> Network:
    """Bind the cut to images of this shape. An error says if their size is the cause."""
    try:
        return cut.bind_rows({image.name: shape})
    except ShapeError as error:
        if not (image.layout and image.shape and cut.accepts({image.name: image.shape})):
            raise
        given, usual = _format_size(replace(image, shape=shape)), _format_size(image)
        if given == usual:
            raise
        raise ShapeError(
            f"The model does not accept images of {given}, but it accepts {usual}. {error}"
        ) from None


def find_pixel_range(cut: Cut) -> tuple[float, float] | None:
    """Return the range in which images would be fed, to check the values of tensors against.

    It is None if there is no known range, or if the first input has drawn a warning already.
    """
    name = cut.required[0].name
    is_wanted = cut.takes_images and name in cut.evidence and name not in cut.reported
    is_known = is_wanted and not cut.evidence[name].candidates
    return cut.evidence[name].value_range if is_known else None


def _find_fitting_shape(cut: Cut, found: ModelInput, shapes: dict[str, Shape]) -> Shape | None:
    """Return a shape for one input with which the cut fits, if the other inputs keep theirs.

    A model that starts with `dot`, for example, has no inferred shape. So the last axis is also
    tried at the nearest sizes that the weights have.
    """
    given = shapes[found.name]
    candidates = [found.shape] if found.shape else []
    if len(given) > found.batch_axis + 1 and not found.layout:
        sizes = {size for array in cut.weights.values() for size in array.shape}
        nearest = sorted(sizes - {1, given[-1]}, key=lambda size: (abs(size - given[-1]), size))
        resized = [(*given[:-1], size) for size in nearest[:_SIZES_TRIED]]
        candidates = (
            resized + candidates if found.origin is Origin.GUESSED else candidates + resized
        )
    return next(
        (x for x in candidates if x != given and cut.accepts(shapes | {found.name: x})), None
    )


def _describe_misfit(found: ModelInput, shape: Shape, fitting: Shape) -> str:
    """Return the error for an input of a wrong shape, with its likely cause."""
    given, usual = _drop_batch_axis(found, shape), _drop_batch_axis(found, fitting)
    if found.origin is Origin.GIVEN:
        return f"The shape {shape} was given for {found.name}, but the model takes {fitting}."
    if len(given) != 1 or len(usual) != 1:
        misfit = f"Each input has the shape {given}, but {found.name} takes {usual}."
        return " ".join(filter(None, [misfit, _suggest_reshape(found, given)]))
    values = format_count(given[0], "value")
    misfit = f"Each input row has {values}, but the model's input {found.name} takes {usual[0]:,}."
    if given < usual:
        return f"{misfit} Check that no column is missing. A column titled id or label is not fed."
    return (
        f"{misfit} The likely cause is an extra column, such as a label or an id. Remove it or, "
        "in a table with a header, give it the title label or id."
    )


def _format_size(image: ModelInput) -> str:
    return f"{image.sizes['H']}×{image.sizes['W']}"


def _drop_batch_axis(found: ModelInput, shape: Shape) -> Shape:
    return replace_axis(shape, found.batch_axis)


def _suggest_reshape(found: ModelInput, given: Shape) -> str | None:
    channels = found.sizes.get("C") if found.layout else None
    if len(given) == 1 and found.layout:
        return (
            f"Pass images, or reshape the values to an {found.layout} array without any labels, "
            "and save it as a .npy file."
        )
    if len(given) == 2 and channels == 1:
        return f"Add an axis for the channel, to make the array {found.layout}."
    first, last = (given[0], given[-1]) if len(given) == 3 else (0, 0)
    if found.layout == "NCHW" and last == channels != first:
        return "Put the channels first, with x.transpose(0, 3, 1, 2), or pass uint8 images."
    if found.layout == "NHWC" and first == channels != last:
        return "Put the channels last, with x.transpose(0, 2, 3, 1), or pass uint8 images."
    return None


def _has_four_bands(cut: Cut, sample: Sample) -> bool:
    """Return whether the sample has four channels first, as the model does, and is not RGBA."""
    found, array = cut.required[0], sole_array(sample) if isinstance(sample, dict) else sample
    if found.layout != "NCHW" or not found.shape or not isinstance(array, np.ndarray):
        return False
    return array.ndim == 3 and found.shape[1] == array.shape[0] == 4 != array.shape[2]
