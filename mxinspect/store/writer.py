"""Filling an output's rows. A row's status changes only once its features are on the disk."""

import os
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any, BinaryIO, Self

import numpy as np
from filelock import BaseFileLock, FileLock, Timeout

from mxinspect.errors import OutputError
from mxinspect.files import lacks_locks, writing
from mxinspect.inputs.batches import RowBatch
from mxinspect.inputs.stamps import STAMP, Stamp
from mxinspect.inputs.types import Reason
from mxinspect.notices import log
from mxinspect.store.layout import Layout, Status
from mxinspect.store.reader import OutputFile
from mxinspect.types import Array, Arrays

COMMIT_SECONDS = 0.5
ADVICE = " Finished rows are kept: run the same command again to continue."


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Keep other runs off an output. The lock is a file of its own, so readers are not kept off."""
    name = path.with_name(f".{path.name}.lock")
    lock = FileLock(name, timeout=0)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        is_ours = _acquire(lock, name)
    if not is_ours:
        lock.release()
        raise OutputError(f"Another run is writing {path}.")
    try:
        yield
    finally:
        with suppress(OSError):
            name.unlink()
        lock.release()


def _acquire(lock: BaseFileLock, name: Path) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "flock not supported")  # it uses a marker file then
            lock.acquire()
    except Timeout:
        return False
    except OSError as error:
        if not lacks_locks(error):
            raise
        log.warning("%s has no file locks: keep other runs off this output.", name.parent.resolve())
        return True
    return name.exists()  # if it is gone, the other run was just letting go


class Ledger:
    """Overwrites the small datasets of a record in place. Leaving the block syncs them."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._stamps = "inputs/stamps" if layout.is_ragged else "stamps"
        with OutputFile(layout.path) as file:
            each = file.record["inputs/ids" if layout.is_ragged else "ids"].shape
            shapes = {self._stamps: each, "table": (1,)}
            shapes |= {} if layout.is_ragged else {"status": each, "reason": each}
            present = {name: file.record[name] for name in shapes if name in file.record}
            self._at = {name: _offset(x, shapes[name], layout) for name, x in present.items()}

    def __enter__(self) -> Self:
        with writing(self._layout.record_path):
            self._file = self._layout.record_path.open("r+b", buffering=0)
        return self

    def __exit__(self, *_: object) -> None:
        with writing(self._layout.record_path, ADVICE), self._file:
            self.sync()

    def write(self, name: str, rows: Sequence[int], values: Array) -> None:
        with writing(self._layout.record_path, ADVICE):
            _write_rows(self._file, self._at[name], rows, values)

    def stamp(self, stamps: Mapping[int, Stamp]) -> None:
        if stamps and self._stamps in self._at:
            positions = sorted(stamps)
            self.write(self._stamps, positions, np.array([stamps[p] for p in positions], "<i8"))

    def sync(self) -> None:
        os.fsync(self._file.fileno())


class Writer:
    """Writes raw bytes where `create_output` made room, and never HDF5's metadata."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._ledger = layout, Ledger(layout)
        with OutputFile(layout.path) as file:
            self._features_at = {
                layer: _offset(file.features(layer), (layout.count, *shape), layout)
                for layer, shape in layout.row_shapes.items()
            }
        self._written: SimpleQueue[RowBatch] = SimpleQueue()
        self._closing = threading.Event()
        self._committer = threading.Thread(target=self._commit_regularly, daemon=True)
        self._failure: OSError | OutputError | None = None

    def __enter__(self) -> Self:
        with writing(self._layout.path), ExitStack() as stack:
            self._features = stack.enter_context(
                self._layout.features_path.open("r+b", buffering=0)
            )
            stack.enter_context(self._ledger)
            self._files = stack.pop_all()
        self._committer.start()
        return self

    def __exit__(self, *_: object) -> None:
        with writing(self._layout.path, ADVICE), self._files:
            self._closing.set()
            self._committer.join()
            self._raise_failure()

    def write(self, batch: RowBatch) -> None:
        with writing(self._layout.path, ADVICE):
            self._raise_failure()
            for layer, stored in as_stored(batch, self._layout).items():
                _write_rows(self._features, self._features_at[layer], [*batch.inputs], stored)
        self._written.put(replace(batch, features={}))

    def withdraw(self, rows: Sequence[int]) -> None:
        """Make finished rows pending again. Call it before `write`."""
        with writing(self._layout.path, ADVICE):
            self._ledger.write("status", rows, np.full(len(rows), Status.PENDING, np.uint8))
            self._ledger.sync()
            for layer, shape in self._layout.row_shapes.items():
                nans = np.full((1, *shape), np.nan, self._layout.dtype)
                for row in rows:
                    _write_rows(self._features, self._features_at[layer], [row], nans)

    def _commit_regularly(self) -> None:
        try:
            while not self._closing.wait(COMMIT_SECONDS):
                self._commit()
            self._commit()
        except (OSError, OutputError) as error:
            self._failure = error

    def _commit(self) -> None:
        batches = [self._written.get() for _ in range(self._written.qsize())]
        if not batches:
            return
        rows = [row for batch in batches for row in batch.inputs]
        failures = {row: reason for batch in batches for row, reason in batch.failures.items()}
        reasons = np.array([failures.get(row, Reason.NONE) for row in rows], np.uint8)
        statuses = np.where(reasons, Status.FAILED, Status.DONE).astype(np.uint8)
        self._ledger.write("reason", rows, reasons)
        self._ledger.stamp({row: x for batch in batches for row, x in batch.stamps.items()})
        os.fsync(self._features.fileno())
        self._ledger.write("status", rows, statuses)
        self._ledger.sync()

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure


def as_stored(batch: RowBatch, layout: Layout) -> Arrays:
    stored = {}
    for layer, features in batch.padded_features().items():
        try:
            with np.errstate(over="raise", under="ignore"):
                stored[layer] = np.ascontiguousarray(features, layout.dtype)
        except FloatingPointError:
            raise OutputError(
                f"{layer} has values too large for float16. Start afresh in float32, or with --l2."
            ) from None
    return stored


def _offset(dataset: Any, shape: Sequence[int], layout: Layout) -> int:
    """Where the raw bytes start. A tool that repacks or edits the file can take that away."""
    offset = dataset.offset if isinstance(dataset, np.memmap) else dataset.id.get_offset()
    as_created = dataset.shape == shape and dataset.dtype in (layout.dtype, np.uint8, STAMP)
    if not as_created or (offset is None and dataset.size):
        raise OutputError(
            f"{layout.path} was altered since its run. Start afresh with --overwrite."
        )
    return offset or 0


def _write_rows(file: BinaryIO, start: int, rows: Sequence[int], values: Array) -> None:
    """One write for each run of consecutive rows."""
    gaps = np.flatnonzero(np.diff(rows) != 1) + 1
    for first, part in zip((0, *gaps), np.split(values, gaps), strict=True):
        file.seek(start + rows[first] * part[0].nbytes)
        write_whole(file, part.reshape(-1).view(np.uint8).data)


def write_whole(file: BinaryIO, unwritten: memoryview) -> None:
    """An unbuffered file may take only a part at a time."""
    while unwritten:
        unwritten = unwritten[file.write(unwritten) :]
