"""What flows through a run: an Input gives any number of Pieces, and each Piece gives a row."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mxinspect.inputs.input_warnings import InputWarning
from mxinspect.inputs.stamps import NO_STAMP, Stamp
from mxinspect.inputs.types import Reason, Sample
from mxinspect.types import Array, Arrays, Shape

SECOND = 1_000_000
"""Within a video, times are whole microseconds from its first frame, which compare exactly."""

DETAILS = {
    "boxes": ("<f4", (4,)),
    "landmarks": ("<f4", (5, 2)),
    "scores": ("<f4", ()),
    "times": ("<f8", (2,)),
}
"""What tells apart the rows of an input that gives any number: the type and shape of each."""


def details_dtype(names: Iterable[str]) -> np.dtype[Any]:
    return np.dtype([(name, *DETAILS[name]) for name in names])


class Span(NamedTuple):
    """A stretch of a video, in seconds. It is all of the rows that start within it."""

    since: float = 0
    until: float = math.nan
    """NaN if nothing of the input follows."""

    @property
    def is_last(self) -> bool:
        return math.isnan(self.until)


class Input(NamedTuple):
    position: int
    """Among all the inputs of the run."""
    id: str
    sample: Sample
    span: Span = Span()
    """A video goes through a run in many parts, which share its position."""
    times: tuple[float, float] = (0, 0)
    """When such a part's frames start and end."""
    stamp: Stamp = NO_STAMP
    """As much of it as is known before the sample is read."""


class Region(NamedTuple):
    """A rectangle of an image, in the pixels that it has once it is upright."""

    left: float
    top: float
    width: float
    height: float


class Piece(NamedTuple):
    """What the network is fed for one row, such as a crop."""

    input: Input
    arrays: Arrays
    """By the name of the network's input, without a batch axis."""
    region: Region | None = None
    doubt: InputWarning | None = None
    details: tuple[Any, ...] = ()
    """Those that the run has, in the order of DETAILS."""

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple([array.shape for array in self.arrays.values()])


@dataclass(frozen=True)
class Rows:
    """All that became of some inputs. One that failed has no row, unless it is a torn video."""

    inputs: dict[int, str]
    """Their ids, by ascending position."""
    failures: dict[int, Reason]
    owners: list[int]
    """For each row, the position of its input."""
    regions: list[Region | None]
    features: Arrays
    doubts: dict[int, InputWarning] = field(default_factory=dict)
    """By the position of the input."""
    details: Array | None = None
    """A record for each row, if an input gives any number of them."""
    spans: dict[int, Span] = field(default_factory=dict)
    """Of the inputs that are not here whole."""
    stamps: dict[int, Stamp] = field(default_factory=dict)
    """Of the inputs that were read, if the run is to be stored."""

    @property
    def finished(self) -> int:
        """How many inputs end here."""
        return len(self.inputs) - sum(not span.is_last for span in self.spans.values())

    def per_input(self) -> Arrays:
        """For a run with one row per input: the features, with NaN where an input failed."""
        if not self.failures:
            return self.features
        usable = [position not in self.failures for position in self.inputs]
        filled = {}
        for layer, rows in self.features.items():
            filled[layer] = np.full((len(usable), *rows.shape[1:]), np.nan, rows.dtype)
            filled[layer][usable] = rows
        return filled


def concatenate(parts: Sequence[Arrays]) -> Arrays:
    """The rows of each part in turn."""
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
