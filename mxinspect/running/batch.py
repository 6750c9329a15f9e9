"""`Batch`: the results for some of the inputs."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mxinspect.inputs.batches import Rows, Span, concatenate
from mxinspect.inputs.input_warnings import BEHIND_FAILURES, InputWarning
from mxinspect.inputs.types import Reason
from mxinspect.notices import log
from mxinspect.types import Array, Arrays


@dataclass(frozen=True)
class Batch:
    """Consecutive results, in input order.

    With faces or video an input has any number of rows, and one that failed has none.
    """

    rows: list[int]
    """For each row, the position of its input among all the inputs."""
    ids: list[str]
    features: Arrays
    """By layer, one row per id. The row of an input that failed is NaN."""
    failures: dict[int, Reason]
    """Why inputs failed, keyed by their positions."""
    boxes: Array | None = None
    """For faces: x1, y1, x2, y2 in the upright image's pixels."""
    landmarks: Array | None = None
    scores: Array | None = None
    times: Array | None = None
    """For video: each row's start and end in seconds."""


class ByLayer(Arrays):
    """Arrays by full output name. A layer's short name, or the one asked for, finds it too."""

    def __init__(self, arrays: Arrays, aliases: Mapping[str, str]) -> None:
        super().__init__(arrays)
        self._aliases = aliases

    def __missing__(self, layer: str) -> Array:
        if layer not in self:
            raise KeyError(layer)
        return self[self._aliases[layer]]

    def __contains__(self, layer: Any) -> bool:
        return any(map(super().__contains__, (layer, self._aliases.get(layer))))

    def get(self, layer: str, default: Any = None) -> Any:
        return self[layer] if layer in self else default  # noqa: SIM401 (this is that method)


def watched(batches: Iterable[Rows]) -> Iterator[Rows]:
    """The same batches, with one warning for each doubt and each layer that makes NaN."""
    warned: set[str] = set()
    counts, examples = Counter[InputWarning](), dict[InputWarning, str]()
    try:
        for batch in batches:
            explained = {
                p: BEHIND_FAILURES[r] for p, r in batch.failures.items() if r in BEHIND_FAILURES
            }
            for position, doubt in (batch.doubts | explained).items():
                counts[doubt] += not batch.spans.get(position, Span()).since  # a video counts once
                examples.setdefault(doubt, batch.inputs[position])
            for layer in batch.features:
                if layer not in warned and (name := _first_spoilt(batch, layer)) is not None:
                    warned.add(layer)
                    found = f"{layer} is NaN or infinite for {name!r}"
                    log.warning("%s. `mxinspect params` checks the weights.", found)
            yield batch
    finally:
        for doubt, count in counts.items():
            finding, remedy = doubt.value
            which = f"{count:,} inputs, such as" if count > 1 else "input"
            log.warning("%s (%s %r). %s", finding, which, examples[doubt], remedy)


def _first_spoilt(batch: Rows, layer: str) -> str | None:
    """The id of the first finite input whose row is not."""
    finite = np.isfinite(batch.features[layer])
    for row in () if finite.all() else np.flatnonzero(~finite.reshape(len(finite), -1).all(1)):
        if batch.doubts.get(batch.owners[row]) is not InputWarning.NOT_FINITE:
            return batch.inputs[batch.owners[row]]
    return None


def numbered(found: Iterable[Rows]) -> Iterator[Batch]:
    """For inputs that give any number of rows, whose ids end in #0, #1 and so on."""
    owner, numbers = -1, itertools.count()
    for rows in found:
        ids = []
        for position in rows.owners:
            if position != owner:
                owner, numbers = position, itertools.count()
            ids.append(f"{rows.inputs[position]}#{next(numbers)}")
        assert rows.details is not None
        details = {name: rows.details[name].copy() for name in rows.details.dtype.names or ()}
        yield Batch(rows.owners, ids, rows.features, rows.failures, **details)


def regrouped(batches: Iterable[Batch], size: int) -> Iterator[Batch]:
    """The same rows in batches of `size`, however they were computed. The last may be smaller."""
    held: list[Batch] = []
    room = size
    for batch in batches:
        while len(batch.rows) >= room:
            yield _joined([*held, _part(batch, slice(room))])
            batch, held, room = _part(batch, slice(room, None)), [], size
        if batch.rows:
            held.append(batch)
            room -= len(batch.rows)
    if held:
        yield _joined(held)


def _part(batch: Batch, span: slice) -> Batch:
    rows = batch.rows[span]
    features = {name: array[span] for name, array in batch.features.items()}
    failures = {row: batch.failures[row] for row in rows if row in batch.failures}
    return Batch(rows, batch.ids[span], features, failures)


def _joined(parts: Sequence[Batch]) -> Batch:
    return Batch(
        [row for part in parts for row in part.rows],
        [name for part in parts for name in part.ids],
        concatenate([part.features for part in parts]),
        {row: reason for part in parts for row, reason in part.failures.items()},
    )
