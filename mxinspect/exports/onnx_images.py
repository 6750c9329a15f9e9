"""Resizing and cropping as the first steps of a Program. It mirrors `media/resizing.py`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mxinspect.media.transform import Transform
from mxinspect.program.builder import Builder, Value
from mxinspect.program.passes.rewriting import insert_after_input
from mxinspect.program.program import Program, TensorType
from mxinspect.program.to_onnx import get_resized_name

LUMA = (9798, 19235, 3735)
"""OpenCV's weights of red, green and blue in grey, out of 2**15."""
_DOUBLE = np.dtype(np.float64)


def prepend_resizing(program: Program, transform: Transform) -> Program:
    """Make a Program that takes uint8 images of one size take RGB images of any size."""
    (name,), builder = program.inputs, Builder()
    builder.layer, fitted, own = f"{name}/preprocess", get_resized_name(name), program.types[name]
    image = Value(builder, name, own.dtype)
    pixels = _resize_and_crop(image, transform)
    if transform.bgr:
        pixels = pixels.op("Gather", [2, 1, 0, 3][: transform.channels], axis=3)
    program = insert_after_input(program, name, pixels.op("Identity"), fitted)
    given = TensorType(own.dtype, (own.shape[0], None, None, max(transform.channels, 3)))
    return replace(program, types={**program.types, name: given})


def locate_in_image(points: Value, image: Value, transform: Transform) -> Value:
    """Move points, as x and y, from the resized and cropped pixels to the image that was fed."""
    fitted = Value(image.builder, get_resized_name(image.name), image.dtype)
    size, window = _measure_window(image, transform)
    lengths = _get_image_size(image), _get_image_size(fitted), size, window, (size - window) / 2
    given, fed, size, window, start = (x.op("Gather", [1, 0]).cast(np.float32) for x in lengths)
    return ((points + 0.5) * (window / fed) + start) * (given / size) - 0.5


def _measure_window(image: Value, transform: Transform) -> tuple[Value, Value]:
    """Return the image's size once its short side is resized, and the part that is then kept."""
    size = _get_image_size(image)
    if transform.resize:
        size = size * transform.resize / size.op("ReduceMin")
    if transform.native or not transform.resize:
        return size, size
    # A window that does not fit shrinks, and keeps its proportions.
    wanted = image.builder.integers([transform.height, transform.width])
    across = size.op("Gather", [1, 0]) * wanted / [transform.width, transform.height]
    return size, wanted.op("Min", size, across).op("Max", 1)


def _resize_and_crop(pixels: Value, transform: Transform) -> Value:
    size, window = _measure_window(pixels, transform)
    wanted = pixels.builder.integers([transform.height, transform.width])
    if transform.channels == 1:
        levels = (pixels.cast(np.int32) * np.array(LUMA, np.int32)).op("ReduceSum", [3])
        pixels = ((levels + 2**14) / 2**15).cast(np.uint8)
    if transform.resize:
        pixels = _resize(pixels, size, transform)
    if transform.native:
        return pixels
    if not transform.resize:
        return _resize(pixels, wanted, transform)
    if transform.resize >= max(transform.height, transform.width):
        return _crop_centre(pixels, size, wanted)
    return _resize(_crop_centre(pixels, size, window), wanted, transform)


def _get_image_size(image: Value) -> Value:
    return image.op("Shape").op("Gather", [1, 2])


def _crop_centre(pixels: Value, size: Value, window: Value) -> Value:
    start = (size - window) / 2
    return pixels.op("Slice", start, start + window, [1, 2])


def _resize(pixels: Value, size: Value, transform: Transform) -> Value:
    if transform.interpolation == "bicubic":
        planes = pixels.cast(np.float32).transpose([0, 3, 1, 2])  # as ONNX Runtime's kernel wants
        sizes = planes.op("Shape").op("Gather", [0, 1]).op("Concat", size, axis=0)
        resized = planes.op("Resize", None, None, sizes, mode="cubic").transpose([0, 2, 3, 1])
        return resized.op("Round").op("Clip", 0, 255).cast(np.uint8)
    if transform.interpolation == "nearest":
        for axis in (1, 2):
            positions, stride, _ = _make_grid(pixels, size, axis)
            pixels = pixels.op("Gather", (positions * stride).cast(np.int64), axis=axis)
        return pixels
    # This is OpenCV's fixed-point arithmetic. ONNX's Resize differs by a level, which can matter.
    left, right = _weigh_neighbours(pixels, size, axis=2)
    top, bottom = _weigh_neighbours((left + right) / 2**4, size, axis=1)
    return ((top / 2**16 + bottom / 2**16 + 2) / 4).cast(np.uint8)


def _weigh_neighbours(pixels: Value, size: Value, axis: int) -> Iterator[Value]:
    """Yield the two neighbours of each new position, multiplied by weights that sum to 2048."""
    positions, stride, old = _make_grid(pixels, size, axis)
    at = ((positions + 0.5) * stride - 0.5).cast(np.float32)
    low = at.op("Floor")
    share = ((at - low) * 2048).op("Round").cast(np.int32).op("Reshape", [-1, 1, 1][: 4 - axis])
    for index, weight in ((low, 2048 - share), (low + 1, share)):
        inside = index.cast(np.int64).op("Max", 0).op("Min", old - 1)
        yield pixels.op("Gather", inside, axis=axis).cast(np.int32) * weight


def _make_grid(pixels: Value, size: Value, axis: int) -> tuple[Value, Value, Value]:
    """Return the new positions along an axis, their stride in the old image, and the old size."""
    which = pixels.builder.integers(axis - 1)
    old, new = _get_image_size(pixels).op("Gather", which), size.op("Gather", which)
    stride = 1 / (new.op("Cast", to=_DOUBLE) / old.op("Cast", to=_DOUBLE))
    return new.like(0).op("Range", new, 1).op("Cast", to=_DOUBLE), stride, old
