"""Resizing and cropping as the first steps of a Program, after `data/cropping.py`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mxinspect.media.transform import Transform
from mxinspect.program.builder import Builder, Value
from mxinspect.program.program import Program, TensorType

LUMA = (9798, 19235, 3735)
"""OpenCV's shares of red, green and blue in grey, out of 2**15."""
_DOUBLE = np.dtype(np.float64)


def fitted_name(image: str) -> str:
    """Of the value that holds the pixels once they have the network's size."""
    return f"{image}/fitted"


def taking_any_image(program: Program, steps: Transform) -> Program:
    """`program` takes uint8 images of its own size, and with their channels as they are fed."""
    (name,), builder = program.inputs, Builder()
    builder.layer, fitted, own = f"{name}/preprocess", fitted_name(name), program.types[name]
    image = Value(builder, name, own.dtype)
    pixels = _in_order(_fit(image, steps), steps).op("Identity")
    front = builder.finish({fitted: builder.label(pixels.shaped(()), fitted)})
    rest = (
        replace(step, inputs=tuple(fitted if value == name else value for value in step.inputs))
        for step in program.steps
    )
    given = TensorType(own.dtype, (own.shape[0], None, None, max(steps.channels, 3)))
    return replace(
        program,
        steps=(*front.steps, *rest),
        constants={**front.constants, **program.constants},
        types={**program.types, name: given, fitted: own},
    )


def _fit(pixels: Value, steps: Transform) -> Value:
    size, wanted = _size_of(pixels), pixels.builder.integers([steps.height, steps.width])
    if steps.channels == 1:
        levels = (pixels.cast(np.int32) * np.array(LUMA, np.int32)).op("ReduceSum", [3])
        pixels = ((levels + 2**14) / 2**15).cast(np.uint8)
    if steps.resize:
        size = size * steps.resize / size.op("ReduceMin")
        pixels = _resized(pixels, size, steps)
    if steps.native:
        return pixels
    if not steps.resize:
        return _resized(pixels, wanted, steps)
    if steps.resize >= max(steps.height, steps.width):
        return _centre(pixels, size, wanted)
    # A window that does not fit shrinks, and keeps its proportions.
    across = size.op("Gather", [1, 0]) * wanted / [steps.width, steps.height]
    window = wanted.op("Min", size, across).op("Max", 1)
    return _resized(_centre(pixels, size, window), wanted, steps)


def _size_of(image: Value) -> Value:
    return image.op("Shape").op("Gather", [1, 2])


def _centre(pixels: Value, size: Value, window: Value) -> Value:
    start = (size - window) / 2
    return pixels.op("Slice", start, start + window, [1, 2])


def _resized(pixels: Value, size: Value, steps: Transform) -> Value:
    if steps.interpolation == "bicubic":
        planes = pixels.cast(np.float32).transpose([0, 3, 1, 2])  # as ONNX Runtime's kernel wants
        sizes = planes.op("Shape").op("Gather", [0, 1]).op("Concat", size, axis=0)
        resized = planes.op("Resize", None, None, sizes, mode="cubic").transpose([0, 2, 3, 1])
        return resized.op("Round").op("Clip", 0, 255).cast(np.uint8)
    if steps.interpolation == "nearest":
        for axis in (1, 2):
            positions, stride, _ = _grid(pixels, size, axis)
            pixels = pixels.op("Gather", (positions * stride).cast(np.int64), axis=axis)
        return pixels
    # OpenCV's fixed-point arithmetic. Resize is a level apart, which some networks notice.
    left, right = _weighted(pixels, size, axis=2)
    top, bottom = _weighted((left + right) / 2**4, size, axis=1)
    return ((top / 2**16 + bottom / 2**16 + 2) / 4).cast(np.uint8)


def _weighted(pixels: Value, size: Value, axis: int) -> Iterator[Value]:
    """The two neighbours of each new position, times their shares of 2048."""
    positions, stride, old = _grid(pixels, size, axis)
    at = ((positions + 0.5) * stride - 0.5).cast(np.float32)
    low = at.op("Floor")
    share = ((at - low) * 2048).op("Round").cast(np.int32).op("Reshape", [-1, 1, 1][: 4 - axis])
    for index, weight in ((low, 2048 - share), (low + 1, share)):
        inside = index.cast(np.int64).op("Max", 0).op("Min", old - 1)
        yield pixels.op("Gather", inside, axis=axis).cast(np.int32) * weight


def _grid(pixels: Value, size: Value, axis: int) -> tuple[Value, Value, Value]:
    """The new positions and their stride, in doubles as in OpenCV, and the old size."""
    which = pixels.builder.integers(axis - 1)
    old, new = _size_of(pixels).op("Gather", which), size.op("Gather", which)
    stride = 1 / (new.op("Cast", to=_DOUBLE) / old.op("Cast", to=_DOUBLE))
    return new.like(0).op("Range", new, 1).op("Cast", to=_DOUBLE), stride, old


def _in_order(pixels: Value, steps: Transform) -> Value:
    return pixels.op("Gather", [2, 1, 0, 3][: steps.channels], axis=3) if steps.bgr else pixels
