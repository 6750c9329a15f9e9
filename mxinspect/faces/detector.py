"""`Detector`: from a decoded image to its faces."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from mxinspect.engines.network import Network
from mxinspect.errors import UsageError
from mxinspect.faces.retinaface import STRIDE, Faces, decode_outputs
from mxinspect.faces.scanner import Scanner
from mxinspect.faces.search import METHOD, FaceSearch, FoundFaces
from mxinspect.media.decoding import Decoded
from mxinspect.media.transform import Transform
from mxinspect.spelling import option
from mxinspect.types import Array, Arrays

Forward: TypeAlias = Callable[[Array], Arrays]
"""One pass of the detector's network over an image, on whatever devices the caller has."""

_LARGEST_SIZE = 8192
_PIXEL_SETTINGS = ("mean", "std", "scale", "bgr")


@dataclass(frozen=True, kw_only=True)
class FaceLimits:
    """The options that limit which faces are detected."""

    min_score: float = 0.8
    max_faces: int | None = None
    detect_size: int = 1280
    """A larger image is shrunk to this long side for the detector."""

    def __post_init__(self) -> None:
        score: Any = self.min_score
        most, size = self.max_faces, self.detect_size
        if not (isinstance(score, Real) and 0 < float(score) <= 1):
            raise UsageError(
                f"{option('--min-score')} must be above 0 and at most 1, not {score!r}."
            )
        if most is not None and not (isinstance(most, Integral) and most >= 1):
            raise UsageError(
                f"{option('--max-faces')} must be a whole number of at least 1, not {most!r}."
            )
        if not (isinstance(size, Integral) and STRIDE <= size <= _LARGEST_SIZE):
            raise UsageError(
                f"{option('--detect-size')} must be a whole number from {STRIDE} to "
                f"{_LARGEST_SIZE}, not {size!r}."
            )
        # NumPy's numbers cannot be written as JSON.
        vars(self).update(
            min_score=float(score), max_faces=most and int(most), detect_size=int(size)
        )


@dataclass(frozen=True, eq=False)
class Detector:
    """A RetinaFace network, with the settings that decide which faces it finds."""

    network: Network
    """RetinaFace, fed uint8 images of any height and width."""
    landmark_scale: float | None
    """None if it gives no landmarks."""
    limits: FaceLimits
    hashes: dict[str, str]
    path: Path | None
    """The file from which `load` opens it."""
    transform: Transform
    """The range and channel order that it takes. The network applies the range itself."""

    @property
    def settings(self) -> dict[str, Any]:
        """What an output stores about it."""
        settings = {**self.hashes, "landmark_scale": self.landmark_scale, **vars(self.limits)}
        settings["method"] = METHOD
        if self.transform.normalises or self.transform.bgr:  # raw RGB is not stored
            settings["pixels"] = {name: getattr(self.transform, name) for name in _PIXEL_SETTINGS}
        return settings

    def find_faces(self, photo: Decoded, forward: Forward) -> FoundFaces:
        """Return the faces in a photograph, at any size and quarter turn, in its own pixels."""
        limits = self.limits

        def detect(pixels: Array, min_score: float) -> Faces:
            return decode_outputs(forward(pixels), min_score, self.landmark_scale)

        scanner = Scanner(photo, limits.detect_size, self.transform.bgr, detect)
        faces, left_out = FaceSearch(scanner, limits.min_score, limits.max_faces).run()
        return FoundFaces(Faces(*(field.astype(np.float32) for field in faces)), left_out)
