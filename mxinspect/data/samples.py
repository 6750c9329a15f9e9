"""What a source yields, and why a sample can fail."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mxinspect.errors import InputError
from mxinspect.types import Arrays

Sample: TypeAlias = Any
"""A path, encoded bytes, a PIL image, an array, or arrays by input name. Cheap until decoded."""


class Item(NamedTuple):
    row: int
    id: str
    sample: Sample


class Reason(IntEnum):
    """Why a row failed. The numbers are stored in output files, so they never change."""

    NONE = 0
    MISSING = 1
    UNREADABLE = 2
    TRUNCATED = 3
    NOT_AN_IMAGE = 4
    TOO_LARGE = 5

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


class BadSample(InputError):
    """One input is unusable. Its row is marked as failed and the run goes on."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason = reason


def as_tensors(sample: Sample, names: list[str], takes_images: bool) -> Arrays | None:
    """The arrays to feed as they are, by input name; None if the sample is an image."""
    if isinstance(sample, Mapping):
        return {name: np.asarray(array) for name, array in sample.items()}
    if isinstance(sample, np.ndarray | np.generic) and not (
        takes_images and sample.dtype == np.uint8
    ):
        return {names[0]: np.asarray(sample)}
    return None
