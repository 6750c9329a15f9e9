"""Why an input's row may not be what its owner expects. A run reports each kind once."""

from enum import Enum

import numpy as np

from mxinspect.errors import install_hint
from mxinspect.inputs.types import Reason
from mxinspect.types import Array

_DARK = 16  # 12-bit values stay below this in the upper byte of 16 bits
_SIMILAR_LEVELS = 8
_SAMPLED_SIDE = 16


class InputWarning(Enum):
    """A problem with an input. Each value is a description of it and its remedy."""

    DARK = (
        "Nearly black: 16-bit images keep their upper 8 bits, and these use 12 bits or fewer",
        "Rescale them to 0–255 or 0–65535.",
    )
    INK_IN_ALPHA = (
        "Nearly blank: transparency is dropped, and it is what draws these images",
        "Flatten them onto a background.",
    )
    PAGES = (
        "Only the first of several pages or frames was read",
        "Save each as a file for a row each.",
    )
    RAW_PIXELS = (
        "Not normalised: arrays other than uint8 are fed as they are, and these look like pixels",
        "Pass them as uint8, 0–255, to have them preprocessed like images.",
    )
    NOT_FINITE = (
        "The input itself holds NaN or infinity",
        "Fill in those values.",
    )
    NOT_A_CROP = (
        "A face model takes aligned crops, and these look like whole photographs",
        "--faces DETECTOR finds and aligns the faces in them.",
    )
    FACE_LEFT_OUT = (
        "A face was left out, as it could not be aligned at any quarter turn",
        "It may be tilted far, partly hidden, or no face at all.",
    )
    NEEDS_EVERY = (
        "Videos among images were not read",
        "--every SECONDS takes frames from them.",
    )
    NEEDS_HEIC = (
        "HEIC cannot be decoded",
        f"To read it, {install_hint('heic')}.",
    )
    NO_MEMORY = (
        "Memory ran out in decoding",
        "Raise the limit, as of ulimit -v, or run on fewer CPUs; the files may well be sound.",
    )


WARNINGS_FOR_FAILURES = {
    Reason.HEIC_EXTRA_MISSING: InputWarning.NEEDS_HEIC,
    Reason.VIDEO_AMONG_IMAGES: InputWarning.NEEDS_EVERY,
    Reason.OUT_OF_MEMORY: InputWarning.NO_MEMORY,
}
"""The warning that explains each failure that is not the fault of the file."""


def is_dark(upper_bytes: Array) -> bool:
    """Tell whether a 16-bit image is nearly black once only its upper 8 bits are kept."""
    return bool(upper_bytes.max() < _DARK)


def is_mostly_flat(pixels: Array) -> bool:
    """Tell from a few pixels whether most of an image has one colour, as no photograph has."""
    rows, columns = (max(1, side // _SAMPLED_SIDE) for side in pixels.shape[:2])
    seen = np.atleast_3d(pixels[::rows, ::columns])[..., :3].astype(np.int16)
    return bool(_is_similar_colour(seen, np.median(seen, axis=(0, 1))).mean() > 0.5)


def is_ink_in_alpha(rgba: Array) -> bool:
    """Tell whether only transparency draws the image: its opaque and clear parts are one colour."""
    colours, alpha = rgba[..., :3], rgba[..., 3]
    clear = alpha == (least := alpha.min())
    if least > 127 or clear.all():
        return False
    background = colours[np.unravel_index(clear.argmax(), clear.shape)]
    return bool(_is_similar_colour(colours[~clear].astype(np.int16), background).mean() > 0.5)


def find_tensor_warning(
    tensor: Array, pixel_range: tuple[float, float] | None
) -> InputWarning | None:
    """Return a warning if a tensor is not finite, or looks like pixels that were not normalised.

    `pixel_range` is the range in which images would reach the network, if it takes images.
    """
    if not tensor.size or (tensor.dtype.kind != "f" and not pixel_range):
        return None
    least, most = float(tensor.min()), float(tensor.max())
    if not -np.inf < least <= most < np.inf:
        return InputWarning.NOT_FINITE
    if not pixel_range or not 0 <= least < most <= 255:
        return None
    low, high = pixel_range
    return InputWarning.RAW_PIXELS if most > 1.01 * high or (low < -0.9 and most <= 1) else None


def _is_similar_colour(colours: Array, colour: Array) -> Array:
    return np.asarray(np.abs(colours - colour).max(axis=-1) <= _SIMILAR_LEVELS)
