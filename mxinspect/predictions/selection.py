"""`Selection`: what the user wants to see of a model's answer."""

from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from mxinspect.errors import UsageError, check_choice
from mxinspect.findings.role.meanings import Meaning
from mxinspect.spelling import option
from mxinspect.types import Array, PathLike

ANSWERS = {
    "classes": Meaning.CLASSES,
    "values": Meaning.VALUES,
    "segmentation": Meaning.SEGMENTATION,
    "keypoints": Meaning.HEAT_MAPS,
    "text": Meaning.TEXT,
    "steps": Meaning.STEPS,
}
"""The choices of `--answer`, each with the meaning that it gives to the outputs."""


@dataclass(frozen=True)
class Selection:
    top: int | None = None
    min_score: float | None = None
    classes: PathLike | None = None
    """The file of class names."""
    answer: str | None = None

    def __post_init__(self) -> None:
        if self.top is not None and not (isinstance(self.top, Integral) and self.top > 0):
            raise UsageError(f"{option('--top')} must be a whole number above 0, not {self.top!r}.")
        floor = self.min_score
        if floor is not None and not (isinstance(floor, Real) and 0 <= floor <= 1):
            raise UsageError(
                f"{option('--min-score')} must be a number from 0 to 1, not {floor!r}."
            )
        if self.answer is not None:
            check_choice("answer", self.answer, list(ANSWERS))

    @property
    def asks_for_classes(self) -> bool:
        return bool(self.classes or self.top or self.min_score is not None)

    def pick_best(self, scores: Array, top: int | None, min_score: float = -np.inf) -> list[int]:
        """Return the indices to show, best first. `top` and `min_score` are defaults."""
        floor = min_score if self.min_score is None else self.min_score
        kept = np.flatnonzero(~(scores < floor))  # NaN is shown, not hidden
        return list(kept[np.argsort(-scores[kept], kind="stable")][: self.top or top].tolist())
