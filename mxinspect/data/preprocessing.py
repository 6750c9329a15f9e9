"""From a sample to the pixels that a network takes."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from mxinspect.data.samples import BadSample, Reason, Sample
from mxinspect.types import Array

CROPS = ("center", "none")
INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "area", "lanczos")


@dataclass(frozen=True, kw_only=True)
class Preprocess:
    """Overrides for a preset. Whatever is None keeps the preset's value."""

    size: int | tuple[int, int] | None = None
    resize: int | None = None
    crop: str | None = None
    interpolation: str | None = None
    mean: float | tuple[float, ...] | None = None
    std: float | tuple[float, ...] | None = None
    scale: float | None = None
    bgr: bool | None = None
    exif: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """Settled preprocessing. The network itself computes (pixels - mean) / std * scale."""

    height: int
    width: int
    channels: int
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    scale: float = 1.0

    def pixels(self, sample: Sample) -> Array:
        """uint8, height × width × channels. Raises BadSample."""
        image = sample if isinstance(sample, np.ndarray) else self._decode(sample)
        resized = cv2.resize(image, (self.width, self.height), interpolation=cv2.INTER_LINEAR)
        return resized.reshape(self.height, self.width, self.channels)

    def _decode(self, sample: Sample) -> Array:
        try:
            data = sample if isinstance(sample, bytes) else Path(sample).read_bytes()
        except OSError:
            raise BadSample(Reason.MISSING) from None
        mode = cv2.IMREAD_GRAYSCALE if self.channels == 1 else cv2.IMREAD_COLOR
        image = cv2.imdecode(np.frombuffer(data, np.uint8), mode) if data else None
        if image is None:
            raise BadSample(Reason.NOT_AN_IMAGE)
        return image if self.channels == 1 else cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
