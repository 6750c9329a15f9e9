"""Format 1, in which each input has one row. Rows are written in place, in any order."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import h5py
import numpy as np

from mxinspect.errors import OutputError
from mxinspect.files import writing
from mxinspect.inputs.batches import RowBatch
from mxinspect.inputs.types import Reason
from mxinspect.store import npy
from mxinspect.store.reader import RecordReader
from mxinspect.store.record import (
    ADVICE,
    Status,
    allocate,
    find_offset,
    open_record,
    reading,
    write_raw_rows,
)
from mxinspect.store.writer import COMMIT_SECONDS, RowWriter
from mxinspect.text import format_count
from mxinspect.types import Array, Arrays


class Format1Reader(RecordReader):
    group = ""

    @property
    def owners(self) -> Array:
        return np.arange(len(self.input_status))

    @property
    def rows_path(self) -> Path:
        return self.path if self.paths.is_npy else self.paths.record

    @property
    def status(self) -> Array:
        return self.input_status

    @property
    def details(self) -> Arrays:
        return {}

    def read_ids(self, rows: Array) -> list[str]:
        return self.read_input_ids(rows)

    def open_layer(self, layer: str) -> Any:
        count = len(self.input_status)
        if not self.paths.is_npy:
            return self.open_stored_layer(layer, count)
        if (rows := npy.map_array(self.path)) is None:
            raise OutputError(f"{self.path} is missing or damaged.")
        is_same_type = rows.flags.c_contiguous and rows.dtype.name == self.info.dtype
        if not is_same_type or rows.shape[:1] != (count,):
            raise OutputError(f"{self.path} was changed after mxinspect wrote it.")
        return rows

    def check_rows(self) -> None:
        if not self.paths.is_npy:
            return
        rows, record = self.open_layer(self.find_layer(None)), self.record
        with reading(self.paths.record):
            if "row_checksums" not in record or npy.is_known_unchanged(
                self.paths, record, self.path
            ):
                return
            is_done = self.status == Status.DONE  # read first, as a run may be writing
            differs = is_done & (record["row_checksums"][:] != npy.checksum_array(rows))
        if count := np.count_nonzero(differs & (self.status == Status.DONE)):
            raise OutputError(
                f"{self.path} was changed after mxinspect wrote it, or is from another run than "
                f"{self.paths.record.name}. They differ in {format_count(count, 'row')}."
            )


class Format1Writer(RowWriter):
    """Writes rows in place. A thread syncs them twice a second, and only then marks them done."""

    version, group, unit = 1, Format1Reader.group, "row"
    failure_note = "The row of a failed input holds no values, and its status is 2."

    @property
    def initial_rows(self) -> int:
        return self.count

    @property
    def open_paths(self) -> list[Path]:
        return self.paths.created[:2]

    def create_row_datasets(self, file: h5py.File) -> None:
        if self.paths.is_npy:
            allocate(file, "row_checksums", (self.count,), "<u8")
            return
        for layer, shape in self.row_shapes.items():
            allocate(file, f"features/{layer}", (self.count, *shape), self.dtype, np.nan)

    @contextmanager
    def open(self) -> Iterator[None]:
        path = self.paths.path
        with Format1Reader(self.paths, open_record(self.paths.record)) as file:
            self._offsets = {
                layer: find_offset(file.open_layer(layer), (self.count, *shape), self.dtype, path)
                for layer, shape in self.row_shapes.items()
            }
        # These batches have no features. For a .npy, they hold their rows' checksums instead.
        self._uncommitted: SimpleQueue[RowBatch] = SimpleQueue()
        self._failure: OSError | OutputError | None = None
        with writing(path):
            self._features = (path if self.paths.is_npy else self.paths.record).open("r+b", 0)
        with self._features, self.open_statuses() as self._statuses:
            closing = threading.Event()
            committer = threading.Thread(target=self._commit_regularly, args=[closing], daemon=True)
            committer.start()
            try:
                yield
            finally:
                closing.set()
                committer.join()
                self._raise_commit_failure()

    def write(self, batch: RowBatch) -> None:
        self._raise_commit_failure()
        checksums = {}
        with writing(self.paths.path, ADVICE):
            for layer, values in self.convert_features(batch).items():
                write_raw_rows(self._features, self._offsets[layer], [*batch.inputs], values)
                if self.paths.is_npy:
                    checksums[layer] = npy.checksum_rows(values)
        self._uncommitted.put(replace(batch, features=checksums))

    def mark_pending(self, positions: Sequence[int]) -> None:
        """Drop the rows of these inputs, so that the run computes them again."""
        with writing(self.paths.path, ADVICE):
            self._statuses.write(
                "status", positions, np.full(len(positions), Status.PENDING, np.uint8)
            )
            self._statuses.sync()
            for layer, shape in self.row_shapes.items():
                nans = np.full((1, *shape), np.nan, self.dtype)
                for row in positions:
                    write_raw_rows(self._features, self._offsets[layer], [row], nans)

    def _commit_regularly(self, closing: threading.Event) -> None:
        try:
            while not closing.wait(COMMIT_SECONDS):
                self._commit_batches()
            self._commit_batches()
        except (OSError, OutputError) as error:
            self._failure = error

    def _commit_batches(self) -> None:
        """Sync the rows that were written since the last call, and then set their statuses."""
        if not (batches := [self._uncommitted.get() for _ in range(self._uncommitted.qsize())]):
            return
        rows = [row for batch in batches for row in batch.inputs]
        failures = {row: reason for batch in batches for row, reason in batch.failures.items()}
        reasons = np.array([failures.get(row, Reason.NONE) for row in rows], np.uint8)
        self._statuses.write("reason", rows, reasons)
        self._statuses.write_stamps(
            {row: x for batch in batches for row, x in batch.stamps.items()}
        )
        if checksums := [x for batch in batches for x in batch.features.values()]:
            self._statuses.write("row_checksums", rows, np.concatenate(checksums))
        os.fsync(self._features.fileno())
        statuses = np.where(reasons, Status.FAILED, Status.DONE).astype(np.uint8)
        self._statuses.write("status", rows, statuses)
        self._statuses.sync()

    def _raise_commit_failure(self) -> None:
        if self._failure:
            with writing(self.paths.path, ADVICE):
                raise self._failure
