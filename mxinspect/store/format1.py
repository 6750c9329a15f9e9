"""Format 1, in which each input has one row. Rows are written in place, in any order."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from queue import SimpleQueue
from typing import Any

import h5py
import numpy as np

from mxinspect.errors import OutputError
from mxinspect.files import writing
from mxinspect.inputs.batches import RowBatch
from mxinspect.inputs.types import Reason
from mxinspect.store.reader import RecordReader
from mxinspect.store.record import (
    ADVICE,
    Status,
    allocate,
    find_offset,
    open_record,
    write_raw_rows,
)
from mxinspect.store.writer import COMMIT_SECONDS, RowWriter
from mxinspect.types import Array, Arrays


class Format1Reader(RecordReader):
    group = ""

    @property
    def owners(self) -> Array:
        return np.arange(len(self.record["status"]))

    @property
    def status(self) -> Array:
        return self.input_status

    @property
    def details(self) -> Arrays:
        return {}

    def read_ids(self, rows: Array) -> list[str]:
        return self.read_input_ids(rows)

    def open_layer(self, layer: str) -> Any:
        if not self.paths.is_npy:
            return self.record[f"features/{layer}"]
        try:
            rows = np.load(self.path, mmap_mode="r")
        except (EOFError, OSError, ValueError):
            raise OutputError(f"{self.path} is missing or damaged.") from None
        if not rows.flags.c_contiguous or len(rows) != len(self.record["status"]):
            raise OutputError(f"{self.path} was altered since its run.")
        return rows


class Format1Writer(RowWriter):
    """Writes rows in place. A thread syncs them twice a second, and only then marks them done."""

    version, group, unit = 1, Format1Reader.group, "rows"
    failure_note = "Failed rows hold NaN and have status 2."

    @property
    def initial_rows(self) -> int:
        return self.count

    def create_row_datasets(self, file: h5py.File) -> None:
        for layer, shape in {} if self.paths.is_npy else self.row_shapes.items():
            allocate(file, f"features/{layer}", (self.count, *shape), self.dtype, np.nan)

    @contextmanager
    def open(self) -> Iterator[None]:
        path = self.paths.path
        with Format1Reader(self.paths, open_record(self.paths.record)) as file:
            self._offsets = {
                layer: find_offset(file.open_layer(layer), (self.count, *shape), self.dtype, path)
                for layer, shape in self.row_shapes.items()
            }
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
        with writing(self.paths.path, ADVICE):
            for layer, values in self.convert_features(batch).items():
                write_raw_rows(self._features, self._offsets[layer], [*batch.inputs], values)
        self._uncommitted.put(replace(batch, features={}))

    def mark_pending(self, positions: Sequence[int]) -> None:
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
        os.fsync(self._features.fileno())
        statuses = np.where(reasons, Status.FAILED, Status.DONE).astype(np.uint8)
        self._statuses.write("status", rows, statuses)
        self._statuses.sync()

    def _raise_commit_failure(self) -> None:
        if self._failure:
            with writing(self.paths.path, ADVICE):
                raise self._failure
