"""Writing format 2: rows are appended as shards, and at the end compacted into the output."""

import os
import shutil
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from mxinspect.files import draft_of, writing, written_aside
from mxinspect.inputs.batches import RowBatch, Span
from mxinspect.store.create import DRAFT, id_room, new_record, write_ids, write_npy_header
from mxinspect.store.layout import Layout, Status
from mxinspect.store.reader import OutputFile
from mxinspect.store.shards import ShardFormat
from mxinspect.store.writer import ADVICE, COMMIT_SECONDS, Ledger, Writer, as_stored, write_whole

_BLOCK_BYTES, _BLOCK_ROWS = 8 << 20, 16_384
_OF_ROWS = ("features", "ids", "labels", "status", "input")


class Appender:
    """A shard holds rows and says which inputs they finish, so both last or neither does."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._ledger = layout, Ledger(layout)
        with OutputFile(layout.path) as file:
            self._format = ShardFormat(file.ragged.layout, file.attrs)
            self._whole_bytes = file.ragged.shard_bytes
        self._synced = time.monotonic()

    def __enter__(self) -> Self:
        with writing(self._layout.shards_path), ExitStack() as stack:
            stack.enter_context(self._ledger)
            self._file = stack.enter_context(self._layout.shards_path.open("ab", buffering=0))
            self._file.truncate(self._whole_bytes)
            self._files = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with writing(self._layout.shards_path, ADVICE), self._files:
            os.fsync(self._file.fileno())

    def write(self, batch: RowBatch) -> None:
        shard = self._format.encode(batch, as_stored(batch, self._layout))
        with writing(self._layout.shards_path, ADVICE):
            self._ledger.stamp(batch.stamps)
            write_whole(self._file, memoryview(shard))
            if time.monotonic() - self._synced > COMMIT_SECONDS:
                os.fsync(self._file.fileno())
                self._synced = time.monotonic()

    def withdraw(self, inputs: Sequence[int]) -> None:
        """Make inputs pending again, by beginning each anew and getting nowhere."""
        self.write(RowBatch(dict.fromkeys(inputs, ""), spans=dict.fromkeys(inputs, Span(0, 0))))


def writer_for(layout: Layout) -> Appender | Writer:
    return Appender(layout) if layout.is_ragged else Writer(layout)


def compact(layout: Layout) -> None:
    """Move the shards' rows into the output. No input may be left half done."""
    if not (layout.is_ragged and layout.shards_path.exists()):
        return
    with writing(layout.path, ADVICE), ExitStack() as drafts:
        for path in layout.paths:
            draft_of(path, DRAFT).unlink(missing_ok=True)
        with OutputFile(layout.path) as old:
            if not old.ragged.is_as_stored:
                # The record is entered first and so renamed last: it vouches for the other files.
                record, *others = (
                    drafts.enter_context(written_aside(path, DRAFT, ADVICE))
                    for path in layout.paths
                )
                _write_record(record, old)
                if layout.is_npy:
                    _write_npy(others[0], others[1], old)
                shutil.copymode(layout.record_path, record)
    with writing(layout.shards_path):
        layout.shards_path.unlink()


def _write_record(path: Path, old: OutputFile) -> None:
    rows, count = old.ragged, len(old.ragged.owners)
    with new_record(path, _most_bytes(old)) as new:
        new.attrs.update(old.attrs)
        for name in old.record.keys() - {*_OF_ROWS, *rows.layout.details}:
            old.record.copy(name, new)
        new["inputs/status"][:], new["inputs/reason"][:] = rows.status, rows.reasons
        new.update(rows.details, input=rows.owners, status=np.full(count, Status.DONE, "u1"))
        if (labels := old.labels) is not None:
            new["labels"] = labels
        ids = new.create_dataset("ids", (count,), h5py.string_dtype())
        for block in _blocks(count):
            ids[block] = old.ids(np.arange(block.start, block.stop))
        for layer in rows.layout.row_shapes:
            source = old.features(layer)
            copy = new.create_dataset(f"features/{layer}", source.shape, source.dtype)
            for block in _blocks(count, rows.layout.row_bytes(layer)):
                copy[block] = source[block]


def _most_bytes(old: OutputFile) -> int:
    rows = old.ragged
    ids = (old.ids(np.arange(block.start, block.stop)) for block in _blocks(len(rows.owners)))
    small: list[Any] = [rows.owners, old.status, old.labels, *rows.details.values()]
    return int(
        old.record.id.get_filesize()
        + rows.shard_bytes
        + sum(map(id_room, ids))
        + sum(array.nbytes for array in small if array is not None)
    )


def _write_npy(rows_path: Path, ids_path: Path, old: OutputFile) -> None:
    layer, count = old.find(None), len(old.ragged.owners)
    features = old.features(layer)
    with rows_path.open("wb") as file:
        write_npy_header(file, features.shape, features.dtype)
        for block in _blocks(count, old.ragged.layout.row_bytes(layer)):
            file.write(features[block].tobytes())
    write_ids(ids_path, (x for b in _blocks(count) for x in old.ids(np.arange(b.start, b.stop))))


def _blocks(count: int, row_bytes: int = 1) -> list[slice]:
    step = max(1, min(_BLOCK_ROWS, _BLOCK_BYTES // max(1, row_bytes)))
    return [slice(start, min(count, start + step)) for start in range(0, count, step)]
