"""`RowBatch`: the results that flow out of a run, and the ids of their rows."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

import numpy as np

from mxinspect.inputs.input_warnings import InputWarning
from mxinspect.inputs.stamps import Stamp
from mxinspect.inputs.types import Reason
from mxinspect.types import Array, Arrays

DETAILS = {
    "boxes": np.dtype(("<f4", (4,))),
    "landmarks": np.dtype(("<f4", (5, 2))),
    "scores": np.dtype("<f4"),
    "times": np.dtype(("<f8", (2,))),
}
"""The columns that describe the rows of faces and video, with the type of one row's value."""


class Span(NamedTuple):
    """A time range of a video, in seconds. It covers all the rows that start within it."""

    since: float = 0
    until: float = math.nan
    """NaN if the input ends here."""

    @property
    def is_last(self) -> bool:
        return math.isnan(self.until)


class Region(NamedTuple):
    """A rectangle of an image, in the pixels that it has once it is upright."""

    left: float
    top: float
    width: float
    height: float


@dataclass
class RowBatch:
    """The rows that some inputs gave, and what else happened to those inputs.

    An input that failed has no row, except that a damaged video keeps the rows before the damage.
    """

    # These are keyed by the position of an input, in ascending order.
    inputs: dict[int, str] = field(default_factory=dict)
    """The id of every input."""
    failures: dict[int, Reason] = field(default_factory=dict)
    warnings: dict[int, InputWarning] = field(default_factory=dict)
    stamps: dict[int, Stamp] = field(default_factory=dict)
    """Only a run that is stored has them."""
    spans: dict[int, Span] = field(default_factory=dict)
    """The part of each video that this batch covers."""

    # These have an entry for each row.
    owners: list[int] = field(default_factory=list)
    """The position of the input that gave the row."""
    regions: list[Region | None] = field(default_factory=list)
    """The part of the image that was fed."""
    features: Arrays = field(default_factory=dict)
    """The values of each layer."""
    details: Arrays = field(default_factory=dict)
    """The columns of DETAILS that the run has. There are none if each input gives one row."""

    @classmethod
    def join(cls, batches: Sequence["RowBatch"]) -> "RowBatch":
        if len(batches) == 1:
            return batches[0]
        whole = cls(
            features=concatenate([batch.features for batch in batches]),
            details=concatenate([batch.details for batch in batches]),
        )
        for batch in batches:
            whole.inputs |= batch.inputs
            whole.failures |= batch.failures
            whole.warnings |= batch.warnings
            whole.stamps |= batch.stamps
            whole.owners += batch.owners
            whole.regions += batch.regions
            for position, span in batch.spans.items():
                whole.extend_span(position, span)
        return whole

    def extend_span(self, position: int, span: Span) -> None:
        """Record that the batch also covers this next time range of a video."""
        self.spans[position] = Span(self.spans.get(position, span).since, span.until)

    def span_of(self, position: int) -> Span:
        """Return the part of an input that the batch covers, which is all unless it is a video."""
        return self.spans.get(position, Span())

    def select(self, position: int) -> "RowBatch":
        """Return a batch with the rows and the failure of just one input."""
        rows = slice(bisect_left(self.owners, position), bisect_right(self.owners, position))
        return RowBatch(
            {position: self.inputs[position]},
            {position: self.failures[position]} if position in self.failures else {},
            owners=self.owners[rows],
            regions=self.regions[rows],
            features={name: values[rows] for name, values in self.features.items()},
            details={name: values[rows] for name, values in self.details.items()},
        )

    def keep_rows(self, keep: Array) -> None:
        """Drop the rows for which `keep` is false."""
        self.owners = list(compress(self.owners, keep))
        self.regions = list(compress(self.regions, keep))
        self.features = {name: values[keep] for name, values in self.features.items()}
        self.details = {name: values[keep] for name, values in self.details.items()}

    def remove_input(self, position: int) -> None:
        self.keep_rows(np.array(self.owners) != position)
        for by_position in (self.inputs, self.failures, self.warnings, self.stamps, self.spans):
            by_position.pop(position, None)

    def count_finished(self) -> int:
        """Return the number of inputs that end in this batch."""
        return len(self.inputs) - sum(not span.is_last for span in self.spans.values())

    def padded_features(self) -> Arrays:
        """Return the features with a row of NaN for each failed input, unless there are details."""
        if self.details or not self.failures:
            return self.features
        usable = [position not in self.failures for position in self.inputs]
        padded = {}
        for layer, rows in self.features.items():
            padded[layer] = np.full((len(usable), *rows.shape[1:]), np.nan, rows.dtype)
            padded[layer][usable] = rows
        return padded


def concatenate(parts: Sequence[Arrays]) -> Arrays:
    """Join the arrays of the same name along their first axis."""
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def end_failed_videos(batches: Iterable[RowBatch]) -> Iterator[RowBatch]:
    """Pass consecutive batches on, but end each video in the batch in which it first fails.

    Otherwise its later frames would mark it as done, although some of its rows are missing.
    """
    ended = None
    for batch in batches:
        if ended is not None and ended in batch.inputs:
            batch.remove_input(ended)
        for position in batch.failures.keys() & batch.spans.keys():
            if not batch.spans[position].is_last:
                batch.spans[position], ended = Span(batch.spans[position].since), position
        if batch.inputs:
            yield batch


def make_row_id(input_id: str, number: int) -> str:
    """Return the id of an input's row `number`, for inputs that give any number of rows."""
    return f"{input_id}#{number}"


def strip_row_number(row_id: str) -> str:
    """Return the id of the input, given an id from `make_row_id`."""
    return row_id.rpartition("#")[0]


def with_row_ids(batches: Iterable[RowBatch]) -> Iterator[tuple[RowBatch, list[str]]]:
    """Yield each of these consecutive batches with the ids of its `padded_features`."""
    last_owner, number = -1, 0
    for batch in batches:
        if not batch.details:
            yield batch, list(batch.inputs.values())
            continue
        ids = []
        for owner in batch.owners:
            number = number + 1 if owner == last_owner else 0
            last_owner = owner
            ids.append(make_row_id(batch.inputs[owner], number))
        yield batch, ids
