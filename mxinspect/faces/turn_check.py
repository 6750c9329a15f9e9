"""Checking which way up a detected face is, and how far it is tilted.

The detector's score for a sideways face may be near 1, but the same face scores higher still once
it is turned upright. Scores are compared as log-odds, which tell 0.99 from 0.999.
"""

import numpy as np

from mxinspect.faces.retinaface import Faces
from mxinspect.faces.scanner import Scanner
from mxinspect.types import Array

UNCLEAR = -1
"""In place of a turn: none is clearly the best."""

_QUICK_SIDE, _CAREFUL_SIDE = 40, 96
"""The size of the face in each check. One that is cropped tightly is not detected below 96 px."""

# Angles are in degrees.
_LEAST_TILT = 10
"""A face that leans less than this counts as upright."""
_MOST_TILT = 55
"""A face that leans more than this is better seen at the next turn."""
_WRONG_TILT = 12
"""Landmarks are wrong if a second detection changes their tilt by this much."""

_CONFIDENT = 0.8
_TRUSTED_SCORE = 0.99
"""A tilted face whose landmarks are wrong scores less than this."""
_LEAD = 1.0
"""Two turns whose log-odds differ by less than this are equally good."""
_QUICK_LEAD = 4.0
"""A turn that leads by this much in the quick check needs no careful one."""


def check_turns(scanner: Scanner, faces: Faces, turn: int) -> Array:
    """Return the (N, 4) log-odds at each turn of the faces that a pass at `turn` found.

    Where the quick check leaves doubt, the face is scored again, larger and with the tilt that its
    landmarks give it taken out. So a tilted face passes if its landmarks are right.
    """
    odds = score_quickly(scanner, faces.boxes)
    clear_turns = find_clear_turns(odds, _QUICK_LEAD)
    is_open = clear_turns == UNCLEAR
    if (clear_turns == turn).sum() > 1:  # in a group, a face only has to agree with the others
        is_open &= odds.argmax(axis=1) != turn
    if not is_open.any():
        return odds
    unsure = faces.take(is_open)
    tilts = _wrap_angles(_measure_angles(unsure.landmarks) - 90 * turn)
    tilts[np.abs(tilts) > _MOST_TILT] = 0
    careful = _to_log_odds(scanner.score_turns(unsure.boxes, tilts, _CAREFUL_SIDE))
    odds[is_open] = np.maximum(odds[is_open], careful)
    return odds


def score_quickly(scanner: Scanner, boxes: Array) -> Array:
    """Return the (N, 4) log-odds at each turn of whatever is in these boxes."""
    return _to_log_odds(scanner.score_turns(boxes, np.zeros(len(boxes)), _QUICK_SIDE))


def find_clear_turns(odds: Array, lead: float = _LEAD) -> Array:
    """Return for each face the turn at which it is confidently detected and leads, or UNCLEAR."""
    second, best = np.sort(odds, axis=1)[:, -2:].T
    needed = np.maximum(_to_log_odds(np.array(_CONFIDENT)), second + lead)
    return np.where(best >= needed, odds.argmax(axis=1), UNCLEAR)


def is_best_turn(odds: Array, turn: int) -> Array:
    """Return for each face whether no other turn is clearly better than this one."""
    return np.asarray(odds[:, turn] + _LEAD > odds.max(axis=1))


def realign_tilted(scanner: Scanner, faces: Faces) -> Faces:
    """Check the landmarks of tilted faces, and replace those that are wrong.

    The detector underestimates the tilt of a small face. That shows when the face is rotated by
    the estimate, and detected again.
    """
    landmarks, angles = faces.landmarks.copy(), _measure_angles(faces.landmarks)
    is_tilted = np.abs(_wrap_angles(angles, 90)) >= _LEAST_TILT
    for index in np.flatnonzero(is_tilted & (faces.scores < _TRUSTED_SCORE)):
        again = scanner.find_landmarks(faces.boxes[index], angles[index], _CAREFUL_SIDE, _CONFIDENT)
        if again is None:
            continue
        if abs(_wrap_angles(_measure_angles(again) - angles[index])) >= _WRONG_TILT:
            landmarks[index] = again
    return faces._replace(landmarks=landmarks)


def _measure_angles(landmarks: Array) -> Array:
    """Return how far faces lean clockwise, by the line from eyes to mouth. Without landmarks: 0."""
    across, down = (landmarks[..., 3:, :].mean(axis=-2) - landmarks[..., :2, :].mean(axis=-2)).T
    return np.asarray(np.degrees(np.arctan2(-across, down)))


def _wrap_angles(angles: Array, period: int = 360) -> Array:
    """Return angles as differences from the nearest multiple of the period."""
    return np.asarray((angles + period / 2) % period - period / 2)


def _to_log_odds(scores: Array) -> Array:
    scores = scores.clip(max=1 - 1e-6)
    return np.asarray(np.log(scores / (1 - scores)))
