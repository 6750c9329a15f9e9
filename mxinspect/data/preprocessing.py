"""From a sample to the pixels that a network takes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import cv2

from mxinspect.data.decoding import check_size, decode
from mxinspect.data.samples import MAX_PIXELS, Sample
from mxinspect.errors import UsageError
from mxinspect.types import Array

CROPS = ("center", "none")
INTERPOLATIONS = {
    "nearest": cv2.INTER_NEAREST,
    "bilinear": cv2.INTER_LINEAR,
    "bicubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA,
    "lanczos": cv2.INTER_LANCZOS4,
}
_LONGEST_SIDE = math.isqrt(MAX_PIXELS)

# Images are decoded side by side, so a pool within each resize would only compete for the CPUs.
cv2.setNumThreads(1)


@dataclass(frozen=True, kw_only=True)
class Preprocess:
    """Overrides for a preset. Whatever is None keeps the preset's value.

    An image is resized, cropped, and then fed as (pixels - mean) / std * scale.
    """

    size: int | tuple[int, int] | None = None
    """The network's input size, as one side or (height, width)."""
    resize: int | None = None
    """The length of the short side before the centre is cropped."""
    crop: str | None = None
    """"center", or "none" to stretch the whole image to the input size."""
    interpolation: str | None = None
    """nearest, bilinear, bicubic, area or lanczos."""
    mean: float | tuple[float, ...] | None = None
    """In 0-255 units: one number, or three in the order in which the channels are fed."""
    std: float | tuple[float, ...] | None = None
    """Like `mean`."""
    scale: float | None = None
    bgr: bool | None = None
    """Whether the network takes BGR. Arrays that are passed as images are RGB either way."""
    exif: bool | None = None
    """Whether image files are turned upright by their EXIF orientation."""

    def __post_init__(self) -> None:
        sides = f"from 1 to {_LONGEST_SIDE}"
        for name, counts, accepts, wanted in (
            ("size", (1, 2), _is_side, f"one whole number or (height, width), {sides}"),
            ("resize", (1,), _is_side, f"a whole number {sides}"),
            ("mean", (1, 3), _is_finite, "one number or three"),
            ("std", (1, 3), lambda x: _is_finite(x) and x > 0, "one positive number or three"),
            ("scale", (1,), lambda x: _is_finite(x) and x != 0, "a number other than 0"),
            ("crop", (1,), CROPS.__contains__, " or ".join(CROPS)),
            ("interpolation", (1,), [*INTERPOLATIONS].__contains__, ", ".join(INTERPOLATIONS)),
            ("bgr", (1,), (True, False).__contains__, "True or False"),
            ("exif", (1,), (True, False).__contains__, "True or False"),
        ):
            if (given := getattr(self, name)) is None:
                continue
            values = as_tuple(given)
            if len(values) not in counts or not all(map(accepts, values)):
                raise UsageError(f"{name} must be {wanted}, not {given!r}.")
            object.__setattr__(self, name, values if len(values) > 1 else values[0])
        if self.resize and self.crop == "none":
            raise UsageError("resize is the size before cropping, so it cannot go with crop none.")


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """Settled preprocessing. The network itself computes (pixels - mean) / std * scale."""

    height: int
    width: int
    channels: int
    resize: int | None = None
    """The short side before the centre crop. With None, the image is stretched instead."""
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    scale: float = 1.0
    bgr: bool = False
    exif: bool = True

    @property
    def normalises(self) -> bool:
        return any(self.mean) or any(std != self.scale for std in self.std)

    def pixels(self, sample: Sample) -> Array:
        """uint8, height × width × channels, in the order that is fed. Raises BadSample."""
        image, is_bgr = decode(sample, self.channels == 1, self.exif)
        if self.resize:
            image = self._centre(self._with_short_side(image, self.resize))
        image = self._resized(image, self.height, self.width)
        if self.channels == 1:
            return image[..., None]
        if image.ndim == 2:
            return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
        return image if is_bgr == self.bgr else cv2.cvtColor(image, cv2.COLOR_BGR2RGB)

    def __str__(self) -> str:
        size = f"{self.height}×{self.width}"
        steps = [
            "grey" if self.channels == 1 else "BGR" if self.bgr else "RGB",
            f"short side to {self.resize}, centre {size}"
            if self.resize
            else f"stretched to {size}",
            self.interpolation,
        ]
        for words, numbers, neutral in (
            ("minus", self.mean, 0),
            ("divided by", self.std, 1),
            ("times", (self.scale,), 1),
        ):
            if any(number != neutral for number in numbers):
                steps.append(" ".join([words, *(f"{number:g}" for number in numbers)]))
        if not self.normalises:
            steps.append("0–255")
        return ", ".join(steps if self.exif else [*steps, "EXIF ignored"])

    def _resized(self, image: Array, height: int, width: int) -> Array:
        if image.shape[:2] == (height, width):
            return image
        return cv2.resize(image, (width, height), interpolation=INTERPOLATIONS[self.interpolation])

    def _with_short_side(self, image: Array, side: int) -> Array:
        short = min(image.shape[:2])
        height, width = (length * side // short for length in image.shape[:2])
        check_size(height * width)  # a thin strip grows without bound
        return self._resized(image, height, width)

    def _centre(self, image: Array) -> Array:
        """As in MXNet, a window that does not fit shrinks and keeps its proportions."""
        rows, columns = image.shape[:2]
        height, width = float(self.height), float(self.width)
        if height > rows:
            height, width = rows, width * rows / height
        if width > columns:
            height, width = height * columns / width, columns
        height, width = max(1, int(height)), max(1, int(width))
        top, left = (rows - height) // 2, (columns - width) // 2
        return image[top : top + height, left : left + width]


def as_tuple(value: Any) -> tuple[Any, ...]:
    """One value or several, with NumPy's numbers as Python's."""
    values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return tuple(each.item() if hasattr(each, "item") else each for each in values)


def _is_side(value: Any) -> bool:
    return isinstance(value, Integral) and 1 <= int(value) <= _LONGEST_SIDE


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)
