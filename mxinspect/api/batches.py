"""`Batch` and `Embeddings`: the results of an Extractor."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mxinspect.errors import abridge
from mxinspect.inputs.batches import DETAILS, RowBatch, concatenate, with_row_ids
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
    """An array for each layer, with one row per id. The row of a failed input is NaN."""
    failures: dict[int, Reason]
    """Why inputs failed, keyed by their positions."""
    boxes: Array | None = None
    """For faces: x1, y1, x2, y2 in the image's pixels, after any EXIF orientation."""
    landmarks: Array | None = None
    scores: Array | None = None
    times: Array | None = None
    """For video: each row's start and end in seconds."""
    inputs: dict[int, str] = field(default_factory=dict)
    """The id of every input by its position, including inputs that gave no row."""
    without_faces: list[int] = field(default_factory=list)
    """The positions of the inputs that were read successfully and contain no face."""


class LayerArrays(Arrays):
    """A dict of arrays by full layer name, which also accepts short names such as `fc7`."""

    def __init__(self, arrays: Arrays, aliases: Mapping[str, str]) -> None:
        super().__init__(arrays)
        self._aliases = aliases

    def __missing__(self, layer: str) -> Array:
        """Look up a layer by an alias, such as its short name, or raise KeyError."""
        if layer not in self:
            raise KeyError(f"{layer} was not computed. The layers are {abridge(self)}.")
        return self[self._aliases[layer]]

    def __contains__(self, layer: Any) -> bool:
        return any(map(super().__contains__, (layer, self._aliases.get(layer))))

    def get(self, layer: str, default: Any = None) -> Any:
        return self[layer] if layer in self else default  # noqa: SIM401 (this is that method)


class Embeddings(LayerArrays):
    """A dict with the rows of each layer. It also has the attributes of a Batch, such as `ids`."""

    def __init__(self, whole: Batch, aliases: Mapping[str, str]) -> None:
        super().__init__(whole.features, aliases)
        self.ids, self.rows, self.inputs = whole.ids, whole.rows, whole.inputs
        self.failures, self.without_faces = whole.failures, whole.without_faces
        self.boxes, self.landmarks = whole.boxes, whole.landmarks
        self.scores, self.times = whole.scores, whole.times


def make_batches(computed: Iterable[RowBatch]) -> Iterator[Batch]:
    """Convert a run's RowBatches to the public type, and warn of each input that failed."""
    last_owner: list[int] = []  # a video may have had its faces in an earlier batch
    for found, ids in with_row_ids(computed):
        outcome = "" if found.details else "; its row is NaN"
        for position, reason in found.failures.items():
            log.warning("Input %s failed (%s)%s.", found.inputs[position], reason, outcome)
        without_faces = []
        if "boxes" in found.details:
            rowless = found.inputs.keys() - {*last_owner, *found.owners, *found.failures}
            without_faces = sorted(x for x in rowless if found.span_of(x).is_last)
            last_owner = found.owners[-1:] or last_owner
        yield Batch(
            found.owners if found.details else list(found.inputs),
            ids,
            found.padded_features(),
            found.failures,
            inputs=found.inputs,
            without_faces=without_faces,
            **found.details,
        )


def regroup_batches(batches: Iterable[Batch], size: int) -> Iterator[Batch]:
    """Yield the same rows in batches of `size`, however they were computed."""
    held: list[Batch] = []
    room = size
    for batch in batches:
        while len(batch.rows) >= room:
            yield join_batches([*held, _slice_batch(batch, slice(room))])
            batch, held, room = _slice_batch(batch, slice(room, None)), [], size
        if batch.rows:
            held.append(batch)
            room -= len(batch.rows)
    if held:
        yield join_batches(held)


def _slice_batch(batch: Batch, span: slice) -> Batch:
    rows = batch.rows[span]
    features = {name: array[span] for name, array in batch.features.items()}
    failures = {row: batch.failures[row] for row in rows if row in batch.failures}
    inputs = {row: batch.inputs[row] for row in rows}
    return Batch(rows, batch.ids[span], features, failures, inputs=inputs)


def join_batches(parts: Sequence[Batch]) -> Batch:
    """Join consecutive batches into one."""
    names = [name for name in DETAILS if getattr(parts[0], name) is not None]
    return Batch(
        [row for part in parts for row in part.rows],
        [name for part in parts for name in part.ids],
        concatenate([part.features for part in parts]),
        {row: reason for part in parts for row, reason in part.failures.items()},
        inputs={row: name for part in parts for row, name in part.inputs.items()},
        without_faces=[position for part in parts for position in part.without_faces],
        **concatenate([{name: getattr(part, name) for name in names} for part in parts]),
    )
