"""Recognising an array that is a single image, and not a stack of inputs."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mxinspect.errors import InputError
from mxinspect.inputs.landmarks import LandmarkUse
from mxinspect.inputs.names import RowNumbers
from mxinspect.inputs.source import Source
from mxinspect.inputs.sources.arrays import ArrayFile
from mxinspect.inputs.sources.memory import HeldArrays
from mxinspect.inputs.types import MAX_PIXELS
from mxinspect.notices import log
from mxinspect.signatures import IMAGE_SIGNATURE_BYTES, has_image_signature
from mxinspect.types import Array


class ImageShape(NamedTuple):
    """The shape of the images that a model takes. A side of 0 is unknown."""

    channels: int
    height: int = 0
    width: int = 0
    choose_landmark_use: Callable[[], LandmarkUse] = LandmarkUse
    """It examines the model, so it is called only for a list that has landmarks."""

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width


class OneImage(Source):
    """A single input, made of all the rows of an array."""

    def __init__(self, lines: Source) -> None:
        self._lines, self.ids = lines, RowNumbers(1)

    def samples(self, rows: Sequence[int]) -> Iterator[Array]:
        return (np.array(list(self._lines.samples(range(len(self._lines))))) for _ in rows)

    def paths(self) -> list[Path]:
        return self._lines.paths()

    def sample_content(self) -> Iterator[bytes]:
        return self._lines.sample_content()


def merge_if_one_image(source: Source, taken: ImageShape | None) -> Source:
    """Return the source, or a OneImage if its rows are only the lines or planes of one image."""
    if taken is None or not isinstance(source, ArrayFile | HeldArrays) or not len(source):
        return source
    first = next(source.samples([0]))
    if not isinstance(first, np.ndarray) or not _is_one_image(len(source), first, taken):
        return source
    where = source.path.name if isinstance(source, ArrayFile) else "The array"
    shape = (len(source), *first.shape)
    if len(source) * first.size > 4 * MAX_PIXELS or _is_flattened(shape, taken):
        raise InputError(
            f"{where} has the shape {shape}, which is not that of a stack of images. "
            "Reshape it to (N, height, width) or (N, height, width, channels)."
        )
    log.warning("%s has the shape %s, so it is read as one image.", where, shape)
    return OneImage(source)


def _is_one_image(count: int, first: Array, taken: ImageShape) -> bool:
    """Return whether `count` rows like `first` are the lines or colour planes of one image."""
    is_bytes = first.dtype == np.uint8
    if first.ndim == 1:  # unless it is an encoded image
        return is_bytes and not has_image_signature(first[:IMAGE_SIGNATURE_BYTES].tobytes())
    if first.ndim != 2:
        return False
    has_planes = count == taken.channels > 1
    if not is_bytes:
        return has_planes or first.shape[1] == taken.channels > 1
    return has_planes or (first.shape[1] in (1, 3, 4) and first.shape != taken.size)


def _is_flattened(shape: tuple[int, ...], taken: ImageShape) -> bool:
    """Return whether each row looks like a flattened image, as in (N, 784) for 28×28."""
    area = taken.height * taken.width
    return len(shape) == 2 and shape != taken.size and shape[1] in (area, area * taken.channels)
