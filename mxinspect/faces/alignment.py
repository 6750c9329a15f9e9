"""Cutting a face out of a photograph, with its landmarks where insightface's models have them."""

import cv2
import numpy as np

from mxinspect.media.decoding import Decoded
from mxinspect.media.transform import Transform
from mxinspect.types import Array

# Points are x + iy here, so that a rotation with a scale is one multiplication.
_TEMPLATE = np.array(
    [
        38.2946 + 51.6963j,
        73.5318 + 51.5014j,
        56.0252 + 71.7366j,
        41.5493 + 92.3655j,
        70.7299 + 92.2041j,
    ]
)
_TEMPLATE_SIDE = 112


def aligned(photo: Decoded, landmarks: Array, steps: Transform) -> Decoded:
    """A crop of the network's size, black where it leaves the photograph."""
    height, width = steps.height, steps.width
    target = _TEMPLATE * height / _TEMPLATE_SIDE + (width - height) / 2
    points = landmarks.astype(np.float64) @ np.array([1, 1j])
    centred = points - points.mean()
    turn = np.vdot(centred, target) / (np.vdot(centred, centred).real or 1) or 1
    shift = target.mean() - turn * points.mean()

    # OpenCV cannot warp from a side beyond 32,767, so it is shown only the face's surroundings.
    corners = (np.array([0, width, height * 1j, width + height * 1j]) - shift) / turn
    rows, columns = map(_around, (corners.imag, corners.real), photo.pixels.shape[:2])
    shift += turn * complex(columns.start, rows.start)
    matrix = np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])
    crop = cv2.warpAffine(photo.pixels[rows, columns], matrix, (width, height))
    if steps.channels == 1 and crop.ndim == 3:
        crop = cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY if photo.is_bgr else cv2.COLOR_RGB2GRAY)
    return photo._replace(pixels=crop)


def is_plainly_no_crop(image: Decoded, steps: Transform) -> bool:
    """Whether an image is far larger than a face model's input, or larger and lying down."""
    across, down = image.size[1] / steps.width, image.size[0] / steps.height
    return max(across, down) > 5 or across > max(2, 1.25 * down)


def _around(places: Array, size: int) -> slice:
    start = int(np.clip(places.min() - 1, 0, size - 1))
    return slice(start, int(np.clip(places.max() + 3, start + 1, size)))
