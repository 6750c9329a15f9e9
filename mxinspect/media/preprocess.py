"""`Preprocess`: the user's options for preparing images."""

import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from mxinspect.errors import UsageError
from mxinspect.inputs.types import MAX_PIXELS
from mxinspect.media.mean_image import MeanImage
from mxinspect.spelling import option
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
    """In 0-255 units: one number, or one per channel in the order in which they are fed.

    Or a mean image: an array, or a file from `mx.nd.save` or `numpy.save`.
    """
    std: float | tuple[float, ...] | None = None
    """One number, or one per channel, like `mean`."""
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
        if not self.is_native:
            self._check("size", _is_valid_side, f"one whole number or (height, width), {sides}", 2)
        self._check("resize", _is_valid_side, f"a whole number {sides}")
        self._check("mean", _is_finite, "one number or three, or a mean image", 3, 4)
        self._check("std", _is_positive, "one positive number or three", 3, 4)
        self._check("scale", lambda x: _is_finite(x) and x != 0, "a number other than 0")
        self._check("crop", lambda x: x in CROPS, " or ".join(CROPS))
        self._check(
            "interpolation", lambda x: x in INTERPOLATIONS, f"one of {', '.join(INTERPOLATIONS)}"
        )
        for name in ("bgr", "fast_decode", "exif"):
            self._check(name, lambda x: x in (True, False), "True or False")
        if self.is_native and (self.crop == "center" or isinstance(self.mean, MeanImage)):
            raise UsageError(
                f"{option('--size', 'native')} feeds whole images, so it cannot be combined with "
                "a centre crop or a mean image."
            )
        if self.resize and self.crop == "none" and not self.is_native:
            raise UsageError(
                f"{option('--resize')} is the size before cropping, so it cannot be combined with "
                f"{option('--crop', 'none')}."
            )

    @property
    def is_native(self) -> bool:
        return isinstance(self.size, str) and self.size == "native"

    def _check(self, name: str, is_valid: Callable[[Any], bool], wanted: str, *counts: int) -> None:
        """Check that a field has one valid value, or `counts` of them, and store Python values."""
        if (given := getattr(self, name)) is None or isinstance(given, MeanImage):
            return
        values = as_tuple(given)
        if len(values) not in (1, *counts) or not all(map(is_valid, values)):
            flag = f"--{name.replace('_', '-')}"
            raise UsageError(f"{option(flag)} must be {wanted}, not {given!r}.")
        object.__setattr__(self, name, values if len(values) > 1 else values[0])


def as_tuple(value: Any) -> tuple[Any, ...]:
    """Return one value or several as a tuple, with NumPy's numbers converted to Python's."""
    values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return tuple(each.item() if hasattr(each, "item") else each for each in values)


def _is_valid_side(value: Any) -> bool:
    return isinstance(value, Integral) and 1 <= int(value) <= _LONGEST_SIDE


def _is_positive(value: Any) -> bool:
    return _is_finite(value) and value > 0


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)
