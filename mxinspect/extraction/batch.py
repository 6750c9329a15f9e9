"""`Batch`: the results for some of the inputs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mxinspect.data.samples import Reason
from mxinspect.notices import log
from mxinspect.types import Arrays


@dataclass(frozen=True)
class Batch:
    """Consecutive results, in input order."""

    rows: list[int]
    """The position of each input among all the inputs."""
    ids: list[str]
    features: Arrays
    """By layer, one row per id. The row of an input that failed is NaN."""
    failures: dict[int, Reason]
    """Why inputs failed, keyed by the numbers in `rows`."""


def watched(batches: Iterable[Batch]) -> Iterator[Batch]:
    """The same batches, with a warning for each layer that turns a usable input into NaN."""
    warned = set()
    for batch in batches:
        for layer, features in batch.features.items():
            if layer in warned or np.isfinite(features).all():
                continue
            for row, name, values in zip(batch.rows, batch.ids, features, strict=True):
                if row not in batch.failures and not np.isfinite(values).all():
                    warned.add(layer)
                    log.warning(
                        "%s is NaN or infinite for %r. `mxinspect params` checks the weights.",
                        layer,
                        name,
                    )
                    break
        yield batch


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
    if len(parts) == 1:
        return parts[0]
    return Batch(
        [row for part in parts for row in part.rows],
        [name for part in parts for name in part.ids],
        {name: np.concatenate([p.features[name] for p in parts]) for name in parts[0].features},
        {row: reason for part in parts for row, reason in part.failures.items()},
    )
