"""Warnings about inputs whose rows may not be what the user expects. Each is reported once."""

from enum import Enum

import numpy as np

from mxinspect.errors import install_hint
from mxinspect.inputs.types import Reason
from mxinspect.spelling import has_option, option
from mxinspect.types import Array

_DARK = 16  # 12-bit values stay below this in the upper byte of 16 bits
_SIMILAR_LEVELS = 8
_SAMPLED_SIDE = 16


class InputWarning(Enum):
    """A problem with an input, which a run reports with its `finding` and its `remedy`."""

    DARK = (
        "A 16-bit image is nearly black, because only its upper 8 bits are kept and it uses 12 "
        "bits or fewer",
        "Rescale such images to 0–255 or 0–65535.",
    )
    INK_IN_ALPHA = (
        "An image is nearly blank, because its picture is in the alpha channel, which is dropped",
        "Flatten such images onto a background colour.",
    )
    PAGES = (
        "Only the first of several pages or frames was read",
        "To get a row for each page, save each one as a separate file.",
    )
    RAW_PIXELS = (
        "An array seems to hold pixels that are not normalised",
        "Only uint8 arrays are preprocessed like images, so pass pixels as uint8 in 0–255.",
    )
    NOT_FINITE = (
        "The input itself holds NaN or infinity",
        "Replace those values with finite numbers.",
    )
    NOT_A_CROP = (
        "A face model takes aligned crops, but it was given whole photographs",
        "Crop and align the faces first.",
    )
    FACE_LEFT_OUT = (
        "A face was left out, because it could not be aligned at any rotation of the image",
        "It may be strongly tilted or partly hidden, or it may not be a face.",
    )
    NEEDS_EVERY = (
        "Videos among images were not read",
        "Pass the videos separately.",
    )
    NEEDS_HEIC = (
        "HEIC cannot be decoded",
        f"To read it, {install_hint('heic')}.",
    )
    NO_MEMORY = (
        "There was not enough memory to decode an image",
        "The file may be intact. Raise the memory limit (see ulimit -v), or run on fewer CPUs.",
    )

    @property
    def finding(self) -> str:
        """What is wrong, as a sentence without its full stop."""
        return self.value[0]

    @property
    def remedy(self) -> str:
        """What to do about it. It names an option where the running command has one that helps."""
        if self is InputWarning.NOT_A_CROP and has_option("--faces"):
            return (
                "To find and align the faces in them, pass a face detector with "
                f"{option('--faces')}."
            )
        if self is InputWarning.NEEDS_EVERY and has_option("--every"):
            return f"To take a frame from them every second, pass {option('--every', 1)}."
        return self.value[1]


WARNINGS_FOR_FAILURES = {
    Reason.HEIC_EXTRA_MISSING: InputWarning.NEEDS_HEIC,
    Reason.VIDEO_AMONG_IMAGES: InputWarning.NEEDS_EVERY,
    Reason.OUT_OF_MEMORY: InputWarning.NO_MEMORY,
}
"""The warning that explains each failure that is not the fault of the file."""


def is_dark(upper_bytes: Array) -> bool:
    """Return whether a 16-bit image is nearly black once only its upper 8 bits are kept."""
    return bool(upper_bytes.max() < _DARK)


def is_mostly_flat(pixels: Array) -> bool:
    """Return whether most of an image has one colour, judged from a few of its pixels."""
    rows, columns = (max(1, side // _SAMPLED_SIDE) for side in pixels.shape[:2])
    seen = np.atleast_3d(pixels[::rows, ::columns])[..., :3].astype(np.int16)
    return bool(_is_similar_colour(seen, np.median(seen, axis=(0, 1))).mean() > 0.5)


def is_ink_in_alpha(rgba: Array) -> bool:
    """Return whether the picture is only in the alpha channel, as all pixels have one colour."""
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
