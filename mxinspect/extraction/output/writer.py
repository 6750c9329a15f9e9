"""Filling an output's rows. A row's status changes only once its features are on the disk."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, BinaryIO, Self

import numpy as np
from filelock import FileLock, Timeout

from mxinspect.data.samples import Reason
from mxinspect.errors import OutputError
from mxinspect.extraction.batch import Batch
from mxinspect.extraction.output.layout import Layout, Status, map_npy, open_output
from mxinspect.files import writing
from mxinspect.types import Array, Arrays

_COMMIT_SECONDS = 0.5
_ADVICE = " Finished rows are kept: run the same command again to continue."


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Keep other runs off an output. The lock is a file of its own, so readers are not kept off."""
    name = path.with_name(f".{path.name}.lock")
    lock = FileLock(name, timeout=0)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(Timeout):
            lock.acquire()
    if not lock.is_locked or not name.exists():  # gone: the other run was just letting go
        lock.release()
        raise OutputError(f"Another run is writing {path}.")
    try:
        yield
    finally:
        with suppress(OSError):
            name.unlink()
        lock.release()


class Writer:
    """Writes raw bytes where `create_output` made room, and never HDF5's metadata."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        with open_output(layout.record_path) as file:
            self._status_at = _offset(file["status"], (layout.count,), layout)
            self._reason_at = _offset(file["reason"], (layout.count,), layout)
            self._features_at = {
                layer: _offset(
                    map_npy(layout.path) if layout.is_npy else file[f"features/{layer}"],
                    (layout.count, *shape),
                    layout,
                )
                for layer, shape in layout.row_shapes.items()
            }
        self._written: SimpleQueue[tuple[list[int], dict[int, Reason]]] = SimpleQueue()
        self._closing = threading.Event()
        self._committer = threading.Thread(target=self._commit_regularly, daemon=True)
        self._failure: OSError | None = None

    def __enter__(self) -> Self:
        with writing(self._layout.path), ExitStack() as stack:
            self._features, self._record = (
                stack.enter_context(path.open("r+b", buffering=0))
                for path in (self._layout.path, self._layout.record_path)
            )
            self._files = stack.pop_all()
        self._committer.start()
        return self

    def __exit__(self, *_: object) -> None:
        with writing(self._layout.path, _ADVICE), self._files:
            self._closing.set()
            self._committer.join()
            self._raise_failure()

    def write(self, batch: Batch) -> None:
        with writing(self._layout.path, _ADVICE):
            self._raise_failure()
            for layer, stored in as_stored(batch, self._layout).items():
                _write_rows(self._features, self._features_at[layer], batch.rows, stored)
        self._written.put((batch.rows, batch.failures))

    def _commit_regularly(self) -> None:
        try:
            while not self._closing.wait(_COMMIT_SECONDS):
                self._commit()
            self._commit()
        except OSError as error:
            self._failure = error

    def _commit(self) -> None:
        batches = [self._written.get() for _ in range(self._written.qsize())]
        if not batches:
            return
        rows = [row for part, _ in batches for row in part]
        failures = {row: reason for _, part in batches for row, reason in part.items()}
        reasons = np.array([failures.get(row, Reason.NONE) for row in rows], np.uint8)
        statuses = np.where(reasons, Status.FAILED, Status.DONE).astype(np.uint8)
        _write_rows(self._record, self._reason_at, rows, reasons)
        os.fsync(self._features.fileno())
        _write_rows(self._record, self._status_at, rows, statuses)
        os.fsync(self._record.fileno())

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure


def as_stored(batch: Batch, layout: Layout) -> Arrays:
    stored = {}
    for layer, features in batch.features.items():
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
    as_created = dataset.shape == shape and dataset.dtype in (layout.dtype, np.uint8)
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
        unwritten = part.reshape(-1).view(np.uint8).data
        while unwritten:
            unwritten = unwritten[file.write(unwritten) :]
