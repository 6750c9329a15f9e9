"""`Scanner`: the detector's passes over one photograph, at any size and quarter turn.

A *turn* is the number of quarter turns, anticlockwise, by which the photograph is rotated for the
detector. Boxes and landmarks are always returned in the pixels of the photograph as it is.
"""

from collections.abc import Callable

import cv2
import numpy as np

from mxinspect.faces.retinaface import STRIDE, Faces
from mxinspect.media.decoding import Decoded
from mxinspect.types import Array

TURNS = range(4)

_ROTATIONS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}
_LEAST_SCORE = 0.01
_FACES_PER_SHEET = 8


class Scanner:
    """Shows a photograph to the detector, shrunk to a long side of at most `detect_size`.

    `detect` runs the detector on an image, and returns every anchor with at least a given score.
    """

    def __init__(
        self,
        photo: Decoded,
        detect_size: int,
        as_bgr: bool,
        detect: Callable[[Array, float], Faces],
    ) -> None:
        pixels, self._detect = photo.pixels, detect
        self._size = np.array(pixels.shape[1::-1])
        self.side = min(detect_size, int(self._size.max()))
        """The long side of the full-size pass."""
        if self.side < self._size.max():
            pixels = cv2.resize(pixels, self._fit_size(self.side).tolist())
        if pixels.ndim == 2 or photo.is_bgr != as_bgr:
            swap = cv2.COLOR_BGR2RGB if pixels.ndim == 3 else cv2.COLOR_GRAY2RGB
            pixels = cv2.cvtColor(pixels, swap)
        self._pixels = pixels

    def scan(self, turn: int, side: int, min_score: float, margin: int = 0) -> Faces:
        """Return the face of every anchor at one turn and long side, with a black `margin`."""
        size, pixels = self._fit_size(side), self._pixels
        if 2 * side < self.side:  # two steps sample enough pixels, at a fraction of the cost of all
            pixels = _halve(cv2.resize(pixels, (2 * size).tolist()))
        elif side != self.side:
            pixels = cv2.resize(pixels, size.tolist())
        pixels = _rotate(pixels, turn)
        # Padding to a multiple of the stride lets engines see few different shapes.
        below, beside = (margin + -(x + 2 * margin) % STRIDE for x in pixels.shape[:2])
        padded = cv2.copyMakeBorder(pixels, margin, below, margin, beside, cv2.BORDER_CONSTANT)
        faces = self._detect(padded, min_score)

        def move_back(points: Array) -> Array:
            points = _undo_turn(points - margin, turn, pixels.shape[1::-1])
            return np.asarray((points + 0.5) * self._size / size - 0.5)

        corners = np.sort(move_back(faces.boxes.reshape(-1, 2, 2)), axis=1).clip(0, self._size - 1)
        faces = Faces(corners.reshape(-1, 4), move_back(faces.landmarks), faces.scores)
        return faces.take((corners[:, 1] > corners[:, 0]).all(axis=1))

    def score_turns(self, boxes: Array, tilts: Array, face_side: int) -> Array:
        """Return the (N, 4) scores that the face in each box gets at each turn.

        Each is cut out with its surroundings, rotated anticlockwise by its tilt in degrees, and
        scaled to `face_side`. Several faces share a pass, as a sheet with a row for each face and
        a column for each turn.
        """
        tile_side = (face_side // STRIDE + 1) * STRIDE
        scores = np.full((len(boxes), len(TURNS)), _LEAST_SCORE)
        for start in range(0, len(boxes), _FACES_PER_SHEET):
            some = range(len(boxes))[start : start + _FACES_PER_SHEET]
            tiles = (self._cut_tile(boxes[i], tilts[i], face_side, tile_side) for i in some)
            sheet = np.vstack([np.hstack([_rotate(x, turn) for turn in TURNS]) for x in tiles])
            found = self._detect(sheet, _LEAST_SCORE)
            cells, offsets = np.divmod((found.boxes[:, :2] + found.boxes[:, 2:]) / 2, tile_side)
            is_same_face = (
                (np.hypot(*(offsets - tile_side / 2).T) < 0.3 * face_side)
                & (found.areas > face_side**2 / 4)
                & ((cells >= 0) & (cells < (len(TURNS), len(some)))).all(axis=1)
            )
            turns, rows = cells[is_same_face].astype(int).T
            np.maximum.at(scores, (start + rows, turns), found.scores[is_same_face])
        return scores

    def _fit_size(self, side: int) -> Array:
        """Return the width and height that the photograph has at this long side."""
        return np.asarray(np.rint(self._size * (side / self._size.max())).astype(int).clip(1))

    def _cut_tile(self, box: Array, tilt: float, face_side: int, tile_side: int) -> Array:
        """Return a square with the box in its centre. It is cut at twice the size, then halved."""
        low, high = (box.reshape(2, 2) + 0.5) * self._pixels.shape[1::-1] / self._size - 0.5
        zoom = 2 * face_side / (high - low + 1).max()
        centre = (low + high) / 2
        matrix: Array = cv2.getRotationMatrix2D(centre.tolist(), tilt, zoom)
        matrix[:, 2] += tile_side - 0.5 - centre
        return _halve(cv2.warpAffine(self._pixels, matrix, (2 * tile_side, 2 * tile_side)))


def _halve(pixels: Array) -> Array:
    return cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _rotate(pixels: Array, turn: int) -> Array:
    return cv2.rotate(pixels, _ROTATIONS[turn]) if turn else pixels


def _undo_turn(points: Array, turn: int, turned_size: tuple[int, ...]) -> Array:
    """Return where the points of a turned image, of this width and height, were before the turn."""
    width, height = turned_size
    for _ in range(turn):
        points = np.stack([height - 1 - points[..., 1], points[..., 0]], axis=-1)
        width, height = height, width
    return points
