"""`Transform`: preprocessing with every choice made."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mxinspect.errors import UsageError
from mxinspect.media.mean_image import MeanImage
from mxinspect.media.preprocess import Preprocess
from mxinspect.spelling import option
from mxinspect.types import Array, Shape

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_RANGES = {"divided by 255": "0–1", "minus 127.5, divided by 127.5": "−1 to 1"}


class ArithmeticStep(NamedTuple):
    words: str
    operator: str
    numbers: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class Transform:
    """The steps that turn an image into a network's input. Outputs store these fields.

    The network computes (pixels - mean) / std * scale.
    """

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
    fast_decode: bool = False
    native: bool = False
    """Whether images keep their proportions and, without `resize`, their size."""
    mean_image: MeanImage | None = None
    """In place of `mean`. Outputs store its hash."""
    mean_sha256: str | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if any(abs(mean) > _LARGEST_FLOAT32 for mean in self.mean):
            raise UsageError(f"{option('--mean')} is too large for float32.")
        if any(abs(self.scale) > _LARGEST_FLOAT32 * abs(std) for std in self.std):
            raise UsageError(
                f"{option('--scale')} divided by {option('--std')} is too large for float32."
            )
        if self.mean_image:
            object.__setattr__(self, "mean_sha256", self.mean_image.sha256)
            self.get_mean_array()  # raises if the mean image does not fit

    def get_mean_array(self) -> Array:
        """Return the mean, in a shape that broadcasts over channels × height × width."""
        if self.mean_image:
            return self.mean_image.fit_to_input(self.channels, self.height, self.width, self.resize)
        return np.reshape(self.mean, (-1, 1, 1))

    @property
    def normalises(self) -> bool:
        """Whether the values of pixels are changed from 0–255."""
        return self.get_mean_array().any().item() or any(std != self.scale for std in self.std)

    @property
    def colours(self) -> str:
        """The order of the channels, such as "BGR", or "grey"."""
        return "grey" if self.channels == 1 else ("BGRA" if self.bgr else "RGBA")[: self.channels]

    def list_arithmetic_steps(self) -> Iterator[ArithmeticStep]:
        """Yield the steps that change the values of pixels, apart from any mean image."""
        if any(self.mean):
            yield ArithmeticStep("minus", "-", self.mean)
        if set(self.std) != {1}:
            yield ArithmeticStep("divided by", "/", self.std)
        if self.scale != 1:
            yield ArithmeticStep("times", "*", (self.scale,))

    def compute_resized_size(self, height: int, width: int) -> tuple[int, int]:
        """Return the size of an image after its short side is resized, before any crop."""
        short = min(height, width)
        return height * (self.resize or short) // short, width * (self.resize or short) // short

    def input_shape(self, layout: str, rows: int = 1) -> Shape:
        sizes = {"N": rows, "C": self.channels, "H": self.height, "W": self.width}
        return tuple(sizes[axis] for axis in layout)

    def as_preprocess(self) -> Preprocess:
        """Return the overrides that give this Transform, whatever the preset."""
        kept = ("resize", "interpolation", "mean", "std", "scale", "bgr", "exif", "fast_decode")
        crop = "center" if self.resize else "none"
        fields = {name: getattr(self, name) for name in kept}
        fields["mean"] = self.mean_image or self.mean
        if self.native:
            return Preprocess(size="native", crop="none", **fields)
        return Preprocess(size=(self.height, self.width), crop=crop, **fields)

    def __str__(self) -> str:
        return self.describe(self.describe_values())

    def describe(self, values: str) -> str:
        """Describe every step in words, with this text for the normalisation."""
        size, short = f"{self.height}×{self.width}", f"short side to {self.resize}"
        geometry = f"{short}, centre {size}" if self.resize else f"stretched to {size}"
        if self.native:
            geometry = short if self.resize else "at their own size"
        steps = [self.colours, values, geometry, self.interpolation]
        if not self.exif:
            steps.append("EXIF ignored")
        if self.fast_decode:
            steps.append("large JPEGs decoded small")
        return ", ".join(steps)

    def describe_values(self) -> str:
        """Describe the normalisation in words, or as a range such as "0–1"."""
        if not self.normalises:
            return "0–255"
        steps = [f"minus {self.mean_image}"] if self.mean_image else []
        for words, _, numbers in self.list_arithmetic_steps():
            steps.append(" ".join([words, *(f"{number:g}" for number in numbers)]))
        text = ", ".join(steps)
        return _RANGES.get(text, text)
