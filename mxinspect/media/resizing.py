"""From a sample to the pixels that a network takes."""

import cv2

from mxinspect.inputs.batches import Region
from mxinspect.inputs.types import Sample, check_size
from mxinspect.media.decoding import Decoded, decode
from mxinspect.media.preprocess import INTERPOLATIONS
from mxinspect.media.transform import Transform
from mxinspect.types import Array

# Images are decoded side by side, so a pool within each resize would only compete for the CPUs.
cv2.setNumThreads(1)


def crop(sample: Sample, steps: Transform) -> tuple[Array, Region]:
    """uint8, height × width × channels as they are fed, and what that shows. Raises BadSample."""
    return fit(decode_for(sample, steps), steps)


def decode_for(sample: Sample, steps: Transform) -> Decoded:
    needed = steps.resize or (None if steps.native else max(steps.height, steps.width))
    least = needed if steps.fast_decode else None
    return decode(sample, steps.channels == 1, steps.exif, steps.channels == 4, least)


def fit(decoded: Decoded, steps: Transform) -> tuple[Array, Region]:
    """`crop`, for an image that is already decoded."""
    image = decoded.pixels
    height, width = decoded.size  # so that a reduced image is framed as the whole one is
    region = Region(0, 0, width, height)
    if steps.resize:
        rows, columns = steps.resized(height, width)
        check_size(rows * columns)  # a thin strip grows without bound
        image = _resized(image, rows, columns, steps)
        if not steps.native:
            left, top, wide, high = _centre(rows, columns, steps)
            image = image[top : top + high, left : left + wide]
            across, down = width / columns, height / rows
            region = Region(left * across, top * down, wide * across, high * down)
    if not steps.native:
        image = _resized(image, steps.height, steps.width, steps)
    if steps.channels == 1:
        return image[..., None], region
    if image.ndim == 2:
        return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB), region
    swap = cv2.COLOR_BGRA2RGBA if steps.channels == 4 else cv2.COLOR_BGR2RGB
    return image if decoded.is_bgr == steps.bgr else cv2.cvtColor(image, swap), region


def _resized(image: Array, height: int, width: int, steps: Transform) -> Array:
    if image.shape[:2] == (height, width):
        return image
    method = INTERPOLATIONS.index(steps.interpolation)
    return cv2.resize(image, (width, height), interpolation=method)


def _centre(rows: int, columns: int, steps: Transform) -> tuple[int, int, int, int]:
    """As in MXNet, a window that does not fit shrinks and keeps its proportions."""
    height, width = float(steps.height), float(steps.width)
    if height > rows:
        height, width = rows, width * rows / height
    if width > columns:
        height, width = height * columns / width, columns
    height, width = max(1, int(height)), max(1, int(width))
    return (columns - width) // 2, (rows - height) // 2, width, height
