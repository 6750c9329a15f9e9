"""The rows of an output of format 2: those in its file, with its shards laid over them."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np

from mxinspect.inputs.batches import DETAILS
from mxinspect.store.layout import Layout, Status
from mxinspect.store.shards import ShardFormat
from mxinspect.types import Array, Arrays


class RaggedRows:
    """In the order of their inputs. An input that the shards begin anew loses its earlier rows.

    So laying shards over the file that they were compacted into changes nothing.
    """

    def __init__(self, path: Path, record: h5py.File, shards: BinaryIO | None) -> None:
        self._record, self._shards = record, shards
        self.layout = _layout_of(path, record)
        self._format = ShardFormat(self.layout, record.attrs)
        self._found = self._format.scan(shards)
        self.shard_bytes = self._found.size

        entries, stored = self._found.entries, record["input"][:]
        inputs, numbers = entries["input"], np.arange(len(entries))
        begun_at = np.full(self.layout.count, -1)
        np.maximum.at(begun_at, inputs, np.where(entries["since"] == 0, numbers, -1))
        is_live = numbers >= begun_at[inputs]
        self._settle_inputs(entries[is_live])

        owners = np.concatenate([stored, inputs.repeat(entries["rows"])])
        kept = np.flatnonzero(np.append(begun_at[stored] < 0, is_live.repeat(entries["rows"])))
        # Counted through the file's rows and then the shards'.
        self._places = kept[np.argsort(owners[kept], kind="stable")]
        self._stored = len(stored)
        self.owners: Array = owners[self._places]

    @cached_property
    def details(self) -> Arrays:
        return {
            name: np.concatenate([self._record[name], self._found.details[name]])[self._places]
            for name in self.layout.details
        }

    @property
    def is_as_stored(self) -> bool:
        """Whether the file says all this by itself."""
        stored = self._record["inputs"]
        pairs = (
            (self._places, np.arange(self._stored)),
            (self.status, stored["status"]),
            (self.reasons, stored["reason"]),
        )
        return all(np.array_equal(*pair) for pair in pairs)

    def features(self, layer: str) -> Any:
        return Overlaid(self, layer) if self.shard_bytes else self._record[f"features/{layer}"]

    def read(self, layer: str, rows: Array) -> Array:
        places = self._places[rows]
        values = np.empty((len(places), *self.layout.row_shapes[layer]), self.layout.dtype)
        if (is_stored := places < self._stored).any():
            values[is_stored] = gather(self._record[f"features/{layer}"], places[is_stored])
        if self._shards and not is_stored.all():
            offsets = self._found.offsets[places[~is_stored] - self._stored]
            values[~is_stored] = self._format.read(self._shards, offsets)[layer]
        return values

    def _settle_inputs(self, entries: Array) -> None:
        """An input's last entry says whether it has ended, and any of them that it failed."""
        self.status: Array = self._record["inputs/status"][:]
        self.reasons: Array = self._record["inputs/reason"][:]
        inputs, from_end = np.unique(entries["input"][::-1], return_index=True)
        until = entries["until"][::-1][from_end]
        self.reasons[inputs] = 0
        np.maximum.at(self.reasons, entries["input"], entries["reason"])
        self.status[inputs] = np.where(self.reasons[inputs], Status.FAILED, Status.DONE)
        is_open = ~np.isnan(until)
        self.status[inputs[is_open]] = Status.PENDING
        self.begun = dict(zip(inputs[is_open].tolist(), until[is_open].tolist(), strict=True))


class Overlaid:
    """A layer's rows, read as they are asked for. Its first axis is indexed like a dataset's."""

    def __init__(self, rows: RaggedRows, layer: str) -> None:
        self._rows, self._layer = rows, layer
        self._numbers = np.arange(len(rows.owners))
        self.shape = (len(rows.owners), *rows.layout.row_shapes[layer])
        self.dtype = rows.layout.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice | Array) -> Array:
        rows = self._numbers[index]
        values = self._rows.read(self._layer, np.atleast_1d(rows))
        return values.reshape(rows.shape + self.shape[1:])


def take(dataset: Any, rows: Array) -> Array:
    """Some ascending rows. HDF5 reads a span far faster than a list."""
    if len(rows) and rows[-1] - rows[0] < 4 * len(rows):
        return np.asarray(dataset[rows[0] : rows[-1] + 1][rows - rows[0]])
    return np.asarray(dataset[rows])


def gather(dataset: Any, rows: Array) -> Array:
    """`take`, for rows in any order and with repeats."""
    ascending, places = np.unique(rows, return_inverse=True)
    return np.asarray(take(dataset, ascending)[places])


def _layout_of(path: Path, record: h5py.File) -> Layout:
    layers = json.loads(record.attrs["layers"])
    shapes = {layer: record[f"features/{layer}"].shape[1:] for layer in layers}
    details = tuple(name for name in DETAILS if name in record)
    return Layout(path, len(record["inputs/ids"]), shapes, np.dtype(record.attrs["dtype"]), details)
