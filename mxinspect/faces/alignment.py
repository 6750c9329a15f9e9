"""Cutting a face out of a photograph, with its landmarks where insightface's models have them."""

import cv2
import numpy as np

from mxinspect.inputs.landmarks import FACE_TEMPLATE, TEMPLATE_SIDE
from mxinspect.media.decoding import Decoded
from mxinspect.media.transform import Transform
from mxinspect.types import Array

# Points are x + iy here, so that a rotation with a scale is one multiplication.


def align_face(photo: Decoded, landmarks: Array, transform: Transform) -> Decoded:
    """Return a face as an aligned crop of the network's size, black outside the photograph."""
    height, width = transform.height, transform.width
    rotation, shift = _fit_to_template(landmarks, transform)

    # OpenCV cannot warp from a side beyond 32,767, so it is shown only the face's surroundings.
    corners = (np.array([0, width, height * 1j, width + height * 1j]) - shift) / rotation
    rows, columns = map(_make_bounding_slice, (corners.imag, corners.real), photo.pixels.shape[:2])
    shift += rotation * complex(columns.start, rows.start)
    matrix = np.array(
        [[rotation.real, -rotation.imag, shift.real], [rotation.imag, rotation.real, shift.imag]]
    )
    crop = cv2.warpAffine(photo.pixels[rows, columns], matrix, (width, height))
    if transform.channels == 1 and crop.ndim == 3:
        crop = cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY if photo.is_bgr else cv2.COLOR_RGB2GRAY)
    return photo._replace(pixels=crop)


def find_crop_placement(landmarks: Array, transform: Transform) -> Array:
    """Return the 2×3 matrix that maps a crop's coordinates, from 0 to 1, to the photo's pixels."""
    rotation, shift = _fit_to_template(landmarks, transform)
    # The fit counts from the centre of the first pixel, and the result from its corner.
    half = 0.5 + 0.5j
    columns = np.array([transform.width, transform.height * 1j, -half - shift]) / rotation
    columns[2] += half
    return np.array([columns.real, columns.imag])


def is_whole_photo(image: Decoded, transform: Transform) -> bool:
    """Return whether an image is too large or too wide to be an aligned face for this model."""
    height, width = image.size
    across, down = width / transform.width, height / transform.height
    return across > 5 or down > 5 or (across > 2 and across > 1.25 * down)


def _fit_to_template(landmarks: Array, transform: Transform) -> tuple[complex, complex]:
    """Return the scaled rotation and the shift that move landmarks closest to the template."""
    height, width = transform.height, transform.width
    target = FACE_TEMPLATE * height / TEMPLATE_SIDE + (width - height) / 2
    points = landmarks.astype(np.float64) @ np.array([1, 1j])
    centred = points - points.mean()
    rotation = np.vdot(centred, target) / (np.vdot(centred, centred).real or 1) or 1
    return rotation, target.mean() - rotation * points.mean()


def _make_bounding_slice(places: Array, size: int) -> slice:
    start = int(np.clip(places.min() - 1, 0, size - 1))
    return slice(start, int(np.clip(places.max() + 3, start + 1, size)))
