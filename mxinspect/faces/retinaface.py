"""Decoding RetinaFace's outputs into boxes, landmarks and scores.

Each cell of three grids has two square anchors. For each anchor the network gives the probability
of a face, and its box and five landmarks as offsets in units of the anchor's side.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from mxinspect.types import Array, Arrays

ANCHOR_SIDES = {32: (512, 256), 16: (128, 64), 8: (32, 16)}  # by stride
FIRST_CENTRE = 7.5
MOST_OVERLAP = 0.4
_CHANNELS = {"cls_prob_reshape": 4, "bbox_pred": 8, "landmark_pred": 20}


def list_output_names(stride: int) -> list[str]:
    """Return the names of the maps of scores, boxes and landmarks at one stride."""
    return [f"face_rpn_{kind}_stride{stride}_output" for kind in _CHANNELS]


STRIDE = max(ANCHOR_SIDES)
OUTPUTS = {
    name: (channels, stride)
    for stride in ANCHOR_SIDES
    for name, channels in zip(list_output_names(stride), _CHANNELS.values(), strict=True)
}
"""The name of each output, with its channels and its stride."""
BOX_OUTPUTS = [name for name in OUTPUTS if "landmark" not in name]
"""The outputs of a detector that was trained without landmarks."""

LANDMARK_SCALES = (1.0, 0.2)
"""Checkpoints were trained with either, and their graphs are the same."""
_USUAL_SPREAD = 0.22
"""How far a face's landmarks lie from their centre, as a share of the side of its box."""


class Faces(NamedTuple):
    """The faces of one image."""

    boxes: Array
    """(N, 4): x1, y1, x2, y2."""
    landmarks: Array
    """(N, 5, 2): x and y of two eyes, the nose and the mouth's corners, each pair from the left."""
    scores: Array

    @classmethod
    def join(cls, parts: Iterable["Faces"]) -> "Faces":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, index: Array | slice) -> "Faces":
        """Return the faces that an array of indices, a mask or a slice selects."""
        return Faces(*(field[index] for field in self))

    def sort_by_size(self) -> "Faces":
        """Return the faces, largest first."""
        return self.take(np.argsort(-self.areas, kind="stable"))

    @property
    def areas(self) -> Array:
        return _measure_areas(self.boxes)


def decode_outputs(outputs: Arrays, min_score: float, landmark_scale: float | None) -> Faces:
    """Return the face of every anchor that scores at least `min_score`, in the first image.

    Without a `landmark_scale` the detector has no landmarks, and zeros stand in for them.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        faces = Faces.join(_decode_faces_by_stride(outputs, min_score, landmark_scale))
    return faces.take(np.isfinite(faces.boxes).all(1) & np.isfinite(faces.landmarks).all((1, 2)))


def suppress_overlaps(faces: Faces) -> Faces:
    """Return the faces, best first, without those that overlap a better one."""
    boxes, kept = faces.boxes, []
    left = np.argsort(-faces.scores, kind="stable")
    while len(left):
        best, left = left[0], left[1:]
        kept.append(best)
        left = left[measure_overlaps(boxes[best], boxes[left]) <= MOST_OVERLAP]
    return faces.take(np.array(kept, np.int64))


def measure_overlaps(box: Array, others: Array) -> Array:
    """Return the intersection over union of a box with each of some others."""
    low, high = np.maximum(others[:, :2], box[:2]), np.minimum(others[:, 2:], box[2:])
    shared = np.maximum(high - low + 1, 0).prod(axis=1)
    return np.asarray(shared / (_measure_areas(others) + _measure_areas(box) - shared))


def find_landmark_scale(outputs: Arrays) -> float | None:
    """Return the scale at which the landmarks fit their boxes, or None if neither does.

    Any image works, because a trained detector predicts an average face even where there is none.
    """
    faces = decode_outputs(outputs, 0, 1)
    with np.errstate(all="ignore"):  # an untrained detector may give boxes without an area
        offsets = faces.landmarks - faces.landmarks.mean(axis=1, keepdims=True)
        spreads = np.sqrt(np.square(offsets).sum(axis=2).mean(axis=1) / faces.areas)
        spread = float(np.median(spreads)) if len(spreads) else 0
    return next((x for x in LANDMARK_SCALES if 0.5 < x * spread / _USUAL_SPREAD < 2), None)


def _measure_areas(boxes: Array) -> Array:
    return np.asarray((boxes[..., 2:] - boxes[..., :2] + 1).prod(axis=-1))


def _decode_faces_by_stride(
    outputs: Arrays, min_score: float, landmark_scale: float | None
) -> Iterator[Faces]:
    for stride, sides in ANCHOR_SIDES.items():
        names = list_output_names(stride)
        scores, boxes = outputs[names[0]][0], outputs[names[1]][0]
        grid = scores.shape[1:]
        anchor, row, column = np.nonzero(scores[2:] >= min_score)
        side = np.take(sides, anchor)[:, None]
        origin = np.stack([column, row], axis=1) * stride + FIRST_CENTRE

        offsets = boxes.reshape(2, 4, *grid)[anchor, :, row, column]
        centre, reach = origin + offsets[:, :2] * side, (np.exp(offsets[:, 2:]) * side - 1) / 2
        landmarks = np.zeros((len(anchor), 5, 2))
        if landmark_scale is not None:
            points = outputs[names[2]][0].reshape(2, 5, 2, *grid)[anchor, :, :, row, column]
            landmarks = origin[:, None] + points * side[:, None] * landmark_scale
        corners = np.hstack([centre - reach, centre + reach])
        yield Faces(corners, landmarks, scores[2 + anchor, row, column])
