"""The geometry of a face's five landmarks: the eyes, the nose and the corners of the mouth."""

from typing import NamedTuple

import numpy as np

from mxinspect.inputs.types import BadSample, Reason
from mxinspect.types import Array

TEMPLATE_SIDE = 112
FACE_TEMPLATE = np.array(
    [
        38.2946 + 51.6963j,
        73.5318 + 51.5014j,
        56.0252 + 71.7366j,
        41.5493 + 92.3655j,
        70.7299 + 92.2041j,
    ]
)
"""Where insightface's models have the landmarks in a crop of 112×112, as x + iy."""

_CENTRED = FACE_TEMPLATE - FACE_TEMPLATE.mean()
_LEAST_FIT = 0.3
_LEAST_PIXELS = 0.5


class LandmarkUse(NamedTuple):
    """Whether a run aligns faces on the landmarks that a list supplies."""

    aligns: bool = False
    why_not: str = ""
    """Why it does not, as a clause. It is empty if the user would not expect alignment."""


def measure_face_fit(landmarks: Array) -> Array:
    """Return the share of the points' variance that the template explains, from 0 to 1.

    `landmarks` is (..., 5, 2). The template may be turned, scaled and shifted, but not mirrored.
    A frontal face gives over 0.95, a full profile about 0.5, and points on a line at most 0.62.
    The result is NaN if the points are all equal or not finite.
    """
    with np.errstate(all="ignore"):
        points = landmarks.astype(np.float64) @ np.array([1, 1j])
        points -= points.mean(axis=-1, keepdims=True)
        variances = (abs(points) ** 2).sum(axis=-1) * (abs(_CENTRED) ** 2).sum()
        return np.asarray(abs(points @ _CENTRED.conj()) ** 2 / variances)


def check_landmarks(landmarks: Array, height: int, width: int) -> None:
    """Raise BadSample unless the landmarks are those of a face in an image of this size."""
    if not np.isfinite(landmarks).all():
        raise BadSample(Reason.NO_LANDMARKS)
    points = landmarks.astype(np.float64)
    centre, size = points.mean(axis=0), np.array([width, height])
    thickness = np.linalg.norm(points - centre, ord=-2)  # 0 for points on a line
    if thickness < _LEAST_PIXELS or measure_face_fit(points) < _LEAST_FIT:
        raise BadSample(Reason.LANDMARKS_FORM_NO_FACE)
    # The edge of a photo may cut off part of a face, and a detector places its landmarks even so.
    margin = np.ptp(points, axis=0).max() / 2
    is_centre_outside = (abs(centre - size / 2) > size / 2).any()
    if is_centre_outside or (abs(points - size / 2) > size / 2 + margin).any():
        raise BadSample(Reason.LANDMARKS_OUTSIDE_IMAGE)
