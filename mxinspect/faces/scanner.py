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
            return _rescale(points, size, self._size)

        corners = np.sort(move_back(faces.boxes.reshape(-1, 2, 2)), axis=1).clip(0, self._size - 1)
        faces = Faces(corners.reshape(-1, 4), move_back(faces.landmarks), faces.scores)
        return faces.take((corners[:, 1] > corners[:, 0]).all(axis=1))

    def score_turns(self, boxes: Array, angles: Array, face_side: int) -> Array:
        """Return the (N, 4) scores that the face in each box gets at each turn.

        Each is cut out with its surroundings, rotated anticlockwise by its angle in degrees, and
        scaled to `face_side`. Several faces share a pass, as a sheet with a row for each face and
        a column for each turn.
        """
        scores = np.full((len(boxes), len(TURNS)), _LEAST_SCORE)
        for start in range(0, len(boxes), _FACES_PER_SHEET):
            some = range(len(boxes))[start : start + _FACES_PER_SHEET]
            tiles = (self._cut_tile(boxes[i], angles[i], face_side)[0] for i in some)
            sheet = np.vstack([np.hstack([_rotate(x, turn) for turn in TURNS]) for x in tiles])
            found, cells = self._detect_in_tiles(sheet, face_side, _LEAST_SCORE)
            np.maximum.at(scores, (start + cells[:, 1], cells[:, 0]), found.scores)
        return scores

    def find_landmarks(
        self, box: Array, angle: float, face_side: int, min_score: float
    ) -> Array | None:
        """Detect a face again, cut out as for `score_turns`. Return its landmarks, or None."""
        tile, back = self._cut_tile(box, angle, face_side)
        found, _ = self._detect_in_tiles(tile, face_side, min_score)
        if not len(found.scores):
            return None
        points = found.landmarks[found.scores.argmax()] @ back[:, :2].T + back[:, 2]
        return _rescale(points, self._fit_size(self.side), self._size)

    def _fit_size(self, side: int) -> Array:
        """Return the width and height that the photograph has at this long side."""
        return np.asarray(np.rint(self._size * (side / self._size.max())).astype(int).clip(1))

    def _cut_tile(self, box: Array, angle: float, face_side: int) -> tuple[Array, Array]:
        """Return a square with the box in its centre, and the matrix back to the shrunk photo."""
        low, high = _rescale(box.reshape(2, 2), self._size, self._fit_size(self.side))
        centre, side = (low + high) / 2, _choose_tile_side(face_side)
        zoom = face_side / (high - low + 1).max()
        matrix: Array = cv2.getRotationMatrix2D(centre.tolist(), angle, zoom)
        matrix[:, 2] += (side - 1) / 2 - centre
        doubled = 2 * matrix + [0, 0, 0.5]  # against aliasing
        tile = _halve(cv2.warpAffine(self._pixels, doubled, (2 * side, 2 * side)))
        return tile, cv2.invertAffineTransform(matrix)

    def _detect_in_tiles(
        self, sheet: Array, face_side: int, min_score: float
    ) -> tuple[Faces, Array]:
        """Return the faces that fill the centre of a tile, and each one's column and row."""
        found, side = self._detect(sheet, min_score), _choose_tile_side(face_side)
        cells, offsets = np.divmod((found.boxes[:, :2] + found.boxes[:, 2:]) / 2, side)
        is_central = (
            (np.hypot(*(offsets - side / 2).T) < 0.3 * face_side)
            & (found.areas > face_side**2 / 4)
            & ((cells >= 0) & (cells * side < sheet.shape[1::-1])).all(axis=1)
        )
        return found.take(is_central), cells[is_central].astype(int)


def _choose_tile_side(face_side: int) -> int:
    return (face_side // STRIDE + 1) * STRIDE


def _rescale(points: Array, old_size: Array, new_size: Array) -> Array:
    """Return where points lie once their image is resized."""
    return np.asarray((points + 0.5) * new_size / old_size - 0.5)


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
