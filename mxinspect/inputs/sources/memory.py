"""Inputs that the caller passes as Python objects."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from mxinspect.errors import InputError
from mxinspect.inputs.names import Names, RowNumbers
from mxinspect.inputs.source import Source
from mxinspect.inputs.sources.arrays import NUMERIC, count_rows, find_labels, read_rows
from mxinspect.inputs.types import Encoded, ListedFace, Sample
from mxinspect.types import Array

if TYPE_CHECKING:
    from PIL.Image import Image


class HeldArrays(Source):
    """Arrays by input name, whose first axis counts the inputs."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self._arrays = {name: as_array(array) for name, array in arrays.items()}
        self.ids = RowNumbers(count_rows(self._arrays, "The input"))
        self.labels = find_labels(self._arrays)

    def samples(self, rows: Sequence[int]) -> Iterator[Sample]:
        return read_rows(self._arrays, rows)

    def sample_content(self) -> Iterator[bytes]:
        return content_of(self._arrays)


class HeldSamples(Source):
    """Encoded images, PIL images, arrays or dicts of arrays, numbered from `first_row`."""

    def __init__(self, samples: list[Sample], first_row: int) -> None:
        self._samples = samples
        self.ids = Names(map(str, range(first_row, first_row + len(samples))))

    def samples(self, rows: Sequence[int]) -> Iterator[Sample]:
        return (self._samples[row] for row in rows)

    def sample_content(self) -> Iterator[bytes]:
        for sample in self._samples:
            yield from content_of(sample)


def is_pil_image(value: object) -> TypeGuard["Image"]:
    """Return whether a value is a PIL image, without importing Pillow."""
    return hasattr(value, "getbands")


def is_array(value: object) -> bool:
    """Return whether a value is a numeric array of NumPy, PyTorch, MXNet or a similar library."""
    if hasattr(value, "asnumpy"):
        return True
    kind = getattr(getattr(value, "dtype", None), "kind", "f")
    return hasattr(value, "__array__") and hasattr(value, "shape") and kind in NUMERIC


def as_array(
    value: Any, accepted: str = "paths, encoded images, PIL images or numeric arrays"
) -> Array:
    """Convert another library's array, or nested lists, to a numeric NumPy array.

    `accepted` lists what the caller may pass instead, for the error message.
    """
    try:
        array = np.asarray(value.asnumpy() if hasattr(value, "asnumpy") else value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot use this {type(value).__name__} as an array ({error}). Pass {accepted}."
        ) from None
    if array.dtype.kind not in NUMERIC:
        raise InputError(
            f"Cannot use this {type(value).__name__} as an input: it does not hold real numbers. "
            f"Pass {accepted}."
        )
    return array


def as_sample(value: Any) -> Sample:
    """Convert what a caller passes for one input, other than a path, to a Sample."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, Mapping):
        return {name: as_array(array) for name, array in value.items()}
    return value if is_pil_image(value) else as_array(value)


def copy_if_reusable(sample: Sample) -> Sample:
    """Copy a sample that its iterator may overwrite next, as readers of video frames do."""
    if isinstance(sample, dict):
        return {name: array.copy() for name, array in sample.items()}
    is_animated = getattr(sample, "is_animated", False)
    if isinstance(sample, np.ndarray) or (is_animated and is_pil_image(sample)):
        return sample.copy()
    return sample


def content_of(sample: Sample) -> Iterator[bytes]:
    """Yield the bytes from which the checksum of a sample in memory is computed."""
    match sample:
        case bytes():
            yield b"%d" % len(sample)
            yield sample
        case dict():
            for name in sorted(sample):
                yield name.encode()
                yield from content_of(sample[name])
        case np.ndarray():
            yield repr((sample.dtype.str, sample.shape)).encode()
            rows = np.atleast_1d(sample)
            for part in np.array_split(rows, max(1, min(len(rows), rows.nbytes >> 22))):
                yield part.tobytes()
        case str() | Path() | Encoded() | ListedFace():
            raise TypeError(f"{sample} is not held in memory.")
        case _:
            try:
                yield repr((sample.mode, sample.size, sample.getpalette())).encode()
                yield sample.tobytes()
            except (OSError, ValueError):  # it fails again when it is decoded, and keeps its row
                yield b"unreadable"
