"""An output's rows as the columns of a table."""

import math
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from mxinspect.inputs.batches import DETAILS
from mxinspect.store.reader import OutputFile
from mxinspect.types import Array

OWN_COLUMNS = {"id", "label", "status", "input", *DETAILS}
_MOST_ROWS = 65_536

Block: TypeAlias = dict[str, Array]
"""By column: text as objects, or numbers. Several numbers to a row make a second axis."""


def blocks_of(file: OutputFile, values_at_once: int) -> Iterator[Block]:
    """At least one, even of no rows. A class is given by its name, and a layer is flattened."""
    status, labels, owners, details = file.status, file.labels, file.owners, file.details
    if labels is not None and (classes := file.classes):
        labels = np.array([*classes, None], object)[labels]  # -1, for no class, picks the last
    elif labels is not None:
        labels = labels.astype(labels.dtype.newbyteorder("="))
    layers = {layer: file.features(layer) for layer in file.layers}
    width = sum(math.prod(stored.shape[1:]) for stored in layers.values())
    step = max(1, min(_MOST_ROWS, values_at_once // max(1, width)))
    for start in range(0, max(1, len(status)), step):
        span = slice(start, start + step)
        ids = file.ids(np.arange(start, start + len(status[span])))
        block = {"id": np.array(ids, object)}
        if labels is not None:
            block["label"] = labels[span]
        block["status"] = status[span]
        if file.is_ragged:
            block["input"] = owners[span]
        block |= {name: x[span] if x.ndim == 1 else _flat(x[span]) for name, x in details.items()}
        yield block | {name: _flat(x[span]).astype(np.float32) for name, x in layers.items()}


def _flat(rows: Array) -> Array:
    return rows.reshape(len(rows), math.prod(rows.shape[1:]))
