"""`Preprocess`: how a user says what is done to images."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from mxinspect.errors import UsageError
from mxinspect.inputs.types import MAX_PIXELS
from mxinspect.media.mean_image import MeanImage
from mxinspect.types import Array, PathLike

CROPS = ("center", "none")
INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "area", "lanczos")  # in OpenCV's order
_LONGEST_SIDE = math.isqrt(MAX_PIXELS)


@dataclass(frozen=True, kw_only=True)
class Preprocess:
    """Overrides for a preset. Whatever is None keeps the preset's value.

    An image is resized, cropped, and then fed as (pixels - mean) / std * scale.
    """

    size: int | tuple[int, int] | Literal["native"] | None = None
    """The network's input size, as one side or (height, width); "native" for each image's own."""
    resize: int | None = None
    """The length of the short side before the centre is cropped."""
    crop: str | None = None
    """"center", or "none" to stretch the whole image to the input size."""
    interpolation: str | None = None
    """nearest, bilinear, bicubic, area or lanczos."""
    mean: float | tuple[float, ...] | PathLike | Array | MeanImage | None = None
    """In 0-255 units: one number, or one a channel in the order in which they are fed.

    Or a mean image: an array, or a file from `mx.nd.save` or `numpy.save`.
    """
    std: float | tuple[float, ...] | None = None
    """One number, or one a channel, like `mean`."""
    scale: float | None = None
    bgr: bool | None = None
    """Whether the network takes BGR. Arrays that are passed as images are RGB either way."""
    exif: bool | None = None
    """Whether image files are turned upright by their EXIF orientation."""
    fast_decode: bool | None = None
    """Whether a large JPEG is decoded at a half, a quarter or an eighth of its size."""

    def __post_init__(self) -> None:
        if isinstance(self.mean, str | os.PathLike) or (
            isinstance(self.mean, np.ndarray) and self.mean.ndim > 1
        ):
            object.__setattr__(self, "mean", MeanImage(self.mean))
        sides = f"from 1 to {_LONGEST_SIDE}"
        for name, counts, accepts, wanted in (
            ("size", (1, 2), _is_side, f"one whole number or (height, width), {sides}"),
            ("resize", (1,), _is_side, f"a whole number {sides}"),
            ("mean", (1, 3, 4), _is_finite, "one number or three, or a mean image"),
            ("std", (1, 3, 4), lambda x: _is_finite(x) and x > 0, "one positive number or three"),
            ("scale", (1,), lambda x: _is_finite(x) and x != 0, "a number other than 0"),
            ("crop", (1,), CROPS.__contains__, " or ".join(CROPS)),
            ("interpolation", (1,), INTERPOLATIONS.__contains__, ", ".join(INTERPOLATIONS)),
            ("bgr", (1,), (True, False).__contains__, "True or False"),
            ("fast_decode", (1,), (True, False).__contains__, "True or False"),
            ("exif", (1,), (True, False).__contains__, "True or False"),
        ):
            if (given := getattr(self, name)) is None or isinstance(given, MeanImage):
                continue
            if name == "size" and self.is_native:
                continue
            values = as_tuple(given)
            if len(values) not in counts or not all(map(accepts, values)):
                raise UsageError(f"{name} must be {wanted}, not {given!r}.")
            object.__setattr__(self, name, values if len(values) > 1 else values[0])
        if self.is_native and (self.crop == "center" or isinstance(self.mean, MeanImage)):
            raise UsageError("size native takes whole images, with no crop and no mean image.")
        if self.resize and self.crop == "none" and not self.is_native:
            raise UsageError("resize is the size before cropping, so it cannot go with crop none.")

    @property
    def is_native(self) -> bool:
        return isinstance(self.size, str) and self.size == "native"


def as_tuple(value: Any) -> tuple[Any, ...]:
    """One value or several, with NumPy's numbers as Python's."""
    values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return tuple(each.item() if hasattr(each, "item") else each for each in values)


def _is_side(value: Any) -> bool:
    return isinstance(value, Integral) and 1 <= int(value) <= _LONGEST_SIDE


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)
