"""`Batch`: the results that an Extractor streams."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mxinspect.inputs.batches import concatenate
from mxinspect.inputs.types import Reason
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


class LayerArrays(Arrays):
    """Arrays by full output name. A layer's short name, or the one asked for, finds it too."""

    def __init__(self, arrays: Arrays, aliases: Mapping[str, str]) -> None:
        super().__init__(arrays)
        self._aliases = aliases

    def __missing__(self, layer: str) -> Array:
        """Look up a layer by an alias, such as its short name, or raise KeyError."""
        if layer not in self:
            raise KeyError(layer)
        return self[self._aliases[layer]]

    def __contains__(self, layer: Any) -> bool:
        return any(map(super().__contains__, (layer, self._aliases.get(layer))))

    def get(self, layer: str, default: Any = None) -> Any:
        return self[layer] if layer in self else default  # noqa: SIM401 (this is that method)


def regroup_batches(batches: Iterable[Batch], size: int) -> Iterator[Batch]:
    """Yield the same rows in batches of `size`, however they were computed."""
    held: list[Batch] = []
    room = size
    for batch in batches:
        while len(batch.rows) >= room:
            yield _join_batches([*held, _slice_batch(batch, slice(room))])
            batch, held, room = _slice_batch(batch, slice(room, None)), [], size
        if batch.rows:
            held.append(batch)
            room -= len(batch.rows)
    if held:
        yield _join_batches(held)


def _slice_batch(batch: Batch, span: slice) -> Batch:
    rows = batch.rows[span]
    features = {name: array[span] for name, array in batch.features.items()}
    failures = {row: batch.failures[row] for row in rows if row in batch.failures}
    return Batch(rows, batch.ids[span], features, failures)


def _join_batches(parts: Sequence[Batch]) -> Batch:
    return Batch(
        [row for part in parts for row in part.rows],
        [name for part in parts for name in part.ids],
        concatenate([part.features for part in parts]),
        {row: reason for part in parts for row, reason in part.failures.items()},
    )
