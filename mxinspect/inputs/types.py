"""`Input` and the kinds of `Sample` that it can hold, and the reasons why one can fail."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, Union

import numpy as np

from mxinspect.errors import InputError, abridge
from mxinspect.inputs.stamps import Stamp
from mxinspect.types import Array, Arrays

if TYPE_CHECKING:
    from PIL.Image import Image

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
    NOT_FINITE = 14
    VALUE_DOES_NOT_FIT_INPUT_TYPE = 15
    NO_LANDMARKS = 16
    LANDMARKS_FORM_NO_FACE = 17
    LANDMARKS_OUTSIDE_IMAGE = 18

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


class BadSample(InputError):
    """One input is unusable. Its row is marked as failed and the run goes on."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason = reason


def check_size(pixels: int) -> None:
    """Raise BadSample if an image has more pixels than the limit."""
    if pixels > MAX_PIXELS:
        raise BadSample(Reason.TOO_LARGE)


def failure_to_read(error: OSError | MemoryError) -> BadSample:
    """Return the BadSample to raise for an error that came from reading an input."""
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return BadSample(Reason.MISSING)
    return BadSample(Reason.UNREADABLE if isinstance(error, OSError) else Reason.OUT_OF_MEMORY)


@dataclass(slots=True)
class Encoded:
    """An image inside a container. It is read by the thread or process that decodes it."""

    reader: Callable[..., bytes]
    arguments: tuple[Any, ...] = ()
    is_record: bool = False
    """MXNet's readers ignore the EXIF orientation of records, so models were trained without."""

    def read(self) -> bytes:
        return self.reader(*self.arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle quickly, as an Input does."""
        return Encoded, (self.reader, self.arguments, self.is_record)


@dataclass(frozen=True, slots=True, eq=False)
class ListedFace:
    """An image, with the landmarks that a list gives for a face in it."""

    image: "Sample"
    landmarks: Array | None
    """The x and y of five points, in pixels. None if the list says that the image is aligned."""


Sample: TypeAlias = Union[str, Path, bytes, Encoded, ListedFace, "Image", Array, Arrays]
"""The data of one input, not yet decoded.

Text is the absolute path of a file: a Path takes several microseconds to make and to pickle. An
array may be an image, an encoded one or a tensor.
"""

_ENCODED = str, Path, bytes, Encoded, ListedFace


@dataclass(slots=True)
class Input:
    """One of the inputs of a run."""

    position: int
    """Its index among all the inputs of the run."""
    id: str
    sample: Sample
    stamp: Stamp | None = None
    """None unless the run is stored. The checksum is added when the sample is read."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle several times as fast as by default, which counts for small images."""
        return Input, (self.position, self.id, self.sample, self.stamp)


def known_bad(reason: Reason) -> Encoded:
    """Return a sample that keeps its row, and fails for this reason when it is read."""
    return Encoded(_raise_bad_sample, (reason,))


def _raise_bad_sample(reason: Reason) -> NoReturn:
    raise BadSample(reason)


def get_held_bytes(sample: Sample) -> bytes:
    """Return the encoded image that a sample holds in memory, or else no bytes."""
    if isinstance(sample, Encoded) and sample.reader is bytes:
        return sample.read()
    return sample if isinstance(sample, bytes) else b""


def is_encoded(sample: Sample) -> bool:
    """Return whether an image sample still needs to be decoded."""
    return isinstance(sample, _ENCODED) or (isinstance(sample, np.ndarray) and sample.ndim == 1)


def is_label_name(name: str) -> bool:
    return name.lower().endswith(("label", "labels")) or name == "y"


def sole_array(arrays: Mapping[str, Array]) -> Array | None:
    """Return the one array that is not a label, or None unless there is exactly one."""
    others = [array for name, array in arrays.items() if not is_label_name(name)]
    return others[0] if len(others) == 1 else None


def as_tensors(sample: Sample, names: list[str], takes_images: bool) -> Arrays | None:
    """Return the sample as arrays for the network's input `names`, or None if it is an image."""
    if isinstance(sample, dict):
        # With one input and one array, the array's name does not matter: np.savez says arr_0.
        sole = sole_array(sample) if len(names) == 1 else None
        if sole is None or (names[0] in sample and is_label_name(names[0])):
            if takes_images and names[0] in sample and sample[names[0]].dtype == np.uint8:
                raise InputError(
                    f"The array {names[0]} holds images, which cannot be fed together with other "
                    f"arrays ({abridge(sample)}). Select only the images, as in FILE:{names[0]}."
                )
            # An output of `extract` keeps its layers in this group, and they may be inputs too.
            return {name.removeprefix("features/"): x for name, x in sample.items()} | sample
        sample = sole
    if not isinstance(sample, np.ndarray) or (takes_images and sample.dtype == np.uint8):
        return None
    return {names[0]: sample}
