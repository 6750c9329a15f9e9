"""Detecting face crops that were aligned to a template other than insightface's.

The check needs no detector. The mean of aligned crops looks like a face, with dark eyes and a dark
mouth. A sketch of a face is correlated with that mean at many scales and vertical positions.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from mxinspect.inputs.landmarks import FACE_TEMPLATE, TEMPLATE_SIDE
from mxinspect.similarity import cosine
from mxinspect.types import Array

_FEWEST_CROPS = 8
# All of these are in the pixels of the template, with x counted from the middle of the face.
_EYE_ROW = float(FACE_TEMPLATE[:2].imag.mean())
_EYE_COLUMN = float(np.ptp(FACE_TEMPLATE[:2].real)) / 2
_MOUTH_ROW = float(FACE_TEMPLATE[3:].imag.mean())
_SKETCH_ROWS, _SKETCH_COLUMNS = np.mgrid[36:100:2, -28:29:2].astype(np.float32)
_MOST_DISPLACEMENT = 6
# The mean of eight aligned faces has a likeness of 0.5 to 0.8. That of other images is under 0.45.
_LEAST_LIKENESS, _CLEARLY_BETTER = 0.5, 0.1


class _Placement(NamedTuple):
    """Where the faces lie in some crops."""

    scale: float
    """Their size, as a multiple of the template's."""
    eye_row: float
    """The height of their eyes, in a crop of 112 pixels."""
    likeness: float
    """The correlation of their mean with the sketch."""

    @property
    def displacement(self) -> float:
        """The mean distance of the eyes and the mouth from their places in the template."""
        down, growth = self.eye_row - _EYE_ROW, self.scale - 1
        eyes = np.hypot(down, growth * _EYE_COLUMN)
        return float(2 * eyes + abs(down + growth * (_MOUTH_ROW - _EYE_ROW))) / 3


def describe_other_template(crops: Sequence[Array]) -> str | None:
    """Return a warning if these crops clearly have their faces elsewhere than the template does."""
    if len(crops) < _FEWEST_CROPS:
        return None
    ranked = sorted(_try_placements(crops), key=lambda placement: -placement.likeness)
    best, usual = ranked[0], next(x for x in ranked if x.displacement <= _MOST_DISPLACEMENT)
    if best.likeness < max(_LEAST_LIKENESS, usual.likeness + _CLEARLY_BETTER):
        return None
    return (
        "These faces are not aligned as insightface's models expect, which lowers the accuracy. "
        f"They are {best.scale:.1f} times the usual size, and their eyes are "
        f"{best.eye_row / TEMPLATE_SIDE:.0%} of the way down rather than "
        f"{_EYE_ROW / TEMPLATE_SIDE:.0%}. To align them, give a face detector, as in "
        "`mxinspect extract MODEL INPUT --faces DETECTOR`."
    )


def _try_placements(crops: Sequence[Array]) -> list[_Placement]:
    """Compare the sketch with the mean of the crops, at each of many sizes and heights."""
    mean = np.mean([_to_log_grey(crop) for crop in crops], axis=0, dtype=np.float32)
    sketch = _remove_shading(_draw_sketch())

    def try_at(scale: float, eye_row: float) -> _Placement:
        columns = (mean.shape[1] - 1) / 2 + scale * _SKETCH_COLUMNS
        rows = eye_row + scale * (_SKETCH_ROWS - _EYE_ROW)
        seen = cv2.remap(mean, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return _Placement(scale, eye_row, cosine(_remove_shading(seen), sketch))

    scales = np.geomspace(0.45, 1.7, 24).tolist()
    return [try_at(scale, row) for scale in scales for row in range(20, 72, 2)]


def _to_log_grey(crop: Array) -> Array:
    """Return a grey crop 112 pixels high, on a log scale so that dark faces keep their contrast."""
    grey = np.atleast_3d(crop).mean(axis=2, dtype=np.float32)
    size = max(1, round(TEMPLATE_SIDE * grey.shape[1] / grey.shape[0])), TEMPLATE_SIDE
    return np.asarray(np.log(16 + cv2.resize(grey, size, interpolation=cv2.INTER_AREA)))


def _remove_shading(face: Array) -> Array:
    return np.asarray(face - cv2.GaussianBlur(face, (0, 0), 3))


def _draw_sketch() -> Array:
    def draw_spots(column: float, row: float, width: float, height: float) -> Array:
        across, down = (abs(_SKETCH_COLUMNS) - column) / width, (_SKETCH_ROWS - row) / height
        return np.asarray(np.exp(-(across**2) - down**2))

    eyes, brows = draw_spots(_EYE_COLUMN, _EYE_ROW, 9, 4), draw_spots(17, 43, 11, 3)
    nostrils, mouth = draw_spots(5, 77, 6, 3), draw_spots(10, 90, 10, 4)
    nose = draw_spots(0, 60, 4, 14)
    return np.asarray(0.3 * nose - eyes - 0.4 * (brows + nostrils) - 0.5 * mouth, np.float32)
