"""`Recipe`: the options that decide a run's numbers, as the user gave them."""

import math
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Literal

from mxinspect.checkpoint.view import View
from mxinspect.engines.placement import PRECISIONS
from mxinspect.engines.resources import PrecisionName
from mxinspect.errors import UsageError, check_choice
from mxinspect.faces.detector import FaceLimits
from mxinspect.findings.pixels.presets import PRESETS
from mxinspect.media.preprocess import Preprocess
from mxinspect.spelling import option
from mxinspect.types import ShapeOption


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The options that decide a run's numbers. `Extractor` documents them."""

    shape: ShapeOption = None
    preset: str | None = None
    preprocess: Preprocess | None = None
    precision: PrecisionName = "fp32"
    pool: Literal["avg", "max"] | None = None
    flip: bool = False
    l2: bool = False
    flatten: bool = False
    faces: View | None = None
    """The checkpoint of the face detector."""
    min_score: float | None = None
    max_faces: int | None = None
    detect_size: int | None = None
    detector_preset: str | None = None
    every: float | None = None
    """The seconds from one row of a video to the next."""
    frame_step: int | None = None
    """The distance between two frames of a clip, counted in frames of the video."""

    def __post_init__(self) -> None:
        if not isinstance(self.preprocess, Preprocess | None):
            raise UsageError("`preprocess` must be a mxinspect.Preprocess.")
        check_choice("precision", self.precision, PRECISIONS)
        if self.preset is not None:
            check_choice("preset", self.preset, list(PRESETS))
        if self.detector_preset is not None:
            check_choice("detector preset", self.detector_preset, list(PRESETS))
        if self.pool is not None:
            check_choice("pool", self.pool, ("avg", "max"))
        if (every := self.every) is not None:
            if not (isinstance(every, Real) and 0.001 <= every < math.inf):
                raise UsageError(
                    f"{option('--every')} must be at least 0.001 seconds, not {every!r}."
                )
            object.__setattr__(self, "every", float(every))
        if (step := self.frame_step) is not None:
            if not (isinstance(step, Integral) and step >= 1):
                raise UsageError(
                    f"{option('--frame-step')} must be a whole number of at least 1, not {step!r}."
                )
            object.__setattr__(self, "frame_step", int(step))
        if self.faces is None:
            self._refuse_detector_options()
        self.face_limits()

    def face_limits(self) -> FaceLimits:
        """Check the options that choose faces, and return them with their defaults."""
        values = {field.name: getattr(self, field.name) for field in fields(FaceLimits)}
        return FaceLimits(**{name: value for name, value in values.items() if value is not None})

    def _refuse_detector_options(self) -> None:
        values = {
            option("--detector-preset"): self.detector_preset,
            option("--detect-size"): self.detect_size,
            option("--max-faces"): self.max_faces,
            option("--min-score"): self.min_score,
        }
        if given := [name for name, value in values.items() if value is not None]:
            raise UsageError(
                f"{given[0]} needs a face detector. Pass one with {option('--faces')}."
            )
