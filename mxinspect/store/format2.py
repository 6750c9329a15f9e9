"""Format 2, in which an input has any number of rows.

A run appends its rows to a file of shards, and at its end moves them into a new copy of the record.
"""

import os
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np

from mxinspect.files import copy_permissions, write_all, writing
from mxinspect.inputs.batches import DETAILS, RowBatch, make_row_id
from mxinspect.inputs.names import Ids
from mxinspect.inputs.stamps import STAMP
from mxinspect.inputs.types import Reason
from mxinspect.store import npy, record
from mxinspect.store.additions import refuse_additions
from mxinspect.store.paths import OutputPaths
from mxinspect.store.reader import RecordReader
from mxinspect.store.record import ADVICE, Status, reading, split_into_row_blocks
from mxinspect.store.replacing import replace_output
from mxinspect.store.run_info import RunInfo
from mxinspect.store.shards import ShardFormat, ShardOverlay
from mxinspect.store.writer import COMMIT_SECONDS, Listing, RowWriter
from mxinspect.types import Array, Arrays, Shape

_ROW_DATASETS = {"features", "ids", "labels", "status", "input", *DETAILS}


class Format2Reader(RecordReader):
    """Reads the rows in the record together with the newer rows in its shards."""

    group = "inputs/"

    def __init__(self, paths: OutputPaths, file: h5py.File) -> None:
        super().__init__(paths, file)
        self._shards: BinaryIO | None = None
        with suppress(FileNotFoundError):
            self._shards = paths.shards.open("rb")

    @cached_property
    def overlay(self) -> ShardOverlay:
        """The combined rows and statuses of the record and the shards."""
        status = self.read_input_codes("status", max(Status))
        reasons = self.read_input_codes("reason", max(Reason))
        with reading(self.paths.record):
            owners = self.record["input"][:]
            self.require((np.diff(owners, prepend=0) >= 0).all() and (owners < len(status)).all())
            for layer in self.info.layers:
                self.open_stored_layer(layer, len(owners))
            shard_format = ShardFormat(self.record, self.info)
            return ShardOverlay(self.record, shard_format, self._shards, status, reasons)

    @property
    def owners(self) -> Array:
        return self.overlay.owners

    @property
    def status(self) -> Array:
        return np.full(len(self.owners), Status.DONE, np.uint8)

    @property
    def details(self) -> Arrays:
        with reading(self.paths.record):
            return self.overlay.details

    @property
    def input_status(self) -> Array:
        return self.overlay.status

    @property
    def input_reasons(self) -> Array:
        return self.overlay.reasons

    @property
    def begun(self) -> dict[int, float]:
        return self.overlay.begun

    def read_stamps(self) -> Array:
        return self.overlay.apply_stamps(super().read_stamps())

    def read_ids(self, rows: Array) -> list[str]:
        owners = self.owners[rows]
        numbers = rows - np.searchsorted(self.owners, owners)
        return list(map(make_row_id, self.read_input_ids(owners), numbers))

    def open_layer(self, layer: str) -> Any:
        overlay, stored = self.overlay, self.record[f"features/{layer}"]
        return _OverlaidLayer(overlay, layer, stored) if overlay.shard_bytes else stored

    def close(self) -> None:
        if self._shards:
            self._shards.close()
        super().close()


class _OverlaidLayer:
    """A layer's rows, read as they are asked for. Its first axis is indexed like a dataset's."""

    def __init__(self, overlay: ShardOverlay, layer: str, stored: h5py.Dataset) -> None:
        self._overlay, self._layer, self._numbers = overlay, layer, np.arange(len(overlay.owners))
        self.shape, self.dtype = (len(overlay.owners), *stored.shape[1:]), stored.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice | Array) -> Array:
        rows = self._numbers[index]
        values = self._overlay.read_features(self._layer, np.atleast_1d(rows))
        return values.reshape(rows.shape + self.shape[1:])


class Format2Writer(RowWriter):
    """Appends shards, which hold rows together with their inputs' statuses and stamps."""

    version, group, unit = 2, Format2Reader.group, "input"
    failure_note = "A failed input has the status 2 in the dataset /inputs/status."

    @property
    def initial_rows(self) -> int:
        return 0

    @property
    def open_paths(self) -> list[Path]:
        return [self.paths.shards]

    def create_row_datasets(self, file: h5py.File) -> None:
        types: dict[str, tuple[Any, Shape]] = {"ids": (h5py.string_dtype(), ())}
        types |= {"status": ("u1", ()), "input": ("i8", ())}
        types |= {name: (DETAILS[name].base, DETAILS[name].shape) for name in self.details}
        types |= {f"features/{name}": (self.dtype, x) for name, x in self.row_shapes.items()}
        if labels := file.get("inputs/labels"):
            types["labels"] = labels.dtype, labels.shape[1:]
        for name, (dtype, shape) in types.items():
            file.create_dataset(name, (0, *shape), dtype)
        _set_shard_seed(file)

    def create_files(self, listing: Listing, info: RunInfo, old_table: Array) -> None:
        super().create_files(listing, info, old_table)
        copy_permissions(self.paths.record, self.paths.shards)

    @contextmanager
    def open(self) -> Iterator[None]:
        with self._open_reader() as file:
            self._format, whole_bytes = file.overlay.format, file.overlay.shard_bytes
        with writing(self.paths.shards):
            if not self.paths.shards.exists():
                copy_permissions(self.paths.record, self.paths.shards)
            self._shards = self.paths.shards.open("ab", buffering=0)
            self._shards.truncate(whole_bytes)  # a kill may have cut off the last shard
        self._synced = time.monotonic()
        try:
            yield
        finally:
            with writing(self.paths.shards, ADVICE), self._shards:
                os.fsync(self._shards.fileno())

    def write(self, batch: RowBatch) -> None:
        shard = self._format.encode_shard(batch, self.convert_features(batch))
        with writing(self.paths.shards, ADVICE):
            write_all(self._shards, memoryview(shard))
            if time.monotonic() - self._synced > COMMIT_SECONDS:
                os.fsync(self._shards.fileno())
                self._synced = time.monotonic()

    def finish(self) -> None:
        """Move the rows from the shards into the record, and into the .npy if there is one."""
        if not self.paths.shards.exists():
            return
        with self._open_reader() as old:
            if has_changes := not old.overlay.matches_record():
                refuse_additions(old)
        if not has_changes:
            with writing(self.paths.shards):
                self.paths.shards.unlink()
            return
        # The old record is closed before the rename, as Windows requires.
        with replace_output(self.paths, ADVICE) as staged, self._open_reader() as old:
            self._copy_record(old, staged)

    def _open_reader(self) -> Format2Reader:
        return Format2Reader(self.paths, record.open_record(self.paths.record))

    def _copy_record(self, old: Format2Reader, paths: OutputPaths) -> None:
        """Write a new record with all the rows of the old record and its shards, and any `.npy`."""
        ids = _RowIds(old)
        columns = {"input": old.owners, "status": old.status}
        if (labels := old.labels) is not None:
            columns["labels"] = labels
        size = old.record.id.get_filesize() + old.overlay.shard_bytes
        size += record.estimate_text_room(ids) + sum(x.nbytes for x in columns.values())
        with record.create_record(paths.record, size + record.HEADER_BYTES) as new:
            new.attrs.update(old.record.attrs)
            _set_shard_seed(new)
            for name in old.record.keys() - _ROW_DATASETS:
                old.record.copy(name, new)
            new["inputs/status"][:], new["inputs/reason"][:] = old.input_status, old.input_reasons
            new["inputs/stamps"][:] = old.read_stamps().view(STAMP).ravel()
            new.update(columns)
            for name in self.details:
                new[name] = old.overlay.read_detail(name)
            record.write_texts(new, "ids", ids)
            for layer in self.row_shapes:
                source = old.open_layer(layer)
                copy = new.create_dataset(f"features/{layer}", source.shape, source.dtype)
                for block in split_into_row_blocks(source):
                    copy[block] = source[block]
            if paths.is_npy:
                npy.write_array(paths.path, copy)
                npy.write_ids(paths.ids, new)


def _set_shard_seed(new: h5py.File) -> None:
    """Give a record a new checksum seed, so that it accepts only the shards written for it."""
    new.attrs["shard_seed"] = secrets.randbits(32)


class _RowIds(Ids):
    """The ids of all the rows, read a block at a time."""

    def __init__(self, file: Format2Reader) -> None:
        self._file = file

    def __len__(self) -> int:
        return len(self._file.owners)

    def get_id(self, row: int) -> str:
        return self._file.read_ids(np.array([row]))[0]

    def get_ids(self, rows: Sequence[int]) -> list[str]:
        return self._file.read_ids(np.array(rows, np.int64))
