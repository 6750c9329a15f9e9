"""What a source yields, and why a sample can fail."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import Any, NoReturn, TypeAlias

import numpy as np

from mxinspect.errors import InputError, abridge
from mxinspect.types import Array, Arrays

Sample: TypeAlias = Any
"""A path, bytes, `Encoded`, a PIL image, an array, or arrays by name. Cheap until decoded."""

MAX_PIXELS = 2**27
MAX_BYTES = 2**30
"""The limits on one image, decoded and encoded. Both are checked before memory is spent."""


class Reason(IntEnum):
    """Why a row failed. The numbers are stored in output files, so they never change."""

    NONE = 0
    MISSING = 1
    UNREADABLE = 2
    TRUNCATED = 3
    NOT_AN_IMAGE = 4
    TOO_LARGE = 5
    CORRUPT = 6
    UNSUPPORTED = 7
    TOO_FEW_CHANNELS = 8
    OUT_OF_MEMORY = 9
    HEIC_EXTRA_MISSING = 10
    SIZE_DOES_NOT_FIT = 11
    NOT_A_VIDEO = 12
    VIDEO_AMONG_IMAGES = 13

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


class BadSample(InputError):
    """One input is unusable. Its row is marked as failed and the run goes on."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason = reason


def check_size(pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise BadSample(Reason.TOO_LARGE)


@dataclass(frozen=True, slots=True)
class Encoded:
    """An image inside a container, which the thread that decodes it also fetches."""

    read: Callable[[], bytes]
    is_record: bool = False
    """MXNet's readers ignore the EXIF orientation of records, so models were trained without."""


def known_bad(reason: Reason) -> Encoded:
    """A sample that keeps its row and fails when it is decoded."""
    return Encoded(partial(_fail, reason))


def _fail(reason: Reason) -> NoReturn:
    raise BadSample(reason)


def is_label_name(name: str) -> bool:
    return name.lower().endswith(("label", "labels")) or name == "y"


def sole_array(arrays: Mapping[str, Any]) -> Array | None:
    """The one array that is not a label, if there is just one."""
    others = [array for name, array in arrays.items() if not is_label_name(name)]
    return np.asarray(others[0]) if len(others) == 1 else None


def as_tensors(sample: Sample, names: list[str], takes_images: bool) -> Arrays | None:
    """The arrays to feed as they are, by input name; None if the sample is an image."""
    if isinstance(sample, Mapping):
        # With one input and one array, the array's name does not matter: np.savez says arr_0.
        sole = sole_array(sample) if len(names) == 1 else None
        if sole is None or (names[0] in sample and is_label_name(names[0])):
            arrays = {name: np.asarray(array) for name, array in sample.items()}
            if takes_images and names[0] in arrays and arrays[names[0]].dtype == np.uint8:
                raise InputError(
                    f"The images in {names[0]} come with other arrays ({abridge(arrays)}). "
                    f"Pass them alone, as in FILE:{names[0]}."
                )
            return arrays
        sample = sole
    if isinstance(sample, bytes | str) or not isinstance(sample, np.ndarray | np.generic):
        return None
    return None if takes_images and sample.dtype == np.uint8 else {names[0]: np.asarray(sample)}
