"""What differs between the rows of two feature files."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from mxinspect.errors import LayerError, OutputError, abridge
from mxinspect.inspection.diff import ActivationChange, AnswerChange, Diff
from mxinspect.inspection.distance import Distance
from mxinspect.store.reader import RowReader
from mxinspect.store.record import Status, read_rows
from mxinspect.text import format_count
from mxinspect.types import Array

_BLOCK_VALUES = 2**20


def compare_feature_files(old: RowReader, new: RowReader) -> Diff:
    """Compare the finished rows that have the same id, in each layer that both files hold."""
    layers = _match_layers(old, new)
    before, after = _number_rows(old), _number_rows(new)
    if not (shared := [key for key in before if key in after]):
        examples = " and ".join(repr(next(iter(x), ("",))[0]) for x in (before, after))
        raise OutputError(
            f"{old.path} and {new.path} cannot be compared, because their finished rows have no "
            f"id in common. Their first ids are {examples}."
        )
    places = [np.array([rows[key] for key in shared]) for rows in (before, after)]
    activations, changed = [], dict[str, float]()
    for name, other in layers.items():
        total = Distance()
        rows = _read_in_order(old, name, places[0]), _read_in_order(new, other, places[1])
        for (row_id, _), distance in zip(shared, map(Distance.measure, *rows), strict=True):
            total += distance
            if distance.diverges:
                changed[row_id] = min(distance.cosine, changed.get(row_id, 1))
        activations.append(ActivationChange(name, other, total.error, total.cosine, total.diverges))
    return Diff(
        None,
        None,
        0,
        activations=activations,
        answers=sorted((AnswerChange(*x) for x in changed.items()), key=lambda x: x.cosine),
        compared_inputs=len(shared),
        removed_rows=[key[0] for key in before if key not in after],
        added_rows=[key[0] for key in after if key not in before],
        notes=[f"Between the runs, {x}." for x in old.info.list_differences(new.info)],
    )


def _match_layers(old: RowReader, new: RowReader) -> dict[str, str]:
    """Match layers by name, or the only layer of each file whatever its name."""
    first, second = old.info.layers, new.info.layers
    pairs = {name: name for name in first if name in second}
    if len(first) == len(second) == 1:
        pairs = {first[0]: second[0]}
    if not pairs:
        raise LayerError(
            f"The files have no layer in common: {old.path} holds {abridge(first)}, and "
            f"{new.path} holds {abridge(second)}."
        )
    for name, other in pairs.items():
        sizes = (
            math.prod(old.open_layer(name).shape[1:]),
            math.prod(new.open_layer(other).shape[1:]),
        )
        if sizes[0] != sizes[1]:
            raise LayerError(
                f"The rows cannot be compared: {name} has {format_count(sizes[0], 'value')} in "
                f"{old.path}, and {other} has {sizes[1]:,} in {new.path}."
            )
    return pairs


def _number_rows(file: RowReader) -> dict[tuple[str, int], int]:
    """Return the position of each finished row, by its id and by how often that id came before."""
    rows, seen, status = {}, Counter[str](), file.status
    for position, row_id in enumerate(file.read_ids(np.arange(len(status)))):
        if status[position] == Status.DONE:
            rows[row_id, seen[row_id]] = position
        seen[row_id] += 1
    return rows


def _read_in_order(file: RowReader, layer: str, positions: Array) -> Iterator[Array]:
    """Yield these rows of a layer, flattened. They are read a block at a time."""
    stored = file.open_layer(layer)
    step = max(1, _BLOCK_VALUES // max(1, math.prod(stored.shape[1:])))
    for start in range(0, len(positions), step):
        block = positions[start : start + step]
        yield from np.reshape(read_rows(stored, block), (len(block), -1))
