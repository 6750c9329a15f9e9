"""`Recipe`: all that decides a run's numbers, apart from the cut and the inputs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

from mxinspect.engines.placement import PRECISIONS
from mxinspect.errors import UsageError, check_choice
from mxinspect.faces.detector import Detector
from mxinspect.findings.pixels.presets import PRESETS
from mxinspect.media.preprocess import Preprocess
from mxinspect.types import ShapeOption


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """An output stores it. A new field's default must be what runs did before it existed."""

    shape: ShapeOption = None
    preset: str | None = None
    preprocess: Preprocess | None = None
    precision: str = "fp32"
    pool: Literal["avg", "max"] | None = None
    flip: bool = False
    l2: bool = False
    flatten: bool = False
    faces: Detector | None = None
    every: float | None = None
    """Seconds from one row of a video to the next."""
    inferred: tuple[str, ...] = ()
    """Which of "layers" and "pool" the caller did not choose."""
    earlier: Mapping[str, Any] | None = None
    """The fields of Preprocess that were inferred when a continued output was begun."""

    def __post_init__(self) -> None:
        if not isinstance(self.preprocess, Preprocess | None):
            raise UsageError("preprocess must be a mxinspect.Preprocess.")
        check_choice("precision", self.precision, PRECISIONS)
        if self.preset is not None:
            check_choice("preset", self.preset, list(PRESETS))
        if self.pool is not None:
            check_choice("pool", self.pool, ("avg", "max"))
        if (every := self.every) is not None:
            if not (isinstance(every, Real) and 0.001 <= every < math.inf):
                raise UsageError(f"--every must be at least 0.001 seconds, not {every!r}.")
            object.__setattr__(self, "every", float(every))
